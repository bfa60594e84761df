"""The client side of the protocol in `repro.worker.protocol`, for one worker."""

import itertools
import secrets
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from repro.backends.base import Backend
from repro.errors import ConditionUnavailableError, InfrastructureError
from repro.model.process import ProcessResult, ProcessSpec, Timeout
from repro.worker.output import OutputBuffer
from repro.worker.protocol import MessageDecoder, encode_message

if TYPE_CHECKING:
    from repro.worker.messages import AttemptOptions, ConditionSettings, ReadyReply, Reply, Request

# A worker that has not replied this long after its timeout has lost its machine or its connection.
_GRACE_SECONDS = 120
_DEFAULT_TIMEOUT = Timeout(600)
# The worker keeps running during this delay. Reading several replies at once costs less than one wakeup each.
_COALESCING_SECONDS = 0.02
# Returns a new id for a process start. The call is atomic, so any thread may make it.
create_start_id = itertools.count(1).__next__


@dataclass(frozen=True)
class ForkServerHandle:
    """One process start of a fork server."""

    worker: "WorkerClient"
    spec: ProcessSpec
    # The seed conditions that replay this start.
    seeds: dict[str, str]
    status: "ReadyReply"
    has_run_attempts: bool = False
    # None if the server runs only one attempt.
    start_id: int | None = field(default_factory=create_start_id)


class WorkerClient:
    """Starts a worker and sends one request at a time. Methods raise InfrastructureError if the connection fails."""

    def __init__(self, backend: Backend) -> None:
        self._transport = backend.start_worker("r" + secrets.token_hex(4))
        self._replies: deque[Reply] = deque()
        self._unframed_output = OutputBuffer()
        self._decoder = MessageDecoder(self._replies.append, self._unframed_output.append_bytes)
        self._send_lock = threading.Lock()
        self._sequence_number = 0
        self._timeout = _DEFAULT_TIMEOUT
        self._wait_start_time: float | None = None
        self.was_disconnected = False
        # A fork server that has loaded its tests and was left running for a later batch.
        self.idle_fork_server: ForkServerHandle | None = None

    def apply_conditions(self, settings: "ConditionSettings") -> None:
        """Apply a leg's conditions to all later processes. Raises ConditionUnavailableError."""
        reply = self._call_worker({"kind": "conditions", "settings": settings})
        assert reply["kind"] == "conditions"
        if reply["error"]:
            raise ConditionUnavailableError(*reply["error"])

    def isolate_checkout(self, checkout_directory: str) -> None:
        """Run later processes in a private workspace of `checkout_directory`, which is restored before each attempt."""
        self._call_worker({"kind": "isolate", "checkout": checkout_directory})

    def read_fingerprint(self, import_paths: list[str], libraries: Mapping[str, list[str]]) -> dict[str, Any]:
        """Return the properties of the worker's environment."""
        reply = self._call_worker(
            {"kind": "fingerprint", "import_paths": import_paths, "libraries": libraries}
        )
        assert reply["kind"] == "fingerprint"
        return reply["properties"]

    def find_files(self, directory: str, patterns: list[str], content_pattern: str) -> list[str]:
        """Return the files under `directory` that match a pattern and whose content matches `content_pattern`."""
        reply = self._call_worker(
            {
                "kind": "find_files",
                "directory": directory,
                "patterns": patterns,
                "content_pattern": content_pattern,
            }
        )
        assert reply["kind"] == "files"
        return reply["paths"]

    def spawn_processes(
        self, spec: ProcessSpec, attempt_count: int, timeout: Timeout
    ) -> Iterator[ProcessResult]:
        """Run `spec` `attempt_count` times, and yield each result."""
        self.idle_fork_server = None
        self._send_request(
            {"kind": "spawn", "spec": spec.to_message(), "attempt_count": attempt_count}, timeout
        )
        return self._receive_results(attempt_count)

    def start_fork_server(self, spec: ProcessSpec, timeout: Timeout) -> "ReadyReply | ProcessResult":
        """Return the server's "ready" reply, or a ProcessResult if the server exited during startup."""
        self.idle_fork_server = None
        reply = self._call_worker({"kind": "start_server", "spec": spec.to_message()}, timeout)
        return reply if reply["kind"] == "ready" else _decode_result(reply)

    def run_attempts(self, attempts: "list[AttemptOptions]", timeout: Timeout) -> Iterator[ProcessResult]:
        """Yield the result of each attempt. There are fewer results if an attempt kills the fork server."""
        self._send_request({"kind": "run_attempts", "attempts": attempts}, timeout)
        return self._receive_results(len(attempts))

    def stop_fork_server(self) -> None:
        """Stop the worker's fork server, if any."""
        self.idle_fork_server = None
        self._call_worker({"kind": "stop_server"})

    def update_timeout(self, timeout: Timeout) -> None:
        """Change the timeout of the running request. Called from another thread."""
        with self._send_lock:
            if timeout != self._timeout:
                self._send_envelope(None, timeout)

    @property
    def wait_duration(self) -> float:
        """The elapsed seconds of the current wait for a reply, or 0."""
        start_time = self._wait_start_time
        return 0.0 if start_time is None else time.monotonic() - start_time

    def disconnect_if_unresponsive(self) -> None:
        """Disconnect if the worker has not replied within the timeout plus `_GRACE_SECONDS`."""
        if (
            self.wait_duration
            > max(self._timeout.limit_seconds, _DEFAULT_TIMEOUT.limit_seconds) + _GRACE_SECONDS
        ):
            self.disconnect()

    def disconnect(self) -> None:
        """Close the transport, so that the worker kills its child processes and exits. Thread-safe."""
        self.was_disconnected = True
        self._transport.disconnect()

    def close(self) -> None:
        """Disconnect, and wait for the worker to exit."""
        self._transport.close()

    def _call_worker(self, request: "Request", timeout: Timeout = _DEFAULT_TIMEOUT) -> "Reply":
        self._send_request(request, timeout)
        return self._receive_reply()

    def _send_request(self, request: "Request", timeout: Timeout) -> None:
        with self._send_lock:
            self._sequence_number += 1
            self._send_envelope(request, timeout)

    def _send_envelope(self, request: "Request | None", timeout: Timeout) -> None:
        self._timeout = timeout
        self._transport.send_bytes(
            encode_message(
                {
                    "kind": "envelope",
                    "request_id": self._sequence_number,
                    "timeout": timeout.to_message(),
                    "request": request,
                }
            )
        )

    def _receive_results(self, attempt_count: int) -> Iterator[ProcessResult]:
        for remaining_count in reversed(range(attempt_count)):
            reply = self._receive_reply()
            if reply["kind"] == "server_exited":
                continue
            yield (result := _decode_result(reply))
            if not self._replies and remaining_count * result.duration > 3 * _COALESCING_SECONDS:
                time.sleep(_COALESCING_SECONDS)

    def _receive_reply(self) -> "Reply":
        self._wait_start_time = time.monotonic()
        try:
            while not self._replies:
                self._decoder.feed_bytes(self._transport.receive_bytes())
        except InfrastructureError as error:
            raise InfrastructureError(
                f"{error}\n{self._unframed_output.pop_text()[-2000:]}".strip()
            ) from error
        finally:
            self._wait_start_time = None
        reply = self._replies.popleft()
        if reply["kind"] == "error":
            raise InfrastructureError(reply["cause"])
        return reply


def _decode_result(reply: "Reply") -> ProcessResult:
    assert reply["kind"] == "result"
    return ProcessResult.from_message(reply)
