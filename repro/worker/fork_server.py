"""The worker's client for a fork server: a test process that collects its tests and then waits for requests.

Each request runs one attempt: in a forked child, or in the server itself, which then exits. The server reads
requests from its standard input, writes events to its standard output, and prints to its standard error.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
import time
from typing import TYPE_CHECKING

from .output import read_file_tail
from .protocol import (
    CAPTURE_FILES,
    STACK_SAMPLE_FILE,
    START_DIRECTORY_VARIABLE,
    WORKSPACE_VARIABLE,
    MessageDecoder,
    send_message,
)
from .start_state import StartState, summarize_side_effects
from .supervisor import Supervisor
from .temp_directories import remove_tree

if TYPE_CHECKING:
    from .messages import (
        AttemptEvents,
        AttemptOptions,
        ProcessSpecFields,
        ReadyReply,
        ResultReply,
        ServerEvent,
        ServerRequest,
        SideEffectEvent,
    )

_SESSION_TEARDOWN_SECONDS = 60


class ForkServerClient:
    """Starts a fork server and runs attempts in it."""

    def __init__(self, supervisor: Supervisor, spec: ProcessSpecFields) -> None:
        self.is_closed = False
        self._supervisor = supervisor
        self._directory = supervisor.temp_directories.acquire_directory()
        argv, env = supervisor.resolve_command(spec)
        env[START_DIRECTORY_VARIABLE] = self._directory
        if supervisor.workspace is not None and supervisor.isolated_checkout is not None:
            workspace, checkout = supervisor.workspace, supervisor.isolated_checkout
            env[WORKSPACE_VARIABLE] = json.dumps(
                [checkout, workspace.map_path(checkout), workspace.directories]
            )
        self._temp_directory = os.path.join(self._directory, "t")
        os.mkdir(self._temp_directory)
        self._ready_event: ReadyReply | None = None
        self._start_state: StartState | None = None
        # The next four fields describe the current attempt, or the startup before the first attempt.
        self._events: AttemptEvents = {}
        self._effects: list[SideEffectEvent] = []
        self._child_pid: int | None = None
        self._child_status: ResultReply | None = None
        # Whether the server is waiting for a request or for a forked attempt.
        self._is_idle = False
        supervisor.sample_stacks = self._sample_stacks
        stdin_fd, self._request_fd = os.pipe()
        append_output = supervisor.output.append_bytes
        event_fd = supervisor.create_pipe(MessageDecoder(self._handle_event, append_output).feed_bytes)
        self._process = supervisor.start_process(
            argv, env, self._temp_directory, (stdin_fd, event_fd, supervisor.create_pipe(append_output))
        )

    def _handle_event(self, event: ServerEvent) -> None:
        if event["kind"] == "effect":
            self._effects.append(event)
        elif event["kind"] == "forked":
            self._child_pid = event["pid"]
        elif event["kind"] == "exited":
            self._child_status = event["exit_status"]
        elif event["kind"] == "ready":
            self._ready_event = event
        else:
            self._events[event["kind"]] = event
            if event["kind"] == "started":
                self._supervisor.timeout_start_time = time.monotonic()
                self._supervisor.is_in_neighbor = event["is_neighbor"]

    def _sample_stacks(self) -> str:
        path = os.path.join(self._directory, STACK_SAMPLE_FILE)
        if sys.platform == "win32" or not os.path.exists(path):
            return ""
        os.truncate(path, 0)
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._child_pid or self._process.pid, signal.SIGWINCH)
        time.sleep(0.2)
        # The worker's frames differ between forked and full-exit attempts.
        lines = read_file_tail(path).splitlines()
        return "\n".join(line for line in lines if "File " in line and os.path.dirname(__file__) not in line)

    def _send_request(self, request: ServerRequest) -> None:
        # If the server has exited, the wait that follows reports its exit status.
        with contextlib.suppress(OSError):
            send_message(self._request_fd, request)

    def wait_until_ready(self) -> ReadyReply | ResultReply:
        """Return the server's "ready" event, or its result if the server exits or times out first."""
        start_time = time.monotonic()
        is_within_timeout = self._supervisor.wait_until(
            lambda: self._ready_event is not None or self._process.has_exited()
        )
        if self._ready_event is None:
            result = self._finish_process(is_within_timeout, start_time)
            if "collected" in self._events and result.get("signal") == "SIGALRM":
                raise OSError("the test process hung when repro checked whether it can fork")
            # The server may have failed because another server was using the same path.
            result["events"]["effects"] = summarize_side_effects(self._effects, None)
            return result
        duration = time.monotonic() - start_time
        state = self._start_state = StartState(
            self._process.pid,
            self._ready_event,
            self._effects,
            self._temp_directory,
            self._supervisor.workspace,
        )
        self._is_idle = True
        return {
            **self._ready_event,
            "duration": duration,
            "is_exclusive": state.is_exclusive,
            "has_teardown": state.has_teardown,
        }

    def run_attempt(self, options: AttemptOptions) -> ResultReply:
        """Run one attempt and return its result. The server is closed afterwards unless it can be reused."""
        assert self._start_state is not None
        self._events, self._child_pid, self._child_status = {}, None, None
        effects = self._effects = []
        self._supervisor.is_in_neighbor, self._is_idle = False, options["uses_fork"]
        start_time = time.monotonic()
        self._send_request({"kind": "run", "options": options})
        if options["uses_fork"]:
            result = self._wait_for_child(start_time)
        else:
            result = self._finish_process(self._supervisor.wait_until(self._process.has_exited), start_time)
        changed_state = (
            None if self.is_closed else self._start_state.restore_state(effects, options["may_overlap"])
        )
        result["events"]["effects"] = summarize_side_effects(effects, changed_state)
        if changed_state is not None:
            # A later forked attempt would inherit `changed_state`, unlike a fresh process.
            self.close()
            self._supervisor.output.pop_text()
        return result

    def _wait_for_child(self, start_time: float) -> ResultReply:
        supervisor = self._supervisor

        def has_exited() -> bool:
            return self._child_status is not None or self._process.has_exited()

        is_within_timeout = supervisor.wait_until(has_exited)
        duration = time.monotonic() - start_time
        if self._child_pid is None:
            if is_within_timeout:
                # The server exited before the test started, as when the system has no memory for a fork.
                self.close()
                raise OSError(f"the test process could not fork: {supervisor.output.pop_text()[-500:]}")
            return self._finish_process(is_within_timeout, start_time)
        timeout_status = (
            None if is_within_timeout else supervisor.kill_timed_out_group(self._child_pid, has_exited)
        )
        supervisor.process_manager.kill_group(self._child_pid)
        if self._child_status is None:
            return self._finish_process(is_within_timeout, start_time)
        supervisor.kill_all_except_server()
        return self._build_result(timeout_status or self._child_status, duration)

    def _finish_process(self, is_within_timeout: bool, start_time: float) -> ResultReply:
        duration, self._is_idle = time.monotonic() - start_time, False
        if is_within_timeout:
            exit_status = self._process.exit_status or {}
        else:
            self._send_request({"kind": "dump_stacks"})
            exit_status = self._supervisor.kill_timed_out_group(self._process.pid, self._process.has_exited)
        self._supervisor.kill_process_tree()
        result = self._build_result(exit_status, duration)
        # The server's CPU time includes its start-up and its children.
        result["cpu_seconds"] = 0.0
        self.close()
        return result

    def _build_result(self, exit_status: ResultReply, duration: float) -> ResultReply:
        result = self._supervisor.build_result(exit_status, duration)
        result["events"] = self._events.copy()
        if "result" not in self._events:
            # The output that pytest had captured when the process exited.
            captured_outputs = (read_file_tail(os.path.join(self._directory, name)) for name in CAPTURE_FILES)
            result["output"] = "".join(captured_outputs) + result["output"]
        return result

    def close(self) -> None:
        """Run the session's teardown, if any, then kill the server."""
        if self.is_closed:
            return
        self.is_closed = True
        if self._child_pid is not None and self._child_status is None:
            self._supervisor.process_manager.kill_group(self._child_pid)
        if self._is_idle and self._start_state is not None and self._start_state.has_teardown:
            # Killing the server would leak the resources that the session setup created.
            self._send_request({"kind": "finish"})
            self._supervisor.wait_until(self._process.has_exited, _SESSION_TEARDOWN_SECONDS)
        os.close(self._request_fd)
        self._supervisor.is_in_neighbor = False
        self._supervisor.sample_stacks = self._supervisor.sample_native_stacks
        self._supervisor.kill_process_tree()
        remove_tree(self._directory)
