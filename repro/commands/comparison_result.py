"""Converts a comparison to a command's result: its data and its answer."""

from dataclasses import dataclass, replace
from typing import Any

from repro.analysis.comparison import (
    DEFAULT_MARGIN,
    ComparedRow,
    Comparison,
    ComparisonVerdict,
    RowComparison,
    compare_along_axis,
)
from repro.analysis.statistics import compute_upper_bound
from repro.analysis.summary import RunSummary
from repro.commands.base import CommandResult
from repro.commands.result_data import ResultData
from repro.errors import UsageError
from repro.text import format_percent, pluralize

_EMULATION_NOTE = (
    "QEMU reproduces the other architecture's arithmetic and ABI, but not its memory ordering or timing. To test "
    "those, name a native Docker daemon under `daemons:` in the matrix, or use a CI runner such as ubuntu-24.04-arm."
)


@dataclass(frozen=True)
class ComparisonResult(CommandResult[ResultData]):
    """The result of `repro compare`."""

    # None if the run did not finish.
    comparison: Comparison | None
    # The result of the run alone; None if stored runs were compared.
    run_data: ResultData | None


def build_comparison_data(run_data: ResultData, comparison: Comparison) -> ResultData:
    """Return `run_data` with the keys of `comparison`."""
    return {
        **run_data,
        "verdict": comparison.verdict,
        "answer": " ".join(format_conclusion(comparison)),
        "by": comparison.axis,
        "comparisons": [
            {
                **_build_pair_data(pair),
                "more_attempts": pair.additional_attempt_count,
                "mean_seconds": [pair.first_row.counts.mean_duration, pair.second_row.counts.mean_duration],
                "one_side_only": [
                    pair.get_exclusive_signatures(compared_row)
                    for compared_row in (pair.first_row, pair.second_row)
                ],
                "other_differences": comparison.find_other_differences(pair),
            }
            for pair in comparison.pairs
        ],
        "unmatched": [
            {"test": compared_row.row.test, "row": compared_row.index, "side": compared_row.name}
            for compared_row in comparison.unmatched_rows
        ],
    }


def compare_intel_with_arm(summary: RunSummary) -> list[dict[str, Any]]:
    """Return the amd64 and arm64 row pairs that have a failure, with the amd64 row first."""
    try:
        pairs = [] if summary.is_hunt else compare_along_axis(summary, "arch", DEFAULT_MARGIN).pairs
    except UsageError:
        return []
    pair_data = []
    for pair in sorted(pairs, key=lambda pair: pair.p_value or 0):
        has_failed = pair.first_row.counts.failure_count or pair.second_row.counts.failure_count
        if (
            has_failed
            and pair.interval
            and {pair.first_row.row.arch, pair.second_row.row.arch} == {"amd64", "arm64"}
        ):
            lower_bound, upper_bound = pair.interval
            swapped_pair = replace(
                pair,
                first_row=pair.second_row,
                second_row=pair.first_row,
                interval=(-upper_bound, -lower_bound),
            )
            pair_data.append(_build_pair_data(pair if pair.first_row.row.arch == "amd64" else swapped_pair))
    return pair_data


def format_counts(compared_row: ComparedRow) -> str:
    """Return the row's counts and rate, such as "3/10 (30%)"."""
    counts = compared_row.counts
    rate = f" ({format_percent(counts.failure_count / counts.attempt_count)})" if counts.attempt_count else ""
    return f"{counts.failure_count}/{counts.attempt_count}{rate}"


def format_conclusion(comparison: Comparison) -> list[str]:
    """Return the verdict as a sentence, followed by a note if emulation could hide a difference."""
    is_emulated = any(
        pair.verdict is not ComparisonVerdict.DIFFERS
        and "qemu" in (pair.first_row.row.execution, pair.second_row.row.execution)
        for pair in comparison.pairs
    )
    return [_format_verdict(comparison), *[_EMULATION_NOTE] * is_emulated]


def _build_pair_data(pair: RowComparison) -> dict[str, Any]:
    return {
        "test": pair.first_row.row.test,
        "rows": [pair.first_row.index, pair.second_row.index],
        "verdict": pair.verdict,
        "difference": pair.difference if pair.interval else None,
        "interval": pair.interval,
        "p_value": pair.p_value,
    }


def _format_verdict(comparison: Comparison) -> str:
    pairs = [pair for pair in comparison.pairs if pair.verdict is comparison.verdict]
    compared_rows = [compared_row for pair in pairs for compared_row in (pair.first_row, pair.second_row)]
    if comparison.verdict is ComparisonVerdict.SAME:
        bound = max(pair.difference_bound for pair in pairs)
        return f"No difference larger than {bound * 100:.1f} percentage points.{_format_start_bound(compared_rows)}"
    if not pairs:
        reasons = [f"{pluralize(len(comparison.unmatched_rows), 'row')} had no counterpart"] * bool(
            comparison.unmatched_rows
        )
        return f"Inconclusive: the compared rows show no difference, but {', and '.join([*reasons, *comparison.incomplete_reasons])}."
    if comparison.verdict is ComparisonVerdict.DIFFERS:
        first_row, second_row = pairs[0].first_row, pairs[0].second_row
        if len({pair.first_row.row.test for pair in comparison.pairs}) > 1:
            tests = list(dict.fromkeys(pair.first_row.row.test for pair in pairs))
            return f"Differs, in {pluralize(len(tests), 'test')}: {', '.join(tests)}"
        if pairs[0].differing_failure:
            return f"Differs: {first_row.name} and {second_row.name} have different failures ({pairs[0].differing_failure})."
        return f"Differs: the test failed {format_counts(first_row)} on {first_row.name}, and {format_counts(second_row)} on {second_row.name}."
    for compared_row in compared_rows:
        if not compared_row.counts.attempt_count:
            return f"Inconclusive: no attempt of {compared_row.row.test} passed or failed on {compared_row.name}; see the row's notes."
    attempt_count = max(pair.additional_attempt_count or 0 for pair in pairs)
    return (
        f"Inconclusive: too few attempts to show a difference, or to exclude one of {comparison.margin * 100:g} "
        f"percentage points. Increase -n: about {attempt_count} more attempts on each side are needed."
    )


def _format_start_bound(compared_rows: list[ComparedRow]) -> str:
    start_counts = [
        compared_row.counts.start_count
        for compared_row in compared_rows
        if not compared_row.counts.failure_count
        and compared_row.counts.start_count < compared_row.counts.attempt_count
    ]
    if not start_counts:
        return ""
    bound = format_percent(compute_upper_bound(min(start_counts)))
    return f" The rate of a failure that depends on the process start is under {bound}."
