"""`repro.api`: the same results as the command line, from any thread, without using standard output."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from report_builders import format_case, format_failure, format_junit

from repro import api
from repro.errors import UsageError

pytestmark = pytest.mark.needs("sh")


@pytest.fixture(autouse=True)
def project_as_working_directory(project, monkeypatch):
    monkeypatch.chdir(project.root)


def test_results_equal_the_json_of_the_commands(project):
    result = api.run(
        command="echo error; exit $CODE", condition=["env.CODE=0", "env.CODE=1"], attempts=3, jobs=1
    )
    assert (result.pop("exit_code"), [row["failures"] for row in result["rows"]]) == (1, [0, 3])
    assert result == project.run_json("report", result["run"]).data
    report_path = project.write_file("r.xml", format_junit(format_case("a", format_failure())))
    assert (
        api.report(report_path, no_history=True)["groups"]
        == project.run_json("report", "r.xml").data["groups"]
    )
    assert api.history()["rows"] == project.run_json("history").rows


@pytest.mark.parametrize(
    ("name", "value"), [("attempts", "0"), ("timeout", "inf"), ("isolation", "none"), ("shard", "3/2")]
)
def test_invalid_value_has_the_message_of_the_command_line(project, name, value):
    with pytest.raises(UsageError) as error_info:
        api.run("a", **{name: value})
    assert (
        str(error_info.value).removeprefix("argument ")
        in project.run_text("run", "a", f"--{name}", value).stderr
    )


def test_missing_positional_argument_is_a_usage_error():
    with pytest.raises(UsageError, match="PATH is required"):
        api.report()


def test_concurrent_calls_return_independent_results(project):
    thread_count = 4
    # Each attempt blocks until all thread_count attempts have started, so the test fails unless the calls overlap.
    barrier_command = f"until test $(ls {project.root}/started | wc -l) = {thread_count}; do sleep 0.05; done"
    (project.root / "started").mkdir()

    def run_command(index):
        command = f"touch {project.root}/started/{index}; {barrier_command}; exit {index % 2}"
        return api.run(command=command, attempts=index + 1, jobs=1, timeout=120)

    original_stdout = sys.stdout
    with ThreadPoolExecutor(thread_count) as executor:
        results = list(executor.map(run_command, range(thread_count)))
    assert sys.stdout is original_stdout
    rows = [result["rows"][0] for result in results]
    assert [(row["outcomes"]["failed"], row["attempts"]) for row in rows] == [(0, 1), (2, 2), (0, 3), (4, 4)]
    assert [result["exit_code"] for result in results] == [0, 1, 0, 1]
    assert len({result["run"] for result in results}) == len(api.history()["rows"]) == thread_count


def test_standard_output_is_neither_written_nor_replaced(project, monkeypatch):
    class UnusableStream:
        def __getattr__(self, name):
            raise AssertionError(f"sys.stdout.{name} was used")

    stream, observed_streams = UnusableStream(), set()
    # rich's progress bars replace sys.stdout if standard error is a terminal.
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TTY_INTERACTIVE", "1")
    monkeypatch.delenv("CI", raising=False)
    with monkeypatch.context() as patch, ThreadPoolExecutor(1) as executor:
        patch.setattr(sys, "stdout", stream)
        options = {"attempts": 3, "jobs": 1, "csv": True, "markdown": "a.md", "issues": "issues"}
        future = executor.submit(api.run, command="sleep 0.2; echo error; exit 1", **options)
        while not future.done():
            observed_streams.add(id(sys.stdout))
            time.sleep(0.01)
    assert (future.result()["exit_code"], observed_streams) == (1, {id(stream)})
    assert (project.root / "a.md").read_text().startswith("## Flake rates")


def test_verify_with_bisect_returns_the_exit_codes_of_git_bisect(project):
    project.write_file("m.yaml", "suite: {command: sh check.sh}")
    project.write_file("check.sh", "exit 1")
    run_directory = api.run(matrix="m.yaml", attempts=5, jobs=1)["run"]
    assert api.verify(run_directory, bisect=True)["exit_code"] == 1
    project.write_file("check.sh", "exit 0")
    assert api.verify(run_directory, bisect=True)["exit_code"] == 0
    (project.root / "m.yaml").unlink()
    result = api.verify(run_directory, bisect=True)
    assert (result["exit_code"], result["verdict"]) == (125, "inconclusive")
    assert "m.yaml" in result["answer"]
