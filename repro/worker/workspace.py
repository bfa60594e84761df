"""A worker's private view of the checkout. An attempt's writes are discarded before the next attempt."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import sys
from typing import TYPE_CHECKING, Protocol

from .file_snapshots import (
    UNWRITTEN_DIRECTORY_NAMES,
    Snapshot,
    find_changed_paths,
    is_within,
    remove_path,
    scan_tree,
)

if TYPE_CHECKING:
    from .messages import ProcessSpecFields

_LINKED_DIRECTORY_MARKERS = ("pyvenv.cfg", "conda-meta", "run.jsonl")
_MAX_COPIED_FILE_BYTES = 32 << 20
_MAX_LINKED_SIBLINGS = 1000


class Workspace(Protocol):
    """A view of the checkout whose changes can be discarded."""

    # The directories in which attempts' writes are private to this worker.
    directories: list[str]

    def map_path(self, path: str) -> str:
        """Return the location in the workspace of a path in the checkout. Other text is returned unchanged."""

    def take_snapshot(self) -> Snapshot:
        """Return a snapshot that changes whenever a file in the workspace is modified."""

    def is_modified(self) -> bool:
        """Return whether any file differs from the checkout."""

    def discard_changes(self) -> None:
        """Discard every change. The caller must enter its working directory again."""


def create_workspace(checkout: str, temp_root: str) -> Workspace | None:
    """Return an overlay mount of `checkout` if the system supports it, else a copy."""
    if sys.platform == "linux":
        from .overlay import create_overlay_workspace

        if workspace := create_overlay_workspace(checkout, temp_root):
            return workspace
    # The tests of an installed package have no checkout; their directory contains every installed library.
    return None if checkout.endswith("-packages") else CopiedWorkspace(checkout, temp_root)


def map_process_spec(spec: ProcessSpecFields, workspace: Workspace) -> ProcessSpecFields:
    """Return `spec` with its paths in the checkout replaced by their paths in `workspace`."""
    search_path = spec["env"].get("PYTHONPATH", os.environ.get("PYTHONPATH"))
    mapped_path = os.pathsep.join(map(workspace.map_path, (search_path or "").split(os.pathsep)))
    return {
        **spec,
        "cwd": workspace.map_path(spec["cwd"]),
        "argv": [workspace.map_path(argument) for argument in spec["argv"]],
        "env": {**spec["env"], **({"PYTHONPATH": mapped_path} if search_path else {})},
    }


class CopiedWorkspace:
    """A Workspace that is a copy of the checkout, with links in place of large files and environments."""

    def __init__(self, checkout: str, temp_root: str) -> None:
        self._checkout, self._temp_root = checkout, temp_root
        parent_directory = os.path.join(os.path.realpath(temp_root), "w")
        os.mkdir(parent_directory)
        self._root = os.path.join(parent_directory, os.path.basename(self._checkout) or "checkout")
        self.directories = [self._root]
        self._copy_tree(self._checkout, self._root)
        self._link_siblings(parent_directory)
        self._snapshot = self.take_snapshot()

    def _link_siblings(self, parent_directory: str) -> None:
        """Keep paths such as ../data valid."""
        with contextlib.suppress(OSError):
            for entry in list(os.scandir(os.path.dirname(self._checkout)))[:_MAX_LINKED_SIBLINGS]:
                if entry.path != self._checkout:
                    os.symlink(entry.path, os.path.join(parent_directory, entry.name))

    def _copy_tree(self, source: str, destination: str) -> None:
        # A file may be deleted during the copy, and an unreadable file would also be unreadable for the test.
        with contextlib.suppress(FileNotFoundError, PermissionError):
            status = os.lstat(source)
            is_directory = stat.S_ISDIR(status.st_mode)
            if source != self._checkout and self._is_linked(source, status):
                try:
                    os.symlink(source, destination, is_directory)
                    return
                except OSError:
                    # Windows allows symbolic links only in Developer Mode.
                    if is_directory:
                        return
            if is_directory or source == self._checkout:
                os.mkdir(destination)
                for name in os.listdir(source):
                    self._copy_tree(os.path.join(source, name), os.path.join(destination, name))
                shutil.copystat(source, destination)
            else:
                shutil.copy2(source, destination, follow_symlinks=False)

    def _is_linked(self, path: str, status: os.stat_result) -> bool:
        if not stat.S_ISDIR(status.st_mode):
            is_special = not stat.S_ISREG(status.st_mode) and not stat.S_ISLNK(status.st_mode)
            return is_special or status.st_size > _MAX_COPIED_FILE_BYTES
        return (
            os.path.basename(path) in UNWRITTEN_DIRECTORY_NAMES
            or is_within(self._temp_root, path)
            or any(os.path.exists(os.path.join(path, marker)) for marker in _LINKED_DIRECTORY_MARKERS)
        )

    def map_path(self, path: str) -> str:
        return map_into_copy(path, self._checkout, self._root)

    def take_snapshot(self) -> Snapshot:
        return dict(scan_tree(self._root))

    def is_modified(self) -> bool:
        return self.take_snapshot() != self._snapshot

    def discard_changes(self) -> None:
        changed_paths = find_changed_paths(self._snapshot, self.take_snapshot())
        for path in changed_paths:
            remove_path(path)
            if path in self._snapshot:
                self._copy_tree(self._checkout + path[len(self._root) :], path)
        if changed_paths:
            self._snapshot = self.take_snapshot()


def map_into_copy(path: str, checkout: str, copy_root: str) -> str:
    """Return the counterpart of `path` in `copy_root`, if it is in `checkout` and was copied rather than linked."""
    normalized_path = os.path.normpath(path)
    if not is_within(normalized_path, checkout):
        return path
    mapped_path = copy_root + normalized_path[len(checkout) :]
    return (
        mapped_path
        if os.path.exists(mapped_path) and is_within(os.path.realpath(mapped_path), copy_root)
        else path
    )
