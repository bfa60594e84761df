"""The nox sessions, `init`, usage errors, unavailable platforms, and progress output."""

import os
import pty
import subprocess
import sys

import pytest
from harness import REPOSITORY_ROOT, CommandResult, get_notes, get_outcomes


def run_nox(project, *arguments, cwd="."):
    completed_process = subprocess.run(
        [sys.executable, "-m", "nox", *arguments],
        cwd=project.root / cwd,
        env=project.env,
        capture_output=True,
        text=True,
    )
    return CommandResult(completed_process.returncode, completed_process.stdout, completed_process.stderr)


@pytest.mark.parametrize(
    ("test", "expected_code"), [("test_passes", 0), ("test_fails", 1), ("test_unknown", 2), ("test_skips", 3)]
)
def test_nox_session_preserves_exit_code_and_working_directory(project, test, expected_code):
    project.write_file(
        "sub/test_a.py",
        "import pytest\ndef test_passes(): pass\ndef test_fails(): assert 0\ndef test_skips(): pytest.skip()",
    )
    arguments = ("-f", REPOSITORY_ROOT / "noxfile.py", "-s", "repro", "--", f"test_a.py::{test}", "-n", "1")
    assert run_nox(project, *arguments, cwd="sub").exit_code == expected_code


@pytest.mark.parametrize("noxfile", [None, "import nox\n@nox.session\ndef mine(session): pass"])
def test_init_writes_a_working_matrix_and_session_once(project, noxfile):
    project.write_file("test_a.py", "def test_a(): assert 0")
    if noxfile:
        project.write_file("noxfile.py", noxfile)
    assert project.run_text("init").exit_code == 0
    noxfile_content = (project.root / "noxfile.py").read_text()
    assert noxfile_content.startswith(noxfile or "import nox")
    result = run_nox(project, "-s", "repro", "--", "test_a.py", "-p", "host", "-n", "1", "--json", "-")
    assert (result.exit_code, result.row["failures"]) == (1, 1)
    assert run_nox(project, "-s", "matrix", "--", "-p", "host", "-n", "1", "--json", "-").row["failures"] == 1
    project.run_text("init")
    assert (project.root / "noxfile.py").read_text() == noxfile_content


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["run"], "name a test"),
        (["x", "-n", "0"], "must be an integer"),
        (["x", "--timeout", "inf"], "a duration above zero"),
        (["x", "-p", "debian-12"], "OS/ARCH"),
        (["x", "-c", "hashsed=1"], "Did you mean 'hashseed'?"),
        (["x", "-c", "seed"], "NAME=VALUE"),
        (["x", "-m", "defualt"], "Did you mean 'default'?"),
        (["x", "--python", "no-such-python"], "not an interpreter"),
        (["x", "--runner-args", "'open"], "No closing quotation"),
        (["x", "--json", "."], "is a directory"),
        (["report", "."], "not a run directory"),
    ],
)
def test_usage_error_exits_with_2_and_names_the_cause(project, arguments, expected_message):
    result = project.run_text(*arguments)
    assert result.exit_code == 2
    assert expected_message in result.stderr


def test_without_docker_host_rows_run_and_container_rows_report_the_reason(project):
    env = {"DOCKER_HOST": f"unix://{project.root}/no.sock"}
    result = project.run_json("--command", "true", "-m", "default", "-n", "3", env=env)
    assert result.exit_code == 3
    assert [get_outcomes(row) for row in result.rows] == [{"passed": 3}, {"not_run": 3}, {"not_run": 3}]
    assert "is not running" in get_notes(result.rows[1])
    diagnostics = project.run_json("doctor", env=env).data["findings"]
    assert [diagnostic["is_ready"] for diagnostic in diagnostics[:2]] == [True, False]


@pytest.mark.needs("linux")
def test_unavailable_macos_platform_is_not_substituted(project):
    result = project.run_json("--command", "true", "-p", "macos/arm64")
    assert (result.exit_code, result.row["verdict"]) == (3, "no-evidence")


def test_environment_is_created_with_the_project_dependencies_and_cached(project):
    project.write_file(
        "pyproject.toml", '[project]\nname = "p"\nversion = "1"\ndependencies = ["six==1.16.0"]\n'
    )
    project.write_file("requirements-test.txt", "boltons")
    project.write_file("test_a.py", "import boltons, six\ndef test_a(): assert six.__version__ == '1.16.0'")
    env = {"VIRTUAL_ENV": "", "PATH": "/usr/bin:/bin", "REPRO_CACHE": str(project.root.parent / "cache")}
    first_result, second_result = (project.run_json("test_a.py", "-n", "1", env=env) for _ in range(2))
    assert (first_result.exit_code, second_result.exit_code) == (0, 0)
    assert "creating an environment" in first_result.stderr
    assert "creating an environment" not in second_result.stderr
    clean_result = project.run_json("clean", env=env | {"DOCKER_HOST": f"unix://{project.root}/no.sock"})
    assert clean_result.data["removed"] == {"cached folders": 1}


def test_progress_is_animated_in_a_terminal(project):
    master_fd, terminal_fd = pty.openpty()
    command = [sys.executable, "-m", "repro", "--command", "sleep 0.1", "-n", "10", "-j", "1"]
    with subprocess.Popen(
        command,
        cwd=project.root,
        env=project.env | {"TERM": "xterm"},
        stdout=subprocess.DEVNULL,
        stderr=terminal_fd,
    ):
        output = b""
        while b"/10" not in output:
            output += os.read(master_fd, 4096)
    assert b"\x1b[" in output
