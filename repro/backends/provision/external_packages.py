"""Copies the workspace members and path dependencies that are outside the project's root to a build target."""

import os
import posixpath
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path

from repro.backends.provision.file_sync import add_project_files, build_manifest
from repro.backends.provision.steps import BuildStep
from repro.backends.provision.target import REPRO_DIRECTORY, BuildTarget
from repro.errors import UnavailableError
from repro.project.credential_files import is_credential_file
from repro.project.files import list_source_files
from repro.project.requirements import LocalPackage

# The files in a parent directory that a member's metadata may refer to.
_SHARED_FILE_PATTERNS = ("README*", "LICEN[SC]E*", "VERSION*")


def get_target_path(package: LocalPackage) -> str:
    """Return the path of `package` on a target, either absolute or relative to the project's copy."""
    if not package.is_external:
        return package.path
    parent_count = package.path.split("/").count("..")
    return posixpath.normpath(
        f"{REPRO_DIRECTORY}/external/{parent_count}/{'_/' * parent_count}{package.path}"
    )


def make_external_packages_step(root: Path, packages: Sequence[LocalPackage]) -> BuildStep | None:
    """Return the step that copies the external ones of `packages`, or None if there are none."""
    copies = [(root / package.path, get_target_path(package)) for package in packages if package.is_external]
    if not copies:
        return None
    # Each entry is a parent directory, its path on the target, and the manifest of the files to copy from it.
    entries = []
    for path, target_path in copies:
        parent_directory = Path(os.path.normpath(path)).parent
        manifest = build_manifest(parent_directory, _list_package_files(Path(os.path.normpath(path))))
        entries.append((parent_directory, posixpath.dirname(target_path), manifest))

    def copy_files(target: BuildTarget) -> None:
        with tempfile.TemporaryFile() as archive:
            with tarfile.open(fileobj=archive, mode="w") as tar:
                for directory, target_directory, manifest in entries:
                    add_project_files(tar, directory, list(manifest), f"{target_directory.lstrip('/')}/")
            target.extract_archive(archive)

    title = f"copying {', '.join(package.path for package in packages if package.is_external)}"
    return BuildStep(title, populate=copy_files, populate_key=repr([entry[1:] for entry in entries]))


def _list_package_files(path: Path) -> list[str]:
    """Return the files of the package directory or archive `path`, relative to its parent directory."""
    if path.is_file():
        return [path.name]
    if not path.is_dir():
        raise UnavailableError(f"the project depends on {path}, which does not exist")
    shared_paths = (match for pattern in _SHARED_FILE_PATTERNS for match in path.parent.glob(pattern))
    return [
        *(f"{path.name}/{name}" for name in list_source_files(path) if not is_credential_file(path, name)),
        *sorted(match.name for match in shared_paths if match.is_file()),
    ]
