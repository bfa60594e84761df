"""The content of a run directory after normal, interrupted and killed runs."""

import json
import os
import signal

import pytest
from harness import FIXTURES_DIRECTORY, SERIAL_FRESH, is_running, wait_for_result, wait_until

HANG_ON_FOURTH_CALL = "echo $$ >> pids; test $(wc -l < pids) -lt 4 || exec sleep 1000"


def start_until_fourth_attempt_hangs(project):
    # A suite that runs as a shell's background job inherits SIG_IGN for SIGINT.
    foreground_options = {
        "start_new_session": True,
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
    process = project.start_repro(
        "--command", HANG_ON_FOURTH_CALL, "-j", "1", "--out", "out", **foreground_options
    )
    pid_file, records_path = project.root / "pids", project.root / "out/run.jsonl"
    wait_until(lambda: pid_file.exists() and len(pid_file.read_text().split()) == 4)
    wait_until(lambda: records_path.read_text().count('"attempt"') == 3)
    return process, int(pid_file.read_text().split()[-1])


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_prints_partial_table(project, signal_number):
    process, hung_pid = start_until_fourth_attempt_hangs(project)
    os.killpg(process.pid, signal_number)
    result = wait_for_result(process)
    assert result.exit_code == 130
    assert " 0/3 " in result.stdout
    wait_until(lambda: not is_running(hung_pid), 10)


def test_sigkill_preserves_finished_attempts_and_leaves_no_process(project):
    process, hung_pid = start_until_fourth_attempt_hangs(project)
    process.kill()
    wait_for_result(process)
    wait_until(lambda: not is_running(hung_pid), 10)
    with (project.root / "out/run.jsonl").open("a") as records_file:
        records_file.write('{"kind": "attem')
    report_result = project.run_json("report", "out")
    assert (report_result.exit_code, report_result.row["attempts"], report_result.data["complete"]) == (
        3,
        3,
        False,
    )


def test_report_matches_run_output(project):
    run_result = project.run_json(
        "--command", "echo error; exit 1", "-n", "3", "-c", "env.A=1", "-c", "env.A=2", *SERIAL_FRESH
    )
    report_result = project.run_json("report", run_result.data["run"])
    assert (report_result.exit_code, report_result.data) == (1, run_result.data)


def test_format_1_run_directory_opens(project):
    result = project.run_json("report", FIXTURES_DIRECTORY / "run-format-1")
    assert [(row["failures"], row["attempts"]) for row in result.rows] == [(2, 10)]
    assert "fifth call" in result.read_log()


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        ("", "has no records"),
        ("nonsense\n", "run.jsonl:1"),
        (json.dumps({"kind": "header", "format": 99, "started": ""}) + "\n", "upgrade"),
    ],
)
def test_malformed_run_directory_is_rejected(project, content, expected_text):
    project.write_file("out/run.jsonl", content)
    result = project.run_text("report", "out")
    assert result.exit_code == 2
    assert expected_text in result.stderr


def test_run_directory_cannot_reference_outside_file(project):
    project.copy_directory(FIXTURES_DIRECTORY / "run-format-1")
    (project.root / "logs").rename(project.root.parent / "private")
    (project.root / "logs").symlink_to("../private")
    assert "not inside the run directory" in project.run_text("report", ".", "--html").stderr


def test_non_empty_output_directory_is_rejected(project):
    existing_file = project.write_file("out/notes.txt", "mine")
    assert project.run_json("--command", "true", "--out", "out").exit_code == 2
    assert list(existing_file.parent.iterdir()) == [existing_file]


def test_run_leaves_checkout_clean_and_reports_changes_by_test(project):
    project.write_file(".gitignore", "__pycache__")
    project.write_file("test_a.py", "def test_a(): pass\ndef test_b(): open('output.log', 'w').close()")
    project.commit_all()
    assert (
        project.run_json("test_a.py::test_a", "-n", "1").get_fingerprint()["commit"]
        == project.run_shell("git rev-parse HEAD").strip()
    )
    assert project.run_shell("git status --porcelain") == ""
    assert "output.log" in project.run_json("test_a.py::test_b", "-n", "1").data["notes"][0]


def test_secrets_are_masked_in_records_logs_and_output(project):
    project.write_file(
        "test_a.py",
        "import os\ndef test_a():\n    print(dict(os.environ))\n    assert os.environ['DEPLOY_TOKEN'] == ''",
    )
    env = {"DEPLOY_TOKEN": "tok-51c3e7aa90b2d4f6-51c3e7aa90b2d4f6", "DATABASE": "postgres://me:hunter22@db/x"}
    result = project.run_json(
        "test_a.py", "-n", "1", "--out", "out", "-c", "env.API_KEY=k3y-0f-the-api", env=env
    )
    stored_text = "".join(path.read_text() for path in (project.root / "out").rglob("*.*"))
    assert "DEPLOY_TOKEN" in stored_text
    for secret in ("51c3e7aa", "hunter22", "k3y-0f"):
        assert secret not in stored_text + result.stdout + result.stderr


def test_control_characters_in_output_are_escaped(project):
    result = project.run_text(
        "--command", r"printf 'error \033]0;title\007 [bold]x[/nothing]'; exit 1", "-n", "1"
    )
    assert "[bold]x[/nothing]" in result.stdout
    assert "\x1b" not in result.stdout
