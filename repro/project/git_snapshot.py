"""Writes the part of a Git repository that builds and tests read, without configuration, hooks or old files.

A snapshot has the commits and tags that lead to HEAD, and the files of HEAD only. It is enough for `git describe`,
`log`, `status`, `diff` and `ls-files`.
"""

import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from repro.errors import InfrastructureError
from repro.project.git import run_git

_SHA256_LENGTH = 64


@dataclass(frozen=True)
class RepositoryState:
    """What determines the snapshot of the repository at `directory`."""

    directory: Path
    commit: str
    # A full reference name, or "HEAD" if detached.
    branch: str
    shallow_commits: str
    # Lines of an object id and a tag's full name.
    tags: str
    origin_url: str


def is_repository_root(directory: Path) -> bool:
    """Return whether `directory` is the top level of a checkout."""
    return (directory / ".git").exists()


def read_repository_states(directory: Path) -> Iterator[RepositoryState]:
    """Yield the state of the repository whose top level is `directory`, if any, and those of its submodules."""
    arguments = ("rev-parse", "--git-path", "shallow", "HEAD", "--symbolic-full-name", "HEAD")
    output = run_git(directory, *arguments) if is_repository_root(directory) else None
    if output is None:
        return
    shallow_name, commit, branch = output.splitlines()
    shallow_path = directory / shallow_name
    tags = run_git(
        directory, "for-each-ref", "--merged=HEAD", "--format=%(objectname) %(refname)", "refs/tags"
    )
    origin_url = (run_git(directory, "config", "--get", "remote.origin.url") or "").strip()
    yield RepositoryState(
        directory,
        commit,
        branch,
        shallow_path.read_text() if shallow_path.is_file() else "",
        tags or "",
        # A token can be the user name, the password or part of the query.
        re.sub(r"(?<=://).*@|[?#].*", "", origin_url),
    )
    if (directory / ".gitmodules").is_file():
        entries = (
            run_git(directory, "config", "-z", "--file", ".gitmodules", "--get-regexp", r"\.path$") or ""
        )
        for entry in filter(None, entries.split("\0")):
            path = (directory / entry.partition("\n")[2]).resolve()
            if directory.resolve() in path.parents:
                yield from read_repository_states(directory / entry.partition("\n")[2])


def write_snapshot(state: RepositoryState, git_directory: Path) -> None:
    """Create `git_directory` with the snapshot for `state`."""

    def call_git(*arguments: str, stdin: bytes = b"") -> bytes:
        # A partial clone must not download the files that it lacks.
        env = {**os.environ, "GIT_INDEX_FILE": str(git_directory / "index"), "GIT_NO_LAZY_FETCH": "1"}
        settings = ("core.splitIndex", "core.sparseCheckout", "core.fsmonitor", "index.skipHash")
        options = [part for name in settings for part in ("-c", f"{name}=false")]
        process = subprocess.run(
            ["git", *options, *arguments],
            cwd=state.directory,
            env=env,
            input=stdin,
            capture_output=True,
        )
        if process.returncode:
            reason = process.stderr.decode(errors="replace").strip()
            raise InfrastructureError(f"`git {arguments[0]}` failed in {state.directory}: {reason}")
        return process.stdout

    pack_directory = git_directory / "objects/pack"
    pack_directory.mkdir(parents=True)
    (git_directory / "refs").mkdir()
    object_ids = call_git("rev-list", state.commit)
    object_ids += call_git("rev-list", "--objects", "--no-walk", "--missing=allow-any", state.commit)
    object_ids += "".join(f"{line.split()[0]}\n" for line in state.tags.splitlines()).encode()
    pack = call_git("pack-objects", "--quiet", "--window=0", "--stdout", stdin=object_ids)
    (pack_directory / "pack-snapshot.pack").write_bytes(pack)
    call_git("index-pack", str(pack_directory / "pack-snapshot.pack"))
    call_git("read-tree", state.commit)
    is_detached = state.branch == "HEAD"
    config = "[core]\nrepositoryformatversion = 1\nbare = false\n"
    config += "[extensions]\nobjectformat = sha256\n" if len(state.commit) == _SHA256_LENGTH else ""
    if state.origin_url:
        escaped_url = re.sub(r'["\\]', r"\\\g<0>", state.origin_url)
        config += f'[remote "origin"]\nurl = "{escaped_url}"\n'
    files = {
        "HEAD": f"{state.commit}\n" if is_detached else f"ref: {state.branch}\n",
        "packed-refs": ("" if is_detached else f"{state.commit} {state.branch}\n") + state.tags,
        "shallow": state.shallow_commits,
        "config": config,
    }
    for name, content in files.items():
        if content:
            (git_directory / name).write_bytes(os.fsencode(content))
