"""Lists a project's source files, excluding the host's environments and build artifacts."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from repro.project.credential_files import is_credential_file, is_test_key
from repro.project.git import run_git

# A copy on a Dask node has no .git, so this file lists the sources that the client selected.
SOURCE_LIST_PATH = ".repro/sources.json"
_TOOL_DIRECTORIES = {".git", ".hg", ".svn", ".repro", ".nox", ".tox", ".pixi", "node_modules"}
_TOOL_DIRECTORIES |= {".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache", "__pycache__"}
# These identify a virtual environment, a conda environment and a run directory.
_NOT_SOURCE_MARKERS = ("pyvenv.cfg", "conda-meta", "run.jsonl")
_CMAKE_BUILD_MARKER = "CMakeCache.txt"
# ELF, three forms of Mach-O, a static library, and PE.
_BINARY_MAGIC_NUMBERS = (
    b"\x7fELF",
    b"\xcf\xfa\xed\xfe",
    b"\xce\xfa\xed\xfe",
    b"\xca\xfe\xba\xbe\0\0\0",
    b"!<arch>",
    b"MZ\x90\0",
)


def scan_files(
    root: Path, markers: tuple[str, ...] = _NOT_SOURCE_MARKERS
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield the relative path and entry of each file and link below `root`, except in directories with one of `markers`."""
    pending_directories = [(str(root), "")]
    while pending_directories:
        directory, prefix = pending_directories.pop()
        try:
            entries = list(os.scandir(directory))
        except OSError:
            continue
        if prefix and any(entry.name in markers for entry in entries):
            continue
        for entry in entries:
            if entry.name in _TOOL_DIRECTORIES:
                continue
            if entry.is_dir(follow_symlinks=False):
                pending_directories.append((entry.path, f"{prefix}{entry.name}/"))
            elif entry.is_file(follow_symlinks=False) or entry.is_symlink():
                yield prefix + entry.name, entry


def list_files(root: Path) -> list[str]:
    """Return the sorted relative paths of the files below `root`, excluding environment, tool and run directories."""
    return sorted(path for path, _ in scan_files(root))


class ProjectFiles(NamedTuple):
    """The files of a project that are copied to other systems, and the omitted credential files."""

    # Tracked files that exist, and untracked files that git does not ignore.
    sources: list[str]
    # Untracked files that are omitted, because they contain this machine's credentials.
    untracked_credentials: list[str]


def list_source_files(root: Path) -> list[str]:
    """Return the files that are copied to a container or a Dask node."""
    return list_project_files(root).sources


def list_project_files(root: Path) -> ProjectFiles:
    """Return the source files of the project at `root`, and the credential files that are omitted."""
    scanned_paths = {path for path, _ in scan_files(root, (*_NOT_SOURCE_MARKERS, _CMAKE_BUILD_MARKER))}
    if (root / SOURCE_LIST_PATH).is_file():
        tracked_paths, untracked_paths = set(json.loads((root / SOURCE_LIST_PATH).read_bytes())), set[str]()
    else:
        tracked_paths, untracked_paths = _list_git_files(root)
    if not tracked_paths and not untracked_paths:
        # The project is not in a repository, or an enclosing repository ignores it.
        untracked_paths = scanned_paths
    untracked_paths = {
        path for path in untracked_paths & scanned_paths if not _is_build_artifact(root / path)
    }
    credential_paths = {
        path for path in untracked_paths if is_credential_file(root, path) and not is_test_key(path)
    }
    existing_paths = {path for path in tracked_paths if (root / path).is_file() or (root / path).is_symlink()}
    return ProjectFiles(
        sorted(existing_paths | (untracked_paths - credential_paths)), sorted(credential_paths)
    )


def describe_omitted_files(project_files: ProjectFiles) -> tuple[str, ...]:
    """Return the notes for a row that runs on a copy of the project."""
    if not project_files.untracked_credentials:
        return ()
    names = ", ".join(project_files.untracked_credentials[:10])
    return (
        f"Untracked credential files were not copied: {names}. Pass the values that tests need with pass-env.",
    )


def _list_git_files(root: Path) -> tuple[set[str], set[str]]:
    """Return the tracked files, and the untracked files that are not ignored."""

    def list_paths(*options: str) -> set[str]:
        return set((run_git(root, "ls-files", "-z", *options) or "").split("\0")) - {""}

    tracked_paths, untracked_paths = list_paths("--cached"), list_paths("--others", "--exclude-standard")
    # git lists a submodule or a nested repository as a single entry.
    for name in [
        name
        for name in tracked_paths | untracked_paths
        if (root / name / ".git").exists() and not (root / name).is_symlink()
    ]:
        nested_tracked_paths, nested_untracked_paths = _list_git_files(root / name)
        tracked_paths |= {f"{name.rstrip('/')}/{path}" for path in nested_tracked_paths}
        untracked_paths |= {f"{name.rstrip('/')}/{path}" for path in nested_untracked_paths}
    return tracked_paths, untracked_paths


def _is_build_artifact(path: Path) -> bool:
    if path.is_symlink():
        return False
    if path.suffix == ".pyc":
        return True
    try:
        with path.open("rb") as file:
            return file.read(8).startswith(_BINARY_MAGIC_NUMBERS)
    except OSError:
        return True
