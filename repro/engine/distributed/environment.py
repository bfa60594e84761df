"""An environment whose processes run on Dask nodes."""

import contextlib
import secrets
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

from repro.analysis.fingerprints import diff_fingerprints
from repro.backends.base import BackendSpec
from repro.engine import messages
from repro.engine.batch import BatchChannel, BatchExecutor, BatchSpec
from repro.engine.cpu_allocation import CpuSemaphore
from repro.engine.distributed import node
from repro.engine.distributed.cluster import Cluster
from repro.engine.distributed.executor import DaskBatchExecutor
from repro.engine.distributed.protocol import NodeEnvironmentInfo, NodeEnvironmentSpec, NodeInfo
from repro.engine.environment import RunEnvironment
from repro.engine.local_environment import LocalEnvironment
from repro.errors import InfrastructureError, UnavailableError
from repro.frameworks.base import CollectedTests
from repro.model.process import ProcessResult, ProcessSpec
from repro.project.files import describe_omitted_files, list_project_files

_Result = TypeVar("_Result")


class DaskEnvironment(RunEnvironment):
    """Runs batches on any prepared node. Collection uses the first node, because its results contain its paths."""

    def __init__(self, backend_spec: BackendSpec, cluster: Cluster) -> None:
        # A node runs a Linux platform in a container, and any other platform on its host.
        super().__init__(
            backend_spec, cluster.config.sampling.timeout, not backend_spec.leg.platform.is_linux
        )
        self.cluster, self.key = cluster, secrets.token_hex(8)
        # Guards the nodes, their leases and the notes.
        self._lock = threading.Lock()
        self._nodes: dict[str, NodeInfo] = {}
        self._leases: list[Any] = []
        self._notes: list[str] = []
        self._is_closed = False

    @property
    def cpu_count(self) -> int:
        return self.cluster.thread_count

    @property
    def max_batch_count(self) -> float:
        return min(super().max_batch_count, max(1, sum(info.thread_count for info in self._nodes.values())))

    def prepare_environment(self) -> None:
        self.ensure_nodes()

    def ensure_nodes(self) -> list[str]:
        """Return the addresses of the prepared nodes. If there are none, prepare the cluster's current nodes."""
        with self._lock:
            if not self._nodes and not self._is_closed:
                self._prepare_nodes()
            return list(self._nodes)

    def _prepare_nodes(self) -> None:
        cluster, tests = self.cluster, self.backend_spec.tests
        framework_names = tuple(framework.name for framework in self.frameworks)
        spec = NodeEnvironmentSpec(
            self.key, self.leg, self.suite, tests, framework_names, self.attempt_timeout
        )
        nodes, futures = cluster.find_nodes(self.leg.platform), {}
        for address, info in nodes.items():
            lease = cluster.submit_task(
                address, partial(node.EnvironmentLease, spec, info.thread_count), actor=True
            )
            self._leases.append(lease)
            task = partial(node.prepare_environment, self.key, cluster.project_archive)
            futures[address] = cluster.submit_task(address, task, lease)
        for address, future in futures.items():
            try:
                self._merge_node_environment(cluster.wait_for_result(future, address))
            except (InfrastructureError, UnavailableError) as error:
                self._notes.append(messages.format_unused_node(address, error))
            else:
                # Replaced and not updated, because the scheduler reads it without the lock.
                self._nodes = {**self._nodes, address: nodes[address]}
        if not self._nodes:
            raise UnavailableError("\n".join(self._notes))

    def _merge_node_environment(self, info: NodeEnvironmentInfo) -> None:
        """Adopt the first node's properties, and note how a later node differs. Raises UnavailableError."""
        if not self.fingerprint:
            notes = (*info.backend_info.notes, *describe_omitted_files(list_project_files(self.suite.root)))
            self.backend_info = replace(info.backend_info, notes=notes)
            self.fingerprint, self.pins_hash_seed = info.fingerprint, info.pins_hash_seed
        execution, expected = info.fingerprint["execution"], self.fingerprint["execution"]
        if execution != expected:
            raise UnavailableError(
                f"its execution is {execution}, but that of the first worker is {expected}."
            )
        differences = diff_fingerprints(self.fingerprint, info.fingerprint)
        if names := [
            name for name, (_, value) in differences.items() if value and not name.startswith("library.")
        ]:
            self._notes.append(messages.format_node_differences(names))

    def collect_notes(self) -> list[str]:
        """Remove the nodes that were lost, and return the notes about unused, different and lost nodes."""
        with self._lock:
            with contextlib.suppress(UnavailableError):
                live_addresses = self.cluster.filter_live_nodes(self._nodes)
                self._notes += map(messages.format_lost_node, self._nodes.keys() - live_addresses)
                self._nodes = {address: self._nodes[address] for address in live_addresses}
            return list(self._notes)

    def _call_first_node(self, method: Callable[..., _Result], *arguments: Any) -> _Result:
        if not (addresses := self.ensure_nodes()):
            raise UnavailableError(f"cannot use {self.leg}, because the run has ended")
        future = self.cluster.submit_task(
            addresses[0], partial(node.call_environment, self.key, method, *arguments)
        )
        result, fingerprint = self.cluster.wait_for_result(future, addresses[0])
        self.fingerprint.update(fingerprint)
        return cast(_Result, result)

    def find_files(self, patterns: list[str], containing: str = "") -> list[str]:
        return self._call_first_node(LocalEnvironment.find_files, patterns, containing)

    def _run_uncached_process(self, spec: ProcessSpec) -> ProcessResult:
        return self._call_first_node(LocalEnvironment.run_process, spec)

    def _load_uncached_tests(self, spec: ProcessSpec) -> CollectedTests | ProcessResult:
        return self._call_first_node(LocalEnvironment.load_tests, spec)

    def update_fingerprint(self) -> None:
        self._call_first_node(LocalEnvironment.update_fingerprint)
        # The first batch may go to another node, and would then run while this node's fork server holds a port.
        self._call_first_node(LocalEnvironment.stop_fork_servers)

    def create_executor(self, batch: BatchSpec, channel: BatchChannel, cpus: CpuSemaphore) -> BatchExecutor:
        return DaskBatchExecutor(batch, channel, self, self.collection_cache.case_indexes)

    def stop_fork_servers(self) -> None:
        """Do nothing: no node has an idle fork server after `update_fingerprint`."""

    def close(self) -> None:
        self._is_closed = True
        with contextlib.suppress(UnavailableError, CancelledError):
            self.cluster.call_client("run", node.close_environment, self.key, on_error="ignore")
        self._leases.clear()
