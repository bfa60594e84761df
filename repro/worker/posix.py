"""Starts, monitors and kills process trees on Linux and macOS."""

from __future__ import annotations

import contextlib
import os
import resource
import select
import selectors
import signal
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Callable

if TYPE_CHECKING:
    from .messages import ResultReply


assert sys.platform != "win32"

_PR_SET_CHILD_SUBREAPER = 36
_CHILD_EXIT_WAIT_SECONDS = 0.005


def decode_wait_status(status: int, resource_usage: resource.struct_rusage) -> ResultReply:
    """Return the exit code or signal, and the CPU time, for the results of os.wait4."""
    cpu_seconds = resource_usage.ru_utime + resource_usage.ru_stime
    if not os.WIFSIGNALED(status):
        return {"exit_code": os.WEXITSTATUS(status), "cpu_seconds": cpu_seconds}
    signal_number = os.WTERMSIG(status)
    # Signal numbers differ between systems, so the name is looked up in the test environment.
    signal_names = {member.value: member.name for member in signal.Signals}
    return {"signal": signal_names.get(signal_number, f"signal {signal_number}"), "cpu_seconds": cpu_seconds}


class Process:
    """A child process that leads its own process group."""

    def __init__(self, argv: list[str], env: dict[str, str], fds: tuple[int, int, int]) -> None:
        self.pid = os.posix_spawn(
            argv[0],
            argv,
            env,
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, target_fd) for target_fd, fd in enumerate(fds)],
            setpgroup=0,
            # Python ignores SIGPIPE and SIGXFSZ, and a child would inherit SIG_IGN.
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
        self.exit_status: ResultReply | None = None

    def has_exited(self) -> bool:
        """Return whether the process has exited, and if so set `exit_status`."""
        if self.exit_status is None:
            pid, status, resource_usage = os.wait4(self.pid, os.WNOHANG)
            if pid:
                self.exit_status = decode_wait_status(status, resource_usage)
        return self.exit_status is not None


