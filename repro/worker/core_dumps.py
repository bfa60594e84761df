"""Finds the core files of this worker's processes, and moves them out of the directories where they were written."""

from __future__ import annotations

import collections
import contextlib
import mmap
import os
import re
import shutil
import struct
import time
from collections.abc import Iterator

_QEMU_CORE = r"qemu_.*_\d+\.core"
_MAX_SEARCHED_DIRECTORIES = 20_000
_SKIPPED_DIRECTORIES = (".git", ".nox", ".tox", ".venv", "__pycache__", "node_modules")
_COLLECTED_SUFFIX = r"\.\d+\.taken"
# File times come from a coarser clock than time.time().
_MTIME_TOLERANCE_SECONDS = 0.02
_NT_PRSTATUS = 1
_STACK_SEARCH_BYTES = 1 << 20
_ELF_CORE = (b"\x04\0", b"\0\x04")


class CoreDumpCollector:
    """Distinguishes this worker's core files from the core files of other workers and of the user."""

    def __init__(self, marker: str, destination_path: str) -> None:
        """`marker` occurs only in the environment of this worker's processes. Cores are moved to `destination_path`."""
        self._marker = os.fsencode(marker)
        self._destination_path = destination_path
        with open("/proc/sys/kernel/core_pattern") as file:
            pattern = file.read().strip()
        # The kernel may pipe cores to a program such as apport. QEMU writes its guest's core regardless.
        self.is_piped = pattern.startswith(("|", "@")) or not pattern
        self._core_directory, self._core_file_name = ("", "") if self.is_piped else os.path.split(pattern)
        name_regex = re.sub("%.", ".*", re.escape(self._core_file_name))
        self._name_pattern = re.compile(rf"({name_regex or _QEMU_CORE}(\.\d+)?|{_QEMU_CORE})")
        # The modification time of each watched directory when it was last listed.
        self._directory_mtimes: dict[str, int] = {}
        self._last_core_directory = ""
        self._working_directories: set[str] = set()
        self._start_time = time.time() - _MTIME_TOLERANCE_SECONDS
        # A session that the worker does not lead also contains the user's processes.
        self._session_id = os.getpid() if os.getsid(0) == os.getpid() else None

    def watch_directories(self, directories: list[str]) -> bool:
        """Watch the working `directories` for cores. Return False if a core could overwrite a user file."""
        self._working_directories.update(directories)
        directories = [os.path.join(directory, self._core_directory) for directory in directories]
        self._directory_mtimes = dict.fromkeys(directories, 0)
        core_paths = (os.path.join(directory, self._core_file_name) for directory in directories)
        return not any(map(self._is_user_file, core_paths))

    def _is_user_file(self, path: str) -> bool:
        """Return True for any file except a core that a worker of this run is about to collect."""
        try:
            if not os.path.isfile(path):
                return False
            if not _is_core(path):
                return True
            return os.path.getmtime(path) < self._start_time and not self._is_from_running_worker(path)
        except OSError:
            return False

    def _is_from_running_worker(self, path: str) -> bool:
        """Return whether the core `path` has a marker whose temporary directory, and so its worker, still exists."""
        marker_prefix = self._marker.rstrip(b"/").rpartition(b"/")[0] + b"/"
        with open(path, "rb") as file:
            # The environment is on the stack, near the end.
            file.seek(max(0, os.path.getsize(path) - _STACK_SEARCH_BYTES))
            markers = re.findall(re.escape(marker_prefix) + rb"\w+/", file.read())
        return any(os.path.isdir(marker.partition(b"=")[2]) for marker in markers)

    def remove_all(self) -> None:
        """Remove this worker's cores from the working directories, their subdirectories and their parents."""
        directories = set(self._directory_mtimes)
        for directory in self._working_directories:
            directories.update(_walk_directories(directory))
            while directory != (parent_directory := os.path.dirname(directory)):
                directories.add(directory := parent_directory)
        name_pattern = re.compile(f"{self._name_pattern.pattern}({_COLLECTED_SUFFIX})?")
        for directory in directories:
            with contextlib.suppress(OSError):
                for name in filter(name_pattern.fullmatch, os.listdir(directory)):
                    if self._is_worker_core(path := os.path.join(directory, name)):
                        os.unlink(path)

    def _is_worker_core(self, path: str) -> bool:
        """Match the core `path` by session id or marker. A cleared environment or a truncated core has no marker."""
        try:
            if not _is_core(path):
                return False
            is_new = os.path.getmtime(path) >= self._start_time
            if is_new and self._session_id is not None and _read_session_id(path) == self._session_id:
                return True
        except OSError:
            return False
        return self._find_marker_offset(path) >= 0

    def collect_core(self, is_core_expected: bool, roots: tuple[str, ...] = ()) -> str | None:
        """Move this worker's newest core to `_destination_path` and return that path, or None. Delete older cores.

        Older cores come from death tests, for example. If `is_core_expected` and none is found, search `roots`.
        """
        paths = [
            path
            for directory in list(self._directory_mtimes)
            for path in self._list_worker_cores(directory, is_core_expected)
        ]
        if is_core_expected and not paths:
            paths = self._search_roots(roots)
        if not paths:
            return None
        with contextlib.suppress(OSError):
            # After its guest's core, QEMU may write a core of the emulator process.
            *older_paths, newest_path = sorted(
                paths, key=lambda path: (_is_from_qemu(path), os.path.getmtime(path))
            )
            for path in older_paths:
                os.unlink(path)
            self._last_core_directory = os.path.dirname(newest_path)
            # A rename is atomic. During a copy to another file system, the next crash could overwrite the file.
            renamed_path = f"{newest_path}.{os.getpid()}.taken"
            os.rename(newest_path, renamed_path)
            # QEMU creates its cores readable by everyone.
            os.chmod(renamed_path, 0o600)
            if _is_from_qemu(newest_path):
                _drop_empty_segments(renamed_path)
            return str(shutil.move(renamed_path, self._destination_path))
        return None

    def _search_roots(self, roots: tuple[str, ...]) -> list[str]:
        """Return the cores of a process that changed its working directory."""
        for root in roots:
            for directory in _walk_directories(root):
                if paths := self._list_worker_cores(directory, True):
                    return paths
        return []

    def _list_worker_cores(self, directory: str, ignores_mtime: bool) -> list[str]:
        try:
            mtime = os.stat(directory).st_mtime_ns
            if not ignores_mtime and mtime == self._directory_mtimes[directory]:
                return []
            if directory in self._directory_mtimes:
                self._directory_mtimes[directory] = mtime
            paths = [
                os.path.join(directory, name)
                for name in os.listdir(directory)
                if self._name_pattern.fullmatch(name)
            ]
        except OSError:
            return []
        return [path for path in paths if self._is_worker_core(path)]

    def _find_marker_offset(self, path: str) -> int:
        try:
            with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                return content.rfind(self._marker)
        except (OSError, ValueError):
            return -1

    def get_program_path(self, core_path: str) -> str:
        """Return the path of the executable that dumped `core_path`."""
        with open(core_path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            # The kernel's note of mapped files: a count, a page size, three words per file, then the file names.
            note_offset = content.find(b"ELIFCORE\0\0\0\0", 0, 1 << 24)
            if note_offset >= 0:
                word_format = "Q" if content[4] == 2 else "I"
                (file_count,) = struct.unpack_from(word_format, content, note_offset + 12)
                start_offset = note_offset + 12 + (2 + 3 * file_count) * struct.calcsize(word_format)
                return os.fsdecode(content[start_offset : content.find(b"\0", start_offset)])
            # QEMU writes no such note. The program's path follows the environment, at the top of the stack.
            start_offset = content.rfind(self._marker)
            stack_strings = content[start_offset : start_offset + (1 << 20)].partition(b"\0\0")[0]
        return os.path.join(self._last_core_directory, os.fsdecode(stack_strings.rpartition(b"\0")[2]))


def _walk_directories(root: str) -> Iterator[str]:
    """Yield `root` and its subdirectories, breadth first."""
    pending_directories = collections.deque([root])
    for _ in range(_MAX_SEARCHED_DIRECTORIES):
        if not pending_directories:
            return
        yield (directory := pending_directories.popleft())
        with contextlib.suppress(OSError), os.scandir(directory) as entries:
            pending_directories.extend(
                entry.path
                for entry in entries
                if entry.is_dir(follow_symlinks=False) and entry.name not in _SKIPPED_DIRECTORIES
            )


def _read_session_id(path: str) -> int | None:
    """Read pr_sid from the NT_PRSTATUS note, which precedes the memory segments."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            byte_order, word_size = "<" if content[5] == 1 else ">", 8 if content[4] == 2 else 4
            note_offset = content.find(
                struct.pack(f"{byte_order}I", _NT_PRSTATUS) + b"CORE\0\0\0\0", 0, 1 << 24
            )
            if note_offset < 0:
                return None
            # After the note's type and name: pr_info and pr_cursig, two signal masks, pr_pid, pr_ppid, pr_pgrp.
            return int(
                struct.unpack_from(f"{byte_order}i", content, note_offset + 12 + 16 + 2 * word_size + 12)[0]
            )
    except (ValueError, struct.error):
        return None


def _is_core(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            header_bytes = file.read(18)
    except OSError:
        return False
    return header_bytes.startswith(b"\x7fELF") and header_bytes[16:] in _ELF_CORE


def _is_from_qemu(path: str) -> bool:
    return bool(re.fullmatch(_QEMU_CORE, os.path.basename(path)))


def _drop_empty_segments(path: str) -> None:
    """Remove the code segments that QEMU lists without content. gdb would read zeros there, and find no symbols."""
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        byte_order = "<" if content[5] == 1 else ">"
        # The offset, entry size and count of the program header table; and the offset of p_filesz in an entry.
        header_format, size_format = ("32xQ14xHH", "32xQ") if content[4] == 2 else ("28xI10xHH", "16xI")
        table_offset, entry_size, entry_count = struct.unpack_from(byte_order + header_format, content)
        for entry_offset in range(table_offset, table_offset + entry_size * entry_count, entry_size):
            if struct.unpack_from(byte_order + size_format, content, entry_offset) == (0,):
                content[entry_offset : entry_offset + 4] = bytes(4)
