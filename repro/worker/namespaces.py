"""Linux namespaces and mounts, through the C library."""

from __future__ import annotations

import ctypes
import os
import sys

NEW_MOUNTS, NEW_UTS, NEW_NETWORK = 0x00020000, 0x04000000, 0x40000000
_NEW_USER = 0x10000000


def call_libc(function_name: str, *arguments: object) -> None:
    """Call the C library's `function_name`, and raise OSError if the call fails."""
    if getattr(ctypes.CDLL(None, use_errno=True), function_name)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def enter_namespaces(flags: int) -> None:
    """Enter the new namespaces in `flags`. An unprivileged process also enters a new user namespace."""
    assert sys.platform == "linux"
    user_id, group_id = os.getuid(), os.getgid()
    try:
        call_libc("unshare", flags)
    except OSError:
        call_libc("unshare", flags | _NEW_USER)
        for name, text in (
            ("setgroups", "deny"),
            ("uid_map", f"{user_id} {user_id} 1"),
            ("gid_map", f"{group_id} {group_id} 1"),
        ):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
