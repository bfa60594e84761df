"""Detects from a command's output that its test runner executed no test."""

import functools
import re

from repro.model.process import ReportedResult, ReportedStatus
from repro.model.regex import Matcher, compile_matcher, replace_surrogates
from repro.parsers.runner_totals import TOTALS_PATTERN, Totals, TotalsParser
from repro.text import strip_ansi

_MAX_LINE_LENGTH = 4000
# The exit codes with which each runner rejects an empty selection. Any other non-zero code is a failure.
_NO_TESTS_EXIT_CODES = {
    "pytest": (4, 5),
    "unittest": (5,),
    "gtest": (1,),
    "ctest": (8,),
    "nextest": (4,),
    "dotnet": (1, 8),
    "maven": (1,),
    "gradle": (1,),
    "jest": (1,),
    "catch2": (2, 4),
    "phpunit": (1,),
}
# For these runners, the same exit code also reports a failure outside any test, so a message must explain it.
_NO_TESTS_MESSAGES = {
    "gtest": r"No tests? (were|was) selected|fail_if_no_test",
    "maven": r"No tests were executed|No tests matching pattern",
    "jest": r"No test(s| files) found",
}
_MAKE_ERROR = re.compile(r"(?m)^g?make(?:\[\d+\])?: \*\*\* \[.*\] Error (\d+)$")
_CARGO_TARGET = re.compile(r"(?m)^ +(?:Running (?:unittests )?\S+ \(|Doc-tests )")
# unittest reports a name that it cannot resolve as one failed placeholder test.
_UNITTEST_UNKNOWN_NAME = re.compile(
    r"(?m)^ERROR: (\w+) \(unittest\.loader\._FailedTest\S*\)\n-+\n"
    r"(?:AttributeError: .* has no attribute '\1'"
    r"|ImportError: Failed to import test module: \1\nTraceback .*\n"
    r"""  File ".*loader\.py".*\n(?:    .*\n)*ModuleNotFoundError: No module named '(?:[\w.]+\.)?\1')"""
    r"\n+-+\nRan 1 test in "
)


@functools.cache
def _get_totals_matcher() -> Matcher:
    return compile_matcher(TOTALS_PATTERN, is_ascii=True)


def detect_empty_run(output: str, exit_code: int | None) -> ReportedResult | None:
    """Return a report if every runner summary in `output` reports zero executed tests, else None."""
    # The summary of the executed test may be in the part of the output that the worker dropped.
    if exit_code is None or not output or "\n[repro left out " in output:
        return None
    output = strip_ansi(replace_surrogates(output)).replace("\r\n", "\n")
    if match := _UNITTEST_UNKNOWN_NAME.search(output):
        return ReportedResult(
            ReportedStatus.RUNNER_ERROR, f"unittest ran no test: it cannot resolve the name {match[1]!r}"
        )
    summaries = _parse_summaries(output)
    if not summaries or any(
        totals.failed_count or (totals.passed_count and not totals.is_cached) for totals, _ in summaries
    ):
        return None
    # A cargo target with `harness = false` runs its tests without a summary.
    if len(_CARGO_TARGET.findall(output)) > len(summaries):
        return None
    if exit_code and not any(_is_no_tests_exit(totals, output, exit_code) for totals, _ in summaries):
        return None
    for totals, line in summaries:
        if totals.is_cached:
            option = "-count=1" if totals.runner == "go" else "--nocache_test_results"
            message = (
                f"{totals.runner} ran no test and printed a cached result ({line}); add {option} to --command"
            )
            return ReportedResult(ReportedStatus.RUNNER_ERROR, message)
    for totals, line in summaries:
        if totals.skipped_count and not exit_code:
            return ReportedResult(
                ReportedStatus.SKIPPED, f"{totals.runner} skipped every selected test ({line})"
            )
    totals, line = summaries[-1]
    return ReportedResult(
        ReportedStatus.RUNNER_ERROR, f"{totals.runner} ran no test ({line}); check the test id and --command"
    )


def _parse_summaries(output: str) -> list[tuple[Totals, str]]:
    parser, is_candidate = TotalsParser(), _get_totals_matcher()
    lines = filter(is_candidate, (line[:_MAX_LINE_LENGTH].rstrip() for line in output.splitlines()))
    return [(totals, line.strip("= ")[:200]) for line in lines if (totals := parser.parse_line(line))]


def _is_no_tests_exit(totals: Totals, output: str, exit_code: int) -> bool:
    if exit_code == 2 and (match := _MAKE_ERROR.search(output)):
        exit_code = int(match[1])
    return exit_code in _NO_TESTS_EXIT_CODES.get(totals.runner, ()) and bool(
        re.search(_NO_TESTS_MESSAGES.get(totals.runner, ""), output)
    )
