"""Executes a batch on a worker of a local environment."""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace

from repro.analysis.classification import Classification, classify_attempt
from repro.engine import messages
from repro.engine.attempt_result import AttemptContext, build_attempt_result, parse_attempt_report
from repro.engine.batch import BatchChannel, BatchSpec, StopRule, WorkItemSpec
from repro.engine.cpu_allocation import ALL_CPUS, CpuSemaphore
from repro.engine.environment import RunEnvironment
from repro.engine.environment_check import EnvironmentChecker
from repro.engine.events import AttemptCanceled, ForkServerFinished, ForkServerStarted, NoteEvent, RowProfile
from repro.engine.launcher import ProcessLauncher, StartupFailure, draw_seed
from repro.engine.worker_client import ForkServerHandle, WorkerClient
from repro.engine.worker_pool import WorkerPool
from repro.errors import InfrastructureError
from repro.frameworks import get_framework
from repro.model.conditions import is_exclusive
from repro.model.config import Isolation
from repro.model.process import ProcessResult
from repro.model.records import Outcome


class LocalBatchExecutor:
    """Implements `BatchExecutor` with one worker from `pool`."""

    def __init__(
        self,
        batch: BatchSpec,
        channel: BatchChannel,
        cpus: CpuSemaphore,
        environment: RunEnvironment,
        pool: WorkerPool,
        launcher: ProcessLauncher,
        checker: EnvironmentChecker,
    ) -> None:
        self._spec, self._remaining_counts = batch.process_spec, dict(batch.attempt_counts)
        self._channel, self._cpus = channel, cpus
        self._pool, self._launcher, self._checker = pool, launcher, checker
        self._case_indexes = environment.collection_cache.case_indexes if self._spec.uses_fork_server else {}
        self._has_exclusive_condition = is_exclusive(environment.conditions)
        # Each process start keeps half of its attempts, so that clustering by start remains detectable.
        self._releasable_counts = {item: count // 2 for item, count in batch.attempt_counts.items()}
        self._request_size = 0
        # Guards the attempt counts, and `_worker`, which must not be disconnected after its release to the pool.
        self._lock = threading.Lock()
        self._worker: WorkerClient | None = None
        self._running_item: WorkItemSpec | None = None
        self._last_durations: dict[WorkItemSpec, float | None] = {}
        self._is_canceled = self._holds_cpus = self._is_exclusive = False

    def execute_batch(self) -> None:
        items = [item for item, attempt_count in self._remaining_counts.items() if attempt_count]
        if not items or self._is_canceled:
            return
        try:
            with self._pool.acquire_worker(self._spec) as worker, self._set_current_worker(worker):
                if self._is_canceled:
                    return
                if self._spec.uses_fork_server:
                    self._run_fork_server(worker, items)
                else:
                    self._spawn_attempts(worker, items[0])
        except InfrastructureError as error:
            item, self._running_item = self._running_item, None
            if item is not None and not self._is_canceled:
                self._channel.emit_event(NoteEvent(item.row_index, messages.format_lost_attempt(error)))
            raise

    @contextlib.contextmanager
    def _set_current_worker(self, worker: WorkerClient) -> Iterator[None]:
        with self._lock:
            self._worker = worker
        try:
            yield
        finally:
            with self._lock:
                self._worker = None

    def update_timeouts(self, profiles: Mapping[int, RowProfile]) -> None:
        with self._lock, contextlib.suppress(InfrastructureError):
            worker, item = self._worker, self._running_item
            if worker is not None:
                worker.disconnect_if_unresponsive()
                if item is not None and worker.wait_duration > 1:
                    worker.update_timeout(profiles[item.row_index].timeout.current_timeout)

    def release_attempts(self, item: WorkItemSpec) -> int:
        with self._lock:
            unstarted_count = max(0, self._remaining_counts[item] - self._request_size - 1)
            released_count = min(unstarted_count // 2, self._releasable_counts[item])
            self._releasable_counts[item] -= released_count
            self._remaining_counts[item] -= released_count
        return released_count

    def cancel_batch(self) -> None:
        with self._lock:
            was_canceled, self._is_canceled = self._is_canceled, True
            worker, item = self._worker, self._running_item
            if worker is None or was_canceled:
                return
            duration = worker.wait_duration
            # Silently dropping only the slow attempts would leave a hang unreported.
            if item is not None and duration > max(1, 3 * (self._last_durations[item] or 0)):
                self._channel.emit_event(AttemptCanceled(item.row_index, duration))
            worker.disconnect()

    @contextlib.contextmanager
    def _acquire_cpus(self, item: WorkItemSpec | None) -> Iterator[None]:
        """Acquire the CPUs for the attempts of `item`, or for a process start if `item` is None. Reentrant."""
        was_holding_cpus, self._holds_cpus = self._holds_cpus, True
        cpu_count = self._channel.get_profile(item).requested_cpus if item else 1
        # A condition such as `load` would also affect the attempts of other rows.
        is_exclusive = self._has_exclusive_condition and (item is not None or self._is_exclusive)
        allocation = self._cpus.acquire_cpus(ALL_CPUS if self._is_exclusive else cpu_count, is_exclusive)
        try:
            with contextlib.nullcontext() if was_holding_cpus else allocation:
                if item is not None:
                    self._last_durations[item] = self._channel.get_profile(item).last_duration
                self._running_item = item
                yield
                self._running_item = None
        finally:
            self._holds_cpus = was_holding_cpus

    def _can_fork(self, item: WorkItemSpec) -> bool:
        return item.allows_forking and self._channel.get_profile(item).may_fork

    def _emit_result(self, item: WorkItemSpec, process: ProcessResult, context: AttemptContext) -> None:
        report = parse_attempt_report(item, self._spec, process)
        classification, error = classify_attempt(process, report), None
        needs_diagnosis = self._checker.may_be_environment_error(item.test, process, classification.outcome)
        if needs_diagnosis and not (profile := self._channel.get_profile(item)).has_passed:
            error = self._checker.find_environment_error(
                get_framework(item.framework_name),
                item.test,
                self._spec,
                process,
                report,
                profile.timeout.current_timeout,
            )
        if error is not None:
            classification = Classification(Outcome.NOT_RUN, message=error)
        with self._lock:
            self._remaining_counts[item] -= 1
        self._last_durations[item] = process.duration
        self._channel.emit_event(
            build_attempt_result(
                item, process, report, classification, context, self._case_indexes, bool(error)
            )
        )

    def _spawn_attempts(self, worker: WorkerClient, item: WorkItemSpec) -> None:
        with self._acquire_cpus(item):
            if self._channel.is_stopped(item):
                return
            spec = replace(self._spec, launch_mode=None) if item.isolation is Isolation.FRESH else self._spec
            timeout = self._channel.get_profile(item).timeout.current_timeout
            for process in self._launcher.spawn_processes(
                worker, spec, self._remaining_counts[item], timeout
            ):
                # A persistent runner can bias results like forking, so `is_forked` enables the control check.
                is_forked = "is_vstest_run_aborted" in process.events
                self._emit_result(item, process, AttemptContext(self._channel.is_serial, is_forked=is_forked))

    def _run_fork_server(self, worker: WorkerClient, items: list[WorkItemSpec]) -> None:
        first_item = items[0]
        self._is_exclusive = self._launcher.is_exclusive(self._spec)
        with self._acquire_cpus(None) if self._is_exclusive else contextlib.nullcontext():
            with self._acquire_cpus(None):
                accepts_used_server = first_item.is_exploratory and self._can_fork(first_item)
                server = self._launcher.acquire_fork_server(worker, self._spec, accepts_used_server)
            if isinstance(server, StartupFailure):
                for item in items:
                    context = AttemptContext(self._channel.is_serial, start_seeds=server.seeds)
                    self._emit_result(item, server.process, context)
                return
            self._emit_server_status(server, items)
            if first_item.is_exploratory and self._can_fork(first_item) and not self._is_exclusive:
                if self._run_forked_attempts(server, first_item, reserved_count=0):
                    worker.idle_fork_server = replace(server, has_run_attempts=True)
                else:
                    worker.stop_fork_server()
                return
            if not all(
                self._can_fork(item) and self._channel.get_profile(item).may_share_start for item in items
            ):
                items = [first_item]
            self._run_until_exit(server, items)
        for item in items:
            # Collisions between concurrent attempts would be misclassified as clustering by process start.
            if not (self._cpus.forces_overlap and self._channel.get_profile(item).needs_all_cpus):
                self._channel.emit_event(ForkServerFinished(item.row_index))

    def _emit_server_status(self, server: ForkServerHandle, items: list[WorkItemSpec]) -> None:
        status = server.status
        for item in items:
            fork_hazard = status["fork_hazard"] if self._can_fork(item) else None
            self._channel.emit_event(
                ForkServerStarted(item.row_index, status["has_teardown"], bool(fork_hazard))
            )
            if fork_hazard:
                self._channel.emit_event(NoteEvent(item.row_index, messages.format_unsafe_fork(fork_hazard)))
            for generator in status["pinned_generators"]:
                self._channel.emit_event(NoteEvent(item.row_index, messages.format_import_seed(generator)))

    def _run_until_exit(self, server: ForkServerHandle, items: list[WorkItemSpec]) -> None:
        """Run the attempts of `items`, with a full interpreter exit in each item's last attempt, and stop `server`."""
        first_item = items[0]
        if len(items) == 1 and (self._remaining_counts[first_item] == 1 or not self._can_fork(first_item)):
            server = replace(server, start_id=None)
        # A multithreaded test holds its CPUs until `server` stops, so that the workers' next process starts coincide.
        is_multithreaded = (self._channel.get_profile(first_item).requested_cpus or 1) > 1
        with self._acquire_cpus(first_item) if is_multithreaded else contextlib.nullcontext():
            is_alive = all(self._run_forked_attempts(server, item, reserved_count=1) for item in items)
            for item in items:
                if is_alive and not self._channel.is_stopped(item):
                    is_alive = self._run_request(server, item, 1, item is not items[-1], is_full_exit=True)
            server.worker.stop_fork_server()

    def _run_forked_attempts(self, server: ForkServerHandle, item: WorkItemSpec, reserved_count: int) -> bool:
        """Run all but `reserved_count` of the item's attempts. Return whether `server` is still usable."""
        while self._remaining_counts[item] > reserved_count or (
            server.start_id and self._steal_attempts(item)
        ):
            if not self._can_fork(item) or self._channel.is_stopped(item):
                break
            max_size = item.get_request_size(self._channel.get_profile(item))
            with self._lock:
                self._request_size = min(self._remaining_counts[item] - reserved_count, max_size)
            if not self._run_request(server, item, self._request_size, is_forked=True, is_full_exit=False):
                return False
        return True

    def _steal_attempts(self, item: WorkItemSpec) -> bool:
        """Take attempts from a fork server that started later, so that this worker's CPU is not left idle."""
        has_fixed_batches = item.isolation is Isolation.FORK and item.stop_rule is StopRule.NEVER
        if not has_fixed_batches or not self._can_fork(item):
            return False
        stolen_count = self._channel.steal_attempts(item)
        with self._lock:
            self._remaining_counts[item] += stolen_count
        return stolen_count > 0

    def _run_request(
        self,
        server: ForkServerHandle,
        item: WorkItemSpec,
        attempt_count: int,
        is_forked: bool,
        is_full_exit: bool,
    ) -> bool:
        """Run `attempt_count` attempts of `item` in one request. Return whether `server` is still usable."""
        options = self._launcher.build_attempt_options(item.test, item.neighbors, item.seed or 0)
        options |= {
            "uses_fork": is_forked,
            "is_full_exit": is_full_exit,
            "may_overlap": self._cpus.forces_overlap,
        }
        seeds = [draw_seed() if item.seed is None else item.seed for _ in range(attempt_count)]
        completed_count, is_reusable = 0, True
        with self._acquire_cpus(item):
            if self._launcher.is_exclusive(self._spec) and not self._is_exclusive:
                # Another process may have changed the shared files since this server started.
                return False
            timeout = self._channel.get_profile(item).timeout.current_timeout
            for process in server.worker.run_attempts([{**options, "seed": seed} for seed in seeds], timeout):
                effects, seed = process.events["effects"], seeds[completed_count]
                is_reusable = effects["changed_state"] is None
                if effects["leaves_shared_file"] and not self._cpus.forces_overlap:
                    self._launcher.record_exclusivity(self._spec, is_exclusive=True)
                context = AttemptContext(
                    self._channel.is_serial, server.start_id, is_forked, is_full_exit, seed, server.seeds
                )
                self._emit_result(item, process, context)
                completed_count += 1
        return completed_count == attempt_count and is_reusable
