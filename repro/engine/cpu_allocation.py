"""Allocates CPUs to attempts, so that concurrent attempts of a multithreaded test do not starve each other."""

import contextlib
import math
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator

ALL_CPUS = sys.maxsize
# How long a row's first attempt may hold all CPUs, or wait for them. The attempt may hang.
_CALIBRATION_SECONDS = 3.0


def estimate_cpu_count(cpu_utilization: float) -> int:
    """Return the CPU count for a test that uses `cpu_utilization` CPU seconds per second."""
    # Helper threads and coarse CPU clocks put a single-threaded test slightly above 1.
    return max(1, math.ceil(cpu_utilization - 0.25))


def is_overlap_forced(job_count: int | None) -> bool:
    """Return whether `-j job_count` makes attempts run concurrently even if they need all CPUs."""
    return job_count is not None and job_count > 1


class CpuSemaphore:
    """A FIFO semaphore whose holders take several units. With a `job_count`, every attempt takes one unit."""

    def __init__(self, cpu_count: int, job_count: int | None = None) -> None:
        self.capacity = job_count or cpu_count
        self.forces_overlap = is_overlap_forced(job_count)
        self._counts_threads = not job_count
        self._condition = threading.Condition()
        self._waiters: deque[object] = deque()
        # For each holder: the unit count, and the time at which that count is reduced to 1.
        self._holders: dict[object, tuple[int, float]] = {}

    @contextlib.contextmanager
    def acquire_cpus(self, cpu_count: int | None, is_exclusive: bool) -> Iterator[None]:
        """Acquire `cpu_count` units, or `capacity` if `is_exclusive`. None acquires `capacity` temporarily, for calibration."""
        token = object()
        cpu_count = self.capacity if is_exclusive else cpu_count if self._counts_threads else 1
        with self._condition:
            self._waiters.append(token)
            deadline = time.monotonic() + _CALIBRATION_SECONDS
            while True:
                now = time.monotonic()
                requested_units = min(cpu_count or (self.capacity if now < deadline else 1), self.capacity)
                allocated_units = sum(
                    unit_count if now < expiry_time else 1
                    for unit_count, expiry_time in self._holders.values()
                )
                if self._waiters[0] is token and allocated_units + requested_units <= self.capacity:
                    break
                self._condition.wait(0.25)
            self._waiters.popleft()
            self._holders[token] = (
                requested_units,
                now + _CALIBRATION_SECONDS if cpu_count is None else math.inf,
            )
            self._condition.notify_all()
        try:
            yield
        finally:
            with self._condition:
                del self._holders[token]
                self._condition.notify_all()
