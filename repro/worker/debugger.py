"""Reads native stacks with gdb, on Linux: from the core file of a crash, or by attaching to a hung process."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import resource
import shutil
import signal
import subprocess
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .core_dumps import CoreDumpCollector
from .posix import list_group_members

if TYPE_CHECKING:
    from .messages import ResultReply

_MAX_CORE_BYTES = 4 << 30
_GDB_TIMEOUT_SECONDS = 120
_MAX_ATTACHED_PROCESSES = 3
_LAUNCHERS = ("sh", "bash", "dash", "ctest", "make", "timeout")
_DUMPING_SIGNALS = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGTRAP", "SIGSYS")
# The messages with which a shell and CTest report a child's crash.
_CHILD_CRASH_PATTERN = re.compile(r"core dumped|\*\*\*Exception")
_GDB_SETTINGS = (
    "auto-load off",
    "debuginfod enabled off",
    "print frame-arguments none",
    "width 0",
    "print thread-events off",
)


class Debugger:
    """Enables core dumps for attempts, and converts them to stack traces."""

    def __init__(self, gdb_path: str, marker: str, temp_root: str) -> None:
        self._gdb_path = gdb_path
        self._temp_root = temp_root
        # Indexing the debug information of the same libraries takes half the time of each backtrace.
        index_directory = os.path.join(temp_root, "gdb-index")
        self._gdb_settings = (
            *_GDB_SETTINGS,
            f"index-cache directory {index_directory}",
            "index-cache enabled on",
        )
        self._core_collector = CoreDumpCollector(marker, os.path.join(temp_root, "core"))
        self._is_enabled = self.has_last_attempt_crashed = False
        self._stacks = ""

    @classmethod
    def create_if_available(cls, marker: str, temp_root: str) -> Debugger | None:
        """Return a debugger, or None if gdb is not installed or the kernel has no core dumps."""
        gdb_path = shutil.which("gdb")
        return (
            cls(gdb_path, marker, temp_root)
            if gdb_path and os.path.exists("/proc/sys/kernel/core_pattern")
            else None
        )

    def enable_core_dumps(self, directories: list[str]) -> None:
        """Enable core dumps for later processes that work in `directories`. An empty list disables core dumps."""
        if self._is_enabled and (core_path := self._core_collector.collect_core(True)):
            os.unlink(core_path)
        self._is_enabled = bool(directories) and self._core_collector.watch_directories(directories)
        hard_limit = resource.getrlimit(resource.RLIMIT_CORE)[1]
        soft_limit = (
            _MAX_CORE_BYTES if hard_limit == resource.RLIM_INFINITY else min(hard_limit, _MAX_CORE_BYTES)
        )
        resource.setrlimit(resource.RLIMIT_CORE, (soft_limit if self._is_enabled else 0, hard_limit))

    @contextlib.contextmanager
    def lock_working_directory(self) -> Iterator[None]:
        """Return a context that excludes other workers, whose cores would usually have the same file name."""
        directory_fd = os.open(".", os.O_RDONLY)
        try:
            with contextlib.suppress(OSError):
                fcntl.flock(directory_fd, fcntl.LOCK_EX)
            yield
        finally:
            os.close(directory_fd)

    def capture_live_stacks(self, group_id: int) -> None:
        """Attach to the process group `group_id`. If attaching fails, as under QEMU, SIGABRT dumps core later."""
        if not self._is_enabled:
            return
        member_pids = [pid for pid, name in list_group_members(group_id) if name not in _LAUNCHERS]
        self._stacks = "".join(
            self._run_backtrace(["-p", str(pid)], []) for pid in member_pids[:_MAX_ATTACHED_PROCESSES]
        )
        for pid in member_pids if self._stacks else ():
            with contextlib.suppress(OSError):
                resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))

    def collect_core(self, result: ResultReply) -> str | None:
        """Return the path of the core file for the attempt with `result`, or None without a crash or a timeout."""
        if not self._is_enabled:
            return None
        exit_code = result.get("exit_code")
        has_crashed = (
            result.get("signal") in _DUMPING_SIGNALS
            or exit_code in (132, 134, 135, 136, 139)
            or bool(exit_code and _CHILD_CRASH_PATTERN.search(result["output"]))
        )
        is_core_expected = has_crashed or ("timeout_seconds" in result and not self._stacks)
        core_path = self._core_collector.collect_core(is_core_expected, (self._temp_root, os.getcwd()))
        self.has_last_attempt_crashed = has_crashed and core_path is not None
        if core_path is not None and not is_core_expected:
            os.unlink(core_path)
            return None
        if has_crashed and core_path is None and self._core_collector.is_piped:
            self._stacks = "No stacks: this kernel pipes core dumps to another program. Run `repro doctor` for the fix.\n"
        return core_path

    def read_stacks(self, core_path: str | None) -> str:
        """Return the stacks from `core_path`, or from `capture_live_stacks` if `core_path` is None."""
        stacks, self._stacks = self._stacks, ""
        return (
            stacks
            if core_path is None
            else self._run_backtrace([self._core_collector.get_program_path(core_path), core_path], ["bt 60"])
        )

    def _run_backtrace(self, target_arguments: list[str], initial_commands: list[str]) -> str:
        argv = [
            self._gdb_path,
            "-nx",
            "-batch",
            *(argument for command in self._gdb_settings for argument in ("-iex", f"set {command}")),
        ]
        argv += [
            argument
            for command in (*initial_commands, "thread apply all -ascending bt 30")
            for argument in ("-ex", command)
        ]
        try:
            completed_process = subprocess.run(
                [*argv, *target_arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_GDB_TIMEOUT_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired):
            return ""
        lines = re.findall(
            r"^(?:#\d|Thread \d).*\n", completed_process.stdout.decode("utf-8", "replace"), re.MULTILINE
        )
        # gdb prints the top frame an extra time when it opens a core.
        lines = lines[1:] if initial_commands else lines
        return "".join(line[:1000].rstrip() + "\n" for line in lines[:2000])

    def remove_remaining_cores(self) -> None:
        """Remove every remaining core. The worker is exiting, and a second signal must not interrupt the removal."""
        signal.pthread_sigmask(
            signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
        )
        self._core_collector.remove_all()
