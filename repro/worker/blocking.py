"""Proves from /proc that a set of Linux processes cannot make progress before a deadline."""

from __future__ import annotations

import os
import signal
import socket
import stat
import struct
import sys
import time

assert sys.platform == "linux"

# The system calls in which a thread can wait, with their numbers on x86-64 and on AArch64.
_SYSTEM_CALLS = {
    "read": (0, 63),
    "write": (1, 64),
    "poll": (7, None),
    "select": (23, None),
    "pause": (34, None),
    "nanosleep": (35, 101),
    "wait4": (61, 260),
    "rt_sigsuspend": (130, 133),
    "futex": (202, 98),
    "clock_nanosleep": (230, 115),
    "epoll_wait": (232, None),
    "waitid": (247, 95),
    "pselect6": (270, 72),
    "ppoll": (271, 73),
    "epoll_pwait": (281, 22),
}
# For calls that wait on several descriptors, the index of the timeout argument.
_MILLISECOND_TIMEOUTS = {"poll": 2, "epoll_wait": 3, "epoll_pwait": 3}
_POINTER_TIMEOUTS = {"select": 4, "pselect6": 4, "ppoll": 2}
_FUTEX_WAIT, _FUTEX_WAIT_BITSET, _FUTEX_CLOCK_REALTIME, _TIMER_ABSTIME = 0, 9, 256, 1
_INTERNAL_DESCRIPTORS = (
    "pipe:",
    "anon_inode:[eventpoll]",
    "anon_inode:[eventfd]",
    "/dev/null",
    "/dev/urandom",
)


def are_blocked(process_ids: list[int], timeout: float, remaining_seconds: float) -> bool:
    """Return whether every thread of `process_ids` waits for an event that only those processes could cause.

    A timed wait counts if its duration is at least `timeout`, or if it ends more than `remaining_seconds` from now.
    Return False if a thread cannot be inspected, as with another architecture's system calls.
    """
    try:
        inspector = _SyscallInspector(process_ids, timeout, remaining_seconds)
        switch_counts = _count_context_switches(process_ids)
        if not switch_counts or not all(inspector.is_thread_blocked(*thread) for thread in switch_counts):
            return False
        # The threads were inspected sequentially, so verify that no context switch occurred during the inspection.
        time.sleep(0.1)
        return switch_counts == _count_context_switches(process_ids)
    except (OSError, ValueError, LookupError, struct.error):
        return False


def _read_text(path: str) -> str:
    with open(path, errors="replace") as file:
        return file.read()


def _read_status(directory: str) -> dict[str, str]:
    lines = (line.partition(":") for line in _read_text(f"{directory}/status").splitlines())
    return {name: value.strip() for name, _, value in lines}


def catches_signal(process_id: int, signal_number: int) -> bool:
    """Return whether the process has a handler for the signal `signal_number`."""
    return bool(int(_read_status(f"/proc/{process_id}")["SigCgt"], 16) >> (signal_number - 1) & 1)


def _count_context_switches(process_ids: list[int]) -> dict[tuple[int, int], tuple[str, ...]]:
    counts: dict[tuple[int, int], tuple[str, ...]] = {}
    for process_id in process_ids:
        for thread_id in map(int, os.listdir(f"/proc/{process_id}/task")):
            status = _read_status(f"/proc/{process_id}/task/{thread_id}")
            if not status["State"].startswith("Z"):
                keys = ("State", "voluntary_ctxt_switches", "nonvoluntary_ctxt_switches")
                counts[process_id, thread_id] = tuple(status[key] for key in keys)
    return counts


