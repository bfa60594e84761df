"""Runs all log parsers over a CI log or a pasted bug report, and derives its verdict."""

from dataclasses import dataclass
from enum import StrEnum

from repro.ci.logs.crashes import LogCrashParser
from repro.ci.logs.platform_detection import LogPlatformParser
from repro.ci.logs.runs import RunTracker
from repro.ci.logs.scanner import LogScanner
from repro.ci.logs.test_events import LogTestParser
from repro.parsers.input_files import InputFile


class LogVerdict(StrEnum):
    """The result of a CI job, as derived from its log."""

    FAILED = "failed"
    PASSED = "passed"
    # A run was canceled or truncated, or an error cannot be attributed to a test.
    INCONCLUSIVE = "inconclusive"
    # The log shows neither a test run nor a failure indicator.
    NO_EVIDENCE = "no-evidence"


@dataclass(frozen=True)
class ParsedLog:
    """A log and the final state of each parser."""

    source: InputFile
    scanner: LogScanner
    tests: LogTestParser
    crashes: LogCrashParser
    platform: LogPlatformParser
    runs: RunTracker

    @property
    def verdict(self) -> LogVerdict:
        """The verdict: "passed" only if the log shows a passing run and no failure indicator."""
        exits = self.crashes.exits.values()
        if (
            self.tests.failures
            or self.tests.unfinished_tests
            or self.crashes.sanitizers
            or any(indicator.kind == "failure" for indicator in self.runs.failure_indicators)
            # A plain exit code before passing totals may come from a subprocess of a passing test.
            or any(
                process_exit.name or process_exit.line_number > self.runs.last_passing_line_number
                for process_exit in exits
            )
        ):
            return LogVerdict.FAILED
        if self.runs.failure_indicators or exits:
            return LogVerdict.INCONCLUSIVE
        return LogVerdict.PASSED if self.runs.last_passing_line_number else LogVerdict.NO_EVIDENCE


def parse_log(source: InputFile) -> ParsedLog:
    """Parse the log `source` in one pass."""
    scanner = LogScanner()
    tests, crashes = LogTestParser(scanner), LogCrashParser(scanner)

    def discard_failures_from(start_line_number: int) -> None:
        tests.discard_failures_from(start_line_number)
        crashes.discard_failures_from(start_line_number)

    log = ParsedLog(
        source,
        scanner,
        tests,
        crashes,
        LogPlatformParser(scanner),
        RunTracker(scanner, discard_failures_from),
    )
    scanner.scan_file(source)
    log.runs.finish_parsing()
    tests.finish_parsing(
        log.runs.failed_runners,
        [process_exit.line_number for process_exit in crashes.exits.values() if process_exit.name],
    )
    return log
