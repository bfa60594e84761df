"""Applies a row's conditions to the worker, so that every attempt inherits them, and checks that they took effect."""

from __future__ import annotations

import datetime
import locale
import os
import platform
import socket
import struct
import sys
import time
from typing import TYPE_CHECKING

from .namespaces import NEW_NETWORK, NEW_UTS, enter_namespaces

if TYPE_CHECKING:
    from .messages import ConditionSettings

_SET_INTERFACE_FLAGS, _LOOPBACK_UP = 0x8914, 0x49
_LINUX_ONLY_CONDITIONS = ("cpus", "hostname", "network", "date", "user", "malloc")


class ConditionSetupError(Exception):
    """A condition is unavailable. The arguments are the condition name and the reason."""


def apply_conditions(settings: ConditionSettings, temp_root: str) -> dict[str, str]:
    """Apply the conditions in `settings`, and return the additional environment variables for attempts."""
    conditions = dict(settings["conditions"])
    for name in conditions:
        is_unix_only = name in ("tz", "locale", "load") and sys.platform == "win32"
        if is_unix_only or (
            name in _LINUX_ONLY_CONDITIONS
            and sys.platform != "linux"
            and name not in settings["applied_conditions"]
        ):
            raise ConditionSetupError(name, f"{name} is not supported on {platform.system()}")
    variables = dict(settings["variables"])
    _validate_conditions(conditions, variables)
    if sys.platform != "linux":
        return variables
    if "cpus" in conditions:
        _set_cpu_affinity(int(conditions["cpus"]), settings["worker_index"])
    if "date" in conditions:
        variables.update(_set_up_fake_time(conditions, settings["faketime_library"] or "", temp_root))
    _enter_namespaces(
        [
            name
            for name in ("network", "hostname")
            if name in conditions and name not in settings["applied_conditions"]
        ],
        settings["hostname"],
    )
    if conditions.get("network") == "isolated" and "network" not in settings["applied_conditions"]:
        _add_isolated_interface()
    if "hostname" in conditions and _is_resolvable(socket.gethostname()):
        raise ConditionSetupError(
            "hostname", f"the host name {socket.gethostname()} still resolves; use a container platform"
        )
    if "user" in conditions:
        variables.update(_switch_user(conditions["user"], temp_root, settings["working_directory"]))
    return variables


def _validate_conditions(conditions: dict[str, str], variables: dict[str, str]) -> None:
    if "isa" in conditions and platform.machine().lower() not in ("x86_64", "amd64"):
        raise ConditionSetupError("isa", f"isa applies only to amd64, not to {platform.machine()}")
    if "malloc" in conditions and platform.libc_ver()[0] != "glibc":
        raise ConditionSetupError("malloc", "malloc requires glibc")
    # The C library would silently use UTC.
    if "tz" in conditions and not os.path.isfile(os.path.join("/usr/share/zoneinfo", conditions["tz"])):
        raise ConditionSetupError("tz", f"this system's tzdata does not have the zone {conditions['tz']}")
    if "locale" in conditions:
        os.environ.update(variables)
        try:
            locale.setlocale(locale.LC_COLLATE, conditions["locale"])
        except locale.Error:
            raise ConditionSetupError(
                "locale", f"the locale {conditions['locale']} is not installed"
            ) from None


def _set_cpu_affinity(cpu_count: int, worker_index: int) -> None:
    assert sys.platform == "linux"
    available_cpus = sorted(os.sched_getaffinity(0))
    if cpu_count > len(available_cpus):
        raise ConditionSetupError(
            "cpus", f"{cpu_count} CPUs were requested, and only {len(available_cpus)} are available"
        )
    # Each worker gets different CPUs, so that the workers do not compete with each other.
    os.sched_setaffinity(
        0,
        {
            available_cpus[(worker_index * cpu_count + offset) % len(available_cpus)]
            for offset in range(cpu_count)
        },
    )


def _set_up_fake_time(conditions: dict[str, str], library_path: str, temp_root: str) -> dict[str, str]:
    assert sys.platform == "linux"
    with open(library_path, "rb") as file:
        content = file.read()
    # libfaketime up to 0.9.10 makes Python's time.sleep fail, so use a copy that does not intercept clock_nanosleep.
    patched_library_path = os.path.join(temp_root, "libfaketime.so")
    with open(patched_library_path, "wb") as file:
        file.write(content.replace(b"\0clock_nanosleep\0", b"\0xlock_nanosleep\0", 1))
    if "tz" in conditions:
        os.environ["TZ"] = conditions["tz"]
        time.tzset()
    return {
        "LD_PRELOAD": f"{patched_library_path} {os.environ.get('LD_PRELOAD', '')}".strip(),
        "REPRO_DATE": str(datetime.datetime.fromisoformat(conditions["date"]).timestamp()),
        # This lets a process change its clock by setting FAKETIME.
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
        "FAKETIME_DISABLE_SHM": "1",
        # With fake file times, Python would recompile every module and rewrite its bytecode file.
        "NO_FAKE_STAT": "1",
    }


def _enter_namespaces(condition_names: list[str], hostname: str) -> None:
    if not condition_names:
        return
    assert sys.platform == "linux"
    import fcntl

    try:
        enter_namespaces(sum({"network": NEW_NETWORK, "hostname": NEW_UTS}[name] for name in condition_names))
        if "hostname" in condition_names:
            socket.sethostname(hostname)
        if "network" in condition_names:
            with socket.socket() as control_socket:
                fcntl.ioctl(control_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _LOOPBACK_UP))
    except OSError as error:
        raise ConditionSetupError(
            condition_names[0], f"creating a namespace failed ({error.strerror}); use a container platform"
        ) from None


def _add_isolated_interface() -> None:
    from .isolated_network import add_isolated_interface

    try:
        add_isolated_interface()
    except OSError as error:
        raise ConditionSetupError(
            "network", f"creating a bridge failed ({error.strerror}); use a container platform"
        ) from None


def _is_resolvable(hostname: str) -> bool:
    try:
        socket.gethostbyname(hostname)
    except OSError:
        return False
    return True


def _switch_user(user_name: str, temp_root: str, working_directory: str) -> dict[str, str]:
    assert sys.platform == "linux"
    import pwd

    try:
        user = pwd.getpwnam(user_name)
    except KeyError:
        raise ConditionSetupError("user", f"the user {user_name} does not exist") from None
    if user.pw_uid == os.getuid():
        return {}
    if os.getuid() != 0:
        raise ConditionSetupError(
            "user", f"only root can switch to the user {user_name}; use a container platform"
        )
    home_directory = os.path.join(temp_root, "home")
    os.mkdir(home_directory)
    for path in (temp_root, *(entry.path for entry in os.scandir(temp_root))):
        os.chown(path, user.pw_uid, user.pw_gid)
    os.setgroups([])
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)
    for path in (working_directory, sys.executable, os.__file__, __file__):
        if not os.access(path, os.R_OK):
            raise ConditionSetupError("user", f"the user {user_name!r} cannot read {path}")
    return {"HOME": home_directory, "USER": user_name, "LOGNAME": user_name}
