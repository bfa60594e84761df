"""Selects the work items of the next batch, in time that is logarithmic in the number of items."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from repro.engine.batch import StopRule
from repro.engine.environment import RunEnvironment
from repro.engine.priority import PriorityKey
from repro.engine.work_items import WorkItem
from repro.model.process import ProcessSpec

# More would leave the other workers idle at the end of a short run.
_MAX_TESTS_PER_START = 50
# Each start collects the whole file, so the starts of a larger file must not grow with its tests.
_MAX_STARTS_PER_ROUND = 16

# An item's priority and its index. The lowest entry is scheduled first.
_Entry = tuple[float, int]


class WorkQueue:
    """A priority queue of the `items` that have unclaimed attempts. Without `priority_key`, the order is round-robin.

    An environment in `cpu_counts` runs no more concurrent batches than its count.
    """

    def __init__(
        self,
        items: Sequence[WorkItem],
        priority_key: PriorityKey | None,
        cpu_counts: Mapping[RunEnvironment, int],
    ) -> None:
        self._items, self._priority_key, self._cpu_counts = items, priority_key, cpu_counts
        self._indexes = {item: index for index, item in enumerate(items)}
        self._batch_counts = [0] * len(items)
        # The current entry of each item. A heap's other entries are stale, and are dropped when they reach its top.
        self._entries: list[_Entry | None] = [None] * len(items)
        self._environment_heaps = defaultdict[RunEnvironment, list[_Entry]](list)
        # The tests of one file have equal specs, and may share a fork server.
        self._spec_heaps = defaultdict[tuple[RunEnvironment, ProcessSpec], list[_Entry]](list)
        self._test_counts = Counter((item.state.environment, item.state.process_spec) for item in items)
        # A predicate may depend on other rows and on the time, so it can change without an event.
        self._predicate_items = [item for item in items if item.spec.stop_rule is StopRule.PREDICATE]
        self._changed_items = set(items)

    def mark_changed(self, item: WorkItem) -> None:
        """Record that the priority or the unclaimed attempts of `item` may have changed."""
        self._changed_items.add(item)

    def claim_batch(self, running_counts: Counter[RunEnvironment], worker_count: int) -> dict[WorkItem, int]:
        """Return the attempt count of each work item in the next batch; empty if no batch can start.

        `running_counts` is the number of running batches in each environment.
        """
        self._update_entries((*self._changed_items, *self._predicate_items))
        self._changed_items.clear()
        entries = (
            self._peek_entry(heap)
            for environment, heap in self._environment_heaps.items()
            if running_counts[environment]
            < min(environment.max_batch_count, self._cpu_counts.get(environment, worker_count))
        )
        if (first_entry := min(filter(None, entries), default=None)) is None:
            return {}
        first_item = self._items[first_entry[1]]
        attempt_counts = {first_item: self._claim_attempts(first_entry[1], worker_count)}
        if not _can_share_start(first_item):
            return attempt_counts
        key = (first_item.state.environment, first_item.state.process_spec)
        max_test_count = max(_MAX_TESTS_PER_START, self._test_counts[key] // _MAX_STARTS_PER_ROUND)
        # Only the tests that are due before the next attempts of `first_item` join its batch.
        priority_limit = self._get_priority(first_entry[1])
        while len(attempt_counts) < max_test_count and (entry := self._peek_entry(self._spec_heaps[key])):
            priority, index = entry
            if priority >= priority_limit:
                break
            heapq.heappop(self._spec_heaps[key])
            if _can_share_start(item := self._items[index]):
                attempt_counts[item] = self._claim_attempts(index, worker_count)
        return attempt_counts

    def _get_priority(self, index: int) -> float:
        return self._priority_key(self._items[index]) if self._priority_key else self._batch_counts[index]

    def _claim_attempts(self, index: int, worker_count: int) -> int:
        self._entries[index] = None
        self._batch_counts[index] += 1
        self.mark_changed(self._items[index])
        return self._items[index].claim_attempts(worker_count)

    def _update_entries(self, items: Iterable[WorkItem]) -> None:
        for item in items:
            index, state = self._indexes[item], item.state
            if item.unclaimed_count <= 0:
                self._entries[index] = None
            elif (entry := (self._get_priority(index), index)) != self._entries[index]:
                self._entries[index] = entry
                heapq.heappush(self._environment_heaps[state.environment], entry)
                if _can_share_start(item):
                    heapq.heappush(self._spec_heaps[state.environment, state.process_spec], entry)

    def _peek_entry(self, heap: list[_Entry]) -> _Entry | None:
        while heap and heap[0] is not self._entries[heap[0][1]]:
            heapq.heappop(heap)
        return heap[0] if heap else None


def _can_share_start(item: WorkItem) -> bool:
    return item.can_fork and item.state.profile.may_share_start and not item.spec.is_exploratory
