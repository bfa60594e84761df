"""Collects pytest's reports for one attempt, and logs each failure as it happens."""

from __future__ import annotations

import itertools
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from ..protocol import write_all
from .failures import describe_exception

if TYPE_CHECKING:
    from ..messages import FailureFields, ResultEvent

_MAX_SECTION_LENGTH = 32 * 1024


class ResultPlugin:
    """Keeps the target's reports. For a neighbor, records only whether the test ran and failed."""

    def __init__(self, log_fd: int) -> None:
        self.log_fd = log_fd
        self.is_in_neighbor = self.has_neighbor_failed = False
        self.executed_neighbors: set[str] = set()
        self._reports: dict[int, tuple[pytest.TestReport, FailureFields | None]] = {}

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        """Record a report when it is created, because retry plugins do not log the reports of retried failures."""
        report = (yield).get_result()
        if self.is_in_neighbor:
            return
        failure = describe_exception(call.excinfo.value) if call.excinfo and report.failed else None
        self._reports[id(report)] = (report, failure)
        self._log_failure(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Record a report that another plugin created, or a neighbor's report."""
        if self.is_in_neighbor:
            self.has_neighbor_failed |= _is_failure(report)
            if report.when == "call" and not report.skipped:
                self.executed_neighbors.add(report.nodeid)
        else:
            self._reports.setdefault(id(report), (report, None))

    def _log_failure(self, report: pytest.TestReport) -> None:
        if report.when == "teardown" and not any(
            recorded_report.failed for recorded_report, _ in self._reports.values()
        ):
            # A sanitizer may report an error and continue, and pytest discards a passing test's output.
            stderr = report.capstderr
            self.write_log(
                _truncate_section(stderr) if "Sanitizer" in stderr or ": runtime error: " in stderr else ""
            )
        if report.failed:
            sections = [(f"{report.nodeid} failed in {report.when}", report.longreprtext), *report.sections]
            self.write_log(
                "".join(f"\n--- {title} ---\n{_truncate_section(text)}\n" for title, text in sections)
            )

    def write_log(self, text: str) -> None:
        """Append `text` to the attempt's output, bypassing pytest's capture."""
        write_all(self.log_fd, text.encode("utf-8", "backslashreplace"))

    @property
    def report_count(self) -> int:
        """The number of the target's reports so far."""
        return len(self._reports)

    def has_failure_since(self, report_count: int) -> bool:
        """Return whether any report after the first `report_count` is a failure."""
        return any(
            _is_failure(report) for report, _ in itertools.islice(self._reports.values(), report_count, None)
        )

    def list_skipped_subtests(self) -> list[str]:
        """Return the titles of the subtests that were skipped."""
        reports = (report for report, _ in self._reports.values())
        return [report.head_line or "" for report in reports if report.skipped and hasattr(report, "context")]

    def summarize_reports(self) -> ResultEvent:
        """Return the target's status, with its failure or its reason for skipping."""
        for report, failure in self._reports.values():
            if _is_failure(report):
                return {"status": "failed", "failure": failure or {"message": report.longreprtext[-2000:]}}
        # A subtest's report has a `context`. Skipping a subtest does not skip the test.
        reports = [report for report, _ in self._reports.values() if not hasattr(report, "context")]
        if any(report.when == "call" and report.passed for report in reports):
            return {"status": "passed"}
        for report in reports:
            if hasattr(report, "wasxfail"):
                return {"status": "skipped", "reason": f"xfail {report.wasxfail}".strip()}
            if report.skipped:
                reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
                return {"status": "skipped", "reason": reason}
        return {"status": "absent"}


def _is_failure(report: pytest.TestReport) -> bool:
    # Retry plugins change a failed outcome to "rerun" or a similar value.
    return report.outcome not in ("passed", "skipped")


def _truncate_section(text: str) -> str:
    half_length = _MAX_SECTION_LENGTH // 2
    excess_length = len(text) - 2 * half_length
    return (
        text
        if excess_length <= 0
        else f"{text[:half_length]}\n[repro left out {excess_length} characters]\n{text[-half_length:]}"
    )
