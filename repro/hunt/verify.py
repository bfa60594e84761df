"""Decides whether the failure that a run recorded is fixed in the current code."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from repro.analysis.fingerprints import diff_fingerprints
from repro.analysis.row_summary import RowSummary
from repro.analysis.signature import strip_line_numbers
from repro.analysis.statistics import compute_wilson_interval
from repro.analysis.summary import RunSummary
from repro.errors import UsageError
from repro.model.conditions import format_leg_label
from repro.model.records import Conclusion, Outcome
from repro.text import format_percent, pluralize

DEFAULT_CONFIDENCE = 0.99
MIN_ATTEMPTS = 30
# Beyond this multiple of the attempts that fresh processes need, forking saves no time.
_MAX_FORKED_ATTEMPT_RATIO = 5
# pytest names a list, dict or object parameter by its position, as in test_a[document0].
_NUMBERED_CASE = re.compile(r"\[.*[A-Za-z_]\d")


@dataclass(frozen=True)
class SampleSize:
    """The numbers of passing attempts and process starts that prove a fix."""

    attempt_count: int
    start_count: int


@dataclass(frozen=True)
class Rerun:
    """The new rows for one recorded row."""

    rows: Sequence[RowSummary]
    # The recorded test, neighbor or failing parameter that no longer exists, if any.
    missing_test: str | None
    # The neighbors and subtests that did not run.
    skipped_parts: frozenset[str]
    # For each parametrized case that was run, the number of cases that its function has now.
    case_counts: Mapping[str, int]


Reruns = Mapping[RowSummary, Rerun]
# The recorded and the current value of each fingerprint property that differs.
_Changes = Mapping[str, tuple[object, object]]


def _get_lower_bound(failure_count: int, trial_count: int) -> float:
    # A random failure may not have recurred without its seed, but the attempt that drew the seed did fail.
    return compute_wilson_interval(failure_count or 1, trial_count + (not failure_count))[0]


def _get_lowest_rate(row: RowSummary) -> float:
    return _get_lower_bound(row.counts.failure_count, row.counts.attempt_count)


def get_sample_size(row: RowSummary, confidence: float) -> SampleSize:
    """Return a sample in which the failure of `row` would recur, whether it depends on the attempt or the start."""
    counts = row.counts
    failed_start_count = min(
        counts.failure_count, sum(failure_count > 0 for failure_count, _ in counts.get_counts_by_start())
    )
    attempt_count, start_count = (
        math.ceil(math.log1p(-confidence) / math.log1p(-rate))
        for rate in (_get_lowest_rate(row), _get_lower_bound(failed_start_count, counts.start_count))
    )
    attempt_count = max(MIN_ATTEMPTS, attempt_count, start_count)
    # The new starts must have as many attempts as the recorded ones, to be as likely to show the failure.
    forked_count = math.ceil(start_count * counts.attempt_count / max(1, counts.start_count))
    if forked_count > _MAX_FORKED_ATTEMPT_RATIO * attempt_count:
        return SampleSize(attempt_count, attempt_count)
    return SampleSize(max(attempt_count, forked_count), start_count)


@dataclass(frozen=True)
class RecordedFailure:
    """The failing rows of the recorded run, and their signatures without line numbers."""

    summary: RunSummary
    rows: list[RowSummary]
    signatures: frozenset[str]

    def find_recurring_signatures(self, reruns: Reruns) -> list[str]:
        """Return the signatures in `reruns` that equal a recorded one, ignoring line numbers."""
        return [name for name in _list_signatures(reruns) if strip_line_numbers(name) in self.signatures]


def _list_signatures(reruns: Reruns) -> list[str]:
    return [name for rerun in reruns.values() for row in rerun.rows for name in row.counts.signatures]


def find_recorded_failure(summary: RunSummary, name: str) -> RecordedFailure:
    """Return the failure that the run `name` recorded. Raises UsageError if it has none."""
    conclusion = summary.conclusion if summary.is_hunt else None
    failing_rows = [row for row in summary.rows if row.counts.failure_count]
    rows = [summary.rows[index] for index in conclusion.row_indexes] if conclusion else failing_rows
    if not rows or (summary.is_hunt and conclusion is None):
        raise UsageError(
            f"{name} records no failure, so there is nothing to verify; pass the directory of a run or hunt that failed"
        )
    signatures = [name for row in rows for name in row.counts.signatures]
    if conclusion:
        signatures = [
            name for name in signatures if name not in conclusion.unmatched_signatures
        ] or signatures
    return RecordedFailure(summary, rows, frozenset(map(strip_line_numbers, signatures)))


def conclude_verification(
    recorded_failure: RecordedFailure,
    reruns: Reruns,
    current_summary: RunSummary,
    source_digest: str,
    confidence: float,
    has_baseline_failed: bool | None,
) -> Conclusion:
    """Return the verdict on `reruns`. `has_baseline_failed` is None unless `--against` checked it."""
    if recurring_signatures := recorded_failure.find_recurring_signatures(reruns):
        return Conclusion(f"The test still fails: {recurring_signatures[0]}.", "still-fails")
    if other_signatures := _list_signatures(reruns):
        return Conclusion(
            f"The test fails differently: {other_signatures[0]}. The recorded failure was {min(recorded_failure.signatures)}.",
            "fails-differently",
        )
    objections = [_find_missing_evidence(row, reruns[row], confidence) for row in recorded_failure.rows]
    if has_baseline_failed is False:
        objections.append(
            "the --against revision also passes in this environment, so the passing attempts are no evidence of a fix. Pass --against a revision that has the failure, or verify where the failure was recorded"
        )
    if has_baseline_failed is None and not any(objections):
        is_source_changed = (
            recorded_failure.summary.source_digest is not None
            and recorded_failure.summary.source_digest.digest != source_digest
        )
        for row in recorded_failure.rows:
            changes = _compare_environments(
                recorded_failure.summary, row, current_summary, reruns[row].rows[0]
            )
            objections.append(_describe_host_changes(changes) if row.row.system else None)
            if not is_source_changed and not _has_software_changed(changes):
                objections.append(
                    "the test passed, but neither the code nor its libraries have changed since it failed. Apply a fix, or run `repro hunt` to find the cause"
                )
    if objection := next(filter(None, objections), None):
        return Conclusion(f"Inconclusive: {objection}.", "inconclusive")
    rarest_row = min(recorded_failure.rows, key=_get_lowest_rate)
    control_text = " The --against revision still fails in this environment." if has_baseline_failed else ""
    return Conclusion(
        f"Fixed: {pluralize(reruns[rarest_row].rows[0].counts.attempt_count, 'attempt')} passed. At the recorded failure rate, "
        f"which is at least {format_percent(_get_lowest_rate(rarest_row))}, at least one would have failed with {format_percent(confidence)} probability.{control_text}",
        "fixed",
    )


def _find_missing_evidence(recorded_row: RowSummary, rerun: Rerun, confidence: float) -> str | None:
    if rerun.missing_test:
        return f"{rerun.missing_test} no longer exists, which is not a fix. Restore it and verify again"
    examples = recorded_row.counts.examples.values()
    if skipped_parts := rerun.skipped_parts.difference(*(example.skipped_parts for example in examples)):
        return f"{min(skipped_parts)} does not run now, which is not a fix. Enable it and verify again"
    earlier_count = max((example.case_count for example in examples), default=0)
    for test, case_count in rerun.case_counts.items():
        if case_count < earlier_count and _NUMBERED_CASE.search(test):
            return f"{test} may name another case now, because its function has {case_count} cases and had {earlier_count}. Restore the removed cases"
    required_sample = get_sample_size(recorded_row, confidence)
    for row in rerun.rows:
        counts = row.counts
        name = f"{row.row.test} on {format_leg_label(row.row.platform, row.row.conditions)}"
        if counts.outcome_counts[Outcome.SKIPPED]:
            return f"{name} is skipped now, which is not a fix. Enable it and verify again"
        if counts.attempt_count < required_sample.attempt_count:
            return f"{name} ran only {counts.attempt_count} of the {required_sample.attempt_count} required attempts; see the row's notes"
        if counts.start_count < required_sample.start_count:
            return f"{name} had only {counts.start_count} of the {required_sample.start_count} required process starts; see the row's notes"
    return None


def _compare_environments(
    recorded_run: RunSummary, recorded_row: RowSummary, current_run: RunSummary, current_row: RowSummary
) -> _Changes:
    if recorded_row.row.fingerprint_index is None or current_row.row.fingerprint_index is None:
        return {}
    return diff_fingerprints(
        {
            **recorded_run.fingerprints[recorded_row.row.fingerprint_index].properties,
            "system": recorded_row.row.system,
        },
        {
            **current_run.fingerprints[current_row.row.fingerprint_index].properties,
            "system": current_row.row.system,
        },
    )


def _describe_host_changes(changes: _Changes) -> str | None:
    """Return an objection if `changes` include the host's platform or variables, which the failure may depend on."""
    descriptions = [
        f"{name.removeprefix('variables.')} was {recorded_value or 'unset'} and is {current_value or 'unset'} now"
        for name, (recorded_value, current_value) in changes.items()
        if name in ("system", "arch", "execution") or name.startswith("variables.")
    ]
    if not descriptions:
        return None
    return (
        f"the test passed, but {', '.join(descriptions)}. "
        "Restore the recorded values, or pass --against REV to check that REV fails in this environment"
    )


def _has_software_changed(changes: _Changes) -> bool:
    # A library that only one fingerprint has was not loaded, or not detected, in the other run.
    return any(
        name in ("python", "compiler", "dotnet")
        or (name.startswith(("package.", "library.")) and None not in values)
        for name, values in changes.items()
    )