class _SyscallInspector:
    """Reads the system call in which each thread is waiting."""

    def __init__(self, process_ids: list[int], timeout: float, remaining_seconds: float) -> None:
        self._process_ids, self._timeout, self._remaining_seconds = process_ids, timeout, remaining_seconds
        # During the read, /proc/self/syscall contains the number of read(), which identifies the architecture.
        arch_index = _SYSTEM_CALLS["read"].index(int(_read_text("/proc/self/syscall").split()[0]))
        self._syscall_names = {numbers[arch_index]: name for name, numbers in _SYSTEM_CALLS.items()}

    def is_thread_blocked(self, process_id: int, thread_id: int) -> bool:
        """Return whether the thread is in a wait that no timer or external input can end before the deadline."""
        timers_path = f"/proc/{process_id}/timers"
        if catches_signal(process_id, signal.SIGALRM) or (
            os.path.exists(timers_path) and _read_text(timers_path)
        ):
            return False
        directory = f"/proc/{process_id}/task/{thread_id}"
        syscall_number, *raw_arguments = _read_text(f"{directory}/syscall").split()
        syscall_name, arguments = (
            self._syscall_names[int(syscall_number)],
            [int(raw_argument, 16) for raw_argument in raw_arguments],
        )

        def exceeds_timeout(address: int, clock: int | None = None) -> bool:
            """`address` points to a timespec or timeval: a time on `clock`, or a duration if `clock` is None."""
            if not address:
                return True
            with open(f"{directory}/mem", "rb", buffering=0) as memory_file:
                seconds, nanoseconds = struct.unpack("qq", os.pread(memory_file.fileno(), 16, address))
            if clock is None:
                return bool(seconds >= self._timeout)
            return bool(seconds + nanoseconds / 1e9 - time.clock_gettime(clock) > self._remaining_seconds)

        if syscall_name == "futex":
            operation = arguments[1] & 0x7F
            clock = time.CLOCK_REALTIME if arguments[1] & _FUTEX_CLOCK_REALTIME else time.CLOCK_MONOTONIC
            is_wait = operation in (_FUTEX_WAIT, _FUTEX_WAIT_BITSET)
            return is_wait and exceeds_timeout(
                arguments[3], clock if operation == _FUTEX_WAIT_BITSET else None
            )
        if syscall_name == "clock_nanosleep":
            return exceeds_timeout(arguments[2], arguments[0] if arguments[1] & _TIMER_ABSTIME else None)
        if syscall_name == "nanosleep":
            return exceeds_timeout(arguments[0])
        if syscall_name in ("read", "write"):
            return os.readlink(f"{directory}/fd/{arguments[0]}").startswith("pipe:")
        if syscall_name in _POINTER_TIMEOUTS:
            return (
                exceeds_timeout(arguments[_POINTER_TIMEOUTS[syscall_name]])
                and self._has_only_internal_descriptors()
            )
        if syscall_name in _MILLISECOND_TIMEOUTS:
            # As an unsigned number, the -1 that means no timeout is larger than any timeout.
            milliseconds = arguments[_MILLISECOND_TIMEOUTS[syscall_name]] & 0xFFFFFFFF
            return milliseconds >= 1000 * self._timeout and self._has_only_internal_descriptors()
        return True

    def _has_only_internal_descriptors(self) -> bool:
        """Return whether no descriptor can receive input from a process outside `_process_ids`."""
        socket_inodes = set()
        for process_id in self._process_ids:
            for entry in os.scandir(f"/proc/{process_id}/fd"):
                status = os.stat(entry.path)
                if stat.S_ISSOCK(status.st_mode):
                    socket_inodes.add(status.st_ino)
                elif not os.readlink(entry.path).startswith(_INTERNAL_DESCRIPTORS) and not (
                    os.readlink(entry.path).startswith("/") and stat.S_ISREG(status.st_mode)
                ):
                    return False
        # An asyncio event loop always holds both ends of a socket pair.
        return all(_get_unix_socket_peer(inode) in socket_inodes for inode in socket_inodes)


def _get_unix_socket_peer(inode: int) -> int | None:
    """Return the peer inode of the Unix socket `inode`, using sock_diag(7), or None for another socket type."""
    netlink_sock_diag, sock_diag_by_family, show_peer_flag, peer_attribute = 4, 20, 4, 2
    request = struct.pack("=BBHIIIii", socket.AF_UNIX, 0, 0, 0xFFFFFFFF, inode, show_peer_flag, -1, -1)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, netlink_sock_diag) as connection:
        connection.send(struct.pack("=IHHII", 16 + len(request), sock_diag_by_family, 1, 0, 0) + request)
        reply_type, attribute, peer_inode = struct.unpack_from("=4xH28xHI", connection.recv(4096))
    return peer_inode if (reply_type, attribute) == (sock_diag_by_family, peer_attribute) else None
