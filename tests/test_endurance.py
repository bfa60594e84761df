"""SIGKILL and a full disk lose no recorded attempt, corrupt no history, and never count as a test failure."""

import random
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest
from harness import CommandResult, get_outcomes, wait_for_result

from repro.store.run_reader import read_run


def count_recorded_attempts(run_directory):
    records_path = run_directory / "run.jsonl"
    return records_path.read_bytes().count(b'{"kind": "attempt"') if records_path.exists() else 0


def test_run_resumes_with_exact_counts_after_50_random_kills(project):
    generator, finished_count, kill_count = random.Random(1), 0, 0
    arguments = ["matrix", "--command", "sleep 0.01", "-n", "40", "--resume"]
    start_time = time.monotonic()
    project.run_json(*arguments, "--out", "timed", "--no-history")
    run_duration = time.monotonic() - start_time
    while kill_count < 50:
        run_directory = project.root / f"run{finished_count}"
        previous_count = count_recorded_attempts(run_directory)
        process = project.start_repro(*arguments, "--out", run_directory)
        try:
            process.wait(generator.uniform(0.2, 1.1) * run_duration)
        except subprocess.TimeoutExpired:
            process.kill()
            kill_count += 1
        exit_code = wait_for_result(process).exit_code
        assert exit_code in (0, -9)
        assert previous_count <= count_recorded_attempts(run_directory) <= 40
        finished_count += exit_code == 0
    assert project.run_json(*arguments, "--out", f"run{finished_count}").exit_code == 0
    for index in range(finished_count + 1):
        (row,) = read_run(project.root / f"run{index}").rows
        assert dict(row.counts.outcome_counts) == {"passed": 40}
    with closing(sqlite3.connect(project.root / ".repro/history.sqlite")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert project.run_json("history").row["attempts"] == 40 * (finished_count + 1)


def run_on_small_disk(project, script):
    """Run `script` in a new mount namespace that has a 1 MiB tmpfs at disk/, and return its result."""
    (project.root / "disk").mkdir()
    prelude = (
        f'mount -t tmpfs -o size=1m none disk || exit 99; repro() {{ {sys.executable} -P -m repro "$@"; }}\n'
    )
    completed_process = subprocess.run(
        ["unshare", "-rm", "sh", "-c", prelude + script],
        cwd=project.root,
        env=project.env,
        capture_output=True,
        text=True,
    )
    if completed_process.returncode == 99 or "unshare" in completed_process.stderr:
        pytest.skip("mount namespaces are unavailable")
    assert "Traceback" not in completed_process.stderr
    return CommandResult(completed_process.returncode, completed_process.stdout, completed_process.stderr)


@pytest.mark.needs("unshare")
def test_run_on_a_full_disk_keeps_its_attempts_and_can_be_resumed(project):
    result = run_on_small_disk(
        project,
        """
        repro --command true -n 3 --history disk/h >/dev/null
        head -c 900k /dev/zero > disk/filler
        repro matrix --command true -n 2000 --out disk/run --history disk/h --json first.json >/dev/null; echo $? > code
        repro report disk/run --history disk/h --json second.json >/dev/null
        rm disk/filler
        repro matrix --resume disk/run --history disk/h >/dev/null
        repro history --history disk/h --json -
        """,
    )
    interrupted_result, report_result = (
        CommandResult(0, (project.root / name).read_text(), "") for name in ("first.json", "second.json")
    )
    assert (project.root / "code").read_text() == "3\n"
    assert "No space left" in interrupted_result.data["notes"][0]
    assert 0 < interrupted_result.row["attempts"] - 2 <= report_result.row["attempts"] < 2000
    assert (result.row["failures"], result.row["attempts"]) == (0, 2003)


@pytest.mark.needs("unshare")
def test_attempt_that_fails_on_a_full_disk_is_not_run(project):
    command = "'head -c 500k /dev/zero > $TMPDIR/data'"
    result = run_on_small_disk(
        project,
        f"head -c 900k /dev/zero > disk/filler; TMPDIR=$PWD/disk repro --command {command} -n 3 --json -",
    )
    assert (result.exit_code, get_outcomes(result.row), result.row["notes"]) == (
        3,
        {"not_run": 3},
        ["3 not run: the disk is full; free some space and rerun"],
    )
