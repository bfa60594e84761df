"""`repro history`: reports the stored rates, their changes, and how often each failure occurs."""

import time
from collections.abc import Sequence

from repro.analysis import trends
from repro.analysis.signature import extract_first_lines
from repro.commands.base import CommandListener, TableResult
from repro.commands.declarations import HistoryQueryOptions
from repro.commands.history_trends import build_trend, find_changes, format_timestamp, violates_fail_on
from repro.commands.result_data import (
    GroupData,
    OccurrenceData,
    OccurrenceTimeData,
    ResultData,
    RowData,
    build_empty_result,
    build_rate_data,
)
from repro.errors import ExitCode, UsageError
from repro.model.history import OccurrenceCounts, RowHistory
from repro.model.known_issues import FailureText, KnownIssueRule
from repro.parsers.known_issues import read_rules
from repro.project.root import find_project_root
from repro.project.test_paths import rebase_test_id
from repro.store.history import open_transaction
from repro.store.history_reader import HistoryReader
from repro.store.history_selection import matches_selector
from repro.store.state_directory import get_history_path
from repro.text import format_shell_command


def query_history(options: HistoryQueryOptions, listener: CommandListener) -> TableResult:
    """Return the history of the selected tests and platforms."""
    root = find_project_root(options.cwd, options.cwd)
    # Stored ids are relative to the project root.
    selectors = {*options.tests, *(rebase_test_id(test, options.cwd, root) for test in options.tests)}

    def is_selected(row: RowHistory) -> bool:
        return (not selectors or any(matches_selector(selector, row.test) for selector in selectors)) and (
            not options.platforms or any(text in row.platform_key["platform"] for text in options.platforms)
        )

    rules, path = read_rules(options.rule_paths), get_history_path(options.history_path, root)
    with open_transaction(path, is_writable=False) as database:
        reader = HistoryReader(database, time.time())
        rows = reader.read_row_histories(is_selected, rules)
        data, failure_texts = _build_history_data(rows, rules, reader)
        latest_timestamp, is_complete = reader.get_latest_run()
    if not rows and (filters := (*options.tests, *options.platforms)):
        raise UsageError(f"no test and platform in {path} matches {', '.join(filters)}")
    if not is_complete:
        data["notes"].append("The latest run is incomplete: it lacks evidence for at least one row.")
    elif all(row.last_timestamp < latest_timestamp - trends.SAME_NIGHT_SECONDS for row in rows):
        data["notes"].append("The latest run includes none of the selected tests and platforms.")
    data["complete"] = not (options.fail_on and data["notes"])
    has_failed = any(
        row["is_current"] and row["trend"] and row["trend"][-1]["failures"] for row in data["rows"]
    )
    exit_code = ExitCode.OK if rows and data["complete"] else ExitCode.INCONCLUSIVE
    if options.fail_on and has_failed and violates_fail_on(data["changes"], options.fail_on):
        exit_code = ExitCode.TESTS_FAILED
    return TableResult(exit_code, data, failure_texts.__getitem__)


def _build_history_data(
    rows: list[RowHistory], rules: Sequence[KnownIssueRule], reader: HistoryReader
) -> tuple[ResultData, list[FailureText]]:
    """Return the result for `rows`, and the latest example of each of its groups."""
    rows_by_signature: dict[str, dict[int, RowHistory]] = {}
    for index, row in enumerate(rows):
        for signature in row.signatures:
            rows_by_signature.setdefault(signature, {})[index] = row
    groups = [
        _build_group(signature, rows_by_index, rules, reader)
        for signature, rows_by_index in rows_by_signature.items()
    ]
    groups.sort(key=lambda item: (-item[0]["hits"]["week"], -item[0]["count"]))
    latest_rows = set(trends.select_latest_rows(rows))
    data: ResultData = {
        **build_empty_result([]),
        "run": None,
        "started": format_timestamp(reader.get_first_timestamp()),
        "rows": [_build_row_data(row, row in latest_rows) for row in rows],
        "groups": [group for group, _ in groups],
        "changes": find_changes({index: row for index, row in enumerate(rows) if row in latest_rows}, reader),
        "rules": [],
    }
    for rule in rules:
        matching_rows = [row for row in rows if rule.name in row.rules]
        occurrences = _sum_occurrences([row.rules[rule.name] for row in matching_rows], matching_rows, reader)
        data["rules"].append({"name": rule.name, "rule": rule.to_json(), **occurrences})  # type: ignore[typeddict-item]
    return data, [text for _, text in groups]


def _build_row_data(row: RowHistory, is_current: bool) -> RowData:
    return {
        "test": row.test,
        **row.platform_key,  # type: ignore[typeddict-item]
        **build_rate_data(row.failure_count, row.attempt_count),
        "last_run": format_timestamp(row.last_timestamp),
        "is_current": is_current,
        "trend": build_trend(row),
        "notes": [],
    }


def _build_group(
    signature: str,
    rows_by_index: dict[int, RowHistory],
    rules: Sequence[KnownIssueRule],
    reader: HistoryReader,
) -> tuple[GroupData, FailureText]:
    rows = list(rows_by_index.values())
    latest_row = max(rows, key=lambda row: row.signatures[signature].last_occurrence)
    text = reader.get_latest_failure_text(latest_row, signature)
    group: GroupData = {
        "signature": signature,
        **_sum_occurrences([row.signatures[signature] for row in rows], rows, reader),  # type: ignore[typeddict-item]
        "rows": list(rows_by_index),
        "counts": [row.signatures[signature].count for row in rows],
        "by_row": [_sum_occurrences([row.signatures[signature]], [row], reader) for row in rows],
        "message": extract_first_lines(text.message),
        "rules": [rule.name for rule in rules if rule.name in latest_row.known_issues[signature]],
        "command": format_shell_command(latest_row.command),
    }
    return group, text


def _sum_occurrences(
    row_counts: Sequence[OccurrenceCounts], rows: Sequence[RowHistory], reader: HistoryReader
) -> OccurrenceData:
    total_counts = OccurrenceCounts()
    for counts in row_counts:
        total_counts.merge_counts(counts)

    def build_occurrence_time(timestamp: float, run_id: int) -> OccurrenceTimeData | None:
        return (
            {"at": format_timestamp(timestamp), "commit": reader.get_revision(run_id)}
            if total_counts.count
            else None
        )

    return {
        "count": total_counts.count,
        "first_seen": build_occurrence_time(*total_counts.first_occurrence),
        "last_seen": build_occurrence_time(*total_counts.last_occurrence),
        "hits": total_counts.counts_by_period,
        "quiet": trends.has_stopped_occurring(total_counts, rows, reader.current_time),
    }
