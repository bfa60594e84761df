"""Synchronizes a build target's copy of the project with the checkout, transferring only changed files."""

import functools
import hashlib
import json
import os
import stat
import tarfile
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from repro.backends.provision.target import REPRO_DIRECTORY, WORK_DIRECTORY, BuildTarget, add_files
from repro.errors import InfrastructureError

_MANIFEST_PATH = f"{REPRO_DIRECTORY}/checkout.json"

# File digests, by path relative to the project's root.
Manifest = Mapping[str, str]


def get_file_digest(path: Path) -> str:
    """Return a digest of a file's mode and content, or of a symbolic link's target."""
    try:
        stat_result = path.lstat()
        if stat.S_ISLNK(stat_result.st_mode):
            return f"link {path.readlink()}"
        return f"{_get_file_mode(stat_result):o} {_hash_file(path, (stat_result.st_size, stat_result.st_mtime_ns, stat_result.st_ctime_ns))}"
    except OSError as error:
        raise InfrastructureError(f"cannot read {path}: {error.strerror}") from error


@functools.cache
def _hash_file(path: Path, cache_key: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _get_file_mode(stat_result: os.stat_result) -> int:
    # Windows has no executable bit, and scripts must still run.
    return 0o755 if stat_result.st_mode & stat.S_IXUSR or os.name == "nt" else 0o644


def build_manifest(root: Path, paths: Iterable[str]) -> Manifest:
    """Return the manifest of `paths`, which are relative to `root`."""
    return {path: get_file_digest(root / path) for path in paths}


def sync_files(
    target: BuildTarget, root: Path, manifest: Manifest, extra_files: Mapping[str, bytes]
) -> list[str]:
    """Make the target's copy match `manifest`, and return the paths that were updated in an existing copy.

    `extra_files` are sent in the same archive, since each transfer costs 0.1 s.
    """
    previous_manifest = json.loads(target.read_file(_MANIFEST_PATH) or "{}")
    changed_paths = [path for path, digest in manifest.items() if previous_manifest.get(path) != digest]
    if removed_paths := [path for path in previous_manifest if path not in manifest]:
        remove_files(target, removed_paths)
    send_files(target, root, changed_paths, extra_files)
    return changed_paths if previous_manifest else []


def sync_build_inputs(target: BuildTarget, root: Path, manifest: Manifest) -> None:
    """Synchronize the files for an incremental build, and store `manifest` on the target."""
    # make compares modification times, and a changed file may be older than the last build.
    if changed_paths := sync_files(target, root, manifest, {_MANIFEST_PATH: json.dumps(manifest).encode()}):
        _run_command_per_path(target, changed_paths, '[ -L "$path" ] || touch -- "$path"')


def remove_files(target: BuildTarget, paths: Sequence[str]) -> None:
    """Delete `paths` from the target's copy, with the directories that become empty, which Python could import."""
    _run_command_per_path(target, paths, 'rm -f -- "$path"; rmdir -p -- "${path%/*}" 2>/dev/null || true')


def _run_command_per_path(target: BuildTarget, paths: Sequence[str], command: str) -> None:
    list_path = f"{REPRO_DIRECTORY}/paths"
    target.write_files({list_path: b"\0".join(map(os.fsencode, paths))})
    target.check_script(
        f"cd {WORK_DIRECTORY}; xargs -0 sh -c 'for path; do {command}; done' sh < {list_path}; rm {list_path}"
    )


def send_files(
    target: BuildTarget, root: Path, paths: Sequence[str], extra_files: Mapping[str, bytes]
) -> None:
    """Copy the project files `paths`, and `extra_files` by absolute path, to the target."""
    with tempfile.TemporaryFile() as archive:
        with tarfile.open(fileobj=archive, mode="w") as tar:
            directory = tarfile.TarInfo(WORK_DIRECTORY.lstrip("/"))
            directory.type, directory.mode = tarfile.DIRTYPE, 0o755
            tar.addfile(directory)
            add_project_files(tar, root, paths, f"{directory.name}/")
            add_files(tar, extra_files)
        target.extract_archive(archive)


def add_project_files(tar: tarfile.TarFile, root: Path, paths: Sequence[str], prefix: str = "") -> None:
    """Add the files `paths`, which are relative to `root`, to `tar`, with `prefix` before each name."""
    for path in paths:
        try:
            _add_project_file(tar, root / path, prefix + path)
        except OSError as error:
            raise InfrastructureError(f"cannot copy {root / path}: {error}") from error


def _add_project_file(tar: tarfile.TarFile, path: Path, name: str) -> None:
    stat_result, member = path.lstat(), tarfile.TarInfo(name)
    member.mtime, member.mode = int(stat_result.st_mtime), _get_file_mode(stat_result)
    if stat.S_ISLNK(stat_result.st_mode):
        # A link is never followed, since it may point to any file on this machine.
        member.type, member.linkname = tarfile.SYMTYPE, path.readlink().as_posix()
        tar.addfile(member)
        return
    member.size = stat_result.st_size
    with path.open("rb") as file:
        tar.addfile(member, file)
