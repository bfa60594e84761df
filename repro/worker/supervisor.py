"""Starts one process tree at a time, enforces its timeout, and collects its output and dumps."""

from __future__ import annotations

import collections
import contextlib
import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Callable

from .output import OutputBuffer
from .protocol import REPORTS_PLACEHOLDER, START_DIRECTORY_VARIABLE
from .sanitizer_runtime import locate_sanitizer_runtime
from .temp_directories import TEMP_VARIABLES, TempDirectories, encode_dump, remove_tree
from .workspace import Workspace, create_workspace, map_process_spec

if sys.platform == "win32":
    from .windows import Process, ProcessManager
else:
    from .debugger import Debugger
    from .posix import Process, ProcessManager

if TYPE_CHECKING:
    from .load import CpuLoadGenerator
    from .messages import ConditionSettings, ProcessSpecFields, ResultReply, TimeoutFields

# The arguments and the environment of a process.
Command = tuple[list[str], dict[str, str]]

_NULL_CONTEXT = contextlib.nullcontext()
_STACK_DUMP_TIMEOUT_SECONDS = 15
_HANG_CHECK_INTERVAL_SECONDS = 2
_EXIT_TIMEOUT_SECONDS = 3
_MAX_DUMPS_PER_STACK = 3
_IMPORT_ALLOWANCE_SECONDS = 30
_MIN_FREE_BYTES = 256 * 1024
_OOM_COUNTERS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control", "/proc/vmstat")


