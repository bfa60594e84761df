"""The interface of the environment in which one leg's attempts run."""

import abc
import math
import os
from collections.abc import Callable
from typing import Any, cast

from repro.backends.base import BackendSpec
from repro.engine.batch import BatchChannel, BatchExecutor, BatchSpec
from repro.engine.collection_cache import CollectionCache
from repro.engine.cpu_allocation import CpuSemaphore
from repro.frameworks import detect_framework_name, get_framework
from repro.frameworks.base import CollectedTests, Framework
from repro.model.backend_info import BackendInfo
from repro.model.conditions import get_condition_variables, get_resource_limits
from repro.model.config import Leg, RunConfig
from repro.model.process import ProcessResult, ProcessSpec

HASH_SEED_VARIABLE = "PYTHONHASHSEED"


def create_backend_spec(config: RunConfig, leg: Leg, log_progress: Callable[[str], None]) -> BackendSpec:
    """Return the backend specification for running the tests of `config` on `leg`."""
    framework_names = sorted({detect_framework_name(test, config.suite) for test in config.tests or ("",)})
    frameworks = tuple(map(get_framework, framework_names))
    neighbors = config.neighbors
    tests = (
        *config.tests,
        *neighbors.preceding_tests,
        *neighbors.concurrent_tests,
        *neighbors.collected_paths,
    )
    return BackendSpec(leg, config.suite, tests, frameworks, log_progress, invocation_directory=config.cwd)


class RunEnvironment(abc.ABC):
    """The environment of one leg, local or on Dask nodes. Implements `FrameworkContext` after `prepare_environment`."""

    def __init__(self, backend_spec: BackendSpec, attempt_timeout: float | None, is_host: bool) -> None:
        self.backend_spec, self.attempt_timeout, self.is_host = backend_spec, attempt_timeout, is_host
        self.leg, self.suite = backend_spec.leg, backend_spec.suite
        self.conditions = self.leg.conditions
        # BackendSpec declares only the build requirements of `frameworks`.
        self.frameworks = cast(tuple[Framework, ...], backend_spec.frameworks)
        self.variables = {**self.suite.env, **get_condition_variables(self.conditions)}
        self.pins_hash_seed = self._has_fixed_hash_seed()
        # `backend_info` and `fingerprint` are empty until `prepare_environment` has run.
        self.backend_info = BackendInfo("", "", "")
        self.fingerprint: dict[str, Any] = {}
        self.collection_cache = CollectionCache()
        # The start and end times of repro's local installs and builds, as time.time_ns() values.
        self.build_intervals: list[tuple[int, int]] = []

    def _has_fixed_hash_seed(self) -> bool:
        """Return whether the tests get a fixed PYTHONHASHSEED from the conditions, the matrix or this process."""
        name = HASH_SEED_VARIABLE
        is_inherited = self.is_host or name in self.suite.pass_env
        is_inherited &= name not in self.backend_spec.unset_variables
        value = self.variables.get(name, os.environ.get(name) if is_inherited else None)
        return value not in (None, "", "random")

    @property
    def working_directory(self) -> str:
        return self.backend_info.working_directory

    @property
    def is_windows(self) -> bool:
        return self.backend_info.is_windows

    @property
    def max_batch_count(self) -> float:
        """The maximum number of concurrent batches. Concurrent attempts would share a container's resource limits."""
        return 1 if not self.is_host and get_resource_limits(self.conditions) else math.inf

    def run_process(self, spec: ProcessSpec) -> ProcessResult:
        if spec not in self.collection_cache.process_results:
            self.collection_cache.process_results[spec] = self._run_uncached_process(spec)
        return self.collection_cache.process_results[spec]

    def load_tests(self, spec: ProcessSpec) -> CollectedTests | ProcessResult:
        if spec not in self.collection_cache.collections:
            self.collection_cache.add_collection(spec, self._load_uncached_tests(spec))
        return self.collection_cache.collections[spec]

    @abc.abstractmethod
    def _run_uncached_process(self, spec: ProcessSpec) -> ProcessResult: ...

    @abc.abstractmethod
    def _load_uncached_tests(self, spec: ProcessSpec) -> CollectedTests | ProcessResult: ...

    @abc.abstractmethod
    def find_files(self, patterns: list[str], content_pattern: str = "") -> list[str]:
        """Return the files that match one of `patterns` and whose content matches `content_pattern`."""

    @property
    @abc.abstractmethod
    def cpu_count(self) -> int:
        """The number of CPUs that are available for attempts."""

    @abc.abstractmethod
    def prepare_environment(self) -> None:
        """Build the environment and read its fingerprint. Raises UnavailableError or InfrastructureError."""

    @abc.abstractmethod
    def update_fingerprint(self) -> None:
        """Add the packages and libraries that are known only after the tests have been loaded."""

    @abc.abstractmethod
    def create_executor(self, batch: BatchSpec, channel: BatchChannel, cpus: CpuSemaphore) -> BatchExecutor:
        """Return an executor for `batch`. `cpus` allocates the CPUs of this machine."""

    @abc.abstractmethod
    def stop_fork_servers(self) -> None:
        """Stop the idle fork servers."""

    @abc.abstractmethod
    def close(self) -> None:
        """Terminate all processes and release the environment, even while another thread uses the environment."""
