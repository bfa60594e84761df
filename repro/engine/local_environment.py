"""An environment whose workers this process starts, on the host or through another backend."""

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import TypeVar

from repro.analysis.fingerprints import validate_fingerprint
from repro.backends import create_backend, get_backend_capabilities
from repro.backends.base import Backend, BackendSpec
from repro.engine.batch import BatchChannel, BatchExecutor, BatchSpec
from repro.engine.cpu_allocation import CpuSemaphore
from repro.engine.environment import RunEnvironment, create_backend_spec
from repro.engine.environment_check import EnvironmentChecker
from repro.engine.executor import LocalBatchExecutor
from repro.engine.launcher import ProcessLauncher, StartupFailure, draw_seed
from repro.engine.threads import run_concurrently
from repro.engine.timeouts import create_startup_timeout
from repro.engine.worker_client import WorkerClient
from repro.engine.worker_pool import WorkerPool
from repro.errors import InfrastructureError, ReproError, UnavailableError
from repro.frameworks.base import CollectedTests
from repro.model.conditions import SEED, SEED_CONDITIONS, UNRESOLVABLE_HOSTNAME, Conditions, validate_seeding
from repro.model.config import Neighbors, RunConfig
from repro.model.host import get_usable_cpu_count
from repro.model.platform import normalize_architecture
from repro.model.process import ProcessResult, ProcessSpec, Timeout
from repro.retry import call_with_retries

_MAX_LOAD_TRIES = 3
_Result = TypeVar("_Result")


