"""Finds the tests in a log that failed, that started and did not finish, and that ran concurrently."""

import re
from collections import deque
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile

from repro.ci.logs.scanner import LogScanner
from repro.store.passing_output import PassingOutput

MAX_TESTS = 1000
_MAX_FAILURE_LINES, _MAX_LINE_LENGTH = 60, 500
_PYTEST_ID = r"(?P<test>[^\s:]+\.py(?:::[^\s\[]+(?:\[.*?\])?)?)"
_PYTEST_STATUS = r"(?P<status>PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS|RERUN)"
_DOTNET_NAME = r"(?P<test>[\w+`]+(?:\.[\w+`]+)+(?:[<(].*[>)])?)"
_QUALIFIED_DOTNET_NAME = re.compile(r"[A-Z][\w+`]*(?:\.[\w+`]+)*\.[A-Z_][\w+`]*(?: ?[<(].*[>)])?")
_FAILURE_STATUSES = ("failed", "error", "rerun", "fail", "timeout", "exception")
_SECTION_END = re.compile(r"={3,} .* ={3,}$|_+ .+ _+$")
_XUNIT_PREFIX = re.compile(r"^\[xUnit\.net [\d:.]+\]")
_STACK_START = re.compile(r"\s*(Stack Trace:|at \S+\()")


@dataclass
class LoggedFailure:
    """A failed test, and the lines of the log that describe the failure."""

    test: str
    runner: str
    line_number: int
    # The tests that were running in the same process when `test` failed.
    concurrent_tests: list[str] = field(default_factory=list)
    lines: deque[str] = field(default_factory=partial(deque, maxlen=_MAX_FAILURE_LINES))
    summary: str = ""

    def split_message_and_stack(self) -> tuple[str, str]:
        """Return the failure's message and its stack trace."""
        lines = [line for line in self.lines if line.strip() not in ("", "Error Message:")]
        if self.runner == "pytest":
            error_lines = [line[1:].strip() for line in lines if line.startswith("E ")]
            return "\n".join(error_lines) or self.summary, "\n".join(lines)
        stack_index = next(
            (index for index, line in enumerate(lines) if _STACK_START.match(line)), len(lines)
        )
        return "\n".join(map(str.strip, lines[:stack_index])) or self.summary, "\n".join(lines[stack_index:])


