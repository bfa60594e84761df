"""Queries and exports a git checkout. git and the repository are both optional."""

import os
import re
import subprocess
from pathlib import Path

from repro.errors import UsageError

_SUBMODULE_MODE = "160000"


def run_git(directory: Path, *arguments: str) -> str | None:
    """Run git in `directory`, and return its output, or None if git fails or is not installed."""
    try:
        # Without --no-optional-locks, even `git status` rewrites the index.
        process = subprocess.run(
            ["git", "--no-optional-locks", *arguments], cwd=directory, capture_output=True
        )
    except FileNotFoundError:
        return None
    return os.fsdecode(process.stdout) if process.returncode == 0 else None


def describe_revision(root: Path) -> dict[str, object]:
    """Return the fingerprint entries for the current commit, and for uncommitted changes below `root`."""
    status_output = run_git(root, "status", "--porcelain=v2", "--branch", "--untracked-files=no", ".")
    if status_output is None:
        return {"commit": None}
    lines = status_output.splitlines()
    commit = lines[0].removeprefix("# branch.oid ")
    return {
        "commit": None if commit == "(initial)" else commit,
        "uncommitted_changes": any(not line.startswith("#") for line in lines),
    }


def find_project_version(root: Path) -> str:
    """Return the version in a source distribution's PKG-INFO or in the latest tag, or else 0.0.0."""
    metadata_path = root / "PKG-INFO"
    version_text = (
        metadata_path.read_text(errors="replace").partition("\nVersion:")[2]
        if metadata_path.is_file()
        else None
    )
    match = re.search(r"\d+(\.\d+)+", version_text or run_git(root, "describe", "--tags", "--abbrev=0") or "")
    return match[0] if match else "0.0.0"


def export_revision(root: Path, revision: str, directory: Path) -> Path:
    """Clone `revision` into `directory`, and return the project's root in the clone. A worktree would modify the repository."""
    commit = run_git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    repository_root = run_git(root, "rev-parse", "--show-toplevel")
    if commit is None or repository_root is None:
        raise UsageError(f"{revision} is not a git revision in {root}; `git log --oneline` lists the commits")
    _clone_commit(Path(repository_root.strip()), commit.strip(), directory)
    return directory / root.resolve().relative_to(Path(repository_root.strip()).resolve())


def _clone_commit(repository: Path, commit: str, directory: Path) -> None:
    run_git(repository, "clone", "--quiet", "--shared", "--no-checkout", ".", str(directory))
    if not directory.is_dir() or run_git(directory, "checkout", "--quiet", "--detach", commit) is None:
        raise UsageError(f"cannot check out {commit} of {repository}")
    for entry in (run_git(directory, "ls-files", "--stage", "-z") or "").split("\0"):
        details, _, path = entry.partition("\t")
        if details.startswith(_SUBMODULE_MODE) and (repository / path / ".git").exists():
            _clone_commit(repository / path, details.split()[1], directory / path)
