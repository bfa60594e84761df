"""Properties of the machine that repro runs on."""

import contextlib
import math
import os
import platform
import sys
from pathlib import Path

from repro.model.platform import HOST, Platform, normalize_architecture

# None on Linux, where a platform such as debian-12/amd64 always means a container.
HOST_SYSTEM = {"darwin": "macos", "win32": "windows"}.get(sys.platform)


def get_host_architecture() -> str:
    """Return this machine's architecture, such as amd64."""
    return normalize_architecture(platform.machine())


def runs_on_host(target_platform: Platform) -> bool:
    """Return whether rows of `target_platform` run directly on this machine."""
    return target_platform in (HOST, Platform(HOST_SYSTEM or "", get_host_architecture()))


def get_usable_cpu_count() -> int:
    """Return the number of CPUs that this process's affinity mask and cgroup quota allow."""
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # In a container with a CPU quota, the affinity mask still contains every CPU of the machine.
    with contextlib.suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cpu_count = min(cpu_count, math.ceil(int(quota) / int(period)))
    return cpu_count
