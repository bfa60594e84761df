"""Launches test processes and fork servers with a leg's variables and seeds."""

import json
import secrets
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from repro.engine.environment import HASH_SEED_VARIABLE, RunEnvironment
from repro.engine.timeouts import create_startup_timeout
from repro.engine.worker_client import ForkServerHandle, WorkerClient
from repro.model.conditions import HASH_SEED, IMPORT_SEED, SEED
from repro.model.config import Neighbors
from repro.model.process import ForkServerLaunch, ProcessResult, ProcessSpec, Timeout
from repro.worker.protocol import SETTINGS_VARIABLE

if TYPE_CHECKING:
    from repro.worker.messages import AttemptOptions, PytestSettings


class StartupFailure(NamedTuple):
    """The result of a fork server that exited during startup, and the seed conditions that replay the startup."""

    process: ProcessResult
    seeds: dict[str, str]


def draw_seed() -> int:
    """Return a random 32-bit seed."""
    return secrets.randbits(32)


class ProcessLauncher:
    """Starts the processes of one environment, and tracks which process specs are exclusive. Thread-safe."""

    def __init__(self, environment: RunEnvironment) -> None:
        self._environment = environment
        self.startup_timeout = create_startup_timeout(environment.attempt_timeout, is_emulated=False)
        self._lock = threading.Lock()
        # Maps each started spec to whether the processes of that spec share files.
        self._exclusive_by_spec: dict[ProcessSpec, bool] = {}
        self._has_exclusive_spec = False

    def is_exclusive(self, spec: ProcessSpec) -> bool:
        """Return whether a process of `spec` must run serially. An unknown `spec` defaults to `_has_exclusive_spec`."""
        return self._has_exclusive_spec and self._exclusive_by_spec.get(spec, True)

    def record_exclusivity(self, spec: ProcessSpec, is_exclusive: bool) -> None:
        """Record whether a process of `spec` shared files. Exclusivity is never reset."""
        with self._lock:
            self._exclusive_by_spec[spec] = self._exclusive_by_spec.get(spec) or is_exclusive
            self._has_exclusive_spec |= is_exclusive

    def copy_exclusive_specs(self, source_launcher: "ProcessLauncher") -> None:
        """Copy the exclusive specs of `source_launcher`, a launcher for the same project."""
        for spec in filter(source_launcher.is_exclusive, list(source_launcher._exclusive_by_spec)):
            self.record_exclusivity(spec, is_exclusive=True)

    def _add_variables(self, spec: ProcessSpec, variables: dict[str, str]) -> ProcessSpec:
        env = (*spec.env, *self._environment.variables.items(), *variables.items())
        return replace(spec, env=env, keeps_dump=self._environment.suite.keeps_dumps)

    def spawn_processes(
        self, worker: WorkerClient, spec: ProcessSpec, process_count: int, timeout: Timeout
    ) -> Iterator[ProcessResult]:
        """Run `spec` `process_count` times on `worker`, and yield each result."""
        return worker.spawn_processes(self._add_variables(spec, {}), process_count, timeout)

    def acquire_fork_server(
        self, worker: WorkerClient, spec: ProcessSpec, accepts_used_server: bool
    ) -> ForkServerHandle | StartupFailure:
        """Return the worker's idle fork server if that server is reusable for `spec`; otherwise start a new server."""
        server, worker.idle_fork_server = worker.idle_fork_server, None
        is_reusable = server and server.spec == spec and (accepts_used_server or not server.has_run_attempts)
        if server and is_reusable and not self.is_exclusive(spec):
            return server
        return self.start_fork_server(worker, spec, collects_tests=False)

    def start_fork_server(
        self, worker: WorkerClient, spec: ProcessSpec, collects_tests: bool
    ) -> ForkServerHandle | StartupFailure:
        """Start a fork server with new random seeds. If `collects_tests` is true, the ready reply lists the tests."""
        conditions, seeds, variables = self._environment.conditions, {}, {}
        if not self._environment.pins_hash_seed:
            variables[HASH_SEED_VARIABLE] = seeds[HASH_SEED] = str(draw_seed())
        import_seed = conditions.get(IMPORT_SEED, conditions.get(SEED))
        if import_seed is None:
            import_seed = seeds[IMPORT_SEED] = str(draw_seed())
        assert isinstance(spec.launch_mode, ForkServerLaunch)
        settings: PytestSettings = {
            "target": spec.launch_mode.target,
            "is_dotted": spec.launch_mode.is_dotted,
            "paths": spec.launch_mode.paths,
            "lists_tests": collects_tests,
            "import_seed": int(import_seed),
            "has_generated_hash_seed": HASH_SEED in seeds,
        }
        variables[SETTINGS_VARIABLE] = json.dumps(settings)
        reply = worker.start_fork_server(
            self._add_variables(spec, variables), self.startup_timeout.current_timeout
        )
        if isinstance(reply, ProcessResult):
            with self._lock:
                self.startup_timeout = self.startup_timeout.add_sample(hang_stack=reply.hang_stack)
            if reply.events["effects"]["uses_shared_resource"]:
                self.record_exclusivity(spec, is_exclusive=True)
            return StartupFailure(reply, seeds)
        with self._lock:
            self.startup_timeout = self.startup_timeout.add_sample(reply["duration"])
        self.record_exclusivity(spec, reply["is_exclusive"])
        if not reply["used_generators_at_import"]:
            seeds.pop(IMPORT_SEED, None)
        return ForkServerHandle(worker, spec, seeds, reply)

    def build_attempt_options(self, test: str, neighbors: Neighbors, seed: int) -> "AttemptOptions":
        """Return the options for one attempt of `test` that runs in the fork server's own process."""
        return {
            "test": test,
            "preceding_tests": neighbors.preceding_tests,
            "concurrent_tests": neighbors.concurrent_tests,
            "seed": seed,
            "uses_fork": False,
            "is_full_exit": True,
            "may_overlap": False,
            "case_index": self._environment.collection_cache.case_indexes.get(test),
        }
