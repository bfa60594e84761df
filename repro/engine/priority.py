"""Orders work items when the budget may be insufficient for all attempts."""

from collections.abc import Callable

from repro.engine.work_items import WorkItem
from repro.model.records import Row

# Returns a row's failure count and attempt count in recent runs.
HistoryLookup = Callable[[Row], tuple[int, int]]
PriorityKey = Callable[[WorkItem], float]

_FAILING_ROW_WEIGHT = 4
# A history without failures counts as this many attempts at most, so that no row is starved.
_MAX_HISTORY_WEIGHT = 10


def create_priority_key(history_lookup: HistoryLookup) -> PriorityKey:
    """Return an ascending sort key that schedules four times as many attempts for failing rows as for passing rows."""
    history_counts: dict[int, tuple[int, int]] = {}

    def get_priority(item: WorkItem) -> float:
        summary = item.state.summary
        if item.state.index not in history_counts:
            history_counts[item.state.index] = history_lookup(summary.row)
        history_failure_count, history_attempt_count = history_counts[item.state.index]
        attempt_count = summary.counts.total_count + item.claimed_count
        if history_failure_count or summary.counts.failure_count:
            return attempt_count / _FAILING_ROW_WEIGHT - 1
        # Every row gets one attempt before any passing row gets a second attempt.
        history_weight = min(history_attempt_count, _MAX_HISTORY_WEIGHT)
        return attempt_count + (
            history_weight if attempt_count else history_weight / (_MAX_HISTORY_WEIGHT + 1)
        )

    return get_priority
