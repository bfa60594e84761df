"""Tracks each test run in a log from its first line to its totals, and the indicators that the job did not pass.

A runner's passing totals are authoritative for the lines of that run: text there that resembles a failure was
printed by a passing test, and is discarded. Outside such a run, every failure indicator counts.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from repro.ci.logs.scanner import LogScanner
from repro.parsers.runner_totals import LINE_START, TOTALS_PATTERN, Totals, TotalsParser

_MAX_INDICATORS, _MAX_OPEN_RUNS, _MAX_TEXT_LENGTH = 20, 100, 300
_RUN_STARTS = {
    "pytest": r"=+ test session starts =+$",
    "gtest": r"\[==========\] Running \d+ tests? from",
    "ctest": rf"{LINE_START}Test project \S",
    "cargo": rf"{LINE_START}running \d+ tests?$",
    "nextest": r"Starting \d+ tests? across \d+ binar",
    "dotnet": rf"{LINE_START}Test run for \S.*\.(?:dll|exe)",
    "maven": r" T E S T S$",
}
# GoogleTest prints its passing totals before its failing totals; the remaining runners interleave parallel runs.
_RUNNERS_WITH_AUTHORITATIVE_TOTALS = ("pytest", "ctest", "cargo", "nextest")
_PYTEST_PROGRESS = (
    rf"{LINE_START}(?:\S+\.py )?(?P<results>[.sxXFERu,-]+) +\[ *(?:(?P<percent>\d+)%|\d+/\d+)\]$"
)
_UNITTEST_START = rf"{LINE_START}test\w* \([\w.]+\)(?: \.\.\.|$)"
# A test's result or start, which totals must follow.
_TEST_ACTIVITY = (
    r"\.py::\S.* (?:PASSED|SKIPPED|XFAIL)\b",
    r"\) \.\.\.(?: ok)?$",
    rf"{LINE_START}(?:=== RUN |--- PASS: |PASS +\S+\.[cm]?[jt]sx?\b|test \S+ \.\.\.|TAP version \d|collected \d+ item)",
    r"Tests run: \d+, .*Time elapsed|Ran \d+ tests? in [\d.]+s$|^\S+\.py [.sxXFE]+$|^[.sx]*[FE][.sxFE]*\.$",
    r"^ +(?:Starting|Discovering): +\S",
)
_FAILURES = (
    rf"{LINE_START}(?:--- FAIL: |FAIL$|not ok \d+[^#]*$|FAIL +\S+\.[cm]?[jt]sx?\b|INTERNALERROR>|npm (?:ERR!|error) |panic: )",
    rf"{LINE_START}(?:FAILED|ERROR) (?:\[[\d.]+s\] )?\S+\.py::",
    rf"{LINE_START}(?:test \S.*|\w+ \([\w.]+\)) \.\.\. (?:FAILED|FAIL|ERROR)$",
    rf"{LINE_START}(?:(?:FAIL|ERROR): test\w* \([\w.]+\)|Failed +[A-Z]\w*(?:\.[A-Z]\w*){{2,}}$)",
    r"=+ (?:FAILURES|ERRORS) =+$|!+ (?:Interrupted: \d+ error|stopping after \d+ failure)",
    r"Fatal Python error: |ImportError while loading conftest|\S: FAILED:$|<<< (?:FAILURE|ERROR)!",
    r"\d+ FAILED (?:TEST|SUITE)S?$|\*\*\* \d+ failures? (?:is|are) detected|^FAILURES!",
    r"(?:FAIL|ERROR:) (?:Required test coverage|Coverage failure)|maximum allowed warnings exceeded|Test Suites: +\d+ failed",
    r"make(?:\[\d+\])?: \*\*\* .*(?:Error \d+|Stop\.)$|ninja: build stopped|BUILD FAIL(?:URE|ED)|Build FAILED\.",
    r"error: (?:could not compile|(?:doc)?test failed|test run failed)|Errors while running CTest",
    r"nox > (?:Session \S+ failed|\* \S+: failed)|: FAIL code \d|evaluation failed :\(|ERROR: +\S+: commands failed",
    r"Finished: (?:FAILURE|UNSTABLE)$|ERROR: Job failed|^::error[ :]|returned a non-zero code: \d|Process completed with exit code [1-9]",
)
_INTERRUPTIONS = (
    r"!+ (?:KeyboardInterrupt|Interrupted|_pytest\.outcomes\.Exit)|^KeyboardInterrupt$|(?:^|\d )Terminated(?:$|  |: 15)",
    r"(?i:\b(?:operation|job|build|run|workflow|pipeline|task|step) (?:was |has been |is )?(?:cancell?ed|aborted|timed out)\b)",
    r"received a shutdown signal|lost communication with the server|We stopped hearing from agent|Finished: ABORTED",
    r"(?i:\b(?:log|step|output) (?:was |has been |is )?truncated|log exceeded limit|log length exceeded)",
    r"No output has been received in|Too long with no output",
)
# Tools and passing tests also print error messages, so a match counts only after the last passing totals.
_ERROR_MESSAGES = (
    r"(?:^|[\s\[])(?:FAIL|FAILED|FAILURE)(?:$|[:!.\]]| +[^t ])",
    rf"{LINE_START}(?:(?:ERROR|[Ee]rror|FATAL|fatal)(?:\[\w+\])?: |\[ERROR\]|Found [1-9]\d* errors?)",
    r"(?i:\b(?:tests?|suites?|checks?|job|build) (?:ha(?:s|ve) )?failed\b|\b(?:failed|failures|errors)[:=] *[1-9])",
    r"^Unhandled exception|^thread '.* panicked at|^terminate called|^\s*[\u2715\u2716\u2717\u2718] |no tests ran in |^exit [1-9]\d*$",
    r"^Traceback \(most recent call last\):|: (?:fatal )?error(?: \w+\d)?: |: command not found$",
)


@dataclass(frozen=True)
class FailureIndicator:
    """A line that prevents a passing verdict."""

    # "failure", or "incomplete" for a run that was canceled, truncated or followed by an error message.
    kind: str
    line_number: int
    text: str


@dataclass
class _OpenRun:
    """A test run whose totals have not been read yet."""

    runner: str
    start_indicator: FailureIndicator
    # Started by a test of the enclosing run, through pytest's pytester fixture.
    is_nested: bool = False


class RunTracker:
    """Pairs the start of each test run with its totals, and collects the failure indicators outside passing runs."""

    def __init__(self, scanner: LogScanner, discard_failures_from: Callable[[int], None]) -> None:
        """`discard_failures_from` receives the first line number of output that a passing run or test printed."""
        self.failure_indicators: list[FailureIndicator] = []
        self.last_passing_line_number = 0
        self.failed_runners: set[str] = set()
        self._scanner, self._discard_failures_from, self._parser = (
            scanner,
            discard_failures_from,
            TotalsParser(),
        )
        self._open_runs: list[_OpenRun] = []
        # The line number of the last failure of a run that has a start line.
        self._last_failed_run_line_number = 0
        self._last_activity: FailureIndicator | None = None
        self._error_message: FailureIndicator | None = None
        # By runner: the first line number of the current test, or of pytest's current section of passing output.
        self._scope_start_line_numbers: dict[str, int] = {}
        for runner, pattern in _RUN_STARTS.items():
            scanner.add_handler(pattern, partial(self._start_run, runner))
        scanner.add_handler(r"^rootdir: .*[/\\]pytest-of-", self._mark_run_nested)
        scanner.add_handler(_PYTEST_PROGRESS, self._read_pytest_progress)
        scanner.add_handler(
            r"=+ (?:PASSES|XFAILURES|warnings summary) =+$", partial(self._start_scope, "pytest")
        )
        scanner.add_handler(_UNITTEST_START, partial(self._start_scope, "unittest"))
        scanner.add_handler(r"\[ RUN      \] ", partial(self._start_scope, "gtest"))
        scanner.add_handler("|".join(_TEST_ACTIVITY), self._record_activity)
        scanner.add_handler("|".join(_FAILURES), lambda _: self._add_indicator("failure"))
        scanner.add_handler("|".join(_INTERRUPTIONS[1:]), lambda _: self._add_indicator("incomplete"))
        scanner.add_handler(_INTERRUPTIONS[0], self._record_interruption)
        scanner.add_handler("|".join(_ERROR_MESSAGES), self._record_error_message)
        scanner.add_handler(r"(?:^|\.\.\. )ok$", partial(self._end_passing_scope, "unittest"))
        scanner.add_handler(r"-- Docs: \S+warnings", partial(self._end_passing_scope, "pytest"))
        scanner.add_handler(r"\[       OK \] ", partial(self._end_passing_scope, "gtest"))
        # `ctest -N` lists the tests and prints no totals.
        scanner.add_handler(r"^Total Tests: \d+$", lambda _: self._pop_run(Totals("ctest")))
        scanner.add_handler(TOTALS_PATTERN, self._read_totals)

    def _build_indicator(self, kind: str) -> FailureIndicator:
        return FailureIndicator(
            kind, self._scanner.line_number, self._scanner.line.strip()[:_MAX_TEXT_LENGTH]
        )

    def _add_indicator(self, kind: str) -> None:
        if sum(indicator.kind == kind for indicator in self.failure_indicators) < _MAX_INDICATORS:
            self.failure_indicators.append(self._build_indicator(kind))

    def _record_activity(self, _: re.Match[str]) -> None:
        self._last_activity = self._build_indicator("incomplete")

    def _record_interruption(self, _: re.Match[str]) -> None:
        """Mark the run as incomplete: an interrupted pytest prints passing totals that exclude the interrupted test."""
        self._add_indicator("incomplete")
        if not (self._open_runs and self._open_runs[-1].is_nested):
            self._last_failed_run_line_number = self._scanner.line_number

    def _record_error_message(self, _: re.Match[str]) -> None:
        if not self._scanner.previous_line.startswith("Exception ignored"):
            self._error_message = self._error_message or self._build_indicator("incomplete")

    def _start_run(self, runner: str, _: re.Match[str]) -> None:
        if self._last_activity and not self._open_runs and len(self.failure_indicators) < _MAX_INDICATORS:
            self.failure_indicators.append(self._last_activity)
        self._last_activity = None
        self._scope_start_line_numbers.clear()
        if len(self._open_runs) < _MAX_OPEN_RUNS:
            self._open_runs.append(_OpenRun(runner, self._build_indicator("incomplete")))

    def _mark_run_nested(self, _: re.Match[str]) -> None:
        if len(self._open_runs) > 1:
            self._open_runs[-1].is_nested = True

    def _start_scope(self, runner: str, _: re.Match[str]) -> None:
        self._scope_start_line_numbers[runner] = self._scanner.line_number

    def _end_passing_scope(self, runner: str, _: re.Match[str] | None = None) -> None:
        if runner in self._scope_start_line_numbers:
            self._discard_output(self._scope_start_line_numbers.pop(runner))

    def _discard_output(self, start_line_number: int) -> None:
        if self._last_failed_run_line_number < start_line_number:
            self.failure_indicators = [
                indicator
                for indicator in self.failure_indicators
                if indicator.line_number < start_line_number
            ]
            if self._error_message and self._error_message.line_number >= start_line_number:
                self._error_message = None
            self._discard_failures_from(start_line_number)

    def _read_pytest_progress(self, match: re.Match[str]) -> None:
        self._scope_start_line_numbers.pop("pytest", None)
        self._record_activity(match)
        if re.search("[FER]", match["results"]):
            self._add_indicator("failure")
        elif match["percent"] == "100" and "." in match["results"] and not self._open_runs:
            # `pytest -qq` prints no totals.
            self._last_activity = self._error_message = None
            self.last_passing_line_number = self._scanner.line_number

    def _read_totals(self, match: re.Match[str]) -> None:
        totals = self._parser.parse_line(match.string)
        if totals is None:
            return
        # The totals of `pytest -q` have no `=` border, and belong to a run without a start line.
        run = None if totals.runner == "pytest" and not match.string.endswith("=") else self._pop_run(totals)
        if totals.runner != "unknown":
            self._last_activity = None
        if totals.failed_count:
            self._add_indicator("failure")
            self.failed_runners.add(totals.runner)
            if run and not run.is_nested:
                self._last_failed_run_line_number = self._scanner.line_number
        else:
            if run and totals.runner in _RUNNERS_WITH_AUTHORITATIVE_TOTALS:
                self._discard_output(run.start_indicator.line_number)
            elif totals.runner == "pytest":
                self._end_passing_scope("pytest")
            if totals.passed_count:
                self.last_passing_line_number, self._error_message = self._scanner.line_number, None
        self._scope_start_line_numbers.pop(totals.runner, None)

    def _pop_run(self, totals: Totals) -> _OpenRun | None:
        for index in reversed(range(len(self._open_runs))):
            if self._open_runs[index].runner == totals.runner:
                return self._open_runs.pop(index)
        return None

    def finish_parsing(self) -> None:
        """Add the CI system's errors and the runs without totals to `failure_indicators`, sorted by line number."""
        for line_number, text in self._scanner.ci_errors:
            is_interruption = re.search("|".join(_INTERRUPTIONS), text)
            self.failure_indicators.append(
                FailureIndicator("incomplete" if is_interruption else "failure", line_number, text)
            )
        pending_indicators: list[FailureIndicator | None] = (
            [run.start_indicator for run in self._open_runs[:_MAX_INDICATORS]]
            if self._open_runs
            else [self._last_activity]
        )
        self.failure_indicators += filter(
            None, [*pending_indicators, self._error_message if self.last_passing_line_number else None]
        )
        # If a line has both a "failure" and an "incomplete" indicator, "failure" takes precedence.
        indicators_by_line = {
            indicator.line_number: indicator
            for indicator in sorted(
                self.failure_indicators, key=lambda indicator: indicator.kind == "failure"
            )
        }
        self.failure_indicators = [
            indicators_by_line[line_number] for line_number in sorted(indicators_by_line)
        ]
