"""The code that runs in a Dask worker: local environments and executors, whose attempts are child processes.

The client does not know the node's secrets, so all text is masked here before it is returned.
"""

import asyncio
import contextlib
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask.config

from repro import __version__
from repro.backends import get_backend_capabilities
from repro.backends.base import BackendSpec
from repro.engine.batch import BatchExecutor, BatchSpec, StopRule, WorkItemSpec
from repro.engine.cpu_allocation import CpuSemaphore
from repro.engine.distributed.project_archive import unpack_project
from repro.engine.distributed.protocol import (
    BatchResult,
    NodeEnvironmentInfo,
    NodeEnvironmentSpec,
    NodeInfo,
    NodeWorkItem,
)
from repro.engine.events import AttemptResult, Event, NoteEvent, RowProfile
from repro.engine.local_environment import LocalEnvironment
from repro.errors import InfrastructureError, ReproError, UnavailableError
from repro.frameworks import get_framework
from repro.model.config import Neighbors, SuiteConfig
from repro.model.host import get_host_architecture
from repro.model.process import ProcessSpec
from repro.model.records import FAILURE_OUTCOMES
from repro.store.masking import SecretMasker

# A batch does not see what other batches learn about its rows, so it ends after this long.
_MAX_BATCH_SECONDS = 30
_EVENT_WAIT_SECONDS, _EVENT_POLL_SECONDS = 1, 0.005
# Dask tasks are plain functions, so their state is global. The keys are unique, and each operation is atomic.
_environments: dict[str, "NodeEnvironment"] = {}
_batches: dict[str, tuple[BatchExecutor, "EventBuffer"]] = {}

# Dask would log each of the client's requests for events.
logging.getLogger("distributed.worker").addFilter(lambda record: record.args != ("read_events",))


def describe_node(dask_worker: Any) -> NodeInfo:
    """Return this node's platform, thread count and version. Dask passes `dask_worker` by name."""
    arch = get_host_architecture()
    return NodeInfo(sys.platform, arch, dask_worker.state.nthreads, __version__)


def _find_dask_variables() -> frozenset[str]:
    """Dask's nanny pins thread pools and the hash seed, which would hide the failures that depend on them."""
    # 6640 is the nanny's hash seed, which its configuration does not list.
    defaults = {"PYTHONHASHSEED": 6640}
    for section in ("pre-spawn-environ", "environ"):
        defaults |= dask.config.get(f"distributed.nanny.{section}")
    # A variable with any other value was set by the cluster's operator.
    pinned = (name for name, value in defaults.items() if os.environ.get(name) == str(value))
    return frozenset([*pinned, *(name for name in os.environ if name.startswith("DASK_"))])


def _select_interpreter(suite: SuiteConfig) -> str | None:
    """The node's own Python environment could import a different copy of the project than the one it was sent."""
    from repro.backends.provision.host_environment import ensure_host_environment
    from repro.backends.provision.python_environment import resolve_python_environment

    if suite.python and not Path(suite.python).is_file():
        raise UnavailableError(
            f"the interpreter {suite.python} does not exist on the Dask worker; check --python"
        )
    needs_install = (
        not suite.python and resolve_python_environment(suite, {}, None).requirements.local_packages
    )
    return ensure_host_environment(suite, {}, lambda _: None).path if needs_install else suite.python


class NodeEnvironment:
    """A node's copy of the project for one leg. `local` exists once it is prepared."""

    local: LocalEnvironment

    def __init__(self, spec: NodeEnvironmentSpec, thread_count: int) -> None:
        self._spec, self.cpus = spec, CpuSemaphore(thread_count)
        self.resources = contextlib.ExitStack()
        self.masker = SecretMasker(os.environ.items())
        self._process_specs: dict[tuple[str, Neighbors], ProcessSpec] = {}
        self._lock = threading.Lock()

    def prepare_environment(self, archive: bytes) -> None:
        """Unpack `archive` and prepare a local environment in it."""
        spec, client_suite = self._spec, self._spec.suite
        root = self.resources.enter_context(unpack_project(archive, f"{client_suite.root} {spec.leg}"))
        dockerfile = client_suite.dockerfile and root / client_suite.dockerfile.relative_to(client_suite.root)
        suite = replace(client_suite, root=root, dockerfile=dockerfile)
        frameworks = tuple(map(get_framework, spec.framework_names))
        is_host = get_backend_capabilities(spec.leg.platform).runs_in_checkout
        if is_host and any(framework.uses_python for framework in frameworks):
            suite = replace(suite, python=_select_interpreter(suite))
        backend_spec = BackendSpec(
            spec.leg, suite, spec.tests, frameworks, lambda _: None, _find_dask_variables()
        )
        self.local = LocalEnvironment(backend_spec, spec.attempt_timeout)
        self.resources.callback(self.local.close)
        self.local.prepare_environment()

    def create_batch(self, items: list[NodeWorkItem]) -> BatchSpec:
        """Return the batch for `items`, with a process spec that has this node's paths."""
        spec = items[0].spec
        with self._lock:
            case_indexes = {item.spec.test: item.case_index for item in items if item.case_index}
            self.local.collection_cache.case_indexes.update(case_indexes)
            if (key := (spec.test, spec.neighbors)) not in self._process_specs:
                framework = get_framework(spec.framework_name)
                self._process_specs[key] = framework.build_process_spec(spec.test, self.local, spec.neighbors)
        return BatchSpec(self._process_specs[key], {item.spec: item.attempt_count for item in items})