class Supervisor:
    """The state that all of a worker's attempts share."""

    # repro may replace the timeout while an attempt runs.
    timeout: TimeoutFields
    _spec: ProcessSpecFields

    def __init__(self, name: str) -> None:
        self.temp_directories = TempDirectories(name)
        temp_root = self.temp_directories.root
        marker = f"TMPDIR={temp_root}{os.sep}"
        self.process_manager = ProcessManager(marker)
        self.debugger = Debugger.create_if_available(marker, temp_root) if sys.platform == "linux" else None
        self.output = OutputBuffer()
        self.null_fd = os.open(os.devnull, os.O_RDWR)
        # Whether a `before` test is running, to which the timeout's `neighbor_limit` applies.
        self.is_in_neighbor = False
        # Returns the running attempt's stacks without killing the process, or "" if no stacks are available.
        self.sample_stacks: Callable[[], str] = self.sample_native_stacks
        # If set, attempts run in a workspace of this directory.
        self.isolated_checkout: str | None = None
        self.workspace: Workspace | None = None
        # Reset for each test that runs before the target, so that each has the full timeout.
        self.timeout_start_time = 0.0
        self._dump_counts: collections.Counter[str] = collections.Counter()
        self._process: Process | None = None
        self._open_pipes: set[object] = set()
        self._oom_kill_count = _count_oom_kills()
        self._variables: dict[str, str] = {}
        self._load_generator: CpuLoadGenerator | None = None

    def apply_conditions(self, settings: ConditionSettings) -> Sequence[str] | None:
        """Apply a row's conditions. Return the name of an unavailable condition and the reason, or None."""
        from . import conditions

        try:
            self._variables = conditions.apply_conditions(settings, self.temp_directories.root)
        except conditions.ConditionSetupError as error:
            return error.args
        if sys.platform != "win32" and "load" in settings["conditions"]:
            from .load import CpuLoadGenerator

            self._load_generator = CpuLoadGenerator()
            self.process_manager.helper_pids.update(self._load_generator.pids)
        return None

    def resolve_command(self, spec: ProcessSpecFields, reports_directory: str | None = None) -> Command:
        """Restore the workspace, enter the working directory of `spec`, and return its command."""
        if self.isolated_checkout is not None and self.workspace is None:
            self.workspace = create_workspace(self.isolated_checkout, self.temp_directories.root)
        if self.workspace is not None:
            self.workspace.discard_changes()
            spec = map_process_spec(spec, self.workspace)
        os.chdir(spec["cwd"])
        self._spec = spec
        if self.debugger is not None:
            self.debugger.enable_core_dumps(
                [spec["cwd"], *spec["core_directories"]] if spec["is_debugged"] else []
            )
        reports_path = reports_directory or self.temp_directories.reports_directory
        unset_prefixes = tuple(spec["unset_variables"])
        env = {name: value for name, value in os.environ.items() if not name.startswith(unset_prefixes)}
        env.update(
            {name: value.replace(REPORTS_PLACEHOLDER, reports_path) for name, value in spec["env"].items()}
        )
        env.update(self._variables)
        if os.name == "posix":
            env["PWD"] = spec["cwd"]
        if spec["uses_shell"]:
            quoted_directory = (
                shlex.quote(reports_path)
                if os.name == "posix"
                else f'"{reports_path}"'
                if " " in reports_path
                else reports_path
            )
            return self.process_manager.build_shell_argv(
                spec["argv"][0].replace(REPORTS_PLACEHOLDER, quoted_directory)
            ), env
        name, *arguments = (argument.replace(REPORTS_PLACEHOLDER, reports_path) for argument in spec["argv"])
        # Under QEMU, a missing program would be indistinguishable from a failed test.
        search_path = env.get("PATH")
        program = shutil.which(name, path=search_path) or shutil.which(f"{name}.exe", path=search_path)
        if program is None:
            raise FileNotFoundError(f"the program {name!r} is not on the PATH or in {spec['cwd']}")
        return [program, *arguments], env

    def create_pipe(self, on_data: Callable[[bytes], None]) -> int:
        """Return the write end of a new pipe whose data is passed to `on_data`."""
        read_fd, write_fd = os.pipe()
        pipe_token = object()
        self._open_pipes.add(pipe_token)

        def forward_data(data: bytes) -> None:
            if not data:
                self._open_pipes.discard(pipe_token)
            elif pipe_token in self._open_pipes:
                on_data(data)

        self.process_manager.watch_descriptor(read_fd, forward_data)
        return write_fd

    def start_process(
        self, argv: list[str], env: dict[str, str], temp_directory: str, fds: tuple[int, int, int]
    ) -> Process:
        """Start and return a process with `fds` as its standard streams, and close the worker's copies."""
        try:
            env = env | get_launch_variables(env, temp_directory)
            self._process = self.process_manager.start_process(argv, env, fds)
        finally:
            for fd in set(fds) - {self.null_fd}:
                os.close(fd)
        return self._process

    def wait_until(self, is_done: Callable[[], bool], timeout: float | None = None) -> bool:
        """Return True once `is_done()` is true, or False after `timeout`, by default the attempt's timeout."""
        if timeout is None:
            return self._wait_for_attempt(is_done)
        deadline = time.monotonic() + timeout
        while not is_done():
            if (remaining_seconds := deadline - time.monotonic()) <= 0:
                return False
            self.process_manager.poll_events(remaining_seconds)
        return True

    def _wait_for_attempt(self, is_done: Callable[[], bool]) -> bool:
        next_check_time = self.timeout_start_time = time.monotonic()
        while not is_done():
            timeout_seconds = (
                self.is_in_neighbor and self.timeout["neighbor_limit_seconds"]
            ) or self.timeout["limit_seconds"]
            deadline, current_time = self.timeout_start_time + timeout_seconds, time.monotonic()
            check_time = max(
                next_check_time,
                self.timeout_start_time + (self.timeout["hang_check_seconds"] or timeout_seconds),
            )
            if current_time >= deadline:
                return False
            if current_time < check_time:
                self.process_manager.poll_events(
                    min(deadline - current_time, check_time - current_time, 3600)
                )
            elif self._is_hung(timeout_seconds, deadline - current_time):
                return is_done()
            else:
                next_check_time = time.monotonic() + _HANG_CHECK_INTERVAL_SECONDS
        return True

    def _is_hung(self, timeout_seconds: float, remaining_seconds: float) -> bool:
        """Return whether the attempt is provably blocked, or has the stacks of an earlier attempt that hung."""
        if sys.platform == "linux":
            from .blocking import are_blocked

            # A process that is blocked writing to this worker continues once its output is read.
            process_manager = self.process_manager
            if are_blocked(
                process_manager.list_descendants(), timeout_seconds, remaining_seconds
            ) and not process_manager.poll_events(0):
                return True
        return bool(self.timeout["hang_stacks"]) and self._get_stack_digest() in self.timeout["hang_stacks"]

    def _get_stack_digest(self) -> str | None:
        import hashlib

        stacks = self.sample_stacks()
        return hashlib.sha256(stacks.encode(errors="replace")).hexdigest()[:16] if stacks else None

    def sample_native_stacks(self) -> str:
        """Return gdb's stacks of the running attempt without addresses, or "" if they cannot identify a hang."""
        if self.debugger is None or self._process is None:
            return ""
        self.debugger.capture_live_stacks(self._process.pid)
        stacks = re.sub(r"(?m)^Thread .*|0x[0-9a-f]+", "", self.debugger.read_stacks(None))
        # An interpreter's native frames are the same whichever line of the script is running.
        return "" if "PyEval" in stacks or "??" in stacks else stacks

    def kill_timed_out_group(self, group_id: int, has_exited: Callable[[], bool]) -> ResultReply:
        """Collect the stacks of the process group `group_id`, kill it, and return its exit status."""
        elapsed_seconds = min(
            round(time.monotonic() - self.timeout_start_time, 1), self.timeout["limit_seconds"]
        )
        is_adaptive = self.timeout["hang_check_seconds"] is not None and not self.is_in_neighbor
        hang_stack = self._get_stack_digest() if is_adaptive else None
        if self.debugger is not None:
            self.debugger.capture_live_stacks(group_id)
        is_dumping = self.process_manager.request_stack_dump(group_id)
        deadline = time.monotonic() + _STACK_DUMP_TIMEOUT_SECONDS
        self.wait_until(has_exited, _EXIT_TIMEOUT_SECONDS)
        # A runner can exit before its children have written their stacks.
        while is_dumping() and time.monotonic() < deadline:
            self.process_manager.poll_events(0.1)
        self.process_manager.kill_group(group_id)
        self.wait_until(has_exited, _EXIT_TIMEOUT_SECONDS)
        return {"timeout_seconds": elapsed_seconds, "hang_stack": hang_stack}

    def kill_process_tree(self) -> None:
        """Kill every process that was started, and read its remaining output."""
        process, self._process = self._process, None
        if process is not None:
            self.process_manager.kill_group(process.pid)
            self.wait_until(process.has_exited, _EXIT_TIMEOUT_SECONDS)
            self.process_manager.kill_orphans()
            self.wait_until(lambda: not self._open_pipes, 1)
            # A process that could not be killed must not write into the next attempt's output.
            self._open_pipes.clear()

    def kill_all_except_server(self) -> None:
        """Kill the processes that an attempt left running, and read their remaining output."""
        assert self._process is not None
        self.process_manager.kill_orphans(except_pid=self._process.pid)
        deadline = time.monotonic() + 1
        while self.process_manager.poll_events(0) and time.monotonic() < deadline:
            pass

    def build_result(self, exit_status: ResultReply, duration: float) -> ResultReply:
        """Return `exit_status` with the attempt's output. Until `add_diagnostics`, its `dump` is a path."""
        result: ResultReply = {
            **exit_status,
            "kind": "result",
            "duration": duration,
            "output": self.output.pop_text(),
        }
        if result.get("signal") in ("SIGKILL", "SIGTERM") or result.get("exit_code") == 137:
            # If the container is being stopped, the worker is killed during this delay and reports no failure.
            time.sleep(0.2)
            previous_count, self._oom_kill_count = self._oom_kill_count, _count_oom_kills()
            result["is_out_of_memory"] = self._oom_kill_count > previous_count
        if self.debugger is not None:
            result["dump"] = self.debugger.collect_core(result)
        return result

    def lock_core_dumps(self) -> contextlib.AbstractContextManager[None]:
        """Return a context that excludes other workers if the previous attempt dumped core."""
        if self.debugger and self.debugger.has_last_attempt_crashed:
            return self.debugger.lock_working_directory()
        return _NULL_CONTEXT

    def run_attempt(self, launch_attempt: Callable[[], ResultReply]) -> ResultReply:
        """Call `launch_attempt` under the row's CPU load, and return its result with diagnostics."""
        with (
            self.lock_core_dumps(),
            self._load_generator.generate_load() if self._load_generator else _NULL_CONTEXT,
        ):
            result = launch_attempt()
        return self.add_diagnostics(result)

    def add_diagnostics(self, result: ResultReply) -> ResultReply:
        """Return `result` with its stacks, the content of its dump, and the state of the disk and sanitizers."""
        if self.debugger is not None:
            result["stacks"] = self.debugger.read_stacks(result["dump"])
        if self._is_disk_full(result["output"]):
            result["is_disk_full"] = True
        result["sanitizer_runtime"] = locate_sanitizer_runtime(self._spec, result)
        dump_path = result.pop("dump", None) or self.temp_directories.minidump_path
        if dump_path is not None:
            stack = re.sub(r"0x[0-9a-f]+", "", result.get("stacks", "").partition("Thread")[0])
            self._dump_counts[stack] += 1
            if self._spec["keeps_dump"] and self._dump_counts[stack] <= _MAX_DUMPS_PER_STACK:
                result["dump"] = encode_dump(dump_path)
            os.unlink(dump_path)
            self.temp_directories.minidump_path = None
        return result

    def _is_disk_full(self, output: str) -> bool:
        # The attempt's temporary files are already removed. A read-only checkout also has no free space.
        directories = [self.temp_directories.root, *(["."] if "No space left" in output else [])]
        return any(shutil.disk_usage(directory).free < _MIN_FREE_BYTES for directory in directories)

    def close(self) -> None:
        """Kill all child processes, and remove their core files and the temporary directories."""
        if self._load_generator is not None:
            self._load_generator.kill_processes()
        if self._process is not None:
            self.process_manager.kill_group(self._process.pid)
        self.process_manager.kill_orphans()
        if self.debugger is not None:
            self.debugger.remove_remaining_cores()
        remove_tree(self.temp_directories.root)


def get_launch_variables(env: dict[str, str], temp_directory: str) -> dict[str, str]:
    """Return the environment variables whose values are known only when the process starts."""
    variables = dict.fromkeys(TEMP_VARIABLES, temp_directory)
    if "REPRO_DATE" in env:
        # A fork server sets its clock again when the test starts, and the clock must not move backward.
        import_allowance = _IMPORT_ALLOWANCE_SECONDS if START_DIRECTORY_VARIABLE in env else 0
        variables["FAKETIME"] = f"{float(env['REPRO_DATE']) - import_allowance - time.time():+.3f}"
    return variables


def _count_oom_kills() -> int:
    for path in _OOM_COUNTERS:
        try:
            with open(path) as file:
                match = re.search(r"^oom_kill (\d+)", file.read(), re.MULTILINE)
        except OSError:
            continue
        if match and int(match[1]):
            return int(match[1])
    return 0
