"""Tests whether rows that differ along one axis have different failures. docs/statistics.md has the method."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from repro.analysis.counts import AttemptCounts
from repro.analysis.fingerprints import FingerprintProperties, diff_fingerprints
from repro.analysis.statistics import (
    apply_holm_correction,
    compute_difference_interval,
    compute_fisher_two_sided,
)
from repro.analysis.summary import RunSummary
from repro.errors import ExitCode, UsageError
from repro.model.conditions import format_leg_label
from repro.model.records import Outcome, Row

ALPHA = 0.05
DEFAULT_MARGIN = 0.1
# The fingerprint properties that necessarily change with each axis.
_DEPENDENT_PROPERTIES = {
    "arch": ("arch", "cpu", "emulated_cpu", "library."),
    "os": ("os", "kernel", "libc", "library."),
    "image": ("os", "libc", "python", "package.", "library."),
    "python": ("python", "library."),
    "as-of": ("package.", "library."),
    "environment": ("package.", "python", "library."),
    "compiler": ("compiler", "library."),
    "build-type": ("variables.CMAKE_BUILD_TYPE", "library."),
}


class ComparisonVerdict(StrEnum):
    """Whether two failure rates differ, are equal within the margin, or cannot be distinguished yet."""

    DIFFERS = "differs"
    SAME = "same"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class ComparedRow:
    """One side of a comparison."""

    name: str
    index: int
    row: Row
    counts: AttemptCounts
    fingerprint: FingerprintProperties


@dataclass(frozen=True)
class RowComparison:
    """The comparison of two rows."""

    first_row: ComparedRow
    second_row: ComparedRow
    verdict: ComparisonVerdict = ComparisonVerdict.INCONCLUSIVE
    # The interval of the second rate minus the first; None if a row has no attempt.
    interval: tuple[float, float] | None = None
    # Corrected for multiple comparisons.
    p_value: float | None = None
    # The signature whose rate differs, if the overall rates do not.
    differing_failure: str | None = None
    additional_attempt_count: int | None = None

    @property
    def difference(self) -> float:
        """The second rate minus the first."""
        return _get_rate(self.second_row.counts) - _get_rate(self.first_row.counts)

    @property
    def difference_bound(self) -> float:
        """The largest absolute difference within the interval."""
        return max(map(abs, self.interval or (1,)))

    def get_exclusive_signatures(self, compared_row: ComparedRow) -> dict[str, int]:
        """Return the count of each signature that occurs in `compared_row` and not in the other row."""
        opposite_row = self.second_row if compared_row is self.first_row else self.first_row
        return {
            name: count
            for name, count in compared_row.counts.signatures.items()
            if name not in opposite_row.counts.signatures
        }


@dataclass(frozen=True)
class Comparison:
    """All comparisons along one axis."""

    axis: str
    margin: float
    pairs: list[RowComparison]
    # The rows that have no counterpart on the other side.
    unmatched_rows: list[ComparedRow] = field(default_factory=list)
    # Why the runs cannot show that the sides are the same.
    incomplete_reasons: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> ComparisonVerdict:
        """The overall verdict: "same" only if every pair is, and nothing is unmatched or incomplete."""
        verdicts = {pair.verdict for pair in self.pairs}
        if self.unmatched_rows or self.incomplete_reasons:
            verdicts.add(ComparisonVerdict.INCONCLUSIVE)
        return next(
            verdict
            for verdict in (ComparisonVerdict.DIFFERS, ComparisonVerdict.INCONCLUSIVE, ComparisonVerdict.SAME)
            if verdict in verdicts
        )

    @property
    def exit_code(self) -> ExitCode:
        """The exit code for the overall verdict."""
        codes = {ComparisonVerdict.DIFFERS: ExitCode.TESTS_FAILED, ComparisonVerdict.SAME: ExitCode.OK}
        return codes.get(self.verdict, ExitCode.INCONCLUSIVE)

    def find_other_differences(self, pair: RowComparison) -> dict[str, tuple[Any, Any]]:
        """Return the fingerprint differences of `pair` that the axis does not explain."""
        if not pair.first_row.fingerprint or not pair.second_row.fingerprint:
            return {}
        expected_properties = (
            self.axis,
            *_DEPENDENT_PROPERTIES.get(self.axis, ()),
            *(("library.",) if "." in self.axis else ()),
        )
        expected_properties += (
            _DEPENDENT_PROPERTIES["arch"] + _DEPENDENT_PROPERTIES["os"] if self.axis == "platform" else ()
        )
        differences = diff_fingerprints(pair.first_row.fingerprint, pair.second_row.fingerprint)
        return {
            name: values
            for name, values in differences.items()
            if not any(
                name.startswith(prefix) if prefix.endswith(".") else name == prefix
                for prefix in expected_properties
            )
        }


def _get_rate(counts: AttemptCounts) -> float:
    return counts.failure_count / counts.attempt_count


def get_axis_value(axis: str, platform: str, arch: str | None, conditions: Any) -> str:
    """Return the value of `axis` for a row with the given platform and conditions."""
    platform_axes = {"arch": arch or "unknown", "os": platform.partition("/")[0], "platform": platform}
    return platform_axes.get(axis) or conditions.get(axis, "unset")


def _list_compared_rows(summary: RunSummary, offset: int = 0) -> Iterator[ComparedRow]:
    for index, row_summary in enumerate(summary.rows):
        row = row_summary.row
        fingerprint = (
            {} if row.fingerprint_index is None else summary.fingerprints[row.fingerprint_index].properties
        )
        yield ComparedRow(
            format_leg_label(row.platform, row.conditions),
            offset + index,
            row,
            row_summary.counts,
            fingerprint,
        )


def compare_along_axis(summary: RunSummary, axis: str, margin: float) -> Comparison:
    """Return the comparison of each row with the first row that has its test and, if possible, its other axes."""
    groups_by_test: dict[object, list[ComparedRow]] = {}
    for compared_row in _list_compared_rows(summary):
        other_conditions = frozenset(item for item in compared_row.row.conditions.items() if item[0] != axis)
        groups_by_test.setdefault((compared_row.row.test, other_conditions), []).append(compared_row)

    def get_row_axis_value(compared_row: ComparedRow, name: str = axis) -> str:
        return get_axis_value(
            name, compared_row.row.platform, compared_row.row.arch, compared_row.row.conditions
        )

    fixed_axis = {"arch": "os", "os": "arch", "platform": None}.get(axis, "platform")
    pairs = []
    for compared_rows in groups_by_test.values():
        subgroups: dict[str | None, list[ComparedRow]] = {}
        for compared_row in compared_rows:
            subgroups.setdefault(fixed_axis and get_row_axis_value(compared_row, fixed_axis), []).append(
                compared_row
            )
        # The host and an ARM container also differ in their system, but that comparison was requested.
        for group in [subgroup for subgroup in subgroups.values() if len(subgroup) > 1] or [compared_rows]:
            pairs += [
                RowComparison(group[0], compared_row)
                for compared_row in group[1:]
                if get_row_axis_value(compared_row) != get_row_axis_value(group[0])
            ]
    if not pairs:
        raise UsageError(f"no two rows differ in {axis}; choose another axis with --by")
    compared_tests = {pair.first_row.row.test for pair in pairs}
    compared_values = {
        get_row_axis_value(compared_row)
        for pair in pairs
        for compared_row in (pair.first_row, pair.second_row)
    }
    unmatched_rows = [
        compared_row
        for compared_row in _list_compared_rows(summary)
        if compared_row.row.test not in compared_tests
        or get_row_axis_value(compared_row) not in compared_values
    ]
    return Comparison(
        axis,
        margin,
        _assign_verdicts(pairs, margin),
        unmatched_rows,
        _find_incomplete_reasons(summary, "the run"),
    )


def compare_runs(
    first_run: RunSummary, second_run: RunSummary, names: Sequence[str], margin: float
) -> Comparison:
    """Return the comparison of the corresponding rows of two runs, which are labeled with `names`."""
    first_rows = [
        replace(compared_row, name=f"{compared_row.name} in {names[0]}")
        for compared_row in _list_compared_rows(first_run)
    ]
    second_rows = [
        replace(compared_row, name=f"{compared_row.name} in {names[1]}")
        for compared_row in _list_compared_rows(second_run, len(first_rows))
    ]
    rows_by_test: dict[str, tuple[list[ComparedRow], list[ComparedRow]]] = {}
    for index, compared_rows in enumerate((first_rows, second_rows)):
        for compared_row in compared_rows:
            rows_by_test.setdefault(compared_row.row.test, ([], []))[index].append(compared_row)
    pairs = []
    for first_group, second_group in rows_by_test.values():
        all_pairs = [
            RowComparison(first_row, second_row) for first_row in first_group for second_row in second_group
        ]
        same_leg_pairs = [
            pair for pair in all_pairs if _get_leg_key(pair.first_row) == _get_leg_key(pair.second_row)
        ]
        identical_pairs = [
            pair
            for pair in same_leg_pairs
            if _get_neighbors(pair.first_row) == _get_neighbors(pair.second_row)
        ]
        pairs += (
            identical_pairs
            or same_leg_pairs
            or (all_pairs if 1 in (len(first_group), len(second_group)) else [])
        )
    if not pairs:
        row_list_text = "".join(
            f"\n  {compared_row.row.test} on {compared_row.name}"
            for compared_row in (*first_rows[:10], *second_rows[:10])
        )
        raise UsageError(f"{names[0]} and {names[1]} have no row in common:{row_list_text}")
    paired_indexes = {
        compared_row.index for pair in pairs for compared_row in (pair.first_row, pair.second_row)
    }
    unmatched_rows = [
        compared_row
        for compared_row in (*first_rows, *second_rows)
        if compared_row.index not in paired_indexes
    ]
    incomplete_reasons = [
        *_find_incomplete_reasons(first_run, names[0]),
        *_find_incomplete_reasons(second_run, names[1]),
    ]
    return Comparison("run", margin, _assign_verdicts(pairs, margin), unmatched_rows, incomplete_reasons)


def _find_incomplete_reasons(summary: RunSummary, name: str) -> list[str]:
    reasons = {
        "did not finish, or parts of it are missing": not summary.is_complete,
        "has attempts that could not be run": any(
            row.counts.outcome_counts[Outcome.NOT_RUN] for row in summary.rows
        ),
    }
    return [f"{name} {reason}" for reason, is_applicable in reasons.items() if is_applicable]


def _get_neighbors(compared_row: ComparedRow) -> list[list[str]]:
    return [
        list(test_ids)
        for test_ids in (
            compared_row.row.preceding_tests,
            compared_row.row.concurrent_tests,
            compared_row.row.collected_paths,
        )
    ]


def _get_leg_key(compared_row: ComparedRow) -> object:
    return compared_row.row.platform, compared_row.row.conditions


def _compute_p_values(
    first_counts: AttemptCounts, second_counts: AttemptCounts
) -> Iterator[tuple[str | None, float]]:
    """Yield the p-value of the overall rates, with None, and then that of each signature."""
    failure_counts: dict[str | None, tuple[int, int]] = {
        None: (first_counts.failure_count, second_counts.failure_count)
    }
    # Equal rates may consist of different failures.
    signatures = sorted({*first_counts.signatures, *second_counts.signatures})
    if len(signatures) > 1 and first_counts.failure_count and second_counts.failure_count:
        failure_counts |= {
            name: (first_counts.signatures[name], second_counts.signatures[name]) for name in signatures
        }
    for signature, (first_count, second_count) in failure_counts.items():
        yield (
            signature,
            compute_fisher_two_sided(
                first_count, first_counts.attempt_count, second_count, second_counts.attempt_count
            ),
        )


def _assign_verdicts(pairs: list[RowComparison], margin: float) -> list[RowComparison]:
    p_values = [
        (index, signature, p_value)
        for index, pair in enumerate(pairs)
        if pair.first_row.counts.attempt_count and pair.second_row.counts.attempt_count
        for signature, p_value in _compute_p_values(pair.first_row.counts, pair.second_row.counts)
    ]
    decisive_results: dict[int, tuple[float, str | None]] = {}
    for (index, signature, _), corrected_p_value in zip(
        p_values, apply_holm_correction([p for _, _, p in p_values]), strict=True
    ):
        if index not in decisive_results or (corrected_p_value <= ALPHA < decisive_results[index][0]):
            decisive_results[index] = (corrected_p_value, signature)
    return [
        _assign_verdict(pair, *decisive_results[i], margin) if i in decisive_results else pair
        for i, pair in enumerate(pairs)
    ]


def _assign_verdict(
    pair: RowComparison, p_value: float, signature: str | None, margin: float
) -> RowComparison:
    first_counts, second_counts = pair.first_row.counts, pair.second_row.counts
    interval = compute_difference_interval(
        first_counts.failure_count,
        first_counts.attempt_count,
        second_counts.failure_count,
        second_counts.attempt_count,
    )
    pair = replace(pair, interval=interval, p_value=p_value, differing_failure=signature)
    if p_value <= ALPHA:
        return replace(pair, verdict=ComparisonVerdict.DIFFERS)
    if pair.difference_bound <= margin:
        return replace(pair, verdict=ComparisonVerdict.SAME)
    return replace(
        pair, additional_attempt_count=_estimate_additional_attempts(first_counts, second_counts, margin)
    )


def _estimate_additional_attempts(
    first_counts: AttemptCounts, second_counts: AttemptCounts, margin: float
) -> int:
    """Return how many more attempts each row needs for a verdict, if both rates stay the same."""
    size = initial_size = min(first_counts.attempt_count, second_counts.attempt_count)
    while True:
        size = math.ceil(size * 1.1)
        counts = (round(_get_rate(first_counts) * size), size, round(_get_rate(second_counts) * size), size)
        if (
            max(map(abs, compute_difference_interval(*counts))) <= margin
            or compute_fisher_two_sided(*counts) <= ALPHA
        ):
            return size - initial_size
