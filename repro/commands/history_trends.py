"""Queries the history for trends and changes, and decides --fail-on."""

import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from repro.analysis import trends
from repro.analysis.fingerprints import diff_fingerprints
from repro.analysis.summary import RunSummary
from repro.commands.result_data import ChangeData, CountData, ResultData, TrendPointData
from repro.model.history import HistoryPoint, RowHistory, get_platform_key
from repro.model.known_issues import KnownIssueRule
from repro.store.history import open_transaction
from repro.store.history_reader import HistoryReader

_MAX_TREND_POINTS = 30
_FLAG_ORDER = ("new", "worse", "first-seen")


def format_timestamp(timestamp: float) -> str:
    """Return a POSIX `timestamp` in ISO 8601, in UTC."""
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="seconds")


def build_trend(row_history: RowHistory) -> list[TrendPointData]:
    """Return the counts of the row's latest runs, oldest first."""
    return [
        {
            "at": format_timestamp(point.timestamp),
            "failures": point.failure_count,
            "attempts": point.attempt_count,
        }
        for point in reversed(row_history.points[:_MAX_TREND_POINTS])
    ]


def find_changes(row_histories: Mapping[int, RowHistory], reader: HistoryReader) -> list[ChangeData]:
    """Return the new failures and increased rates in `row_histories`, whose keys are row indexes."""
    changes: list[ChangeData] = []
    candidate_count = trends.count_candidates(row_histories.values())
    for index, row_history in row_histories.items():
        for change in trends.detect_changes(row_history, candidate_count, reader.get_latest_failure_text):
            old_fingerprint, new_fingerprint = (
                reader.get_fingerprint(points[0].fingerprint_id) if points else {}
                for points in (change.earlier_points, change.recent_points)
            )
            recent_counts = _sum_points(change.recent_points)
            if change.signature:
                recent_counts["failures"] = row_history.signatures[change.signature].count
            has_fingerprints = old_fingerprint and new_fingerprint
            changes.append(
                {
                    "flag": change.flag,
                    "row": index,
                    "signature": change.signature,
                    "is_first_run": reader.is_first_run(change.recent_points[0]),
                    "recent": recent_counts,
                    "before": _sum_points(change.earlier_points),
                    "changed": diff_fingerprints(old_fingerprint, new_fingerprint)
                    if has_fingerprints
                    else {},
                }
            )
    return sorted(changes, key=lambda change: _FLAG_ORDER.index(change["flag"]))


def violates_fail_on(changes: Sequence[ChangeData], fail_on: str) -> bool:
    """Return whether a result that has failures, and these `changes`, exits with 1 under --fail-on."""
    # In the history's first run, there is no earlier rate to be worse than.
    return fail_on == "any" or any(
        change["flag"] == fail_on or (change["flag"] == "new" and not change["is_first_run"])
        for change in changes
    )


def add_trends(
    data: ResultData, summary: RunSummary, rules: Sequence[KnownIssueRule], run_ids: set[int], path: Path
) -> list[str]:
    """Add to `data` each row's trend, and the changes in the rows whose latest run is in `run_ids`.

    Return the failing tests that could not be compared, because the history has a later run of them.
    """

    def get_key(test: str, platform_key: dict[str, Any]) -> tuple[str, str]:
        return test, repr(sorted(platform_key.items()))

    indexes = {
        get_key(row.row.test, get_platform_key(row.row)): index for index, row in enumerate(summary.rows)
    }
    with open_transaction(path, is_writable=False) as database:
        reader = HistoryReader(database, time.time())
        selected_rows = reader.read_row_histories(
            lambda row: get_key(row.test, row.platform_key) in indexes, rules
        )
        row_histories = {indexes[get_key(row.test, row.platform_key)]: row for row in selected_rows}
        for index, row_history in row_histories.items():
            data["rows"][index]["trend"] = build_trend(row_history)
        latest_rows = {
            index: row
            for index, row in row_histories.items()
            if row.points and row.points[0].run_id in run_ids
        }
        data["changes"] = find_changes(latest_rows, reader)
    return [
        row.row.test
        for index, row in enumerate(summary.rows)
        if row.counts.failure_count and index in row_histories and index not in latest_rows
    ]


def _sum_points(points: Sequence[HistoryPoint]) -> CountData:
    failure_count, attempt_count = trends.sum_counts(points)
    return {"failures": failure_count, "attempts": attempt_count}
