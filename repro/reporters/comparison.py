"""Prints the result of `repro compare`."""

from repro.analysis.comparison import Comparison, RowComparison
from repro.commands.comparison_result import ComparisonResult, format_conclusion, format_counts
from repro.commands.option_spec import CommandOptions
from repro.reporters.console import create_result_console
from repro.reporters.formatting import format_property
from repro.reporters.terminal import print_run
from repro.text import format_truncated_list

_MAX_DIFFERENCES = 12
_MIN_WIDTH_FOR_DURATIONS = 100


def print_comparison_result(result: ComparisonResult, options: CommandOptions) -> None:
    """Print `result.run_data` if present, a table for each pair of sides, and the verdict."""
    console, comparison = create_result_console(options), result.comparison
    if result.run_data:
        print_run(console, result.run_data, options.cwd)
    if comparison is None:
        return
    pairs_by_sides: dict[tuple[str, str], list[RowComparison]] = {}
    for pair in comparison.pairs:
        pairs_by_sides.setdefault((pair.first_row.name, pair.second_row.name), []).append(pair)
    for (first_name, second_name), pairs in pairs_by_sides.items():
        console.print_line(f"\nA: {first_name}\nB: {second_name}")
        headings = ("Test", "A", "B", "B - A (95% interval)", "p-value", "Verdict", "Mean seconds, A / B")
        column_count = len(headings) - (console.width < _MIN_WIDTH_FOR_DURATIONS)
        rows = [_format_cells(pair)[:column_count] for pair in pairs]
        console.print_table(headings[:column_count], rows, label_count=1)
        for note in _format_notes(comparison, pairs):
            console.print_line(f"- {note}")
    if comparison.unmatched_rows:
        console.print_line("\nNot compared, because the other side has no matching row:", "bold")
    for compared_row in comparison.unmatched_rows:
        console.print_line(f"- {compared_row.row.test} on {compared_row.name}: {format_counts(compared_row)}")
    verdict, *notes = format_conclusion(comparison)
    console.print_line(f"\n{verdict}", "bold")
    for note in notes:
        console.print_line(note)


def _format_cells(pair: RowComparison) -> list[str]:
    cells = [pair.first_row.row.test, format_counts(pair.first_row), format_counts(pair.second_row)]
    if pair.interval is None:
        return [*cells, "-", "-", pair.verdict, "-"]
    difference, lower_bound, upper_bound = (
        f"{value * 100:+.1f}" for value in (pair.difference, *pair.interval)
    )
    durations = f"{pair.first_row.counts.mean_duration:.3g} / {pair.second_row.counts.mean_duration:.3g}"
    return [
        *cells,
        f"{difference} ({lower_bound} to {upper_bound})",
        f"{pair.p_value:.2g}",
        pair.verdict,
        durations,
    ]


def _format_notes(comparison: Comparison, pairs: list[RowComparison]) -> list[str]:
    notes = [
        f"Seen only on {compared_row.name}: {signature} ({count}x)"
        for pair in pairs
        for compared_row in (pair.first_row, pair.second_row)
        if pair.interval is not None
        for signature, count in pair.get_exclusive_signatures(compared_row).items()
    ]
    differences = [
        f"{name} ({format_property(first_value)} / {format_property(second_value)})"
        for name, (first_value, second_value) in comparison.find_other_differences(pairs[0]).items()
    ]
    if differences:
        prefix = (
            "The runs differ in"
            if comparison.axis == "run"
            else f"The sides differ in more than {comparison.axis}"
        )
        suffix = " (see --json)" * (len(differences) > _MAX_DIFFERENCES)
        notes.append(f"{prefix}: {format_truncated_list(differences, _MAX_DIFFERENCES)}{suffix}")
    return notes
