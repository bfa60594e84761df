"""Forking and concurrency must not cause or hide a failure, or bias its rate."""

import json
import os
import re
import socket
from collections import Counter
from pathlib import Path

import pytest
from harness import SERIAL_FRESH, get_notes, get_outcomes


def test_failure_on_every_fifth_call_is_measured_as_20_in_100(project):
    project.write_file(
        "test_a.py",
        """
        import fcntl, os

        def test_a():
            with open("../calls", "a") as calls:
                fcntl.flock(calls, fcntl.LOCK_EX)
                calls.write("x")
                calls.flush()
                assert os.fstat(calls.fileno()).st_size % 5
        """,
    )
    row = project.run_json("test_a.py").row
    assert (row["failures"], row["attempts"], row["verdict"]) == (20, 100, "flaky")
    assert row["starts"] >= 20
    assert row["checks"]["attempts"] > 0


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@pytest.mark.parametrize(
    "body",
    [
        "with socket.create_server(('127.0.0.1', {port})): time.sleep(0.1)",
        "os.mkdir('../lock'); time.sleep(0.1); os.rmdir('../lock')",
    ],
    ids=["port", "file"],
)
def test_collisions_between_concurrent_attempts_are_excluded_from_the_rate(project, body):
    project.write_file(
        "test_a.py", f"import os, socket, time\ndef test_a():\n    {body.format(port=find_free_port())}"
    )
    result = project.run_json("test_a.py", "-n", "30", "-j", "2", "--isolation", "fork")
    assert (result.exit_code, result.row["failures"], result.row["attempts"]) == (0, 0, 30)
    assert "repro's execution mode caused it" in get_notes(result.row)


def test_failure_caused_by_forking_is_excluded_from_the_rate(project):
    project.write_file("test_a.py", "import os\nPID = os.getpid()\ndef test_a(): assert os.getpid() == PID")
    result = project.run_json("test_a.py", "-n", "12", "-j", "1", "--isolation", "fork")
    assert (result.exit_code, result.row["attempts"], result.row["forked"]) == (0, 12, 0)


def test_attempt_inherits_no_state_from_earlier_attempts(project):
    project.write_file(
        "test_a.py",
        """
        import os, tempfile
        temp_files = []

        def test_a(cache):
            assert not temp_files and not os.listdir(tempfile.gettempdir()) and not cache.get("k", 0)
            temp_files.append(tempfile.mkstemp())
            cache.set("k", 1)
        """,
    )
    result = project.run_json("test_a.py", "-n", "6", "-j", "1", "--isolation", "fork")
    assert (result.exit_code, result.row["forked"], result.row["set_aside"]) == (0, 5, 0)


@pytest.mark.parametrize(
    ("source", "isolation"),
    [
        ("import random\ndef test_a(): assert random.random() < 0.5", "fork"),
        ("import numpy.random\ndef test_a(): assert numpy.random.rand() < 0.5", "fork"),
        ("def test_a(): assert hash('a') % 2", "auto"),
        ("import random\nRANDOM_VALUE = random.random()\ndef test_a(): assert RANDOM_VALUE < 0.5", "auto"),
    ],
    ids=["random", "numpy", "hash", "import"],
)
def test_random_values_vary_between_attempts_and_can_be_replayed(project, source, isolation):
    project.write_file("test_a.py", source)
    result = project.run_json("test_a.py", "-n", "22", "-j", "1", "--isolation", isolation)
    assert result.row["verdict"] == "flaky"
    assert (
        project.run_printed_command(result.group["command"], "-n 5", *SERIAL_FRESH).row["verdict"]
        == "failed-every-time"
    )


def test_failures_clustered_by_process_start_count_once_per_start(project):
    project.write_file("test_a.py", "def test_a(): assert hash('a') % 2")
    row = project.run_json("test_a.py", "-n", "40").row
    assert row["starts"] == row["attempts"] == 40
    assert "cluster" in get_notes(row)


@pytest.mark.needs("linux")
def test_pages_are_copied_in_advance_with_their_original_content(project):
    project.write_file(
        "test_a.py",
        """
        import ctypes, resource
        MEMORY = bytearray(b"a") * (400 * resource.getpagesize())

        def test_a():
            initial_count = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            assert MEMORY.count(b"a") == len(MEMORY)
            ctypes.memset((ctypes.c_char * len(MEMORY)).from_buffer(MEMORY), 0, len(MEMORY))
            with open("../faults", "a") as faults:
                print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - initial_count, file=faults)
        """,
    )
    faults_path = project.write_file("../faults", "")
    row = project.run_json("test_a.py", "-n", "8", "-j", "1", "--isolation", "fork").row
    assert (get_outcomes(row), row["forked"]) == ({"passed": 8}, 7)
    fault_counts = list(map(int, faults_path.read_text().split()))
    kernel_version = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    if kernel_version >= (6, 13) and "Seccomp:\t0" in Path("/proc/self/status").read_text():
        assert fault_counts[6] < 200 < fault_counts[0]