class EnvironmentLease:
    """A Dask actor that owns an environment. The scheduler deletes it when the client disconnects or dies."""

    def __init__(self, spec: NodeEnvironmentSpec, thread_count: int) -> None:
        self._key = spec.key
        close_environment(spec.key)
        _environments[spec.key] = NodeEnvironment(spec, thread_count)

    def __del__(self) -> None:
        threading.Thread(target=close_environment, args=(self._key,)).start()


def close_environment(key: str) -> None:
    """End the processes of environment `key`, and delete its copy of the project."""
    if environment := _environments.pop(key, None):
        environment.resources.close()


def _get_environment(key: str) -> NodeEnvironment:
    if (environment := _environments.get(key)) is None:
        raise InfrastructureError("the Dask worker has lost its copy of the project, probably in a restart")
    return environment


def prepare_environment(key: str, archive: bytes, _lease: object) -> NodeEnvironmentInfo | ReproError:
    """Prepare environment `key` once its lease exists. An error is returned, because Dask logs raised ones."""
    environment = _get_environment(key)
    try:
        environment.prepare_environment(archive)
    except ReproError as error:
        return UnavailableError(environment.masker.mask_text(str(error)))
    local = environment.local
    return NodeEnvironmentInfo(local.backend_info, local.fingerprint, local.pins_hash_seed)


def call_environment(key: str, method: Callable[..., Any], *arguments: Any) -> Any:
    """Return the result of a `LocalEnvironment` method together with the current fingerprint, or its error."""
    environment = _get_environment(key)
    try:
        return method(environment.local, *arguments), environment.local.fingerprint
    except ReproError as error:
        return UnavailableError(environment.masker.mask_text(str(error)))


class EventBuffer:
    """The `BatchChannel` on a node. It updates its own row profiles, and stores events for the client to read."""

    # The client overwrites this in each attempt, since only it knows the other batches.
    is_serial = True

    def __init__(self, items: list[NodeWorkItem], masker: SecretMasker) -> None:
        self._profiles = {item.spec.row_index: item.profile for item in items}
        self._masker = masker
        self._deadline = time.monotonic() + _MAX_BATCH_SECONDS
        self._failed_rows: set[int] = set()
        self._has_attempts = False
        self._lock = threading.Lock()
        self._events: dict[int, Event] = {}
        self._event_count = 0

    def emit_event(self, event: Event) -> None:
        if isinstance(event, NoteEvent):
            event = NoteEvent(event.row_index, self._masker.mask_text(event.text))
        elif isinstance(event, AttemptResult):
            self._has_attempts = True
            if event.attempt.outcome in FAILURE_OUTCOMES:
                self._failed_rows.add(event.row_index)
            if event.attempt.message or event.attempt.signature:
                event.attempt = self._masker.mask_attempt(event.attempt)
            event.output = event.output and self._masker.mask_text(event.output)
        with self._lock:
            self._profiles[event.row_index] = self._profiles[event.row_index].apply_event(event)
            self._events[self._event_count] = event
            self._event_count += 1

    def get_profile(self, item: WorkItemSpec) -> RowProfile:
        return self._profiles[item.row_index]

    def is_stopped(self, item: WorkItemSpec) -> bool:
        # Only the client can evaluate a predicate, so any stop rule ends the item's batch at a failure.
        has_failed = item.stop_rule is not StopRule.NEVER and item.row_index in self._failed_rows
        return has_failed or (self._has_attempts and time.monotonic() > self._deadline)

    def steal_attempts(self, item: WorkItemSpec) -> int:
        return 0

    def get_events(self, first_index: int = 0) -> dict[int, Event]:
        """Return the events from `first_index` on, and discard the earlier ones, which the client has read."""
        with self._lock:
            self._events = {index: event for index, event in self._events.items() if index >= first_index}
            return dict(self._events)


def run_batch(key: str, batch_id: str, items: list[NodeWorkItem]) -> BatchResult:
    """Run `items` in environment `key`. Meanwhile, `read_events` and `cancel_batch` accept `batch_id`."""
    environment = _get_environment(key)
    buffer, batch_error = EventBuffer(items, environment.masker), None
    try:
        executor = environment.local.create_executor(
            environment.create_batch(items), buffer, environment.cpus
        )
        _batches[batch_id] = (executor, buffer)
        executor.execute_batch()
    except (InfrastructureError, UnavailableError) as error:
        error_type = InfrastructureError if isinstance(error, InfrastructureError) else UnavailableError
        batch_error = error_type(environment.masker.mask_text(str(error)))
    finally:
        _batches.pop(batch_id, None)
    return BatchResult(buffer.get_events(), batch_error)


async def read_events(batch_id: str, first_index: int) -> dict[int, Event]:
    """Wait briefly for a batch's events from `first_index` on, and return them; empty if it is not running."""
    deadline = time.monotonic() + _EVENT_WAIT_SECONDS
    while (batch := _batches.get(batch_id)) and time.monotonic() < deadline:
        if events := batch[1].get_events(first_index):
            return events
        await asyncio.sleep(_EVENT_POLL_SECONDS)
    return {}


def cancel_batch(batch_id: str) -> bool:
    """Cancel a batch, and return whether it was running on this node."""
    if batch := _batches.get(batch_id):
        batch[0].cancel_batch()
    return batch is not None
