"""A workspace of overlay mounts, in the worker's own mount namespace. Paths are unchanged."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator

from . import temp_directories
from .file_snapshots import BYTECODE_DIRECTORY, UNWRITTEN_DIRECTORY_NAMES, Snapshot, is_within, scan_tree
from .namespaces import NEW_MOUNTS, call_libc, enter_namespaces

assert sys.platform == "linux"

_MS_REC, _MS_SLAVE, _MNT_DETACH = 0x4000, 0x80000, 2


def create_overlay_workspace(checkout: str, temp_root: str) -> OverlayWorkspace | None:
    """Mount overlays on `checkout` and, if possible, the home directory. Return None if that fails for `checkout`."""
    checkout, home_directory = os.path.realpath(checkout), os.path.realpath(os.path.expanduser("~"))
    candidates = [
        [home_directory] if is_within(checkout, home_directory) else [home_directory, checkout],
        [checkout],
    ]
    if os.getuid() != 0:
        if any(map(_is_unmapped, _list_checkout_paths(checkout))):
            return None
        if any(map(_is_unmapped, _list_home_paths(home_directory, checkout))):
            del candidates[0]
    for directories in candidates:
        is_suitable = all(_can_mount_overlay(directory, temp_root) for directory in directories)
        if is_suitable and _probe_mounts(directories, temp_root):
            return OverlayWorkspace(directories, temp_root)
    return None


def _is_unmapped(path: str) -> bool:
    """Return whether writing to or below `path` would fail, because a user namespace maps only one user and group."""
    try:
        status = os.lstat(path)
    except OSError:
        return False
    has_other_owner = (status.st_uid, status.st_gid) != (os.getuid(), os.getgid())
    return has_other_owner and (stat.S_ISDIR(status.st_mode) or os.access(path, os.W_OK))


def _list_checkout_paths(checkout: str) -> Iterator[str]:
    for parent_directory, directory_names, file_names in os.walk(checkout):
        if "pyvenv.cfg" in file_names or os.path.basename(parent_directory) in UNWRITTEN_DIRECTORY_NAMES:
            directory_names.clear()
        else:
            yield from (os.path.join(parent_directory, name) for name in (*directory_names, *file_names))


def _list_home_paths(home_directory: str, checkout: str) -> Iterator[str]:
    """The home directory is too large to walk, so yield only its entries and the checkout's ancestors."""
    with contextlib.suppress(OSError):
        yield from (entry.path for entry in os.scandir(home_directory))
    while is_within(checkout, home_directory) and checkout != home_directory:
        yield checkout
        checkout = os.path.dirname(checkout)


def _can_mount_overlay(directory: str, temp_root: str) -> bool:
    if not os.path.isdir(directory) or os.getuid() not in (0, os.stat(directory).st_uid):
        return False
    # An overlay hides the mounts below `directory`, and connections to Unix sockets there fail.
    with open("/proc/self/mountinfo", errors="replace") as mounts_file:
        paths = [line.split()[4].replace("\\040", " ") for line in mounts_file]
    with contextlib.suppress(OSError), open("/proc/net/unix", errors="replace") as sockets_file:
        paths += re.findall(r"(?m) (/.*)$", sockets_file.read())
    paths.append(os.path.realpath(temp_root))
    return not any(path != directory and is_within(path, directory) for path in paths)


def _probe_mounts(directories: list[str], temp_root: str) -> bool:
    """Return whether `directories` can be mounted. Uses a child, because a process cannot leave a user namespace."""
    child_pid = os.fork()
    if child_pid == 0:
        exit_code = 1
        try:
            OverlayWorkspace(directories, temp_root)
            exit_code = 0
        finally:
            os._exit(exit_code)
    return os.waitpid(child_pid, 0)[1] == 0


