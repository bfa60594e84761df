"""Keeps VSTest's runner alive between attempts, as editors do. Each attempt still has its own test host.

The runner connects to a socket, on which each message is JSON prefixed by its length (VSTest's RFC 7).
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import time
from collections.abc import Mapping
from functools import partial
from html import escape
from typing import TYPE_CHECKING, Any

from .posix import Process, get_reaped_cpu_seconds
from .supervisor import Supervisor, get_launch_variables

if TYPE_CHECKING:
    from .messages import ProcessSpecFields, ResultReply

_PROTOCOL_VERSION = 2
_VERSION_MESSAGE, _LOG_MESSAGE = "ProtocolVersion", "TestSession.Message"
_RUN_MESSAGE, _COMPLETION_MESSAGE = "TestExecution.RunAllWithDefaultHost", "TestExecution.Completed"
_ERROR_LEVEL = 2
_STARTUP_TIMEOUT_SECONDS = 120
# The runner was designed for a few runs in an editor, so it is restarted periodically to bound leaks.
_MAX_RUNS_PER_RUNNER = 200
# Tiered compilation of the runner's own code would cost half as much CPU time as the test hosts do.
_CALL_COUNTING_VARIABLE = "DOTNET_TC_CallCounting"
# The CPU time of the runtime's threads during test host startup, which is not attributed to the test.
_RUNTIME_CPU_SECONDS = 0.15
_RUN_SETTINGS_TEMPLATE = """<RunSettings>
<RunConfiguration>
<DesignMode>false</DesignMode><CollectSourceInformation>false</CollectSourceInformation>
<ResultsDirectory>{reports}</ResultsDirectory><EnvironmentVariables>{variables}</EnvironmentVariables>
</RunConfiguration>
<LoggerRunSettings><Loggers><Logger friendlyName="trx">
<Configuration><LogFileName>{report_name}</LogFileName></Configuration>
</Logger></Loggers></LoggerRunSettings>
</RunSettings>"""


class VSTestClient:
    """Starts `dotnet vstest` in design mode and requests test runs from it."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._temp_directory = supervisor.temp_directories.acquire_directory()
        self._process: Process
        self._connection: socket.socket | None = None
        self._payloads_by_type: dict[str, dict[str, Any]] = {}
        self._has_logged_error = False
        self._run_count = 0

    def run_attempt(self, spec: ProcessSpecFields) -> ResultReply:
        """Run one attempt, and return the result that the command in `spec` would give."""
        supervisor = self._supervisor
        (dotnet_path, *_), env = supervisor.resolve_command(spec)
        if self._connection is None or self._run_count >= _MAX_RUNS_PER_RUNNER or self._process.has_exited():
            self.close()
            self._start_runner(dotnet_path, env)
        self._run_count += 1
        self._payloads_by_type.clear()
        self._has_logged_error = False
        temp_directory = supervisor.temp_directories.acquire_directory()
        variables = {
            **get_launch_variables(env, temp_directory),
            _CALL_COUNTING_VARIABLE: env.get(_CALL_COUNTING_VARIABLE, "1"),
        }
        group_id, start_time = self._process.pid, time.monotonic()
        initial_cpu_seconds = get_reaped_cpu_seconds(group_id)
        assembly, test_filter, report_name = spec["vstest_arguments"] or ()
        self._request_run(assembly, test_filter, report_name, variables)
        is_within_timeout = supervisor.wait_until(
            lambda: _COMPLETION_MESSAGE in self._payloads_by_type or self._process.has_exited()
        )
        duration = time.monotonic() - start_time
        completion_args = (
            self._payloads_by_type.get(_COMPLETION_MESSAGE, {}).get("TestRunCompleteArgs")
            if is_within_timeout
            else None
        )
        if completion_args:
            cpu_seconds = max(
                0.0, get_reaped_cpu_seconds(group_id) - initial_cpu_seconds - _RUNTIME_CPU_SECONDS
            )
            exit_status: ResultReply = {
                "exit_code": int(self._has_failed(completion_args)),
                "cpu_seconds": cpu_seconds,
            }
            supervisor.kill_all_except_server()
        else:
            exit_status = self._process.exit_status or supervisor.kill_timed_out_group(
                group_id, self._process.has_exited
            )
            self.close()
        result = supervisor.build_result(exit_status, duration)
        # The removed line counts the assemblies on the runner's command line, and there are none.
        result["output"] = result["output"].replace(
            "A total of 0 test files matched the specified pattern.\n", ""
        )
        result["events"] = {"is_vstest_run_aborted": bool(completion_args and completion_args["IsAborted"])}
        result["reports"] = supervisor.temp_directories.collect_reports()
        supervisor.temp_directories.release_directory(temp_directory)
        if completion_args and report_name not in result["reports"]:
            # The runner writes a report even if the test host crashes, so a missing report is a runner error.
            self.close()
            raise OSError(f"VSTest's runner wrote no report: {result['output'].strip()[-500:]}")
        return result

    def _start_runner(self, dotnet_path: str, env: dict[str, str]) -> None:
        supervisor = self._supervisor
        self._run_count = 0
        self._payloads_by_type.clear()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            argv = [
                dotnet_path,
                "vstest",
                f"--Port:{listener.getsockname()[1]}",
                f"--ParentProcessId:{os.getpid()}",
            ]
            output_fd = supervisor.create_pipe(supervisor.output.append_bytes)
            self._process = supervisor.start_process(
                argv,
                {**env, _CALL_COUNTING_VARIABLE: "0"},
                self._temp_directory,
                (supervisor.null_fd, output_fd, output_fd),
            )
            listener.settimeout(0.05)
            deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
            while self._connection is None and not self._process.has_exited() and time.monotonic() < deadline:
                supervisor.process_manager.poll_events(0)
                with contextlib.suppress(socket.timeout):
                    self._connection = listener.accept()[0]
        if self._connection is not None:
            on_data = partial(self._receive_bytes, self._connection, bytearray())
            supervisor.process_manager.watch_descriptor(os.dup(self._connection.fileno()), on_data)
            self._send_message({"MessageType": _VERSION_MESSAGE, "Payload": _PROTOCOL_VERSION})
            supervisor.wait_until(
                lambda: _VERSION_MESSAGE in self._payloads_by_type or self._process.has_exited(),
                _STARTUP_TIMEOUT_SECONDS,
            )
        if _VERSION_MESSAGE not in self._payloads_by_type:
            self.close()
            output_tail = supervisor.output.pop_text().strip()[-500:]
            raise OSError(
                f"`dotnet vstest` did not connect; use --isolation fresh to run without a persistent runner. Output: {output_tail}"
            )
        supervisor.output.pop_text()

    def _request_run(
        self, assembly: str, test_filter: str, report_name: str, variables: Mapping[str, str]
    ) -> None:
        settings = _RUN_SETTINGS_TEMPLATE.format(
            reports=escape(self._supervisor.temp_directories.reports_directory),
            variables="".join(f"<{name}>{escape(value)}</{name}>" for name, value in variables.items()),
            report_name=report_name,
        )
        payload = {
            "Sources": [os.path.abspath(assembly)],
            "RunSettings": settings,
            "TestPlatformOptions": {"TestCaseFilter": test_filter},
        }
        self._send_message({"Version": _PROTOCOL_VERSION, "MessageType": _RUN_MESSAGE, "Payload": payload})

    def _has_failed(self, completion_args: dict[str, Any]) -> bool:
        """Return whether `dotnet test` would exit with a failure for the same messages."""
        statistics = completion_args["TestRunStatistics"]
        if (
            not statistics
            or completion_args["IsAborted"]
            or completion_args["IsCanceled"]
            or self._has_logged_error
        ):
            return True
        return bool((statistics["Stats"] or {}).get("Failed"))

    def _send_message(self, message: dict[str, Any]) -> None:
        assert self._connection is not None
        content = json.dumps(message).encode()
        length_prefix, size = bytearray(), len(content)
        while size > 0x7F:
            length_prefix.append(size & 0x7F | 0x80)
            size >>= 7
        # If the runner has exited, the wait that follows reports its exit status.
        with contextlib.suppress(OSError):
            self._connection.sendall(length_prefix + bytes([size]) + content)

    def _receive_bytes(self, connection: socket.socket, buffer: bytearray, data: bytes) -> None:
        if connection is not self._connection:
            return
        buffer += data
        while start_offset := next((index + 1 for index, byte in enumerate(buffer[:5]) if byte < 0x80), 0):
            end_offset = start_offset + sum(
                (byte & 0x7F) << 7 * index for index, byte in enumerate(buffer[:start_offset])
            )
            if len(buffer) < end_offset:
                return
            message = json.loads(buffer[start_offset:end_offset])
            del buffer[:end_offset]
            message_type, payload = message["MessageType"], message["Payload"]
            self._payloads_by_type[message_type] = payload
            self._has_logged_error |= message_type == _LOG_MESSAGE and payload["MessageLevel"] == _ERROR_LEVEL

    def close(self) -> None:
        """Kill the runner and close its connection."""
        self._supervisor.kill_process_tree()
        if self._connection is not None:
            self._connection.close()
            self._connection = None
