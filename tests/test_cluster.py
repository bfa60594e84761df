"""`--scheduler`, on a real Dask scheduler with two worker processes on loopback."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from harness import FOREIGN, Project, get_notes, get_outcomes, is_running, wait_for_result, wait_until

pytestmark = pytest.mark.xdist_group("dask")
SECRET = "tok-51c3e7aa90b2d4f6"


@contextlib.contextmanager
def start_cluster(directory, worker_count=2, protocol="tcp", env=None):
    """Yield the address of a new cluster, and its processes: the scheduler, then each worker's nanny."""
    cluster_project = Project(directory / "cluster")
    env = cluster_project.env | {
        "WORKER_TOKEN": SECRET,
        "REPRO_CACHE": str(cluster_project.root / "cache"),
        **(env or {}),
    }
    options = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--protocol",
        protocol,
    ]
    scheduler_file, processes = cluster_project.root / "scheduler.json", []

    def start_process(name, *arguments):
        with (cluster_project.root / f"{name}.log").open("w") as log_file:
            command = [
                sys.executable,
                "-m",
                f"distributed.cli.dask_{name.rstrip('01')}",
                *options,
                "--scheduler-file",
                scheduler_file,
                *arguments,
            ]
            processes.append(
                subprocess.Popen(command, cwd=cluster_project.root, env=env, stdout=log_file, stderr=log_file)
            )

    try:
        start_process("scheduler", "--port", "0")
        for index in range(worker_count):
            start_process(f"worker{index}", "--nthreads", "1")
        for index in range(worker_count):
            wait_until(lambda: "Registered to" in (cluster_project.root / f"worker{index}.log").read_text())  # noqa: B023
        yield json.loads(scheduler_file.read_text())["address"], processes
    finally:
        for process in processes:
            with contextlib.suppress(psutil.Error):
                for descendant in (
                    psutil.Process(process.pid),
                    *psutil.Process(process.pid).children(recursive=True),
                ):
                    descendant.kill()
            process.wait()


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with start_cluster(tmp_path_factory.mktemp("dask")) as (address, _):
        yield address


def test_nodes_run_project_copies_without_dask_variables_and_mask_their_secrets(project, address):
    project.write_file(
        "tests/test_a.py",
        f"""
        import os
        def test_unpinned():
            open({str(project.root / "directories")!r}, "a").write(os.getcwd() + "\\n")
            assert not {{"OMP_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_"}} & set(os.environ)
            assert os.environ.get("PYTHONHASHSEED") != "6640"
        def test_fails(): assert not os.environ["WORKER_TOKEN"]
        """,
    )
    result = project.run_json("tests", "-n", "4", "--scheduler", address, "--out", "out")
    assert [get_outcomes(row) for row in result.rows] == [{"passed": 4}, {"failed": 4}]
    directories = set((project.root / "directories").read_text().split())
    assert len(directories - {str(project.root)}) == 2
    assert not any(Path(directory).exists() for directory in directories)
    assert "51c3e7aa" not in result.read_log() + result.stdout


def test_row_without_a_matching_node_is_not_run(project, address):
    result = project.run_json(
        "--command", "true", "-p", "host", "-p", FOREIGN, "-n", "3", "--scheduler", address
    )
    assert (result.exit_code, [get_outcomes(row) for row in result.rows]) == (
        3,
        [{"passed": 3}, {"not_run": 3}],
    )
    assert "no Dask worker is linux/" in get_notes(result.rows[1])


def test_budget_cancels_a_hang_and_killed_client_leaves_no_process(project, address):
    pid_file = project.root / "pids"
    arguments = ("--command", f"echo $$ >> {pid_file}; exec sleep 1000", "-n", "1", "--scheduler", address)
    assert "it may hang" in get_notes(project.run_json(*arguments, "--budget", "3").row)
    process = project.start_repro(*arguments)
    wait_until(lambda: len(pid_file.read_text().split()) == 2)
    assert not [
        connection
        for connection in psutil.Process(process.pid).net_connections()
        if connection.status == "LISTEN"
    ]
    process.kill()
    wait_for_result(process)
    wait_until(lambda: not any(is_running(int(pid)) for pid in pid_file.read_text().split()), 30)


