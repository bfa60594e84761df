"""Output options never destroy a file, and a closed pipe loses no result."""

import json
import os
import subprocess
import sys

import pytest
from harness import REPOSITORY_ROOT, SERIAL_FRESH
from report_builders import format_case, format_junit

from repro.reporters.output_formats import is_repro_output

pytestmark = pytest.mark.needs("sh")
REPRO = f"{sys.executable} -P -m repro"
FORMATS = ("json", "markdown", "html", "junit", "csv")
FAILING_RUN = ("run", "--command", "echo error: broken; exit 1", "-n", "1", *SERIAL_FRESH)


@pytest.mark.parametrize(
    ("option", "name", "content"),
    [
        ("--json", "test_a.py", "def test_a(): pass"),
        ("--json", "package.json", '{"format": 1, "files": {"a": "b"}}'),
        ("--markdown", "README.md", "## Flake rates\n\nOur notes."),
        ("--html", "index.html", "<!doctype html><title>Flake rates</title>"),
        ("--junit", "results.xml", format_junit(format_case("a"))),
        ("--csv", "Makefile", "all:"),
        ("--history", "one-byte", "x"),
        ("--issues", "notes", "text"),
        ("--out", "notes", "text"),
    ],
)
def test_existing_user_file_is_rejected_before_the_run(project, option, name, content):
    path = project.write_file(name, content)
    result = project.run_text("run", "--command", "touch started", "-n", "1", option, name)
    assert (result.exit_code, path.read_text()) == (2, content)
    assert not (project.root / "started").exists()


def test_input_and_duplicate_output_paths_are_rejected(project):
    project.write_file("a.xml", format_junit(format_case("a")))
    project.run_text("plan", "--command", "true", "--json", "plan.json")
    plan_json = (project.root / "plan.json").read_text()
    (project.root / "link.json").symlink_to("plan.json")
    result = project.run_text("merge", "run", "--plan", "plan.json", "--json", "link.json")
    assert (result.exit_code, "an input of this command" in result.stderr) == (2, True)
    assert (project.root / "plan.json").read_text() == plan_json
    assert project.run_text("report", "a.xml", "--json", "x", "--csv", "./x").exit_code == 2


def test_earlier_output_is_overwritten_only_in_the_same_format(project):
    project.write_file("out.csv", "")
    options = [argument for name in FORMATS for argument in (f"--{name}", f"out.{name}")]
    assert [project.run_text(*FAILING_RUN, *options, "--history", "h").exit_code for _ in range(2)] == [1, 1]
    for name in FORMATS:
        assert [
            other_format
            for other_format in FORMATS
            if is_repro_output(project.root / f"out.{name}", other_format)
        ] == [name]


def test_json_of_commands_without_rows_is_recognized(project):
    project.write_file("ci.yml", "on: push\njobs: {a: {runs-on: ubuntu-24.04, steps: [{run: pytest}]}}")
    project.write_file("ci.log", "1 passed in 0.1s")
    commands = ("plan --command true", "build -p host", "doctor", "import ci.yml", "triage ci.log", "init")
    for index, command in enumerate(commands):
        project.run_text(*command.split(), "--json", f"{index}.json")
        assert is_repro_output(project.root / f"{index}.json", "json"), command


def test_edited_rule_is_kept(project):
    arguments = (*FAILING_RUN, "--issues", "issues")
    rule_path = (project.root / project.run_json(*arguments).group["issue"]).with_suffix(".json")
    assert "not overwritten" not in project.run_text(*arguments).stdout
    rule_path.write_text('{"ErrorMessage": "edited"}')
    assert "not overwritten" in project.run_text(*arguments).stdout
    assert project.run_text(*arguments, "--known", "issues").exit_code == 2
    assert rule_path.read_text() == '{"ErrorMessage": "edited"}'


def test_streams_and_the_job_summary_are_appended_to(project):
    project.write_file("a.xml", format_junit(format_case("a")))
    summary_path, log_path = (
        project.write_file("summary", "earlier step"),
        project.write_file("log", "earlier line\n"),
    )
    options = "--markdown summary --csv /dev/stdout --json /dev/null --html /dev/null"
    project.run_shell(f"GITHUB_STEP_SUMMARY={summary_path} {REPRO} report a.xml {options} >> log")
    assert summary_path.read_text().startswith("earlier step\n## Flake rates")
    assert log_path.read_text().startswith("earlier line\n")
    assert "test,platform," in log_path.read_text()


def test_failed_write_keeps_the_earlier_file(project):
    project.write_file("a.xml", format_junit(format_case("a")))
    command = f"{REPRO} report a.xml --no-history --html out/a.html"
    project.run_shell(command)
    expected_content = (project.root / "out/a.html").read_bytes()
    assert project.run_shell(f"ulimit -f 1; {command} >/dev/null; echo $?") == "2\n"
    assert [path.read_bytes() for path in (project.root / "out").iterdir()] == [expected_content]


@pytest.mark.parametrize(
    ("launcher", "command", "expected_code"),
    [
        (f"{REPRO} run", "true", 0),
        (f"{REPRO} run --csv -", "false", 1),
        (f"exec >&- 2>&-; {REPRO} run", "true", 0),
        (f"{sys.executable} -m nox -f {REPOSITORY_ROOT}/noxfile.py -s repro --", "true", 0),
    ],
    ids=["table", "view", "closed-descriptors", "nox"],
)
def test_closed_pipe_keeps_files_and_exit_code(project, launcher, command, expected_code):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    with os.fdopen(write_fd, "wb") as pipe:
        completed_process = subprocess.run(
            f"{launcher} --command {command} -n 2 -j 1 --json r.json",
            shell=True,
            cwd=project.root,
            env=project.env,
            stdout=pipe,
            stderr=pipe,
        )
    assert completed_process.returncode == expected_code
    assert json.loads((project.root / "r.json").read_text())["rows"][0]["attempts"] == 2


@pytest.mark.needs("linux")
def test_full_standard_output_is_an_error(project):
    assert project.run_shell(f"{REPRO} run --command true -n 1 --json - >/dev/full; echo $?") == "2\n"
