"""A container's copy of a checkout has the Git data that builds and tests read, and none of its credentials."""

import subprocess

import pytest
from harness import NATIVE, SERIAL_FRESH, get_notes, get_outcomes

from repro.project.git_snapshot import read_repository_states, write_snapshot

GIT = "git -c user.name=t -c user.email=t@example.invalid -c protocol.file.allow=always"
SECRET = "FakeToken0123456789"


@pytest.fixture
def checkout(project):
    project.write_file("deleted.txt", SECRET)
    project.commit_all()
    project.run_shell(f"{GIT} tag -am release v1.2.0; git rm -q deleted.txt")
    project.run_shell(f"git remote add origin https://user:{SECRET}@example.invalid/shop.git")
    project.run_shell(f"git config http.extraheader 'AUTHORIZATION: basic {SECRET}'")
    project.write_file("shop/__init__.py", "")
    project.commit_all()
    return project


@pytest.mark.parametrize("clone_options", ["", "--depth 1", "worktree"])
def test_snapshot_answers_like_the_repository(checkout, tmp_path, clone_options):
    checkout.run_shell(f"git init -q ../library && cd ../library && {GIT} commit -q --allow-empty -m a")
    checkout.run_shell(f"{GIT} submodule -q add {tmp_path}/library library")
    checkout.commit_all()
    if clone_options == "worktree":
        checkout.run_shell(
            f"git worktree add -q --detach ../source && cd ../source && {GIT} submodule -q update --init"
        )
    else:
        checkout.run_shell(f"{GIT} clone -q --recurse-submodules {clone_options} file://$PWD ../source")
    source, copy = tmp_path / "source", tmp_path / "copy"
    checkout.write_file("../source/shop/__init__.py", "edited = True")
    checkout.run_shell("cp -R ../source ../copy && rm -rf ../copy/.git ../copy/library/.git")
    for state in read_repository_states(source):
        write_snapshot(state, copy / state.directory.relative_to(source) / ".git")
    script = "git describe --always --dirty; git log --format=%H; git branch --show-current; git status -s; git diff"
    script += "; git submodule -q update --init; git -C library rev-parse HEAD"
    assert checkout.run_shell(f"set -e; cd {copy}; {script}") == checkout.run_shell(f"cd {source}; {script}")


def test_snapshot_has_no_credential_and_no_deleted_file(checkout, tmp_path):
    (state,) = read_repository_states(checkout.root)
    write_snapshot(state, tmp_path / "snapshot")
    objects = checkout.run_shell(
        f"git --git-dir={tmp_path}/snapshot cat-file --batch --batch-all-objects | strings"
    )
    assert "release" in objects
    assert SECRET not in objects
    config = (tmp_path / "snapshot/config").read_text()
    assert "https://example.invalid/shop.git" in config
    assert SECRET not in config


@pytest.mark.needs("docker")
def test_build_and_attempts_read_git_data_that_no_image_stores(checkout):
    checkout.write_file(
        "pyproject.toml",
        '[build-system]\nrequires = ["hatchling", "hatch-vcs"]\nbuild-backend = "hatchling.build"\n'
        '[project]\nname = "shop"\ndynamic = ["version"]\n[tool.hatch.version]\nsource = "vcs"',
    )
    checkout.write_file(
        "test_a.py",
        """
        import importlib.metadata, subprocess
        def test_a():
            assert importlib.metadata.version("shop").startswith("1.2.1.dev2+g")
            assert subprocess.check_output(["git", "describe", "--dirty=-dirty"]).startswith(b"v1.2.0-2-g")
            assert subprocess.check_output(["git", "status", "-suno"]) == b""
        """,
    )
    checkout.commit_all()
    result = checkout.run_json("test_a.py", "-p", NATIVE, "-n", "1", *SERIAL_FRESH)
    assert get_outcomes(result.row) == {"passed": 1}, get_notes(result.row) or result.read_log()
    command = ["docker", "run", "--rm", "--entrypoint=ls", result.get_fingerprint()["image"], "-A", "/work"]
    names = subprocess.check_output(command, text=True).split()
    assert "pyproject.toml" in names
    assert ".git" not in names
