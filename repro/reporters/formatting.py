"""The text fragments and the row order that every report format shares."""

from repro.commands.base import TableResult
from repro.commands.result_data import ChangeData, CountData, GroupData, ResultData, RowData, TrendPointData
from repro.model.conditions import format_leg_label
from repro.text import format_percent, format_truncated_list, pluralize

INCOMPLETE_RESULT_NOTE = "This result is incomplete: the run did not finish, or parts of it are missing."
_EXECUTION_NAMES = {"qemu": "QEMU", "wine": "Wine", "rosetta": "Rosetta"}
_VERDICT_ORDER = {"failed-every-time": 0, "flaky": 0, "no-evidence": 1, "not-reproduced": 2}
_SPARKLINE_BARS = "▁▂▃▄▅▆▇█"
_MAX_BOUND_FOR_CHECK_MARK = 0.2


def format_neighbors(row: RowData) -> str:
    """Return the row's neighbors as a suffix, such as " after test_a"."""
    neighbors = {"after": row["before"], "beside": row["beside"], "importing": row["collect"]}
    return "".join(
        f" {relation} {test_ids[0].rpartition('::')[2] if len(test_ids) == 1 else f'{len(test_ids)} others'}"
        for relation, test_ids in neighbors.items()
        if test_ids
    )


def format_platform(row: RowData) -> str:
    """Return the row's platform with its conditions and neighbors."""
    system_and_arch = "/".join(filter(None, (row["system"], row["arch"])))
    platform = (
        f"host ({system_and_arch})" if row["platform"] == "host" and system_and_arch else row["platform"]
    )
    return format_leg_label(platform, row["conditions"]) + format_neighbors(row)


def format_execution(row: RowData) -> str:
    """Return "native", the name of the emulator, or "-" for a row that did not run."""
    execution = row["execution"] or "-"
    return _EXECUTION_NAMES.get(execution, execution)


def format_fraction(counts: CountData) -> str:
    """Return "failures/attempts"."""
    return f"{counts['failures']}/{counts['attempts']}"


def format_rate(counts: CountData) -> str:
    """Return the failure rate as a percentage, or "-" without attempts."""
    return format_percent(counts["failures"] / counts["attempts"]) if counts["attempts"] else "-"


def format_interval(row: RowData) -> str:
    """Return the 95% interval of the rate, or its upper bound if `row` has no failures."""
    if row["interval"] is None:
        return "-"
    lower_bound, upper_bound = map(format_percent, row["interval"])
    return f"{lower_bound} to {upper_bound}" if row["failures"] else f"under {upper_bound}"


def format_bounds(row: RowData) -> str:
    """Return the interval, followed by the bound per process start if attempts shared starts."""
    start_bound = _get_start_bound(row)
    if start_bound is None:
        return format_interval(row)
    return f"{format_interval(row)} per attempt, under {format_percent(start_bound)} per process start"


def get_row_notes(row: RowData) -> list[str]:
    """Return the row's notes, and a note with the bound per process start if attempts shared starts."""
    start_bound = _get_start_bound(row)
    if start_bound is None:
        return row["notes"]
    return [
        *row["notes"],
        f"The attempts came from {pluralize(row['starts'], 'process start')}: the rate of a failure that depends on "
        f"the start (hash seed, import-time state, exit) is under {format_percent(start_bound)}.",
    ]


def get_result_notes(result: TableResult) -> list[str]:
    """Return the run's notes and the distinct notes of its rows, except the reasons for skips."""
    row_notes = dict.fromkeys(note for row in get_measured_rows(result.data) for note in get_row_notes(row))
    return [*result.data["notes"], *(note for note in row_notes if note not in result.skip_notes)]


def has_weak_evidence(row: RowData) -> bool:
    """Return whether a row without failures has too little evidence for a check mark."""
    if row["verdict"] != "not-reproduced" or row["interval"] is None:
        return False
    bound = _get_start_bound(row) or row["interval"][1]
    return bool(bound > _MAX_BOUND_FOR_CHECK_MARK or row.get("outcomes", {}).get("not_run"))


def get_search_lists(data: ResultData) -> dict[str, list[str]]:
    """Return the tried and untried candidates by heading, or an empty dictionary if the hunt found a cause."""
    lines_by_heading = {"Tried": data.get("tried"), "Not tried": data.get("untried")}
    return {
        heading: list(lines) for heading, lines in lines_by_heading.items() if lines and not data["cause"]
    }


