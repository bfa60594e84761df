"""Divides work items into batches, starts their executors, and records the events that they emit."""

import contextlib
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from repro.engine.cpu_allocation import CpuSemaphore
from repro.engine.events import AttemptResult
from repro.engine.priority import PriorityKey
from repro.engine.recorder import record_event
from repro.engine.row_state import record_not_run
from repro.engine.running_batch import CallbackQueue, RunningBatch
from repro.engine.threads import TICK_SECONDS, run_concurrently
from repro.engine.work_items import WorkItem
from repro.engine.work_queue import WorkQueue
from repro.errors import InfrastructureError, UnavailableError
from repro.retry import call_with_retries

_POLL_SECONDS = 0.025


class BatchScheduler:
    """Runs `items` round-robin, or by lowest `priority_key`, until all items are complete or the deadline expires.

    Without a `job_count`, as many attempts run concurrently as the CPUs allow.
    """

    def __init__(
        self,
        items: Sequence[WorkItem],
        job_count: int | None,
        get_deadline: Callable[[], float],
        priority_key: PriorityKey | None = None,
        has_concurrent_builds: bool = False,
    ) -> None:
        environments = {item.state.environment for item in items}
        cpu_counts = {environment: job_count or environment.cpu_count for environment in environments}
        self._has_items, self._queue = bool(items), WorkQueue(items, priority_key, cpu_counts)
        self._cpus = CpuSemaphore(max(cpu_counts.values(), default=1), job_count)
        self._get_deadline = get_deadline
        self._has_concurrent_builds = has_concurrent_builds
        self._batches: list[RunningBatch] = []
        self._callback_queue: CallbackQueue = queue.SimpleQueue()
        self._is_canceled = self._is_interrupted = False

    def run_batches(self, on_tick: Callable[[], None] = lambda: None) -> None:
        """Run and record the attempts, and call `on_tick` periodically.

        Until this method returns, the event loop's thread owns the run's state. The calling thread only waits, because
        a KeyboardInterrupt, which is raised in the main thread, could leave a record half applied.
        """
        loop_lock = threading.Lock()

        def run_locked_event_loop() -> None:
            with loop_lock:
                try:
                    self._run_event_loop(on_tick)
                finally:
                    self._detach_batches()

        try:
            run_concurrently([run_locked_event_loop] if self._has_items else [])
        finally:
            self._is_interrupted = self._is_canceled = True
            # Wait until the event loop has recorded the finished attempts and exited.
            with loop_lock:
                pass

    def _run_event_loop(self, on_tick: Callable[[], None]) -> None:
        self._start_batches()
        next_tick_time = time.monotonic() + TICK_SECONDS
        while self._batches:
            callback = None
            with contextlib.suppress(queue.Empty):
                callback = self._callback_queue.get(timeout=_POLL_SECONDS)
            is_interrupted = self._is_interrupted
            self._record_events()
            if is_interrupted:
                return
            if callback is not None:
                callback()
            if time.monotonic() >= next_tick_time:
                on_tick()
                self._enforce_deadlines()
                next_tick_time = time.monotonic() + TICK_SECONDS

    def _record_events(self) -> None:
        for batch in self._batches:
            # The length is read first, so that a fast executor cannot starve the event loop.
            for _ in range(len(batch.events)):
                event = batch.events.popleft()
                item = batch.items_by_row[event.row_index]
                batch.remaining_counts[item] -= isinstance(event, AttemptResult)
                record_event(item, event)
                self._queue.mark_changed(item)
        for batch in self._batches:
            batch.stopped_row_indexes = frozenset(
                item.state.index for item in batch.stoppable_items if item.is_stopped
            )

    def _enforce_deadlines(self) -> None:
        if time.monotonic() >= self._get_deadline():
            self._is_canceled = True
        for batch in self._batches:
            if self._is_canceled:
                batch.executor.cancel_batch()
            else:
                batch.executor.update_timeouts(
                    {row_index: item.state.profile for row_index, item in batch.items_by_row.items()}
                )

    def _detach_batches(self) -> None:
        """After an interrupt or an error, unblock the executors and stop recording their events."""
        for batch in self._batches:
            batch.is_detached = True
            batch.resume_executor()

    def _start_batches(self) -> None:
        while len(self._batches) < self._cpus.capacity and not self._is_canceled:
            if time.monotonic() >= self._get_deadline():
                return
            running_counts = Counter(batch.environment for batch in self._batches)
            if not (attempt_counts := self._queue.claim_batch(running_counts, self._cpus.capacity)):
                return
            batch = RunningBatch(attempt_counts, self._cpus, self._callback_queue, self._batches)
            self._batches.append(batch)
            if len(self._batches) > 1 or self._has_concurrent_builds:
                for running_batch in self._batches:
                    running_batch.is_serial = False
            threading.Thread(target=self._execute_batch, args=(batch,), daemon=True).start()

    def _execute_batch(self, batch: RunningBatch) -> None:
        """Execute `batch` and queue `_finish_batch`. No other scheduler method runs in an executor's thread."""
        try:
            call_with_retries(batch.executor.execute_batch, lambda: self._is_canceled)
        except BaseException as error:
            self._callback_queue.put(partial(self._finish_batch, batch, error))
        else:
            self._callback_queue.put(partial(self._finish_batch, batch, None))

    def _finish_batch(self, batch: RunningBatch, error: BaseException | None) -> None:
        if error is not None and not isinstance(error, InfrastructureError | UnavailableError):
            raise error
        self._batches.remove(batch)
        for item, remaining_count in batch.remaining_counts.items():
            item.claimed_count -= remaining_count
            self._queue.mark_changed(item)
            # A process start that ran no attempt of `item` does not count toward `min_start_count`.
            item.start_count -= remaining_count == batch.claimed_counts[item]
            if error is not None and not self._is_canceled:
                record_not_run(
                    item.state.writer, item.state.index, item.unclaimed_count, str(error), item.spec.role
                )
        self._start_batches()
