"""Aggregates other tools' reports into one summary, and by day for the history."""

import functools
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from repro.analysis.row_summary import RowSummary
from repro.analysis.summary import RunSummary
from repro.model.history import SECONDS_PER_DAY, HistoryEntry
from repro.model.known_issues import FailureText
from repro.model.records import FORMAT_VERSION, Attempt, EndRecord, HeaderRecord, Note, Outcome, Row


class ReportPlatform(NamedTuple):
    """The platform on which a report's tests ran."""

    platform: str = "unknown"
    arch: str | None = None
    # The equivalent value of `-p`, or None if the platform cannot be selected.
    option_value: str | None = None


@functools.lru_cache(maxsize=100_000)
def _create_row(platform: ReportPlatform, test: str) -> Row:
    command = ["repro", "run", test, *(("-p", platform.option_value) if platform.option_value else ())]
    return Row(test, platform.platform, {}, platform.arch, None, 0, command, is_named=False)


@dataclass
class ReportSummary:
    """The content of one report, in a form that is fast to pickle for the process pool."""

    format: str
    # The names of the passing tests, each terminated by a NUL, which XML cannot contain.
    passed_tests: str
    # The test and the result of each case that did not pass.
    non_passing_attempts: list[tuple[str, Attempt]]
    incomplete_reasons: list[str]
    system: str | None
    arch: str | None
    start_time: float | None
    passing_output: str


@dataclass
class DailyResults:
    """The reports of one day that are not in the history yet."""

    timestamp: float
    report_keys: list[str] = field(default_factory=list)
    pass_counts: dict[ReportPlatform, Counter[str]] = field(default_factory=dict)
    failures: dict[tuple[ReportPlatform, str], dict[str, tuple[int, FailureText]]] = field(
        default_factory=dict
    )

    def generate_entries(self) -> Iterator[HistoryEntry]:
        """Yield the history entry of each test and platform."""
        passing_rows = (
            (platform, test) for platform, pass_counts in self.pass_counts.items() for test in pass_counts
        )
        for platform, test in dict.fromkeys((*passing_rows, *self.failures)):
            signatures = self.failures.get((platform, test), {})
            failure_count = sum(count for count, _ in signatures.values())
            yield HistoryEntry(
                _create_row(platform, test),
                self.pass_counts[platform][test] + failure_count,
                failure_count,
                signatures,
            )


class ReportAggregator:
    """Accumulates the results of many reports."""

    def __init__(self) -> None:
        self.results_by_day: dict[int, DailyResults] = {}
        self._previously_stored_results = DailyResults(0)
        self._rows: dict[tuple[ReportPlatform, str], RowSummary] = {}

    def add_report(
        self, report: ReportSummary, platform: ReportPlatform, timestamp: float, history_key: str | None
    ) -> None:
        """Add `report`. `history_key` is the report's key in the history, or None if the report is already stored."""
        daily_results = self._previously_stored_results
        if history_key is not None:
            daily_results = self.results_by_day.setdefault(
                int(timestamp // SECONDS_PER_DAY), DailyResults(timestamp)
            )
            daily_results.timestamp = max(daily_results.timestamp, timestamp)
            daily_results.report_keys.append(history_key)
        # Without interning, each day would hold a copy of every name.
        daily_results.pass_counts.setdefault(platform, Counter()).update(
            map(sys.intern, report.passed_tests.split("\0")[:-1])
        )
        for test, attempt in report.non_passing_attempts:
            self._get_row_summary(platform, test).counts.add_attempt(attempt)
            if history_key is not None and attempt.signature and attempt.texts:
                signatures = daily_results.failures.setdefault((platform, test), {})
                count, example = signatures.get(attempt.signature, (0, attempt.texts))
                signatures[attempt.signature] = (count + 1, example)

    def _get_row_summary(self, platform: ReportPlatform, test: str) -> RowSummary:
        if (row_summary := self._rows.get((platform, test))) is None:
            row_summary = self._rows[platform, test] = RowSummary(_create_row(platform, test))
        return row_summary

    def build_summary(self) -> RunSummary:
        """Return the summary of all reports. A second call would count the passes twice."""
        pass_counts_by_platform: dict[ReportPlatform, Counter[str]] = {}
        for daily_results in (self._previously_stored_results, *self.results_by_day.values()):
            for platform, pass_counts in daily_results.pass_counts.items():
                pass_counts_by_platform.setdefault(platform, Counter()).update(pass_counts)
        for platform, pass_counts in pass_counts_by_platform.items():
            for test, count in pass_counts.items():
                self._get_row_summary(platform, test).counts.add_attempt(
                    Attempt(0, Outcome.PASSED, count=count)
                )
        summary = RunSummary(HeaderRecord(FORMAT_VERSION, datetime.now(UTC).isoformat(timespec="seconds")))
        summary.rows = sorted(
            self._rows.values(), key=lambda row_summary: (row_summary.row.test, row_summary.row.platform)
        )
        for platform in sorted(
            pass_counts_by_platform.keys() - {platform for platform, _ in self._rows}, key=str
        ):
            summary.add_record(
                Note(f"The reports of the platform {platform.platform} contain no test.", is_incomplete=True)
            )
        summary.add_record(EndRecord("done", 0))
        return summary
