"""The format-independent content of a test report."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from repro.model.known_issues import FailureText
from repro.model.process import ReportedResult, ReportedStatus

PASSED = ReportedResult(ReportedStatus.PASSED)
_EXCEPTION = re.compile(r"(?:\w+\.)*\w+Exception\b")


class ReportCase(NamedTuple):
    """One attempt of one test."""

    classname: str
    name: str
    report: ReportedResult = PASSED
    texts: FailureText = FailureText()
    # Set if the test's id is not the class name followed by the name.
    full_name: str = ""
    is_pytest: bool = False

    @property
    def test(self) -> str:
        """The test's qualified name."""
        return self.full_name or join_test_name(self.classname, self.name)


@dataclass
class ParsedReport:
    """The cases of one report file, and the metadata of the run."""

    format: str
    cases: list[ReportCase] = field(default_factory=list)
    # The class and name of each case that passed without output. Creating a ReportCase for each would be slow.
    passed_tests: list[tuple[str, str]] = field(default_factory=list)
    # Evidence that the run was aborted, or that results are missing.
    incomplete_reasons: list[str] = field(default_factory=list)
    # The raw values from the report.
    system: str | None = None
    arch: str | None = None
    start_time: str | None = None

    def list_cases(self) -> list[ReportCase]:
        """Return all cases, including `passed_tests`."""
        return [*self.cases, *(ReportCase(*names) for names in self.passed_tests)]

    @property
    def has_failure(self) -> bool:
        """Whether any case neither passed nor was skipped."""
        return any(
            case.report.status not in (ReportedStatus.PASSED, ReportedStatus.SKIPPED) for case in self.cases
        )


def join_test_name(classname: str, name: str) -> str:
    """Return the qualified test name, without repeating a `classname` that `name` already contains."""
    if not classname or classname == name or name.startswith(classname + "."):
        return name
    return f"{classname}.{name}" if name else classname


def build_dotnet_failure(message: str, stack: str = "", exception_type: str | None = None) -> ReportedResult:
    """Return the result of a failed .NET test. The exception type defaults to the exception name at the start of `message`."""
    match = _EXCEPTION.match(message.strip())
    return ReportedResult(
        ReportedStatus.FAILED,
        f"{message}\n{stack}".strip(),
        type=exception_type or (match[0] if match else None),
    )


def combine_results(cases: Iterable[ReportCase]) -> ReportedResult:
    """Return one result for several `cases`: a timeout, else a failure, else a pass, else a skip."""
    status_priority = (
        ReportedStatus.TIMED_OUT,
        ReportedStatus.FAILED,
        ReportedStatus.PASSED,
        ReportedStatus.SKIPPED,
    )
    reports = (case.report for case in cases)
    return min(
        reports,
        key=lambda report: status_priority.index(report.status),
        default=ReportedResult(ReportedStatus.ABSENT),
    )
