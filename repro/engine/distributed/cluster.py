"""The connection to a Dask scheduler: selects nodes, submits tasks, and detects lost nodes."""

import contextlib
import functools
import secrets
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError
from typing import Any

from distributed import Client, KilledWorker

from repro import __version__
from repro.engine.distributed import node
from repro.engine.distributed.project_archive import pack_project
from repro.engine.distributed.protocol import NodeInfo
from repro.errors import InfrastructureError, UnavailableError
from repro.model.config import RunConfig
from repro.model.host import get_host_architecture
from repro.model.platform import HOST, Platform, is_emulated

_SYS_PLATFORMS = {"macos": "darwin", "windows": "win32"}
_LIVENESS_CHECK_SECONDS = 1
_POLL_SECONDS = 0.02
_NODES_LOST = "all Dask workers that could run this row have left the cluster"


class Cluster:
    """A thread-safe wrapper of a Dask client for one run."""

    def __init__(self, client: Client, config: RunConfig) -> None:
        self._client, self.config = client, config
        self._batch_counts: Counter[str] = Counter()
        self._last_use_times: dict[str, float] = {}
        self._lock = threading.Lock()

    def call_client(self, method: str, *arguments: Any, **options: Any) -> Any:
        """Return the result of a Dask client method. Raises UnavailableError if the scheduler is lost."""
        try:
            return getattr(self._client, method)(*arguments, **options)
        except Exception as error:
            # A client that has lost its scheduler raises exceptions of many types.
            if self._client.status == "running" and not isinstance(error, OSError):
                raise
            raise UnavailableError(
                f"the Dask scheduler at {self.config.scheduler_address} does not respond; restart it"
            ) from error

    @functools.cached_property
    def project_archive(self) -> bytes:
        """The project's files, packed once for all nodes."""
        return pack_project(self.config.suite, self.config.tests)

    @functools.cached_property
    def thread_count(self) -> int:
        """The total number of Dask threads on all nodes."""
        return max(1, sum(self.call_client("nthreads").values()))

    def find_nodes(self, target: Platform) -> dict[str, NodeInfo]:
        """Return the nodes, by address, that run `target` natively. `host` means this machine's platform."""
        system = sys.platform if target == HOST else _SYS_PLATFORMS.get(target.os, "linux")
        arch = target.arch or get_host_architecture()
        nodes, descriptions = {}, dict[str, None]()
        for address, info in self.call_client("run", node.describe_node, on_error="return").items():
            is_usable = isinstance(info, NodeInfo) and info.version == __version__
            descriptions[
                f"{info.system}/{info.arch}" if is_usable else f"one without repro {__version__}"
            ] = None
            if is_usable and info.system == system and not is_emulated(arch, info.arch):
                nodes[address] = info
        if not nodes:
            raise UnavailableError(
                f"no Dask worker is {system}/{arch}; the scheduler has {', '.join(descriptions) or 'none'}. "
                f"Start a worker with repro {__version__} on that platform"
            )
        return nodes

    def filter_live_nodes(self, addresses: Collection[str]) -> list[str]:
        """Return those of `addresses` that are still connected to the scheduler."""
        thread_counts = self.call_client("nthreads")
        return [address for address in addresses if address in thread_counts]

    @contextlib.contextmanager
    def reserve_node(self, addresses: Collection[str]) -> Iterator[str]:
        """Yield the least loaded of `addresses`, counting the tasks of other clients too."""
        thread_counts, tasks = self.call_client("nthreads"), self.call_client("processing")
        with self._lock:
            loads = {
                address: max(self._batch_counts[address], len(tasks.get(address, ())))
                / thread_counts[address]
                for address in addresses
                if address in thread_counts
            }
            if not loads:
                raise InfrastructureError(_NODES_LOST)
            # Among equally loaded nodes, select the least recently used.
            selected = min(loads, key=lambda address: (loads[address], self._last_use_times.get(address, 0)))
            self._batch_counts[selected] += 1
            self._last_use_times[selected] = time.monotonic()
        try:
            yield selected
        finally:
            with self._lock:
                self._batch_counts[selected] -= 1

    def submit_task(
        self, address: str, task: functools.partial[Any], *futures: Any, actor: bool = False
    ) -> Any:
        """Run `task` on the node at `address` with the results of `futures` as arguments, and return its future.

        Dask does not search the arguments inside a partial for tasks.
        """
        # Without a unique key, equal calls would share one result.
        key = f"repro-{secrets.token_hex(8)}"
        return self.call_client("submit", task, *futures, key=key, pure=False, workers=[address], actor=actor)

    def wait_for_result(self, future: Any, address: str, poll: Callable[[], None] | None = None) -> Any:
        """Call `poll` until `future` is done, and return its result, or raise it if it is an exception."""
        try:
            while True:
                with contextlib.suppress(TimeoutError):
                    result = future.result(_POLL_SECONDS if poll else _LIVENESS_CHECK_SECONDS)
                    break
                # Dask keeps a task whose node is lost pending indefinitely.
                if not self.filter_live_nodes([address]):
                    raise InfrastructureError(_NODES_LOST)
                if poll:
                    poll()
        except (KilledWorker, CancelledError, OSError) as error:
            raise InfrastructureError(f"Dask lost a task on {address}: {error!r}") from error
        finally:
            future.release()
        if isinstance(result, Exception):
            raise result
        return result