def test_attempt_count_is_exact_after_a_node_is_killed(project, tmp_path):
    call_log = project.root / "calls"
    with start_cluster(tmp_path) as (address, (_, nanny, _)):
        # Each attempt fails with a unique message.
        command = f"echo >> {call_log}; sleep 0.05; echo error $$-$PPID; exit 1"
        process = project.start_repro(
            "--command", command, "-n", "80", "--scheduler", address, "--out", "out", "--json", "-"
        )
        wait_until(lambda: call_log.exists() and len(call_log.read_text()) > 15)
        for node_process in (psutil.Process(nanny.pid), *psutil.Process(nanny.pid).children()):
            node_process.kill()
        result = wait_for_result(process)
    assert get_outcomes(result.row) == {"failed": 80}
    records = map(json.loads, (project.root / "out/run.jsonl").read_text().splitlines())
    assert (
        len({record["message"] for record in records if record["kind"] == "attempt" and "role" not in record})
        == 80
    )
    assert "was lost" in get_notes(result.row)


def start_run_until_hang(project, address, attempt_count):
    """Start a run whose 5th attempt is the only failure and whose 6th hangs, in the middle of a batch."""
    call_log = project.root / "calls"
    project.write_file(
        "test_a.py",
        f"""
        import time
        def test_a():
            with open({str(call_log)!r}, "a") as file:
                file.write("x")
                call_count = file.tell()
            assert call_count != 5
            time.sleep(1000 if call_count == 6 else 0)
        """,
    )
    options = ("-n", attempt_count, "-j", "1", "--isolation", "fork", "--scheduler", address)
    process = project.start_repro("test_a.py", *options, "--out", "out", "--json", "-")
    records_path = project.root / "out/run.jsonl"
    wait_until(lambda: call_log.exists() and len(call_log.read_text()) == 6)
    wait_until(lambda: records_path.read_text().count('"kind": "attempt"') == 5, 10)
    return process


def test_interrupt_keeps_the_finished_attempts_of_a_batch(project, address):
    process = start_run_until_hang(project, address, 50)
    process.terminate()
    result = wait_for_result(process)
    assert (result.exit_code, get_outcomes(result.row)) == (130, {"passed": 4, "failed": 1})


def test_lost_node_keeps_the_finished_attempts_of_its_batch(project, tmp_path):
    with start_cluster(tmp_path, 1) as (address, (_, nanny)):
        process = start_run_until_hang(project, address, 12)
        for child in psutil.Process(nanny.pid).children():
            child.kill()
        result = wait_for_result(process)
    assert get_outcomes(result.row)["failed"] == 1
    assert get_outcomes(result.row)["passed"] >= 4
    assert sum(get_outcomes(result.row).values()) == 12


def test_nodes_receive_only_tracked_credential_files(project, address):
    project.write_file(".env", "A=1")
    project.commit_all()
    project.write_file(".netrc", "machine example.invalid")
    result = project.run_json("--command", "test -e .env -a ! -e .netrc", "-n", "1", "--scheduler", address)
    assert (result.exit_code, ".netrc" in get_notes(result.row)) == (0, True)


def test_remaining_attempts_are_not_run_after_the_scheduler_is_killed(project, tmp_path):
    call_log, short_timeout_env = project.root / "calls", {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"}
    with start_cluster(tmp_path, 1) as (address, (scheduler, _)):
        arguments = (
            "--command",
            f"echo >> {call_log}; sleep 0.05",
            "-n",
            "1000",
            "--scheduler",
            address,
            "--json",
            "-",
        )
        process = project.start_repro(*arguments, env=short_timeout_env)
        wait_until(lambda: call_log.exists() and len(call_log.read_text()) > 15)
        scheduler.kill()
        result = wait_for_result(process)
    assert (result.exit_code, list(get_outcomes(result.row)), sum(get_outcomes(result.row).values())) == (
        3,
        ["passed", "not_run"],
        1000,
    )


@pytest.mark.needs("openssl")
def test_dask_tls_settings_are_applied(project, tmp_path):
    project.run_shell(
        f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout {tmp_path}/key -out {tmp_path}/cert"
    )
    prefix = "DASK_DISTRIBUTED__COMM__TLS__"
    tls_env = {
        f"{prefix}{role}__{file_type.upper()}": str(tmp_path / file_type)
        for role in ("SCHEDULER", "WORKER", "CLIENT")
        for file_type in ("key", "cert")
    }
    tls_env[f"{prefix}CA_FILE"] = str(tmp_path / "cert")
    with start_cluster(tmp_path, 1, "tls", tls_env) as (address, _):
        arguments = ("--command", "true", "-n", "2", "--scheduler", address)
        assert get_outcomes(project.run_json(*arguments, env=tls_env).row) == {"passed": 2}
        result_without_tls = project.run_text(
            *arguments, env={"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "1s"}
        )
        assert (result_without_tls.exit_code in (2, 3), address in result_without_tls.stderr) == (True, True)
