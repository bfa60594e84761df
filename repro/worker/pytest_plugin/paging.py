"""Reduces the cost of forking and of copy-on-write page faults. Linux only; no memory content is changed."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from typing import Any

from .forking import fork_process

# Each optimization breaks even after about this many forks.
_FORKS_BEFORE_HUGE_PAGES = 30
_FORKS_BEFORE_SAMPLING = 4
_MADV_POPULATE_WRITE, _MADV_COLLAPSE = 23, 25
# These system call numbers are the same on all supported architectures.
_SYS_PIDFD_OPEN, _SYS_PROCESS_MADVISE = 434, 440
_MAX_RANGES_PER_CALL = 1024
_TWO_HUGE_PAGES = 4 << 20
# A larger mapping is a reservation, such as a sanitizer's shadow memory, and would take seconds to scan.
_MAX_SCANNED_BYTES = 256 << 20
# The highest byte of a /proc/self/pagemap entry for a page that is present, anonymous and mapped exclusively.
_PRIVATE_PAGES = re.compile(b"\x81+")


class PagingOptimizer:
    """Samples which inherited pages a test's attempt writes, so that later attempts copy them in one system call."""

    def __init__(self, start_directory: str) -> None:
        self._sample_path = os.path.join(start_directory, "pages")
        self._fork_count = self._test_fork_count = 0
        self._test: str | None = None
        self._ctypes: Any = None
        self._libc: Any = None
        self._can_populate: bool | None = None
        self._sampled_mappings: list[tuple[int, int]] = []
        self._range_arrays: list[Any] = []

    def prepare_fork(self, test: str) -> None:
        """Update the optimizations in the parent, before it forks an attempt of `test`."""
        if test != self._test:
            self._test, self._test_fork_count, self._range_arrays, self._sampled_mappings = test, 0, [], []
        self._fork_count += 1
        self._test_fork_count += 1
        with contextlib.suppress(OSError):
            if self._sampled_mappings:
                self._sampled_mappings = []
                self._load_sample()
            elif self._test_fork_count == _FORKS_BEFORE_SAMPLING and self._check_populate_support():
                self._sampled_mappings = _list_private_mappings(r".*")
            if self._fork_count == _FORKS_BEFORE_HUGE_PAGES and self._load_libc():
                self._use_huge_pages()

    def populate_pages(self) -> None:
        """Copy the sampled pages. Called in the child, before the attempt."""
        if self._range_arrays:
            self._populate_ranges(self._range_arrays)

    def save_sample(self) -> None:
        """Write the ranges of the pages that this child has copied, if the parent requested a sample."""
        if not self._sampled_mappings:
            return
        # The test may have left any function of `os` replaced, and a missing sample costs only time.
        with contextlib.suppress(Exception):
            page_size, ranges = os.sysconf("SC_PAGE_SIZE"), []
            pagemap_fd = os.open("/proc/self/pagemap", os.O_RDONLY)
            for address, size in self._sampled_mappings:
                if size <= _MAX_SCANNED_BYTES:
                    entries = os.pread(pagemap_fd, size // page_size * 8, address // page_size * 8)
                    for match in _PRIVATE_PAGES.finditer(entries[7 * (sys.byteorder == "little") :: 8]):
                        ranges += [address + match.start() * page_size, len(match[0]) * page_size]
            with open(self._sample_path, "w") as sample_file:
                json.dump(ranges, sample_file)

    def _load_sample(self) -> None:
        with open(self._sample_path) as sample_file, contextlib.suppress(ValueError):
            self._range_arrays = self._create_range_arrays(json.load(sample_file))

    def _create_range_arrays(self, ranges: list[int]) -> list[Any]:
        """Return arrays of `struct iovec` for `ranges`, in which addresses and sizes alternate."""
        length = 2 * _MAX_RANGES_PER_CALL
        chunks = (ranges[index : index + length] for index in range(0, len(ranges), length))
        return [(self._ctypes.c_ulong * len(chunk))(*chunk) for chunk in chunks]

    def _load_libc(self) -> bool:
        # Importing ctypes would change sys.modules for the test. Every large library has already imported ctypes.
        if self._libc is None and sys.modules.get("ctypes"):
            self._ctypes = sys.modules["ctypes"]
            self._libc = self._ctypes.CDLL(None)
            self._libc.syscall.argtypes = [self._ctypes.c_ulong] * 6
            self._libc.madvise.argtypes = [self._ctypes.c_ulong] * 3
        return self._libc is not None

    def _check_populate_support(self) -> bool:
        """Return whether `_populate_ranges` works, which requires Linux 6.13 and no emulator."""
        if self._can_populate is None and self._load_libc():
            # A seccomp filter may kill the caller, so a child makes the first call.
            if (child_pid := fork_process()) == 0:
                is_supported = False
                try:
                    page_range = [id(self) & -os.sysconf("SC_PAGE_SIZE"), 1]
                    is_supported = self._populate_ranges(self._create_range_arrays(page_range))
                finally:
                    os._exit(0 if is_supported else 1)
            self._can_populate = os.waitpid(child_pid, 0)[1] == 0
        return bool(self._can_populate)

    def _populate_ranges(self, range_arrays: list[Any]) -> bool:
        if (process_fd := self._libc.syscall(_SYS_PIDFD_OPEN, os.getpid(), 0, 0, 0, 0)) < 0:
            return False
        byte_counts = [
            self._libc.syscall(
                _SYS_PROCESS_MADVISE,
                process_fd,
                self._ctypes.addressof(ranges),
                len(ranges) // 2,
                _MADV_POPULATE_WRITE,
                0,
            )
            for ranges in range_arrays
        ]
        os.close(process_fd)
        return all(byte_count > 0 for byte_count in byte_counts)

    def _use_huge_pages(self) -> None:
        """Convert the heap to huge pages. For an ML library, this makes both fork and exit a third faster."""
        for address, size in _list_private_mappings(r"00:00 0 *(?:\[heap\])?"):
            if size >= _TWO_HUGE_PAGES:
                # Before Linux 6.1, MADV_COLLAPSE fails without any effect.
                self._libc.madvise(address, size, _MADV_COLLAPSE)


def _list_private_mappings(source_pattern: str) -> list[tuple[int, int]]:
    """Return the address and size of each writable private mapping whose device, inode and path match `source_pattern`."""
    with open("/proc/self/maps", errors="replace") as maps_file:
        matches = re.findall(rf"(?m)^(\w+)-(\w+) rw-p \w+ {source_pattern}$", maps_file.read())
    return [(int(start, 16), int(end, 16) - int(start, 16)) for start, end in matches]
