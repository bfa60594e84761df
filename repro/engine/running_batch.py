"""The connection between a batch's executor thread and the scheduler's event loop."""

import queue
from collections import deque
from collections.abc import Callable, Sequence

from repro.engine.batch import BatchSpec, StopRule, WorkItemSpec
from repro.engine.cpu_allocation import CpuSemaphore
from repro.engine.events import AttemptResult, Event, RowProfile
from repro.engine.work_items import WorkItem
from repro.model.records import Outcome

# A passing attempt that is faster than this does not wake the event loop, which would cost a tenth of its time.
_FAST_ATTEMPT_SECONDS = 0.01

# Callbacks for the event loop to run after it has recorded the pending events. None only wakes it.
CallbackQueue = queue.SimpleQueue[Callable[[], None] | None]


class RunningBatch:
    """The scheduler's record of a batch, which is also the `BatchChannel` of its executor."""

    def __init__(
        self,
        attempt_counts: dict[WorkItem, int],
        cpus: CpuSemaphore,
        callback_queue: CallbackQueue,
        running_batches: "Sequence[RunningBatch]",
    ) -> None:
        """`running_batches` is the scheduler's list, which only the event loop may read."""
        self.claimed_counts, self.remaining_counts = attempt_counts, dict(attempt_counts)
        self.items_by_row = {item.state.index: item for item in attempt_counts}
        self.stoppable_items = [item for item in attempt_counts if item.spec.stop_rule is not StopRule.NEVER]
        self.events: deque[Event] = deque()
        # Only the event loop writes `is_serial`, `stopped_row_indexes` and `is_detached`.
        self.is_serial = True
        self.stopped_row_indexes: frozenset[int] = frozenset()
        self.is_detached = False
        self._callback_queue, self._running_batches = callback_queue, running_batches
        self._acknowledgments: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._needs_flush = False
        state = next(iter(attempt_counts)).state
        self.environment = state.environment
        spec = BatchSpec(
            state.process_spec, {item.spec: attempt_count for item, attempt_count in attempt_counts.items()}
        )
        self.executor = self.environment.create_executor(spec, self, cpus)

    def emit_event(self, event: Event) -> None:
        self.events.append(event)
        is_fast_pass = (
            isinstance(event, AttemptResult)
            and event.attempt.outcome is Outcome.PASSED
            and event.attempt.duration < _FAST_ATTEMPT_SECONDS
        )
        if not is_fast_pass:
            self._callback_queue.put(None)
        # With --until-fail every attempt is a separate request, and a pass cannot stop the item.
        if (
            not is_fast_pass
            or self.items_by_row[event.row_index].spec.stop_rule is not StopRule.FIRST_FAILURE
        ):
            self._needs_flush = True

    def _flush_events(self) -> None:
        if self._needs_flush and not self.is_detached:
            self._needs_flush = False
            self._callback_queue.put(self.resume_executor)
            self._acknowledgments.get()

    def resume_executor(self, stolen_count: int = 0) -> None:
        """Unblock the executor, which waits for its events to be recorded or for stolen attempts."""
        self._acknowledgments.put(stolen_count)

    def steal_attempts(self, item: WorkItemSpec) -> int:
        if self.is_detached:
            return 0
        work_item = self.items_by_row[item.row_index]
        self._callback_queue.put(lambda: self.resume_executor(self._transfer_attempts(work_item)))
        return self._acknowledgments.get()

    def _transfer_attempts(self, item: WorkItem) -> int:
        source_batch = max(self._running_batches, key=lambda batch: batch.remaining_counts.get(item, 0))
        if source_batch is self or item not in source_batch.remaining_counts:
            return 0
        stolen_count = source_batch.executor.release_attempts(item.spec)
        for batch, difference in ((source_batch, -stolen_count), (self, stolen_count)):
            batch.claimed_counts[item] += difference
            batch.remaining_counts[item] += difference
        return stolen_count

    def get_profile(self, item: WorkItemSpec) -> RowProfile:
        self._flush_events()
        return self.items_by_row[item.row_index].state.profile

    def is_stopped(self, item: WorkItemSpec) -> bool:
        self._flush_events()
        return self.is_detached or item.row_index in self.stopped_row_indexes