def get_measured_rows(data: ResultData) -> list[RowData]:
    """Return the rows to report. A hunt's search rows are excluded, because their rates are biased."""
    return [row for row in data["rows"] if row.get("purpose") != "search"]


def sort_by_severity(rows: list[RowData]) -> list[RowData]:
    """Return failing rows by descending lower bound, then rows without evidence, then passing rows."""
    return sorted(rows, key=lambda row: (_VERDICT_ORDER[row["verdict"]], -(row["interval"] or (0,))[0]))


def format_headline(rows: list[RowData]) -> str:
    """Return a sentence with the total counts of tests and attempts."""
    tests, failing_tests = {row["test"] for row in rows}, {row["test"] for row in rows if row["failures"]}
    attempt_count, failure_count = sum(row["attempts"] for row in rows), sum(row["failures"] for row in rows)
    no_evidence_count = sum(row["verdict"] == "no-evidence" for row in rows)
    headline = f"{len(failing_tests):,} of {len(tests):,} tests failed, in {failure_count:,} of {attempt_count:,} attempts."
    return headline + (f" Rows without evidence: {no_evidence_count:,}." if no_evidence_count else "")


def format_group_rows(group: GroupData, data: ResultData, max_row_count: int = 4) -> str:
    """Return the first `max_row_count` rows in which `group` occurs, each with its count."""
    row_names = [
        f"{data['rows'][index]['test']} on {format_platform(data['rows'][index])} ({count})"
        for index, count in zip(group["rows"], group["counts"], strict=True)
    ]
    return format_truncated_list(row_names, max_row_count)


def format_rule_matches(group: GroupData) -> str:
    """Return the Known Issue rules that match `group`, or "" if no rules were given."""
    parts = [
        f"known as {match['rule']} ({match['count']}x, BuildRetry {str(match['build_retry']).lower()})"
        for match in group.get("known", ())
    ]
    if group.get("new"):
        parts.append(f"new ({group['new']}x)" if parts else "new")
    return ", ".join(parts)


def format_property(value: object) -> str:
    """Return a fingerprint property's `value` as text in which None, False and "" are distinct."""
    if value is None:
        return "absent"
    return str(value).lower() if isinstance(value, bool) else str(value) or "empty"


def format_change(change: ChangeData, data: ResultData) -> str:
    """Return a sentence about a new failure or an increased rate, with the changes in its environment."""
    row, earlier_counts, recent_counts = data["rows"][change["row"]], change["before"], change["recent"]
    row_name, recent_fraction = f"{row['test']} on {format_platform(row)}", format_fraction(recent_counts)
    if change["flag"] == "worse":
        text = f"Worse: {row_name} went from {format_rate(earlier_counts)} ({format_fraction(earlier_counts)}) to {format_rate(recent_counts)} ({recent_fraction})."
    else:
        label = (
            "New"
            if change["flag"] == "new"
            else "First seen, but rare enough that earlier runs may have missed it"
        )
        text = f"{label}: {change['signature']}, in {row_name} ({recent_fraction})."
    differences = [
        f"{name} {format_property(old_value)} to {format_property(new_value)}"
        for name, (old_value, new_value) in change["changed"].items()
    ]
    return text + (f" What changed: {format_truncated_list(differences, 10)}." if differences else "")


def get_trend_rates(trend: list[TrendPointData]) -> list[float]:
    """Return the failure rate of each point, scaled so that the highest is 1."""
    rates = [point["failures"] / point["attempts"] for point in trend]
    return [rate and rate / max(rates) for rate in rates]


def format_sparkline(trend: list[TrendPointData]) -> str:
    """Return one bar character per point. The lowest bar represents only a rate of zero."""
    return "".join(_SPARKLINE_BARS[max(1, round(7 * rate)) if rate else 0] for rate in get_trend_rates(trend))


def _get_start_bound(row: RowData) -> float | None:
    """Return the bound per process start of a row without failures, if attempts shared starts."""
    has_shared_starts = row.get("starts", row["attempts"]) < row["attempts"]
    return row["bound_per_start"] if has_shared_starts and not row["failures"] else None
