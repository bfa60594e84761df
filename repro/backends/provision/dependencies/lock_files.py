"""Converts a project's lock file to version constraints, with the tool that wrote it."""

from dataclasses import dataclass
from pathlib import Path

from repro.backends.provision.dependencies.tools import Tool, ToolError, read_existing_files
from repro.backends.provision.uv import run_uv
from repro.errors import InfrastructureError
from repro.project.environment_files import read_environment_file
from repro.project.requirements import RequirementsParser

_POETRY = Tool("poetry", ("poetry>=2.5.4,<3", "poetry-plugin-export>=1.10.2"))
_PDM = Tool("pdm", ("pdm>=2.30.1,<3",))
_LOCK_FILE_NAMES = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml", "Pipfile.lock")


@dataclass(frozen=True)
class LockedPackages:
    """The pinned requirement `lines` of a lock file. If `is_installed_whole`, they are more than constraints."""

    lines: tuple[str, ...]
    is_installed_whole: bool = False


def find_lock_file(root: Path, workspace_root: Path) -> Path | None:
    """Return the lock file of the project at `root`, or of its uv workspace, or None."""
    candidates = (*(root / name for name in _LOCK_FILE_NAMES), workspace_root / "uv.lock")
    return next((path for path in candidates if path.is_file()), None)


def read_lock_file(path: Path, root: Path, extras: list[str]) -> LockedPackages:
    """Return the packages that `path` locks for the project at `root`. `extras` decides between conflicting extras."""
    try:
        output = _export_lock_file(path, root, extras)
    except ToolError:
        # The tools refuse a lock file that is out of date, but its versions are still those that CI last used.
        output = None
    if output is None:
        lock_file = read_environment_file(path)
        return LockedPackages(lock_file.lines, not lock_file.is_constraints_only)
    parser = RequirementsParser(root)
    parser.add_lines([line for line in output.splitlines() if not line.startswith("--")], root)
    return LockedPackages(tuple(parser.lines))


def _export_lock_file(path: Path, root: Path, extras: list[str]) -> str | None:
    """Return the lock file's packages in pip's syntax, or None for a format that needs no tool."""
    if path.name == "uv.lock":
        return _export_uv_lock(root, extras)
    files = read_existing_files(root, "pyproject.toml", path.name)
    if path.name == "poetry.lock":
        options = ("--all-groups", "--all-extras", "--without-hashes", "--without-urls")
        return _POETRY.query_files(root, files, "export", *options)
    if path.name == "pdm.lock":
        return _PDM.query_files(root, files, "export", "--no-hashes", "--no-extras")
    return None


def _export_uv_lock(root: Path, extras: list[str]) -> str:
    # --no-config ignores `required-version`, which would reject repro's uv.
    command = ("export", "--no-config", "--frozen", "--no-hashes", "--no-annotate", "--no-emit-local")
    selections = (
        ("--all-packages", "--all-groups", "--all-extras"),
        ("--all-groups", *(f"--extra={name}" for name in extras)),
        tuple(f"--extra={name}" for name in extras),
    )
    for options in selections:
        try:
            return run_uv(root, "reading uv.lock", *command, *options)
        except InfrastructureError:
            # uv cannot export extras or groups that are declared to conflict.
            continue
    raise ToolError