class ProcessManager:
    """Starts child processes, and multiplexes their output and their exits."""

    def __init__(self, marker: str) -> None:
        """`marker` occurs only in the environment of the processes that this worker starts."""
        self._marker = os.fsencode(marker)
        # The worker's helper processes, which are not orphans.
        self.helper_pids: set[int] = set()
        self._selector = selectors.DefaultSelector()
        self._adopts_orphans = _become_subreaper()
        # A core file would be written to the user's checkout. Debugger.enable_core_dumps raises the limit.
        resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
        self._wakeup_fd, wakeup_write_fd = os.pipe()
        os.set_blocking(wakeup_write_fd, False)
        signal.set_wakeup_fd(wakeup_write_fd, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # A handler also resets an inherited SIG_IGN, as under nohup, for the child processes.
        for signal_number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
            signal.signal(signal_number, lambda *_: sys.exit(1))
        self.watch_descriptor(self._wakeup_fd, lambda _: None)

    def build_shell_argv(self, command: str) -> list[str]:
        """Return the arguments that run the command line `command`."""
        return ["/bin/sh", "-c", command]

    def start_process(self, argv: list[str], env: dict[str, str], fds: tuple[int, int, int]) -> Process:
        """Start and return a process with `fds` as its standard streams."""
        return Process(argv, env, fds)

    def watch_descriptor(self, fd: int, on_data: Callable[[bytes], None]) -> None:
        """Pass the data from `fd` to `on_data`. At end of file, pass b"" and close `fd`."""
        self._selector.register(fd, selectors.EVENT_READ, on_data)

    def poll_events(self, timeout: float | None) -> bool:
        """Wait for data or for a child's exit. Return False if neither occurs within `timeout`."""
        ready_events = self._selector.select(timeout)
        for key, _ in ready_events:
            try:
                data = os.read(key.fd, 65536)
            except ConnectionResetError:
                data = b""
            if not data:
                self._selector.unregister(key.fd)
                os.close(key.fd)
            key.data(data)
        return bool(ready_events)

    def wait_for_child_exit(self) -> None:
        """Wait briefly for a new child to exit. Waking for each line of its output would slow a short test."""
        select.select([self._wakeup_fd], [], [], _CHILD_EXIT_WAIT_SECONDS)

    def request_stack_dump(self, group_id: int) -> Callable[[], bool]:
        """Make the group `group_id` print its stacks. Return a predicate that is true until the group has exited."""
        # Python's faulthandler, .NET, Go and the sanitizers print their stacks on this signal.
        _signal_group(group_id, signal.SIGABRT)
        return lambda: bool(list_group_members(group_id))

    def kill_group(self, group_id: int) -> None:
        """Kill all processes in the process group `group_id`."""
        _signal_group(group_id, signal.SIGKILL)

    def kill_orphans(self, except_pid: int | None = None) -> None:
        """Kill the descendants that left their process group, except the child `except_pid`."""
        deadline = time.monotonic() + 5
        while time.monotonic() < deadline:
            orphan_pids = [
                pid
                for pid in self._list_orphans(except_pid)
                if pid != except_pid and pid not in self.helper_pids
            ]
            if not orphan_pids:
                return
            for pid in orphan_pids:
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
                    # The orphan's children are reparented to the worker when the orphan exits.
                    os.waitpid(pid, 0)

    def list_descendants(self) -> list[int]:
        """Return the ids of all live processes that attempts have started. Linux only."""
        child_pids: dict[int, list[int]] = {}
        for process_id, stat_content in _read_proc_files("stat"):
            fields = stat_content.rpartition(b")")[2].split()
            if fields and fields[0] != b"Z" and process_id not in self.helper_pids:
                child_pids.setdefault(int(fields[1]), []).append(process_id)
        descendant_pids = [
            *child_pids.get(os.getpid(), ()),
            *(() if self._adopts_orphans else self._list_orphans(None)),
        ]
        for process_id in descendant_pids:
            descendant_pids += child_pids.pop(process_id, ())
        return descendant_pids

    def _list_orphans(self, except_pid: int | None) -> list[int]:
        if not self._adopts_orphans:
            return [pid for pid, environment in _read_proc_files("environ") if self._marker in environment]
        worker_pid = os.getpid()
        if except_pid is None:
            try:
                os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            except ChildProcessError:
                return []
        try:
            with open(f"/proc/self/task/{worker_pid}/children", "rb", buffering=0) as file:
                return [int(pid) for pid in file.read().split()]
        except FileNotFoundError:
            # The `children` file depends on a kernel configuration option.
            return [
                pid
                for pid, stat_content in _read_proc_files("stat")
                if stat_content.rpartition(b")")[2].split()[1:2] == [b"%d" % worker_pid]
            ]


def list_group_members(group_id: int) -> list[tuple[int, str]]:
    """Return the ids and names of the live processes in `group_id`, newest first. Linux only."""
    return sorted(((pid, os.fsdecode(name)) for pid, name, _ in _read_group_stats(group_id)), reverse=True)


def get_reaped_cpu_seconds(group_id: int) -> float:
    """Return the CPU time of the exited children of the processes in `group_id`."""
    tick_count = sum(int(fields[13]) + int(fields[14]) for _, _, fields in _read_group_stats(group_id))
    return tick_count / os.sysconf("SC_CLK_TCK")


def _read_group_stats(group_id: int) -> Iterator[tuple[int, bytes, list[bytes]]]:
    for pid, stat_content in _read_proc_files("stat"):
        name, _, remaining_fields = stat_content.partition(b"(")[2].rpartition(b")")
        fields = remaining_fields.split()
        if fields[2:3] == [b"%d" % group_id] and fields[0] != b"Z":
            yield pid, name, fields


def _signal_group(group_id: int, signal_number: int) -> None:
    # macOS returns EPERM if only zombies remain.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group_id, signal_number)


def _become_subreaper() -> bool:
    """Adopt orphaned descendants in place of init, and return whether prctl succeeded. macOS and QEMU 7 lack it."""
    if sys.platform != "linux":
        return False
    try:
        import ctypes
    except ImportError:
        return False
    return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)


def _read_proc_files(file_name: str) -> Iterator[tuple[int, bytes]]:
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        try:
            with open(f"/proc/{name}/{file_name}", "rb", buffering=0) as file:
                content = file.read()
        except OSError:
            continue
        yield int(name), content
