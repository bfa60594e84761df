"""The worker's main loop. A worker handles one request at a time; repro runs several workers for `-j`.

When its standard input closes, for any reason, the worker kills all its descendant processes.
"""

from __future__ import annotations

import collections
import contextlib
import os
import sys
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Callable

from .fork_server import ForkServerClient
from .protocol import MessageDecoder, send_message
from .spawn import create_spawner
from .supervisor import Supervisor

if TYPE_CHECKING:
    from .messages import Envelope, ProcessSpecFields, Reply, Request, ResultReply
    from .vstest import VSTestClient


class Worker:
    """Reads requests from standard input and writes their replies to standard output."""

    def __init__(self, name: str) -> None:
        self._supervisor = Supervisor(name)
        self._server: ForkServerClient | VSTestClient | None = None
        self._envelopes: collections.deque[Envelope] = collections.deque()
        self._request_id = 0
        self._is_closing = False
        self._decoder = MessageDecoder(self._handle_envelope, lambda _: None)
        self._supervisor.process_manager.watch_descriptor(0, self._handle_input)

    def _handle_input(self, data: bytes) -> None:
        if not data and not self._is_closing:
            sys.exit(0)
        self._decoder.feed_bytes(data)

    def _handle_envelope(self, envelope: Envelope) -> None:
        if envelope["request"] is not None:
            self._envelopes.append(envelope)
        elif envelope["request_id"] == self._request_id:
            self._supervisor.timeout = envelope["timeout"]

    def serve_requests(self) -> None:
        """Handle requests until standard input or standard output is closed."""
        while True:
            while not self._envelopes:
                self._supervisor.process_manager.poll_events(None)
            envelope = self._envelopes.popleft()
            assert envelope["request"] is not None
            self._request_id, self._supervisor.timeout = envelope["request_id"], envelope["timeout"]
            try:
                for reply in self._handle_request(envelope["request"]):
                    send_message(1, reply)
            except BrokenPipeError:
                return
            except OSError as error:
                send_message(1, {"kind": "error", "cause": str(error)})

    def _handle_request(self, request: Request) -> Iterator[Reply]:
        supervisor = self._supervisor
        if request["kind"] == "fingerprint":
            from .fingerprint import collect_fingerprint

            properties = collect_fingerprint(request["import_paths"], request["libraries"])
            yield {"kind": "fingerprint", "properties": properties}
        elif request["kind"] == "conditions":
            yield {"kind": "conditions", "error": supervisor.apply_conditions(request["settings"])}
        elif request["kind"] == "isolate":
            supervisor.isolated_checkout = os.path.normpath(request["checkout"])
            yield {"kind": "done"}
        elif request["kind"] == "find_files":
            from .file_search import find_files

            paths = find_files(request["directory"], request["patterns"], request["content_pattern"])
            yield {"kind": "files", "paths": paths}
        elif request["kind"] == "run_attempts":
            server = self._server
            assert isinstance(server, ForkServerClient)
            for options in request["attempts"]:
                if server.is_closed:
                    yield {"kind": "server_exited"}
                else:
                    yield supervisor.run_attempt(partial(server.run_attempt, options))
        elif request["kind"] == "start_server":
            self._stop_server()
            self._server = ForkServerClient(supervisor, request["spec"])
            with supervisor.lock_core_dumps():
                reply = self._server.wait_until_ready()
            yield supervisor.add_diagnostics(reply) if reply["kind"] == "result" else reply
        elif request["kind"] == "spawn":
            launch_attempt = self._create_launcher(request["spec"])
            for _ in range(request["attempt_count"]):
                yield supervisor.run_attempt(launch_attempt)
        elif request["kind"] == "stop_server":
            self._stop_server()
            yield {"kind": "done"}
        else:
            raise OSError(f"the worker received an unknown request: {request!r}")

    def _create_launcher(self, spec: ProcessSpecFields) -> Callable[[], ResultReply]:
        # On other systems, a test's children cannot be killed without also killing the runner.
        if sys.platform == "linux" and spec["vstest_arguments"]:
            from .vstest import VSTestClient

            if not isinstance(self._server, VSTestClient):
                self._stop_server()
                self._server = VSTestClient(self._supervisor)
            return partial(self._server.run_attempt, spec)
        self._stop_server()
        return create_spawner(self._supervisor, spec)

    def _stop_server(self) -> None:
        server, self._server = self._server, None
        if server is not None:
            server.close()
            self._supervisor.output.pop_text()

    def close(self) -> None:
        """Kill all child processes and remove the temporary directories."""
        self._is_closing = True
        with contextlib.suppress(OSError):
            self._stop_server()
        self._supervisor.close()


def main() -> int:
    """Run a worker whose name is the first argument, and return its exit code."""
    if sys.platform == "win32":
        import msvcrt

        for fd in (0, 1):
            msvcrt.setmode(fd, os.O_BINARY)
    with contextlib.closing(Worker(sys.argv[1])) as worker:
        worker.serve_requests()
    return 0
