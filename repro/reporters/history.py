"""Prints the result of `repro history`."""

from repro.commands.base import TableResult
from repro.commands.option_spec import CommandOptions
from repro.commands.result_data import GroupData, OccurrenceData, ResultData
from repro.reporters import formatting
from repro.reporters.console import create_result_console
from repro.reporters.terminal import MAX_ROWS_SHOWN, RATE_HEADINGS, format_row_cells, print_changes
from repro.text import format_truncated_list

_OCCURRENCE_HEADINGS = ("24 hours", "7 days", "30 days", "Total", "First seen", "Last seen", "")


def print_history_result(result: TableResult, options: CommandOptions) -> None:
    """Print the failing rows, how often each failure and rule occurs, and the changes."""
    console, data = create_result_console(options), result.data
    console.print_line(f"Since {data['started'][:10]}: {formatting.format_headline(data['rows'])}", "bold")
    row_cells = [
        [
            row["test"],
            *format_row_cells(row),
            formatting.format_fraction(row["trend"][-1]),
            formatting.format_sparkline(row["trend"]),
        ]
        for row in formatting.sort_by_severity(data["rows"])
        if row["failures"]
    ]
    group_cells = [
        [
            group["signature"],
            _format_platforms(group, data),
            *_format_occurrences(group, ", ".join(group["rules"])),
        ]
        for group in data["groups"]
    ]
    rule_cells = [[rule["name"], *_format_occurrences(rule, "")] for rule in data["rules"]]
    tables = (
        (("Test", "Platform", "Execution", *RATE_HEADINGS, "Latest run", "Trend"), row_cells, 2),
        (("Failure", "Platforms", *_OCCURRENCE_HEADINGS), group_cells, 2),
        (("Known issue", *_OCCURRENCE_HEADINGS), rule_cells, 1),
    )
    for headings, cells, label_count in tables:
        if cells:
            console.print_line()
            console.print_table(headings, cells[:MAX_ROWS_SHOWN], label_count)
    if any(len(cells) > MAX_ROWS_SHOWN for _, cells, _ in tables):
        console.print_line(
            f"\nEach table shows its first {MAX_ROWS_SHOWN} rows; pass a test id, or use --html or --json."
        )
    print_changes(console, data)
    for note in data["notes"]:
        console.print_line(f"\n{note}")


def _format_platforms(group: GroupData, data: ResultData) -> str:
    platforms = dict.fromkeys(formatting.format_platform(data["rows"][index]) for index in group["rows"])
    return format_truncated_list(list(platforms), 2)


def _format_occurrences(occurrences: OccurrenceData, note: str) -> list[str]:
    occurrence_labels = (
        f"{occurrence['at'][:10]} {(occurrence['commit'] or '')[:8]}".strip() if occurrence else "never"
        for occurrence in (occurrences["first_seen"], occurrences["last_seen"])
    )
    counts = (*occurrences["hits"].values(), occurrences["count"])
    return [*map(str, counts), *occurrence_labels, "no longer occurs" if occurrences["quiet"] else note]
