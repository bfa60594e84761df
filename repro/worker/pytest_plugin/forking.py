"""Checks whether a pytest process can be forked safely, and sets up and exits a forked attempt."""

from __future__ import annotations

import atexit
import contextlib
import os
import re
import signal
import stat
import sys
import threading
import warnings
from typing import NoReturn

_FORK_TIMEOUT_SECONDS = 20


def list_thread_ids() -> set[str]:
    """Return the ids of this process's native threads. Linux only."""
    return set(os.listdir("/proc/self/task")) if os.path.isdir("/proc/self/task") else set()


def list_descriptors() -> dict[int, os.stat_result]:
    """Return the status of each open file descriptor. Linux only."""
    descriptors = {}
    for name in os.listdir("/proc/self/fd") if sys.platform == "linux" else ():
        with contextlib.suppress(OSError):
            descriptors[int(name)] = os.fstat(int(name))
    return descriptors


def list_shared_mappings() -> set[str]:
    """Return the address ranges of writable shared memory. Linux only."""
    if sys.platform != "linux":
        return set()
    with open("/proc/self/maps", errors="replace") as maps_file:
        return set(re.findall(r"(?m)^(\S+) rw-s ", maps_file.read()))


def find_fork_hazard(
    initial_thread_ids: set[str], initial_mappings: set[str], descriptors: dict[int, os.stat_result]
) -> str | None:
    """Return why forking is unsafe, or None. `descriptors` are the file descriptors that collection left open."""
    if sys.platform != "linux":
        return "macOS cannot fork safely" if sys.platform == "darwin" else "this system cannot fork"
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        pass
    else:
        return "importing the test starts a process, which forked attempts would share"
    expected_thread_ids = set(initial_thread_ids)
    for thread in threading.enumerate():
        # pytest-rerunfailures waits on a thread for xdist workers, and there are none.
        if getattr(getattr(thread, "_target", None), "__module__", None) == "pytest_rerunfailures":
            expected_thread_ids.add(str(thread.native_id))
        elif thread is not threading.main_thread():
            return f"importing the test starts a thread ({thread.name}), which a fork would lose"
    if list_thread_ids() - expected_thread_ids:
        # Fork-aware libraries, such as OpenBLAS, stop their threads before a fork.
        _run_trial_fork()
        if any(map(_is_required_thread, list_thread_ids() - expected_thread_ids)):
            return "importing the test starts native threads (such as OpenMP's), which a fork would lose"
    # Kernel objects such as an epoll instance have no file type.
    if any(
        stat.S_IFMT(status.st_mode) in (stat.S_IFSOCK, stat.S_IFIFO, 0) for status in descriptors.values()
    ):
        return "importing the test opens a socket, a pipe or an event loop, which forked attempts would share"
    if list_shared_mappings() - initial_mappings:
        return "importing the test maps shared memory, which forked attempts would share"
    return None


def _run_trial_fork() -> None:
    """Fork once. If the fork deadlocks on a thread, SIGALRM kills the process, and repro restarts it."""
    previous_handler = signal.signal(signal.SIGALRM, signal.SIG_DFL)
    previous_timer = signal.setitimer(signal.ITIMER_REAL, _FORK_TIMEOUT_SECONDS)
    child_pid = fork_process()
    if child_pid == 0:
        os._exit(0)
    os.kill(child_pid, signal.SIGKILL)
    os.waitpid(child_pid, 0)
    signal.signal(signal.SIGALRM, signal.SIG_DFL if previous_handler is None else previous_handler)
    signal.setitimer(signal.ITIMER_REAL, *previous_timer)


def _is_required_thread(thread_id: str) -> bool:
    try:
        with open(f"/proc/self/task/{thread_id}/comm") as comm_file:
            # jemalloc, which pyarrow includes, works without its thread in a child.
            return not comm_file.read().startswith("jemalloc")
    except OSError:
        return False


def fork_process() -> int:
    """Call os.fork without a DeprecationWarning, and return its result."""
    with warnings.catch_warnings():
        # Python warns if there is a second thread, and a project may have turned warnings into errors.
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork()


def initialize_child(is_full_exit: bool) -> None:
    """Give a forked attempt its own process group, and unless `is_full_exit`, no inherited atexit handlers."""
    os.setpgid(0, 0)
    if not is_full_exit:
        # Handlers from import time would release resources that later attempts still need.
        atexit._clear()


def exit_child(exit_code: int) -> NoReturn:
    """Join threads, run the test's atexit handlers and exit, skipping the slow finalization of modules."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(exit_code)
