"""Gives a build target's copy of the project its Git data, which is never stored in an image."""

import contextlib
import re
import shlex
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

from repro.backends.provision.target import WORK_DIRECTORY, BuildTarget
from repro.project.git import find_project_version
from repro.project.git_snapshot import is_repository_root, read_repository_states, write_snapshot
from repro.project.test_imports import read_test_modules
from repro.store.cache import acquire_file_lock, compute_content_key, get_cache_directory

# The variables that replace Git for the build backends that take a version from it.
_VERSION_VARIABLES = ("SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION", "PBR_VERSION")
_GIT_IN_BUILD = re.compile(
    rb"scm|vcs|version(eer|ingit)|dynamic.versioning|dunamai|pbr|git.version|[\"']git\b"
)
_GIT_IN_TEST = re.compile(rb"""["']git["' ]|^import git$""", re.MULTILINE)


def needs_git_program(root: Path) -> bool:
    """Return whether the project at `root` is a checkout whose Python build or tests appear to run git."""
    if not is_repository_root(root):
        return False
    build_paths = (root / name for name in ("pyproject.toml", "setup.py", "setup.cfg"))
    return any(_GIT_IN_BUILD.search(path.read_bytes()) for path in build_paths if path.is_file()) or any(
        map(_GIT_IN_TEST.search, read_test_modules(root))
    )


def get_version_variables(root: Path) -> dict[str, str]:
    """Return the variables that state the project's version, for a build that cannot run git."""
    return dict.fromkeys(_VERSION_VARIABLES, find_project_version(root))


def send_git_data(target: BuildTarget, root: Path) -> list[str]:
    """Copy a snapshot of the repository at `root`, and of each submodule, and return their paths on `target`."""
    states = list(read_repository_states(root))
    if not states:
        return []
    paths = [
        f"{WORK_DIRECTORY}/{(state.directory / '.git').relative_to(root).as_posix()}" for state in states
    ]
    root_key = compute_content_key("git", str(root))
    archive_path = get_cache_directory("copies") / f"git-{root_key}-{compute_content_key(repr(states))}.tar"

    def reset_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
        # git refuses a repository that another user owns.
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        member.mode = 0o755 if member.isdir() else 0o644
        return member

    with acquire_file_lock(root_key):
        if not archive_path.exists():
            for outdated_path in archive_path.parent.glob(f"git-{root_key}-*"):
                outdated_path.unlink()
            with tempfile.TemporaryDirectory(dir=archive_path.parent) as directory:
                partial_path = Path(directory, "archive")
                # The archive has the tracked credential files.
                partial_path.touch(mode=0o600)
                with tarfile.open(partial_path, "w") as tar:
                    for index, (state, path) in enumerate(zip(states, paths, strict=True)):
                        write_snapshot(state, Path(directory, str(index)).absolute())
                        tar.add(Path(directory, str(index)), path.lstrip("/"), filter=reset_owner)
                partial_path.replace(archive_path)
        with archive_path.open("rb") as archive:
            target.extract_archive(archive)
    return paths


@contextlib.contextmanager
def inject_git_data(target: BuildTarget, root: Path) -> Iterator[None]:
    """Give `target` the Git data of `root` for the duration of the context."""
    paths = send_git_data(target, root)
    yield
    if paths:
        target.check_script(shlex.join(["rm", "-rf", *paths]))
