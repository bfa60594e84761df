"""Derives a log's failures, the rules that match them, and the command that reproduces them."""

import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from repro.analysis.known_issues.matching import LogExcerpt, match_rules
from repro.analysis.signature import extract_first_lines
from repro.ci.logs.crashes import HOST_CRASHED
from repro.ci.logs.line_reader import LogLineReader
from repro.ci.logs.parsed_log import LogVerdict, ParsedLog
from repro.ci.reports.test_ids import ModulePathIndex
from repro.errors import UsageError
from repro.model.host import get_host_architecture, runs_on_host
from repro.model.known_issues import FailureText, KnownIssueRule
from repro.model.platform import Platform, parse_platform
from repro.parsers.known_issues import parse_rules
from repro.text import format_shell_command

_MAX_COMMAND_TESTS, _MAX_STACKS = 10, 5
_TEST_FUNCTION = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test)\.py::test")


@dataclass
class TriagedFailure:
    """A failed test, a crash or a sanitizer report."""

    signature: str
    line_number: int
    texts: FailureText
    command: list[str] | None
    known_issues: tuple[str, ...] = ()


def _read_host_distribution() -> str:
    """Return this Linux machine's distribution, such as debian-12, or "" if os-release is missing."""
    try:
        os_release = platform.freedesktop_os_release()
    except OSError:
        return ""
    return f"{os_release['ID']}-{os_release.get('VERSION_ID')}"


