"""Stacks are read from core dumps, which are then deleted, unless --keep-dumps is given."""

import signal
import stat
import sys
from pathlib import Path

import pytest
from harness import SERIAL_FRESH, wait_for_result, wait_until

CORE_PATTERN = Path("/proc/sys/kernel/core_pattern")
pytestmark = [
    pytest.mark.needs("linux", "gdb"),
    pytest.mark.skipif(
        not CORE_PATTERN.exists() or CORE_PATTERN.read_text() != "core\n",
        reason="the kernel does not write cores to the working directory",
    ),
]
CRASH_COMMAND = "sh -c 'kill -SEGV $$'"
ONE_ATTEMPT = ("-n", "1", *SERIAL_FRESH)


def find_core_dumps(project):
    return [path for path in project.root.rglob("*core*") if path.is_file()]


def test_default_run_keeps_the_stack_and_no_dump(project):
    result = project.run_json("--command", f"exec {CRASH_COMMAND}", *ONE_ATTEMPT)
    assert "kill" in result.read_log().partition("--- stacks ---")[2]
    assert (result.group["dump"], find_core_dumps(project)) == (None, [])


def test_stored_dump_has_owner_only_permissions_before_and_after_merge(project):
    result = project.run_json(
        "--command", f"exec {CRASH_COMMAND}", *ONE_ATTEMPT, "--keep-dumps", "--out", "run"
    )
    dump_path = project.root / "run" / result.group["dump"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (dump_path, dump_path.parent)] == [0o600, 0o700]
    # Simulate the permissions of a downloaded run, or of a run written by an earlier version.
    dump_path.chmod(0o644)
    dump_path.parent.chmod(0o755)
    merged_dump_path = (
        project.root / "merged" / project.run_json("merge", "run", "--out", "merged").group["dump"]
    )
    assert [stat.S_IMODE(path.stat().st_mode) for path in (merged_dump_path, merged_dump_path.parent)] == [
        0o600,
        0o700,
    ]
    assert merged_dump_path.read_bytes() == dump_path.read_bytes()


def test_core_of_a_child_in_another_directory_is_removed(project):
    command = (
        f"mkdir -p a/.b; cd a; env -i {CRASH_COMMAND}; cd .b; {CRASH_COMMAND}; test -f core -a -f ../core"
    )
    assert project.run_json("--command", command, *ONE_ATTEMPT).exit_code == 0
    assert find_core_dumps(project) == []


def test_interrupt_during_a_dump_leaves_no_core(project):
    project.write_file("crash.py", "import os\nmemory = b'x' * 2**30\nos.abort()")
    process = project.start_repro("--command", f"exec {sys.executable} crash.py", *ONE_ATTEMPT)
    core_path = project.root / "core"
    wait_until(lambda: core_path.exists() and core_path.stat().st_size > 2**20)
    process.send_signal(signal.SIGTERM)
    assert (wait_for_result(process).exit_code, find_core_dumps(project)) == (130, [])


def test_preexisting_core_dump_is_preserved(project):
    project.run_shell(f"ulimit -c unlimited; {CRASH_COMMAND}; true")
    expected_content = (project.root / "core").read_bytes()
    assert project.run_json("--command", f"exec {CRASH_COMMAND}", *ONE_ATTEMPT).exit_code == 1
    assert (project.root / "core").read_bytes() == expected_content
