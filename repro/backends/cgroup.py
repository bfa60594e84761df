"""Memory and CPU limits for a worker on a Linux host, enforced by a dedicated control group."""

import contextlib
from pathlib import Path

from repro.errors import ConditionUnavailableError
from repro.model.condition_spec import ResourceLimit
from repro.model.conditions import Conditions, get_resource_limits

_CGROUP_ROOT = Path("/sys/fs/cgroup")


class CgroupLimits:
    """The control groups named `name` that enforce the resource limits of `conditions`."""

    def __init__(self, conditions: Conditions, name: str) -> None:
        self._directories: list[Path] = []
        for limit, (condition, value) in get_resource_limits(conditions).items():
            try:
                self._apply_limit("cpu" if limit is ResourceLimit.CPU_QUOTA else "memory", str(value), name)
            except (OSError, KeyError) as error:
                self.remove_groups()
                reason = f"repro cannot create a control group ({error}); use a container row, such as -p linux/amd64"
                raise ConditionUnavailableError(condition, reason) from None

    def _apply_limit(self, controller: str, value: str, name: str) -> None:
        lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
        current_groups = {
            key: path.lstrip("/") for _, controllers, path in lines for key in controllers.split(",")
        }
        is_v1 = controller in current_groups
        # In cgroup v2, a group that has processes cannot have children, so the new group is a sibling of repro's.
        parent_directory = (
            Path(controller, current_groups[controller]) if is_v1 else Path(current_groups[""]).parent
        )
        directory = _CGROUP_ROOT / parent_directory / name
        directory.mkdir(exist_ok=True)
        self._directories.append(directory)
        if controller == "cpu":
            (directory / ("cpu.cfs_quota_us" if is_v1 else "cpu.max")).write_text(value)
            return
        (directory / ("memory.limit_in_bytes" if is_v1 else "memory.max")).write_text(value)
        # Swap would let the processes exceed the limit. This file exists only if swap accounting is enabled.
        swap_path = directory / ("memory.memsw.limit_in_bytes" if is_v1 else "memory.swap.max")
        if swap_path.exists():
            swap_path.write_text(value if is_v1 else "0")

    def add_process(self, pid: int) -> None:
        """Move the process `pid` into the groups."""
        for directory in self._directories:
            (directory / "cgroup.procs").write_text(str(pid))

    def remove_groups(self) -> None:
        """Delete the groups that have no processes left."""
        for directory in self._directories:
            with contextlib.suppress(OSError):
                directory.rmdir()