class LocalEnvironment(RunEnvironment):
    """Owns a backend and its workers. If `is_isolated`, attempts run in a private workspace of the checkout."""

    def __init__(self, spec: BackendSpec, attempt_timeout: float | None, is_isolated: bool = False) -> None:
        super().__init__(spec, attempt_timeout, get_backend_capabilities(spec.leg.platform).runs_in_checkout)
        self._is_isolated = is_isolated
        # The lines about the interpreter that were printed. Variants and a hunt's trials share the set.
        self.printed_descriptions: set[str] = set()
        self.pool = WorkerPool(lambda: WorkerClient(self.backend), self._configure_worker)
        self.launcher = ProcessLauncher(self)
        self._checker = EnvironmentChecker(self)
        self._backend: Backend | None = None
        self._lock = threading.Lock()
        self._is_closed = False
        self._worker_indexes = itertools.count()
        self._import_paths: list[str] = []
        self._libraries: dict[str, list[str]] = {}

    @property
    def backend(self) -> Backend:
        """The backend, which is created on first use. Raises UnavailableError if the platform has no backend."""
        with self._lock:
            if self._is_closed:
                raise UnavailableError(f"cannot use {self.leg}, because the run has ended")
            self._backend = self._backend or create_backend(self.backend_spec)
            return self._backend

    @property
    def cpu_count(self) -> int:
        return self.backend_info.cpu_count or get_usable_cpu_count()

    def prepare_environment(self) -> None:
        supports_seeding = all(framework.capabilities.supports_seeding for framework in self.frameworks)
        validate_seeding(self.conditions, supports_seeding)
        with self._record_build_interval():
            self.backend_info = self._retry_until_closed(self.backend.prepare_environment)
        self._read_fingerprint()
        self._log_description()
        is_emulated = self.fingerprint["execution"] != "native"
        self.launcher.startup_timeout = create_startup_timeout(self.attempt_timeout, is_emulated)

    def _log_description(self) -> None:
        if package_sources := self.backend_info.package_sources:
            description = (
                "{python} at {interpreter}".format_map(self.fingerprint) + f", with {package_sources}"
            )
            if (key := f"{self.leg.platform} {description}") not in self.printed_descriptions:
                self.printed_descriptions.add(key)
                self.backend_spec.log_progress(f"{self.leg}: {description}")

    def update_fingerprint(self) -> None:
        if self._import_paths:
            self._read_fingerprint()

    def _read_fingerprint(self) -> None:
        properties = self._call_worker(
            lambda worker: worker.read_fingerprint(self._import_paths, self._libraries)
        )
        arch = normalize_architecture(properties.pop("machine"))
        self.fingerprint = {"arch": arch, **properties, **dict(self.backend_info.fingerprint_entries)}
        validate_fingerprint(self.leg, self.fingerprint, self.working_directory)

    @contextlib.contextmanager
    def _record_build_interval(self) -> Iterator[None]:
        start_time = time.time_ns()
        try:
            yield
        finally:
            self.build_intervals.append((start_time, time.time_ns()))

    def _retry_until_closed(self, action: Callable[[], _Result]) -> _Result:
        return call_with_retries(action, lambda: self._is_closed)

    def _call_worker(self, action: Callable[[WorkerClient], _Result]) -> _Result:
        def call_action() -> _Result:
            with self.pool.acquire_worker() as worker:
                return action(worker)

        return self._retry_until_closed(call_action)

    def _configure_worker(self, worker: WorkerClient) -> None:
        self._apply_conditions(worker)
        if self._is_isolated:
            depth = len(PurePath(self.suite.working_directory).parts)
            worker.isolate_checkout(self.working_directory + "/.." * depth)

    def _apply_conditions(self, worker: WorkerClient) -> None:
        if self.conditions.keys() - SEED_CONDITIONS:
            worker.apply_conditions(
                {
                    "conditions": dict(self.conditions),
                    "variables": dict(self.backend_info.variables),
                    "applied_conditions": self.backend_info.applied_conditions,
                    "faketime_library": self.backend_info.faketime_library,
                    "working_directory": self.working_directory,
                    "hostname": UNRESOLVABLE_HOSTNAME,
                    "worker_index": next(self._worker_indexes),
                }
            )

    def find_files(self, patterns: list[str], content_pattern: str = "") -> list[str]:
        return self._call_worker(
            lambda worker: worker.find_files(self.working_directory, patterns, content_pattern)
        )

    def _run_uncached_process(self, spec: ProcessSpec) -> ProcessResult:
        def spawn_process(worker: WorkerClient) -> ProcessResult:
            timeout = Timeout(self.launcher.startup_timeout.current_timeout.limit_seconds)
            return next(self.launcher.spawn_processes(worker, spec, 1, timeout))

        def spawn_process_in_checkout() -> ProcessResult:
            with contextlib.closing(WorkerClient(self.backend)) as worker:
                self._apply_conditions(worker)
                return spawn_process(worker)

        self.stop_fork_servers()
        with self._record_build_interval():
            # The process may be a build, whose output a workspace would discard.
            if self._is_isolated:
                return self._retry_until_closed(spawn_process_in_checkout)
            return self._call_worker(spawn_process)

    def _load_uncached_tests(self, spec: ProcessSpec) -> CollectedTests | ProcessResult:
        self.stop_fork_servers()
        # The tests of a module whose import is flaky must still be collected.
        for try_index in range(_MAX_LOAD_TRIES):
            collection = self._call_worker(partial(self._load_tests_once, spec, try_index == 0))
            if not self._should_retry_load(collection):
                break
        return collection

    def _load_tests_once(
        self, spec: ProcessSpec, keeps_server: bool, worker: WorkerClient
    ) -> CollectedTests | ProcessResult:
        server = self.launcher.start_fork_server(worker, spec, collects_tests=True)
        if isinstance(server, StartupFailure):
            worker.stop_fork_server()
            return server.process
        listing = server.status["listing"]
        self._import_paths = listing["import_paths"]
        self._libraries.update(listing["libraries"])
        collection = CollectedTests(
            listing["tests"], listing["deselected_tests"], listing["unloadable_paths"]
        )
        if keeps_server and not self._should_retry_load(collection) and not self.launcher.is_exclusive(spec):
            worker.idle_fork_server = server
        else:
            worker.stop_fork_server()
        return collection

    def _should_retry_load(self, collection: CollectedTests | ProcessResult) -> bool:
        if isinstance(collection, CollectedTests):
            return bool(collection.unloadable_paths) and not collection.tests
        is_usage_error = any(framework.is_usage_error(collection) for framework in self.frameworks)
        return not is_usage_error and collection.timeout_seconds is None

    def create_executor(self, batch: BatchSpec, channel: BatchChannel, cpus: CpuSemaphore) -> BatchExecutor:
        return LocalBatchExecutor(batch, channel, cpus, self, self.pool, self.launcher, self._checker)

    def run_attempt(
        self, test: str, neighbors: Neighbors, spec: ProcessSpec, timeout: Timeout
    ) -> ProcessResult:
        """Run `test` once without forking, outside any batch, and return the unrecorded result."""
        with self.pool.acquire_worker(spec) as worker:
            if not spec.uses_fork_server:
                return next(self.launcher.spawn_processes(worker, spec, 1, timeout))
            server = self.launcher.acquire_fork_server(worker, spec, accepts_used_server=False)
            if isinstance(server, StartupFailure):
                return server.process
            options = self.launcher.build_attempt_options(
                test, neighbors, int(self.conditions.get(SEED, draw_seed()))
            )
            if (result := next(worker.run_attempts([options], timeout), None)) is None:
                raise InfrastructureError(f"the test process exited before it ran {test}")
            worker.stop_fork_server()
            return result

    def create_variant(self, conditions: Conditions) -> "LocalEnvironment":
        """Return an unprepared environment with `conditions` and otherwise the same settings."""
        spec = replace(self.backend_spec, leg=replace(self.leg, conditions=conditions))
        variant = LocalEnvironment(spec, self.attempt_timeout, self._is_isolated)
        variant.printed_descriptions = self.printed_descriptions
        return variant

    def copy_collection_state(self, source_environment: "LocalEnvironment") -> None:
        """Copy the exclusive specs and case indexes of `source_environment`, an environment of the same project."""
        self.launcher.copy_exclusive_specs(source_environment.launcher)
        self.collection_cache.case_indexes |= source_environment.collection_cache.case_indexes

    def stop_fork_servers(self) -> None:
        self.pool.stop_fork_servers()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self.pool.close()
        if self._backend is not None:
            self._backend.close()


@contextlib.contextmanager
def open_local_environments(
    config: RunConfig, log_progress: Callable[[str], None]
) -> Iterator[list[LocalEnvironment]]:
    """Yield an unprepared environment for each leg of `config`, and close the environments on exit."""
    specs = [create_backend_spec(config, leg, log_progress) for leg in config.legs]
    environments = [LocalEnvironment(spec, config.sampling.timeout) for spec in specs]
    try:
        yield environments
    finally:
        run_concurrently(environment.close for environment in environments)


def prepare_environments(environments: Iterable[LocalEnvironment]) -> dict[LocalEnvironment, ReproError]:
    """Prepare `environments` concurrently, and return the error of each unavailable environment."""
    errors: dict[LocalEnvironment, ReproError] = {}

    def prepare_environment(environment: LocalEnvironment) -> None:
        try:
            environment.prepare_environment()
        except (InfrastructureError, UnavailableError) as error:
            errors[environment] = error

    run_concurrently(partial(prepare_environment, environment) for environment in environments)
    return errors