@pytest.mark.needs("linux")
def test_worker_takes_at_most_half_the_attempts_of_a_later_process_start(project):
    project.write_file(
        "test_a.py",
        """
        import ctypes, os, time
        # Through ctypes, repro cannot detect the side effect. The second start waits for 29 attempts of the first.
        if ctypes.CDLL(None).mkdir(b"../started", 0o700) != 0:
            while os.path.getsize("../calls") < 29:
                time.sleep(0.05)

        def test_a():
            with open("../calls", "a") as calls:
                calls.write("x")
        """,
    )
    project.write_file("../calls", "")
    arguments = ("-n", "40", "-j", "2", "--isolation", "fork", "--budget", "200", "--out", "run")
    assert get_outcomes(project.run_json("test_a.py", *arguments).row) == {"passed": 40}
    records = map(json.loads, (project.root / "run/run.jsonl").read_text().splitlines())
    counts_by_start = Counter(record["start"] for record in records if record["kind"] == "attempt")
    assert sorted(counts_by_start.values()) == [10, 30]


def test_project_seed_is_preserved_and_noted(project):
    project.write_file(
        "test_a.py",
        "import random\nrandom.seed(1)\ndef test_a(): assert random.random() == 0.13436424411240122",
    )
    result = project.run_json("test_a.py", "-n", "4", "-j", "1", "--isolation", "fork")
    assert (result.exit_code, result.row["set_aside"]) == (0, 0)
    assert "seeds random" in get_notes(result.row)


def test_no_variable_is_pinned_without_a_note(project):
    project.write_file(
        "test_a.py",
        "import os\ndef test_a(): assert not {'PYTHONHASHSEED', 'OMP_NUM_THREADS'} & set(os.environ)",
    )
    project.env.pop("OMP_NUM_THREADS", None)
    assert project.run_json("test_a.py", "-n", "1").exit_code == 0
    assert "same hash seed" in get_notes(
        project.run_json("test_a.py", "-n", "1", env={"PYTHONHASHSEED": "1"}).row
    )


def test_thread_started_on_import_disables_forking(project):
    project.write_file(
        "test_a.py",
        """
        import threading, time
        helper = threading.Thread(target=time.sleep, args=(100,), daemon=True, name="helper")
        helper.start()

        def test_a():
            assert helper.is_alive()
        """,
    )
    result = project.run_json("test_a.py", "-n", "4", "--isolation", "fork")
    assert (result.exit_code, result.row["forked"], result.row["attempts"]) == (0, 0, 4)
    assert "starts a thread (helper)" in get_notes(result.row)


def test_passing_row_has_upper_bounds_per_attempt_and_per_process_start(project):
    project.write_file("test_a.py", "def test_a(): pass")
    row = project.run_json("test_a.py", "-n", "299").row
    assert (row["verdict"], row["starts"]) == ("not-reproduced", 20)
    assert row["interval"] == pytest.approx([0, 0.00997], abs=1e-5)
    assert row["bound_per_start"] == pytest.approx(0.139, abs=1e-3)


@pytest.mark.needs("linux")
def test_attempts_of_a_multithreaded_test_do_not_overlap(project):
    project.write_file(
        "test_a.py",
        """
        import hashlib, os, time
        from concurrent.futures import ThreadPoolExecutor
        pools = []

        def test_a():
            os.mkdir("../running")
            cpu_count = len(os.sched_getaffinity(0))
            pools.append(ThreadPoolExecutor(cpu_count))
            list(pools[0].map(hashlib.sha256, [bytes(20_000_000)] * cpu_count))
            time.sleep(0.1)
            os.rmdir("../running")
        """,
    )
    result = project.run_json("test_a.py", "-n", "12", "--isolation", "fork")
    assert (result.exit_code, result.row["set_aside"]) == (0, 0)


@pytest.mark.needs("linux")
def test_hang_in_the_fork_safety_check_is_not_a_test_failure(project):
    project.write_file(
        "test_a.py",
        """
        import ctypes, os, signal
        libc = ctypes.CDLL(None)
        libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)
        def hang_in_the_second_start():
            with open("starts", "a") as starts:
                starts.write("x")
            if os.path.getsize("starts") == 2:
                # This alarm expires before the alarm that repro sets.
                signal.alarm(1)
                libc.pause()
        os.register_at_fork(before=hang_in_the_second_start)
        def test_a(): pass
        """,
    )
    assert get_outcomes(project.run_json("test_a.py", "-n", "3", "-j", "1").row) == {"passed": 3}
    # One process collects the tests, one hangs, and three run the attempts.
    assert (project.root / "starts").read_text() == "xxxxx"
