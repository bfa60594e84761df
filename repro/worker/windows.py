"""Starts, monitors and kills process trees on Windows, using job objects."""

from __future__ import annotations

import ctypes
import os
import queue
import subprocess
import sys
import threading
from ctypes import wintypes
from typing import TYPE_CHECKING, Callable

if TYPE_CHECKING:
    from .messages import ResultReply


assert sys.platform == "win32"

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateJobObjectW.restype = wintypes.HANDLE

_CREATE_SUSPENDED = 0x4
_JOB_EXTENDED_LIMITS = 9
_KILL_ON_JOB_CLOSE = 0x2000
_NO_ERROR_DIALOGS = 0x8003


class _JobLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are set."""

    _fields_ = (
        ("time_limits", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("process_limit", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", wintypes.DWORD * 2),
        ("io_counters", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    )


class Process:
    """A child process in its own job object, which is terminated when the worker exits at the latest."""

    def __init__(self, argv: list[str] | str, env: dict[str, str], fds: tuple[int, int, int]) -> None:
        self.job_handle = wintypes.HANDLE(_kernel32.CreateJobObjectW(None, None))
        limits = _JobLimits(flags=_KILL_ON_JOB_CLOSE)
        _kernel32.SetInformationJobObject(
            self.job_handle, _JOB_EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
        )
        # Created suspended, so that the process cannot start a child before it is assigned to the job.
        self.popen = subprocess.Popen(
            argv, env=env, stdin=fds[0], stdout=fds[1], stderr=fds[2], creationflags=_CREATE_SUSPENDED
        )
        handle = wintypes.HANDLE(int(self.popen._handle))  # type: ignore[attr-defined]
        if not _kernel32.AssignProcessToJobObject(self.job_handle, handle):
            error = ctypes.WinError(ctypes.get_last_error())
            self.popen.kill()
            raise error
        ctypes.WinDLL("ntdll").NtResumeProcess(handle)
        self.pid = self.popen.pid
        self.exit_status: ResultReply | None = None

    def has_exited(self) -> bool:
        """Return whether the process has exited, and if so set `exit_status`."""
        if self.popen.returncode is not None:
            self.exit_status = {"exit_code": self.popen.returncode}
        return self.exit_status is not None


class ProcessManager:
    """The Windows implementation of `posix.ProcessManager`, which documents the methods."""

    def __init__(self, marker: str) -> None:
        self._callbacks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._job_handles: dict[int, wintypes.HANDLE] = {}
        # Children inherit this mode. Otherwise a crash would open a dialog and wait.
        _kernel32.SetErrorMode(_NO_ERROR_DIALOGS)

    def build_shell_argv(self, command: str) -> list[str]:
        return [os.environ.get("COMSPEC", "cmd.exe"), "/s", "/c", command]

    def start_process(self, argv: list[str], env: dict[str, str], fds: tuple[int, int, int]) -> Process:
        # cmd.exe does not parse the quoting that other programs expect.
        is_shell = argv == self.build_shell_argv(argv[-1])
        process = Process(f'"{argv[0]}" /s /c "{argv[-1]}"' if is_shell else argv, env, fds)
        self._job_handles[process.pid] = process.job_handle

        def notify_exit() -> None:
            process.popen.wait()
            self._callbacks.put(lambda: None)

        threading.Thread(target=notify_exit, daemon=True).start()
        return process

    def watch_descriptor(self, fd: int, on_data: Callable[[bytes], None]) -> None:
        def deliver_data(data: bytes) -> None:
            handled_event = threading.Event()

            def handle_data() -> None:
                handled_event.set()
                on_data(data)

            self._callbacks.put(handle_data)
            # Waiting limits the memory that fast output can use.
            handled_event.wait()

        def read_descriptor() -> None:
            while data := os.read(fd, 65536):
                deliver_data(data)
            os.close(fd)
            deliver_data(b"")

        threading.Thread(target=read_descriptor, daemon=True).start()

    def poll_events(self, timeout: float | None) -> bool:
        try:
            self._callbacks.get(timeout=timeout)()
        except queue.Empty:
            return False
        return True

    def wait_for_child_exit(self) -> None:
        """Do nothing: no Windows process exits quickly enough for the wait to help."""

    def request_stack_dump(self, group_id: int) -> Callable[[], bool]:
        """Do nothing: Windows has no such signal. A pytest process gets the request through its pipe."""
        return lambda: False

    def kill_group(self, group_id: int) -> None:
        job_handle = self._job_handles.pop(group_id, None)
        if job_handle is not None:
            _kernel32.TerminateJobObject(job_handle, 1)
            _kernel32.CloseHandle(job_handle)

    def kill_orphans(self, except_pid: int | None = None) -> None:
        """Do nothing: a process cannot leave its job object."""
