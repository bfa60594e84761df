"""Detects that forked attempts are not independent samples, and switches the row to fresh processes."""

from repro.analysis.sample_size import STRICT_ALPHA
from repro.analysis.statistics import compute_fisher_greater, is_clustered_by_start
from repro.engine import messages
from repro.engine.row_state import RowState


def discard_forked_attempts(state: RowState, reason: str) -> None:
    """Keep one attempt per process start in the rate, and run the remaining attempts in fresh processes."""
    state.disable_forking()
    state.discard_attempts("whole", messages.format_fork_bias(reason))


def check_fork_bias_after_start(state: RowState) -> None:
    """Discard the forked attempts if failures cluster by start, or are rarer than in full-exit attempts."""
    counts, full_exit_counts = state.summary.counts, state.summary.full_exit_counts
    if not counts.failure_count:
        return
    forked_counts = (
        counts.failure_count - full_exit_counts.failure_count,
        counts.attempt_count - full_exit_counts.attempt_count,
    )
    if is_clustered_by_start(counts.get_counts_by_start()):
        discard_forked_attempts(state, messages.CLUSTERED_BY_START)
    elif (
        compute_fisher_greater(full_exit_counts.failure_count, full_exit_counts.attempt_count, *forked_counts)
        <= STRICT_ALPHA
    ):
        discard_forked_attempts(state, messages.RARER_WHEN_FORKED)


def check_fork_bias_after_row(state: RowState) -> bool:
    """Check a row whose attempts have all run. Return True if forked attempts were discarded.

    At a low failure rate, the sample is too small to detect clustering. Forked attempts therefore count as independent
    only if some process start has both a failure and a pass.
    """
    counts = state.summary.counts
    if (
        not counts.forked_count
        or not state.summary.full_exit_counts.failure_count
        or counts.failure_count == counts.attempt_count
    ):
        return False
    if any(
        0 < failure_count < attempt_count for failure_count, attempt_count in counts.counts_by_start.values()
    ):
        return False
    discard_forked_attempts(state, messages.POSSIBLY_CLUSTERED)
    return True
