"""Detects the files that host attempts change in the checkout."""

import contextlib
import os
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from repro.project.files import scan_files
from repro.text import format_truncated_list

_MAX_PATHS_SHOWN = 10


class FileChangeDetector:
    """Detects changes below `root` from the time of its construction."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._start_time_ns = time.time_ns()
        self._initial_paths: set[str] = set()
        # The initial state is needed only to detect removals, so the scan can overlap the first process start.
        self._scan_thread = threading.Thread(
            target=lambda: self._initial_paths.update(path for path, _ in scan_files(root)), daemon=True
        )
        self._scan_thread.start()

    def describe_changes(
        self, ignored_directory: Path, build_intervals: Sequence[tuple[int, int]]
    ) -> str | None:
        """Return a note on the changed files, or None. Changes during `build_intervals`, in nanoseconds, are ignored."""
        self._scan_thread.join()
        current_paths, changed_paths = set(), set()
        for path, entry in scan_files(self._root):
            current_paths.add(path)
            with contextlib.suppress(OSError):
                stat_result = entry.stat(follow_symlinks=False)
                change_time_ns = max(
                    stat_result.st_mtime_ns if os.name == "nt" else 0, stat_result.st_ctime_ns
                )
                is_build_output = any(
                    start_time_ns <= change_time_ns <= end_time_ns
                    for start_time_ns, end_time_ns in build_intervals
                )
                if (
                    change_time_ns >= self._start_time_ns
                    and not is_build_output
                    and not _is_standard_stream(stat_result)
                ):
                    changed_paths.add(path)
        changed_paths |= {f"{path} (removed)" for path in self._initial_paths - current_paths}
        names = sorted(
            name
            for name in changed_paths
            if not (self._root / name).is_relative_to(ignored_directory.absolute())
        )
        if not names:
            return None
        return f"Files in the checkout changed while host attempts ran: {format_truncated_list(names, _MAX_PATHS_SHOWN)}"


def _is_standard_stream(stat_result: os.stat_result) -> bool:
    return any(os.path.samestat(stat_result, os.fstat(fd)) for fd in (1, 2))
