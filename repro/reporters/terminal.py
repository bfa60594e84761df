"""Prints a run's result: the table, its notes, and each distinct failure."""

import json
import os
import textwrap
from pathlib import Path

from repro.commands.base import CommandResult, TableResult
from repro.commands.option_spec import CommandOptions
from repro.commands.result_data import GroupData, ResultData, RowData, RuleData
from repro.model.conditions import format_leg_label
from repro.reporters import formatting
from repro.reporters.console import TerminalConsole, create_result_console
from repro.text import format_percent, format_truncated_list, pluralize

MAX_GROUPS_SHOWN = 20
# A table with more than _MAX_FULL_TABLE_ROWS rows is reduced to the MAX_ROWS_SHOWN most severe rows.
_MAX_FULL_TABLE_ROWS, MAX_ROWS_SHOWN = 200, 50
_MAX_NOTES = 50
# In a larger collection, most rules describe other failures and are expected not to match.
_MAX_RULES_ALWAYS_EXPLAINED = 3
RATE_HEADINGS = ("Failed", "Rate", "95% interval")
_VERDICT_STYLES = {
    "flaky": "bold yellow",
    "failed-every-time": "bold red",
    "not-reproduced": "green",
    "no-evidence": "dim",
}


def print_table_result(result: CommandResult[ResultData], options: CommandOptions) -> None:
    """Print the result of a command that measures or reads rows. If no test ran, print only the notes."""
    console = create_result_console(options)
    if isinstance(result, TableResult):
        print_run(console, result.data, options.cwd)
        print_rules(console, result.data.get("rules", []))
    else:
        for note in result.data["notes"]:
            console.print_line(note)


def print_run(console: TerminalConsole, data: ResultData, cwd: Path) -> None:
    """Print the rows, notes, failures, changes and conclusion of `data`, with paths relative to `cwd`."""
    has_multiple_tests = len({row["test"] for row in data["rows"]}) > 1
    rows = all_rows = formatting.get_measured_rows(data)
    if data["rows"] and not has_multiple_tests:
        console.print_line(data["rows"][0]["test"], "bold")
    if len(all_rows) > _MAX_FULL_TABLE_ROWS:
        top_severity_rows = formatting.sort_by_severity(all_rows)[:MAX_ROWS_SHOWN]
        rows = [row for row in top_severity_rows if row["verdict"] != "not-reproduced"]
    if rows:
        _print_rows(console, rows, data["retries"], has_multiple_tests)
    if rows is not all_rows:
        console.print_line(
            f"\n{formatting.format_headline(all_rows)} {len(all_rows) - len(rows):,} rows are not shown; "
            "--html, --csv and --json include them."
        )
    _print_notes(console, data, rows, has_multiple_tests)
    unmatched_signatures = data.get("unlike", ())
    groups = sorted(data["groups"], key=lambda group: group["signature"] in unmatched_signatures)
    for group_number, group in enumerate(groups[:MAX_GROUPS_SHOWN], 1):
        is_unmatched = group["signature"] in unmatched_signatures
        label = (
            "not the failure that --like describes" if is_unmatched else formatting.format_rule_matches(group)
        )
        console.print_line(
            f"\n{group_number}. {group['signature']} ({group['count']}x){label and ': '}{label}", "bold"
        )
        _print_group(console, group, data, has_multiple_tests, cwd)
    if len(groups) > MAX_GROUPS_SHOWN:
        console.print_line(
            f"\n{len(groups) - MAX_GROUPS_SHOWN} rarer failures are not shown; --json includes them."
        )
    print_changes(console, data)
    if "answer" in data:
        for heading, lines in formatting.get_search_lists(data).items():
            console.print_line(f"\n{heading}:" + "".join(f"\n- {line}" for line in lines))
        console.print_line(f"\n{data['answer']}", "bold")
        if data["cause"]:
            console.print_line(f"  {data['cause']['command']}")
    if data["run"]:
        console.print_line(f"\nRun directory: {_format_path(Path(data['run']), cwd)}", "dim")


def print_changes(console: TerminalConsole, data: ResultData) -> None:
    """Print the new failures and increased rates of `data`."""
    changes = data.get("changes", [])
    if changes:
        console.print_line("\nChanges since earlier runs:", "bold")
    for change in changes[:_MAX_NOTES]:
        console.print_line(f"- {formatting.format_change(change, data)}")
    if len(changes) > _MAX_NOTES:
        console.print_line(f"- and {len(changes) - _MAX_NOTES} more; --json includes them")


