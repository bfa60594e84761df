"""The workers of one local environment."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from repro.engine.worker_client import WorkerClient
from repro.errors import InfrastructureError
from repro.model.process import ProcessSpec


class WorkerPool:
    """Starts workers on demand and reuses idle workers. Thread-safe."""

    def __init__(
        self, start_worker: Callable[[], WorkerClient], configure_worker: Callable[[WorkerClient], None]
    ) -> None:
        self._start_worker, self._configure_worker = start_worker, configure_worker
        self._lock = threading.Lock()
        self._workers: list[WorkerClient] = []
        self._idle_workers: list[WorkerClient] = []
        self._is_closed = False

    @contextlib.contextmanager
    def acquire_worker(self, spec: ProcessSpec | None = None) -> Iterator[WorkerClient]:
        """Yield a worker. Prefer a worker with an idle fork server for `spec`, then a worker without a fork server."""

        def get_priority(worker: WorkerClient) -> int:
            return 1 if worker.idle_fork_server is None else 2 * (worker.idle_fork_server.spec == spec)

        with self._lock:
            self._idle_workers.sort(key=get_priority)
            idle_worker = self._idle_workers.pop() if self._idle_workers else None
        worker = idle_worker or self._start_worker()
        with self._release_worker_on_exit(worker):
            if idle_worker is None:
                with self._lock:
                    self._workers.append(worker)
                self._configure_worker(worker)
            if self._is_closed:
                raise InfrastructureError("cannot start a worker, because the run has ended")
            yield worker

    @contextlib.contextmanager
    def _release_worker_on_exit(self, worker: WorkerClient) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._discard_worker(worker)
            raise
        with self._lock:
            if worker in self._workers and not worker.was_disconnected:
                self._idle_workers.append(worker)

    def _discard_worker(self, worker: WorkerClient) -> None:
        with self._lock:
            discarded_workers = [worker]
            if not worker.was_disconnected:
                # The cause, such as a killed container, has probably terminated the idle workers too.
                discarded_workers, self._idle_workers = [worker, *self._idle_workers], []
            self._workers = [
                pool_worker for pool_worker in self._workers if pool_worker not in discarded_workers
            ]
        for discarded_worker in discarded_workers:
            discarded_worker.close()

    def stop_fork_servers(self) -> None:
        """Stop the idle fork servers, which may hold resources that their imports acquired, such as a port."""
        with self._lock:
            workers = [worker for worker in self._idle_workers if worker.idle_fork_server]
            self._idle_workers = [worker for worker in self._idle_workers if worker not in workers]
        for worker in workers:
            with contextlib.suppress(InfrastructureError), self._release_worker_on_exit(worker):
                worker.stop_fork_server()

    def stop_workers(self) -> None:
        """Terminate all workers and their attempts, and wait for the workers to exit. Later requests start new workers."""
        with self._lock:
            workers, self._workers, self._idle_workers = self._workers, [], []
        for worker in workers:
            worker.disconnect()
        for worker in workers:
            worker.close()

    def close(self) -> None:
        """Terminate all workers, and reject later requests."""
        self._is_closed = True
        self.stop_workers()