class TriageResult:
    """The failures of one log. `module_paths` maps the log's Python paths to the checkout's paths."""

    def __init__(self, log: ParsedLog, module_paths: ModulePathIndex) -> None:
        self._log, self._module_paths = log, module_paths
        self.notes: list[str] = []
        if log.scanner.is_xml:
            command = format_shell_command(["repro", "report", log.source.name])
            self.notes.append(f"This file is XML, not a console log. For a test report, use: {command}")
        self._system, self._arch = log.platform.detect_platform()
        crashes = (process_exit for process_exit in log.crashes.exits.values() if process_exit.name)
        self._crash = min(crashes, key=lambda process_exit: process_exit.name == HOST_CRASHED, default=None)
        self._candidate_tests = self._find_tests_running_at_crash()
        self.failures = self._collect_failures()

    @property
    def verdict(self) -> LogVerdict:
        """The log's verdict. A Known Issue rule that matches is a failure too."""
        return LogVerdict.FAILED if self.failures else self._log.verdict

    def _find_tests_running_at_crash(self) -> list[str]:
        """Return the tests that were running at the crash, starting with the test in the stack trace."""
        tests, functions = self._log.tests, self._log.crashes.list_crash_functions()
        running_tests = list(dict.fromkeys([*tests.unfinished_tests, *tests.concurrent_tests]))
        if not running_tests and self._crash:
            # Without -v, only the stack trace names the test, and only the progress line names the test file.
            return [*(name for name in functions if _TEST_FUNCTION.match(name)), *tests.crashed_files][:1]
        ranks = {re.split(r"::|\.", name)[-1]: rank for rank, name in reversed(list(enumerate(functions)))}
        return sorted(
            running_tests,
            key=lambda test: ranks.get(re.split(r"::|\.", re.split(r"[\[(]", test)[0])[-1], len(functions)),
        )

    def _build_command(self, tests: Sequence[str], concurrent_tests: Sequence[str] = ()) -> list[str] | None:
        if not tests:
            return None
        # xunit runs the tests of one class serially.
        neighbors = [
            neighbor
            for neighbor in concurrent_tests
            if neighbor.rpartition(".")[0] != tests[0].rpartition(".")[0] or "." not in neighbor
        ]
        argv = ["repro", "run", *map(self._module_paths.resolve_test_id, tests[:_MAX_COMMAND_TESTS])]
        argv += [
            argument for neighbor in neighbors[:_MAX_COMMAND_TESTS] for argument in ("--beside", neighbor)
        ]
        if (log_platform := self._get_platform()) and not self._matches_host(log_platform):
            argv += ["-p", "host", "-p", str(log_platform)]
        # An id from a log may start with a dash, like an option.
        return [
            f"./{argument}" if argument.startswith("-") and argument not in ("-p", "--beside") else argument
            for argument in argv
        ]

    def _get_platform(self) -> Platform | None:
        if self._system == "macos" and not self._arch:
            return None
        try:
            return parse_platform(f"{self._system}/{self._arch or 'amd64'}")
        except UsageError:
            return None

    def _matches_host(self, log_platform: Platform) -> bool:
        """Return whether this machine has `log_platform`. A log that names no distribution matches any Linux."""
        if platform.system() != "Linux" or log_platform.arch != get_host_architecture():
            return runs_on_host(log_platform)
        return self._system == "linux" or f"{_read_host_distribution()}.".startswith(f"{log_platform.os}.")

    def _build_crash_command(self) -> list[str] | None:
        tests = self._log.tests
        # xdist workers and GoogleTest programs are separate processes, so their tests are not neighbors.
        concurrent_tests = [
            test
            for test in self._candidate_tests
            if test in tests.concurrent_tests or tests.unfinished_tests.get(test) == "dotnet"
        ]
        if concurrent_tests:
            return self._build_command(concurrent_tests[:1], concurrent_tests[1:])
        inner_tests = [test for test in self._candidate_tests if tests.unfinished_tests.get(test) != "ctest"]
        return self._build_command(inner_tests or self._candidate_tests)

    def _collect_failures(self) -> list[TriagedFailure]:
        log, failures = self._log, []
        if self._crash or (self._candidate_tests and not log.tests.failures and not log.crashes.sanitizers):
            stacks = log.crashes.stacks
            signature = (
                (self._crash.name or "") if self._crash else f"{self._candidate_tests[0]} never finished"
            )
            signature += f" in {stacks[0].list_top_frames()[0]}" if stacks and self._crash else ""
            crash_text = self._crash.text if self._crash else ""
            failures.append(
                TriagedFailure(
                    signature,
                    self._crash.line_number if self._crash else 0,
                    FailureText(console=crash_text),
                    self._build_crash_command(),
                )
            )
        for failure in log.tests.failures.values():
            command = self._build_command(
                [failure.test], failure.concurrent_tests if failure.runner == "dotnet" else ()
            )
            failures.append(
                TriagedFailure(
                    failure.test,
                    failure.line_number,
                    FailureText(*failure.split_message_and_stack(), test=failure.test),
                    command,
                )
            )
        for line_number, report in log.crashes.sanitizers:
            sanitizer_match = re.match(r"(Thread|Address|Undefined)", report.signature)
            command = self._build_command(self._candidate_tests or list(log.tests.failures))
            sanitizer_arguments = ["-c", f"sanitizer={sanitizer_match[1].lower()}"] if sanitizer_match else []
            failures.append(
                TriagedFailure(
                    report.signature,
                    line_number,
                    FailureText(console=report.message),
                    command and command + sanitizer_arguments,
                )
            )
        return failures

    def parse_embedded_rules(self) -> list[KnownIssueRule]:
        """Return the Known Issue rules that the log itself contains."""
        rules: list[KnownIssueRule] = []
        for text in self._log.scanner.rules:
            try:
                rules += parse_rules(text, "the embedded rule", PurePath(self._log.source.name).name)
            except UsageError as error:
                self.notes.append(f"A Known Issue rule in the log is invalid: {error}")
        return rules

    def match_known_issues(self, rules: list[KnownIssueRule]) -> None:
        """Set each failure's `known_issues`. A rule that matches only outside the failures' texts applies to every failure."""
        excerpt, line_reader = LogExcerpt(rules), LogLineReader(self._log.source)
        for line_number, line in line_reader:
            excerpt.add_line(line_number, line)
        excerpt_text, line_numbers = "\n".join(excerpt.lines.values()), tuple(excerpt.lines)
        log_text = (
            FailureText(steps=excerpt_text, line_numbers=line_numbers)
            if line_reader.has_timestamps
            else FailureText(console=excerpt_text, line_numbers=line_numbers)
        )
        if not self.failures and self._log.verdict is not LogVerdict.PASSED and match_rules(rules, log_text):
            self.failures.append(TriagedFailure("a known issue", line_numbers[0], FailureText(), None))
        failure_matches = [match_rules(rules, failure.texts) for failure in self.failures]
        log_matches = [
            rule_name
            for rule_name in match_rules(rules, log_text)
            if not any(rule_name in rule_names for rule_names in failure_matches)
        ]
        for failure, rule_names in zip(self.failures, failure_matches, strict=True):
            failure.known_issues = (*rule_names, *log_matches)
            # The failure's lines come last, to preserve the order of the excerpt's lines.
            failure_lines = failure.texts.console
            combined_text = "\n".join(filter(None, (excerpt_text, failure_lines)))
            failure.texts = failure.texts._replace(
                console="" if line_reader.has_timestamps else combined_text,
                steps=combined_text if line_reader.has_timestamps else "",
                line_numbers=line_numbers + (failure.line_number,) * (failure_lines.count("\n") + 1),
            )

    def _select_command(self) -> list[str] | None:
        """Return the command for a crash, else for the failed tests, else for a sanitizer report, which may be unrelated."""
        failed_tests = list(self._log.tests.failures)
        if self._candidate_tests and (self._crash or not failed_tests):
            return self._build_crash_command()
        if len(failed_tests) > 1:
            return self._build_command(failed_tests)
        return next((failure.command for failure in self.failures if failure.command), None)

    def to_json(self) -> dict[str, Any]:
        """Return the log's entry in the JSON output of `repro triage`."""
        log, log_platform, command = self._log, self._log.platform, self._select_command()
        return {
            "log": log.source.name,
            "platform": "/".join(filter(None, (self._system, self._arch))) or None,
            "verdict": self.verdict,
            "signs": [
                {"kind": indicator.kind, "line": indicator.line_number, "text": indicator.text}
                for indicator in log.runs.failure_indicators
            ],
            "failed_count": log.tests.failed_count,
            "python": log_platform.python,
            "packages": dict(sorted(log_platform.packages.items())),
            "failed": [
                {
                    "test": failure.test,
                    "id": self._module_paths.resolve_test_id(failure.test),
                    "line": failure.line_number,
                    "message": extract_first_lines(failure.split_message_and_stack()[0]),
                }
                for failure in log.tests.failures.values()
            ],
            "unfinished": list(log.tests.unfinished_tests),
            "together": list(log.tests.concurrent_tests),
            "endings": [
                {
                    "name": process_exit.name,
                    "code": process_exit.exit_code,
                    "line": process_exit.line_number,
                    "text": process_exit.text,
                }
                for process_exit in sorted(
                    log.crashes.exits.values(), key=lambda process_exit: process_exit.name is None
                )
            ],
            "sanitizers": [
                {
                    "line": line_number,
                    "signature": report.signature,
                    "message": report.message,
                    "is_crash": report.is_crash,
                }
                for line_number, report in log.crashes.sanitizers
            ],
            "stacks": [
                {"kind": stack.kind, "line": stack.line_number, "frames": stack.list_top_frames()}
                for stack in log.crashes.stacks[:_MAX_STACKS]
            ],
            "command": command and format_shell_command(command),
            "notes": self.notes,
        }