def print_rules(console: TerminalConsole, rules: list[RuleData]) -> None:
    """Print each Known Issue rule's match count, or the reasons for its mismatch."""
    unmatched_rule_count = 0
    for rule in rules:
        mismatch = rule["miss"]
        if rule["matches"]:
            build_retry = str(rule["rule"]["BuildRetry"]).lower()
            console.print_line(
                f"\nThe rule {rule['name']} matches {pluralize(rule['matches'], 'failure')}; BuildRetry is {build_retry}."
            )
        elif mismatch and (mismatch["is_near"] or len(rules) <= _MAX_RULES_ALWAYS_EXPLAINED):
            console.print_line(f"\nThe rule {rule['name']} does not match {mismatch['failure']}:", "bold")
            for reason in mismatch["reasons"]:
                console.print_line(f"- {reason}")
            if mismatch["offer"]:
                console.print_line(f"Suggested rule: {json.dumps(mismatch['offer'], ensure_ascii=False)}")
        else:
            unmatched_rule_count += 1
    if unmatched_rule_count:
        console.print_line(f"\nRules that match none of these failures: {unmatched_rule_count}.", "dim")


def format_row_cells(row: RowData) -> list[str]:
    """Return the cells of the Platform, Execution, Failed, Rate and 95% interval columns."""
    return [
        formatting.format_platform(row),
        formatting.format_execution(row),
        formatting.format_fraction(row),
        formatting.format_rate(row),
        formatting.format_interval(row),
    ]


def _format_path(path: Path, cwd: Path) -> str:
    return os.path.relpath(path, cwd) if path.absolute().is_relative_to(cwd) else str(path)


def _format_row_name(row: RowData, includes_test: bool) -> str:
    leg = format_leg_label(row["platform"], row["conditions"]) + formatting.format_neighbors(row)
    return f"{row['test']} on {leg}" if includes_test else leg


def _print_rows(
    console: TerminalConsole, rows: list[RowData], retry_count: int | None, includes_test: bool
) -> None:
    retry_headings = (
        [] if retry_count is None else [f"With {retry_count} {'retry' if retry_count == 1 else 'retries'}"]
    )
    cells = [
        [
            *[row["test"]] * includes_test,
            *format_row_cells(row),
            *([] if retry_count is None else [_format_retry_rate(row, retry_count)]),
            row["verdict"],
        ]
        for row in rows
    ]
    console.print_table(
        [*["Test"] * includes_test, "Platform", "Execution", *RATE_HEADINGS, *retry_headings, "Verdict"],
        cells,
        label_count=1 + includes_test,
        right_aligned_headings=(*RATE_HEADINGS, *retry_headings),
        last_column_styles=[
            "" if formatting.has_weak_evidence(row) else _VERDICT_STYLES[row["verdict"]] for row in rows
        ],
    )


def _format_retry_rate(row: RowData, retry_count: int) -> str:
    if row["interval"] is None:
        return "-"
    probability = row["red_despite_retries"]
    return (
        format_percent(probability)
        if probability
        else f"under {format_percent(row['interval'][1] ** (retry_count + 1))}"
    )


def _print_notes(
    console: TerminalConsole, data: ResultData, rows: list[RowData], includes_test: bool
) -> None:
    row_names_by_note: dict[str, list[str]] = {}
    row_count = len(formatting.get_measured_rows(data))
    for row in rows:
        for note in formatting.get_row_notes(row):
            row_names_by_note.setdefault(note, []).append(_format_row_name(row, includes_test))
    lines = [
        note if len(names) == row_count else f"{format_truncated_list(names)}: {note}"
        for note, names in row_names_by_note.items()
    ][:_MAX_NOTES] + data["notes"]
    if data["retries"] is not None:
        lines.append(
            "The rate with retries is the probability that the first attempt and every retry fail. "
            "It assumes that retries are independent; within one CI job they often are not."
        )
    if not data["complete"]:
        lines.append(formatting.INCOMPLETE_RESULT_NOTE)
    if lines:
        console.print_line()
    for line in lines:
        console.print_line("- " + line.replace("\n", "\n    "))


def _print_group(
    console: TerminalConsole, group: GroupData, data: ResultData, includes_test: bool, cwd: Path
) -> None:
    rows = [data["rows"][index] for index in group["rows"]]
    if len(data["rows"]) > 1 and not rows[0]["purpose"]:
        row_names = [
            f"{_format_row_name(row, includes_test)} ({count})"
            for row, count in zip(rows, group["counts"], strict=True)
        ]
        console.print_line(f"   Seen:  {format_truncated_list(row_names)}")
    if group["message"]:
        console.print_line(textwrap.indent(group["message"], "   | "))
    if group["running"]:
        console.print_line(f"   Running at the time: {', '.join(group['running'])}")
    for heading, path in (("Dump: ", group["dump"]), ("Log:  ", group["log"])):
        if path:
            console.print_line(f"   {heading} {_format_path(Path(data['run'] or '.', path), cwd)}")
    console.print_line(f"   Rerun: {group['command']}")
