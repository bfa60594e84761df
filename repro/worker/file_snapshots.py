"""Snapshots of file metadata, for detecting the files that an attempt changed."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator

from . import temp_directories

BYTECODE_DIRECTORY = "__pycache__"
# Large directories that tests do not write to.
UNWRITTEN_DIRECTORY_NAMES = (".git", ".hg", ".repro", ".nox", ".tox", ".pixi", "node_modules", "CMakeFiles")

# Maps each path to its signature.
Snapshot = dict[str, list[int]]


def get_signature(path: str, follow_symlinks: bool = False) -> list[int]:
    """Return the stat fields that change when `path` is modified, or an empty list if `path` does not exist.

    A directory's signature is only its mode, so a file that was created and deleted again does not affect it.
    """
    try:
        status = os.stat(path, follow_symlinks=follow_symlinks)
    except (OSError, ValueError):
        return []
    if stat.S_ISDIR(status.st_mode):
        return [status.st_mode]
    return [status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def scan_tree(root: str, skip_bytecode: bool = True) -> Iterator[tuple[str, list[int]]]:
    """Yield the path and signature of `root` and of its descendants."""
    pending_paths = [root]
    while pending_paths:
        path = pending_paths.pop()
        signature = get_signature(path)
        if not signature:
            continue
        yield path, signature
        if stat.S_ISDIR(signature[0]):
            with contextlib.suppress(OSError):
                names = os.listdir(path)
                pending_paths += [
                    os.path.join(path, name)
                    for name in names
                    if not (skip_bytecode and name == BYTECODE_DIRECTORY)
                ]


def find_changed_paths(old_snapshot: Snapshot, new_snapshot: Snapshot) -> list[str]:
    """Return the paths that were added, removed or modified, except those below another such path."""
    changed_paths = {
        path
        for path in old_snapshot.keys() | new_snapshot.keys()
        if old_snapshot.get(path) != new_snapshot.get(path)
    }
    outermost_paths: list[str] = []
    for path in sorted(changed_paths, key=lambda path: path.split(os.sep)):
        if not outermost_paths or not is_within(path, outermost_paths[-1]):
            outermost_paths.append(path)
    return outermost_paths


def is_within(path: str, directory: str) -> bool:
    """Return whether `path` is `directory` or one of its descendants."""
    return path == directory or path.startswith(directory.rstrip(os.sep) + os.sep)


def remove_path(path: str) -> None:
    """Remove a file, a link or a directory tree. Links are not followed."""
    if os.path.isdir(path) and not os.path.islink(path):
        temp_directories.remove_tree(path)
    else:
        with contextlib.suppress(OSError):
            os.unlink(path)
