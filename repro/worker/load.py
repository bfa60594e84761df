"""Busy-loop processes that compete with an attempt for its CPUs. The processes are stopped between attempts."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from collections.abc import Iterator

assert sys.platform != "win32"

PROCESSES_PER_CPU = 8
# The loop exits when the worker does.
_BUSY_LOOP = "kill -STOP $$; while kill -0 $PPID; do :; done 2>/dev/null"


class CpuLoadGenerator:
    """Starts PROCESSES_PER_CPU stopped processes on each usable CPU."""

    def __init__(self) -> None:
        cpus = list(os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count() or 1))
        null_streams = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in range(3)]
        self.pids: list[int] = []
        for cpu in cpus * PROCESSES_PER_CPU:
            group_id = self.pids[0] if self.pids else 0
            self.pids.append(
                os.posix_spawn(
                    "/bin/sh", ["sh", "-c", _BUSY_LOOP], {}, file_actions=null_streams, setpgroup=group_id
                )
            )
            if sys.platform == "linux":
                # Under other load, the kernel may migrate unpinned loops and leave a CPU idle for the attempt.
                os.sched_setaffinity(self.pids[-1], {cpu})
        for pid in self.pids:
            os.waitpid(pid, os.WUNTRACED)

    @contextlib.contextmanager
    def generate_load(self) -> Iterator[None]:
        """Return a context in which the processes run."""
        os.killpg(self.pids[0], signal.SIGCONT)
        try:
            yield
        finally:
            os.killpg(self.pids[0], signal.SIGSTOP)

    def kill_processes(self) -> None:
        """Kill the processes."""
        os.killpg(self.pids[0], signal.SIGKILL)
