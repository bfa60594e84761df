"""An adaptive timeout is a failure only for a process that is blocked or exceeds the default timeout."""

import json
import subprocess
import sys

import psutil
import pytest
from harness import SERIAL_FRESH, get_notes, get_outcomes

pytestmark = pytest.mark.needs("linux")
# The real timeouts, 30 s and 10 minutes, are scaled down.
LAUNCHER = """
import sys
from repro.cli import main
from repro.engine import timeouts
timeouts.MIN_HANG_CHECK_SECONDS, timeouts.DEFAULT_TIMEOUT_SECONDS = 1, {default_timeout}
timeouts.DURATION_MULTIPLIER = 0
sys.exit(main(sys.argv[1:]))
"""
IMPORTS = "import asyncio, os, signal, socket, subprocess, threading, time\n"


def run_with_short_timeouts(project, *arguments, default_timeout=120):
    argv = [
        sys.executable,
        "-P",
        "-c",
        LAUNCHER.format(default_timeout=default_timeout),
        *arguments,
        "--json",
        "-",
    ]
    process = subprocess.run(argv, cwd=project.root, env=project.env, capture_output=True, text=True)
    assert process.stdout, process.stderr
    (row,) = json.loads(process.stdout)["rows"]
    return row


@pytest.mark.parametrize(
    "body",
    [
        "time.sleep(2)",
        "threading.Event().wait(2)",
        "asyncio.run(asyncio.sleep(2))",
        "subprocess.run(['sleep', '2'], capture_output=True)",
        "signal.signal(signal.SIGALRM, lambda *_: None); signal.alarm(2); signal.pause()",
    ],
)
def test_slow_pass_is_not_a_failure(project, body):
    project.write_file("test_a.py", f"{IMPORTS}def test_a(): {body}")
    assert get_outcomes(run_with_short_timeouts(project, "test_a.py", "-n", "1")) == {"passed": 1}


@pytest.mark.parametrize(
    "body",
    [
        "threading.Event().wait()",
        "asyncio.run(asyncio.Event().wait())",
        "subprocess.run(['sleep', '1000'], capture_output=True)",
        "time.sleep(1000)",
    ],
)
def test_blocked_process_is_killed_before_the_default_timeout(project, body):
    project.write_file("test_a.py", f"{IMPORTS}def test_a(): {body}")
    row = run_with_short_timeouts(project, "test_a.py", "-n", "1", *SERIAL_FRESH)
    assert get_outcomes(row) == {"timed_out": 1}
    assert row["mean_seconds"] < 60


def test_process_is_killed_early_only_if_its_stack_matches_a_confirmed_hang(project):
    project.write_file(
        "test_a.py",
        IMPORTS
        + """
def test_a():
    with open("../calls", "a") as calls:
        calls.write("x")
    if os.path.getsize("../calls") == 2:
        time.sleep(2.5)
    else:
        while True: time.sleep(0.5)
""",
    )
    row = run_with_short_timeouts(
        project, "test_a.py", "-n", "3", *SERIAL_FRESH, "--out", "run", default_timeout=10
    )
    records = map(json.loads, (project.root / "run/run.jsonl").read_text().splitlines())
    attempts = [
        (record["outcome"], record["seconds"] >= 10) for record in records if record["kind"] == "attempt"
    ]
    assert attempts == [("timed_out", True), ("passed", False), ("timed_out", False)], row


def test_hanging_before_command_is_killed_and_the_attempt_is_not_run(project):
    result = project.run_json(
        "--command", "touch ran", "--before", "echo $$ > pid; exec sleep 1000", "--timeout", "1", "-n", "1"
    )
    assert (result.exit_code, get_outcomes(result.row)) == (3, {"not_run": 1})
    assert "hung in echo" in get_notes(result.row)
    assert not (project.root / "ran").exists()
    assert not psutil.pid_exists(int((project.root / "pid").read_text()))