class OverlayWorkspace:
    """A Workspace that mounts an overlay on each of `directories`."""

    def __init__(self, directories: list[str], temp_root: str) -> None:
        self.directories = directories
        enter_namespaces(NEW_MOUNTS)
        # Otherwise the mounts would propagate to the parent mount namespace.
        call_libc("mount", None, b"/", None, _MS_REC | _MS_SLAVE, None)
        self._overlays = [_Overlay(directory, temp_root) for directory in directories]

    def map_path(self, path: str) -> str:
        return path

    def take_snapshot(self) -> Snapshot:
        return {
            path: signature
            for overlay in self._overlays
            for path, signature in overlay.take_snapshot().items()
        }

    def is_modified(self) -> bool:
        return bool(self.take_snapshot())

    def discard_changes(self) -> None:
        for overlay in self._overlays:
            if overlay.take_snapshot():
                overlay.remount_overlay()


class _Overlay:
    """One overlay mount."""

    def __init__(self, directory: str, temp_root: str) -> None:
        self._directory, self._temp_root = directory, temp_root
        self._lower_descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        self._upper_directory = self._create_upper_directory()
        self._mount_overlay()

    def _create_upper_directory(self) -> str:
        layer_directory = tempfile.mkdtemp(dir=self._temp_root)
        os.mkdir(os.path.join(layer_directory, "work"))
        upper_directory = os.path.join(layer_directory, "upper")
        os.mkdir(upper_directory)
        shutil.copymode(self._directory, upper_directory)
        return upper_directory

    def _mount_overlay(self) -> None:
        # Relative paths and a descriptor need no escaping. Without "volatile", each unmount syncs the disk.
        os.chdir(os.path.dirname(self._upper_directory))
        options = f"lowerdir=/proc/self/fd/{self._lower_descriptor},upperdir=upper,workdir=work,volatile"
        if os.getuid() == 0:
            # redirect_dir lets a test rename a directory of the checkout, but is incompatible with userxattr.
            options += ",redirect_dir=on"
        else:
            # The mount would succeed without extended attributes, and then fail to replace directories.
            os.setxattr("work", "user.repro", b"")
            options += ",userxattr"
        call_libc("mount", b"overlay", os.fsencode(self._directory), b"overlay", 0, options.encode())

    def take_snapshot(self) -> Snapshot:
        """Return the paths that were changed since the overlay was mounted."""
        entries = scan_tree(self._upper_directory)
        return {path: signature for path, signature in entries if not self._is_copied_up(path, signature[0])}

    def _is_copied_up(self, path: str, mode: int) -> bool:
        """Return whether `path` is an unchanged directory, which is in the upper layer only as a parent."""
        try:
            lower_status = os.lstat(
                os.path.relpath(path, self._upper_directory), dir_fd=self._lower_descriptor
            )
            is_same_directory = stat.S_ISDIR(mode) and mode == lower_status.st_mode
            return is_same_directory and not any(
                name.endswith(("overlay.opaque", "overlay.redirect")) for name in os.listxattr(path)
            )
        except OSError:
            return False

    def remount_overlay(self) -> None:
        """Discard the upper layer, except for bytecode, which each process would otherwise compile again."""
        call_libc("umount2", os.fsencode(self._directory), _MNT_DETACH)
        old_directory, self._upper_directory = self._upper_directory, self._create_upper_directory()
        for parent_directory, directory_names, _ in os.walk(old_directory):
            relative_path = os.path.relpath(parent_directory, old_directory)
            original_directory, preserved_directory = (
                os.path.join(root, relative_path) for root in (self._directory, self._upper_directory)
            )
            if not os.path.isdir(original_directory) or os.path.islink(os.path.normpath(original_directory)):
                directory_names.clear()
                continue
            os.makedirs(preserved_directory, exist_ok=True)
            if BYTECODE_DIRECTORY in directory_names:
                directory_names.remove(BYTECODE_DIRECTORY)
                os.rename(
                    os.path.join(parent_directory, BYTECODE_DIRECTORY),
                    os.path.join(preserved_directory, BYTECODE_DIRECTORY),
                )
            shutil.copymode(original_directory, preserved_directory)
        temp_directories.remove_tree(os.path.dirname(old_directory))
        self._mount_overlay()