class LogTestParser:
    """Tracks the start and the result of each test in a log."""

    def __init__(self, scanner: LogScanner) -> None:
        self.failures: dict[str, LoggedFailure] = {}
        # The runner of each unfinished test.
        self.unfinished_tests: dict[str, str] = {}
        self.concurrent_tests: list[str] = []
        self.crashed_files: deque[str] = deque(maxlen=1)
        self.passing_output = PassingOutput()
        self._scanner = scanner
        self._running_tests: dict[str, str] = {}
        # The line number at which each running or unfinished test started.
        self._start_line_numbers: dict[str, int] = {}
        # The line number of each failed test beyond MAX_TESTS, by the hash of its id.
        self._omitted_line_numbers: dict[int, int] = {}
        # Lines such as `failed to connect (30s)`, which are .NET results only if a .NET run failed.
        self._ambiguous_failures: dict[str, LoggedFailure] = {}
        # A pytest id outside a session, and its line number. The id is a list item, unless a crash follows.
        self._listed_test: tuple[str, int] | None = None
        self._output: deque[str] = deque(maxlen=_MAX_FAILURE_LINES)
        # The failure sections of pytest's output, by title.
        self._sections: dict[str, LoggedFailure] = {}
        self._has_pytest_ended = self._is_xdist = self._is_pytest_running = False
        add_handler = scanner.add_handler
        add_handler(r"^=+ test session starts =+$", self._handle_pytest_start)
        add_handler(
            r"^=+ (warnings summary|FAILURES|ERRORS|short test summary info|slowest .*|.* in [\d.]+ ?s.*) =+$",
            self._handle_pytest_summary,
        )
        add_handler(r"^(\d+(/\d+)? \w+|no tests)\b.* in [\d.]+s( \(.*\))?$", self._end_quiet_pytest_run)
        add_handler(
            r"^(\d+ workers \[|gw0 |scheduling tests via)", lambda _: setattr(self, "_is_xdist", True)
        )
        add_handler(rf"^{_PYTEST_ID}(?: <- \S+)?(?: +{_PYTEST_STATUS}.*| .*)?$", self._handle_pytest_line)
        add_handler(rf"^{_PYTEST_STATUS}(?: +\[ *\d+%\])?$", self._handle_pytest_late_result)
        add_handler(
            rf"^[> ]*(?:\[gw\d+\] (?:\[ *\d+%\] )?)?{_PYTEST_STATUS} {_PYTEST_ID}(?: - (?P<detail>.*))?$",
            partial(self._handle_test_end, "pytest"),
        )
        add_handler(
            rf"worker '\w+' crashed while running ['\"]{_PYTEST_ID}['\"]",
            partial(self._handle_test_end, "pytest"),
        )
        add_handler(r"^_+ (?:ERROR (?:at \w+ of|collecting) )?([^_ ].*?) _+$", self._handle_pytest_section)
        add_handler(r"^(?:FAIL|ERROR): (\w+) \(([\w.]+)\)", self._handle_unittest_failure)
        add_handler(r"\[ RUN      \] (?P<test>[\w/]+\.[\w/]+)", self._handle_gtest_start)
        add_handler(r"\[ +(?P<status>OK|FAILED|SKIPPED) +\] (?P<test>[\w/]+\.[\w/]+)", self._handle_gtest_end)
        add_handler(r"^ +Start +\d+: (?P<test>.+)", partial(self._handle_test_start, "ctest"))
        add_handler(
            r"Test +#\d+: (?P<test>.+?) \.*[ *]*(?:[\w ]+\*\*\*)?(?P<status>Passed|Failed|Exception|Timeout|Skipped|Not Run)(?P<detail>.*?) +[\d.]+ sec",
            partial(self._handle_test_end, "ctest"),
        )
        add_handler(r"^Starting test: (?P<test>\S+)", partial(self._handle_test_start, "dotnet"))
        add_handler(r"^(?P<status>Finished) test: (?P<test>\S+)", partial(self._handle_test_end, "dotnet"))
        add_handler(rf"{_DOTNET_NAME} \[STARTING\]$", partial(self._handle_test_start, "dotnet"))
        add_handler(
            rf"{_DOTNET_NAME} \[(?P<status>FAIL|PASS|SKIP|FINISHED)\]( Time: .*)?$",
            self._handle_dotnet_result,
        )
        add_handler(
            r"^ *(?P<status>Failed|Passed|Skipped) (?P<test>\S.*) \[[<\d ]+[\dhms ]+\]$",
            self._handle_dotnet_result,
        )
        add_handler(
            r"^(?P<status>failed|passed|skipped) (?:\(canceled\) )?(?P<test>\S.*) \(\d[\dhms ]+\)$",
            self._handle_dotnet_result,
        )
        add_handler(
            r"(?i)tests? (\w+ )?running (concurrently|in parallel|at the same time|when the crash occurred):(?P<test_names>.*)",
            self._handle_concurrent_test_list,
        )

    def _handle_test_start(self, runner: str, match: re.Match[str]) -> None:
        if len(self._running_tests) >= MAX_TESTS:
            del self._running_tests[next(iter(self._running_tests))]
        self._running_tests[match["test"]] = runner
        if len(self._start_line_numbers) >= 4 * MAX_TESTS:
            self._start_line_numbers = {
                test: self._start_line_numbers[test]
                for test in (*self._running_tests, *self.unfinished_tests)
                if test in self._start_line_numbers
            }
        self._start_line_numbers[match["test"]] = self._scanner.line_number

    def _mark_tests_unfinished(self, runner: str) -> None:
        """Mark the running tests of `runner` as unfinished, when the runner starts another test or session."""
        for test in self._list_running_tests(runner):
            del self._running_tests[test]
            if len(self.unfinished_tests) < MAX_TESTS:
                self.unfinished_tests[test] = runner

    def _handle_test_end(self, runner: str, match: re.Match[str]) -> LoggedFailure | None:
        groups = match.groupdict()
        return self._record_result(
            runner, match["test"], groups.get("status") or "failed", groups.get("detail") or ""
        )

    def _record_result(self, runner: str, test: str, status: str, detail: str = "") -> LoggedFailure | None:
        for name in (test, test.partition("(")[0]):
            self._running_tests.pop(name, None)
        if status.lower() not in _FAILURE_STATUSES:
            return None
        if len(self.failures) >= MAX_TESTS and test not in self.failures:
            self._omitted_line_numbers.setdefault(hash(test), self._scanner.line_number)
            return None
        concurrent_tests = [] if runner == "pytest" else self._list_running_tests(runner)
        failure = self.failures.setdefault(
            test, LoggedFailure(test, runner, self._scanner.line_number, concurrent_tests[:20])
        )
        failure.summary = (
            detail.strip(": ")
            if runner == "pytest" and detail
            else failure.summary or f"{status}{detail}" * (runner == "ctest")
        )
        return failure

    @property
    def failed_count(self) -> int:
        """The number of failed tests, including the failures beyond MAX_TESTS."""
        return len(self.failures) + len(self._omitted_line_numbers)

    def discard_failures_from(self, start_line_number: int) -> None:
        """Discard the failures and unfinished tests from `start_line_number` on, which are output of passing tests."""
        for failures in (self.failures, self._sections, self._ambiguous_failures):
            recent_failures = takewhile(
                lambda item: item[1].line_number >= start_line_number, reversed(failures.items())
            )
            # With --repeat until-pass, CTest's totals omit the attempts that failed.
            for test in [test for test, failure in recent_failures if failure.runner != "ctest"]:
                del failures[test]
        while (
            self._omitted_line_numbers
            and next(reversed(self._omitted_line_numbers.values())) >= start_line_number
        ):
            self._omitted_line_numbers.popitem()
        for tests in (self._running_tests, self.unfinished_tests):
            for test in [
                test for test in tests if self._start_line_numbers.get(test, 0) >= start_line_number
            ]:
                del tests[test]

    def _end_quiet_pytest_run(self, _: re.Match[str]) -> None:
        self._listed_test = None

    def _handle_pytest_start(self, _: re.Match[str]) -> None:
        self._mark_tests_unfinished("pytest")
        self._has_pytest_ended = self._is_xdist = False
        self._is_pytest_running, self._listed_test = True, None

    def _list_running_tests(self, runner: str) -> list[str]:
        return [test for test, test_runner in self._running_tests.items() if test_runner == runner]

    def _clear_running_pytest_tests(self) -> None:
        self._running_tests = {
            test: runner for test, runner in self._running_tests.items() if runner != "pytest"
        }

    def _handle_pytest_summary(self, _: re.Match[str]) -> None:
        """Stop tracking pytest's tests: after a summary heading, a test id is part of a summary."""
        self._clear_running_pytest_tests()
        self._has_pytest_ended = True

    def _handle_pytest_line(self, match: re.Match[str]) -> None:
        if "Fatal Python error" in match.string or "Windows fatal exception" in match.string:
            self.crashed_files.append(match["test"])
        if "::" not in match["test"] or self._has_pytest_ended:
            return
        if not self._is_xdist:
            # The previous test's result could not be parsed from the test's output.
            self._clear_running_pytest_tests()
        if match["status"]:
            self._is_pytest_running = True
            self._handle_test_end("pytest", match)
        elif self._is_pytest_running or self._is_xdist:
            self._handle_test_start("pytest", match)
        else:
            self._listed_test = (match["test"], self._scanner.line_number)

    def _handle_pytest_late_result(self, match: re.Match[str]) -> None:
        """Record a result that is on a separate line. With -s, a test's output comes between its id and its result."""
        if tests := self._list_running_tests("pytest"):
            self._record_result("pytest", tests[-1], match["status"])
        elif self._listed_test:
            self._record_result("pytest", self._listed_test[0], match["status"])
            self._is_pytest_running, self._listed_test = True, None

    def _handle_pytest_section(self, match: re.Match[str]) -> None:
        if len(self._sections) < MAX_TESTS:
            section = self._sections.setdefault(
                match[1], LoggedFailure(match[1], "pytest", self._scanner.line_number)
            )
            is_captured_output = False

            def consume_line(line: str) -> bool:
                nonlocal is_captured_output
                is_captured_output |= line.startswith("---") and " Captured " in line
                is_section_end = bool(_SECTION_END.match(line)) and not line.startswith("_ _ _")
                if not is_section_end and not is_captured_output:
                    section.lines.append(line[:_MAX_LINE_LENGTH])
                return not is_section_end

            self._scanner.set_consumer("failure", consume_line)

    def _handle_unittest_failure(self, match: re.Match[str]) -> None:
        # A log message such as `ERROR: timeout (db.internal)` has the same form.
        if self._scanner.previous_line.startswith("=" * 20) or match[1].startswith("test"):
            self._record_result("pytest", f"{match[2].removesuffix('.' + match[1])}.{match[1]}", "failed")

    def _handle_gtest_start(self, match: re.Match[str]) -> None:
        self._mark_tests_unfinished("gtest")
        self._handle_test_start("gtest", match)
        self._output.clear()

        def consume_line(line: str) -> bool:
            self._output.append(line[:_MAX_LINE_LENGTH])
            return match["test"] in self._running_tests

        self._scanner.set_consumer("gtest", consume_line)

    def _handle_gtest_end(self, match: re.Match[str]) -> None:
        lines = list(self._output)[:-1] if match["test"] in self._running_tests else []
        if failure := self._handle_test_end("gtest", match):
            first_error_index = next(
                (index for index, line in enumerate(lines) if re.search(r": (Failure|error)", line)), 0
            )
            failure.lines.extend(() if failure.lines else lines[first_error_index:])
        elif lines:
            self.passing_output.add_output("\n".join(lines))

    def _handle_dotnet_result(self, match: re.Match[str]) -> None:
        test = match["test"]
        if (
            match["status"].lower() != "failed"
            or test in self.failures
            or _QUALIFIED_DOTNET_NAME.fullmatch(test)
        ):
            failure = self._handle_test_end("dotnet", match)
        elif len(self._ambiguous_failures) < MAX_TESTS:
            failure = self._ambiguous_failures.setdefault(
                test, LoggedFailure(test, "dotnet", self._scanner.line_number)
            )
        else:
            failure = None
        if failure is None or failure.lines:
            return
        indentation = _get_indentation(match.string)

        def consume_line(line: str) -> bool:
            is_detail = (
                not line
                or _get_indentation(line) > indentation
                or line.strip() in ("Error Message:", "Stack Trace:")
            )
            if (
                is_detail := is_detail
                and line.strip() != "Output:"
                and len(failure.lines) < _MAX_FAILURE_LINES
            ):
                failure.lines.append(_XUNIT_PREFIX.sub("", line)[:_MAX_LINE_LENGTH])
            return is_detail

        self._scanner.set_consumer("failure", consume_line)

    def _handle_concurrent_test_list(self, match: re.Match[str]) -> None:
        """Parse the list of running tests in VSTest's crash message or in a bug report."""
        self.concurrent_tests = []

        def consume_line(line: str) -> bool:
            names = re.findall(r"(?<![\w./])([A-Za-z_][\w+]*+(?:\.[\w+]++){2,}+)(?![/:])", line)
            self.concurrent_tests += names[: MAX_TESTS - len(self.concurrent_tests)]
            return bool(names) or not (line or self.concurrent_tests)

        consume_line(match["test_names"])
        self._scanner.set_consumer("concurrent tests", consume_line)

    def finish_parsing(self, failed_runners: set[str], crash_line_numbers: list[int]) -> None:
        """Resolve the pending tests, using `failed_runners` (whose totals have failures) and `crash_line_numbers`."""
        for test, failure in self._ambiguous_failures.items():
            if "dotnet" in failed_runners or any(map(_STACK_START.match, failure.lines)):
                self.failures.setdefault(test, failure)
        if self._listed_test and any(
            0 <= line_number - self._listed_test[1] <= 2 for line_number in crash_line_numbers
        ):
            self.unfinished_tests[self._listed_test[0]] = "pytest"
        for runner in set(self._running_tests.values()):
            self._mark_tests_unfinished(runner)
        failures_by_title = {
            test.partition("::")[2].replace("::", ".") or test: failure
            for test, failure in self.failures.items()
        }
        has_pytest_failure = any(failure.runner == "pytest" for failure in self.failures.values())
        for title, section in self._sections.items():
            if title in failures_by_title:
                failures_by_title[title].lines = section.lines
            elif not has_pytest_failure and any(line.startswith("E ") for line in section.lines):
                self.failures[title] = section
        # A CTest test that is a GoogleTest program is less specific than the program's GoogleTest case.
        if "gtest" in (
            *self.unfinished_tests.values(),
            *(failure.runner for failure in self.failures.values()),
        ):
            self.failures = {
                test: failure
                for test, failure in self.failures.items()
                if failure.runner != "ctest" or "." in test
            }


def _get_indentation(line: str) -> int:
    line = _XUNIT_PREFIX.sub("", line)
    return len(line) - len(line.lstrip())
