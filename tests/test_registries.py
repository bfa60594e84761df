"""A framework, a condition or a backend that one module registers works through the real command."""

import subprocess
import sys
from pathlib import Path

import pytest
from harness import NATIVE, SERIAL_FRESH, get_outcomes, wait_for_result

PLUGINS_DIRECTORY = Path(__file__).parent / "plugins"
LAUNCHER = """
import runpy, sys
runpy.run_path(sys.argv[1])
from repro.cli import main
sys.exit(main(sys.argv[2:]))
"""


def run_with_plugin(project, plugin, *arguments):
    """Run repro in `project` after importing the module `plugin`, and return the result with its JSON."""
    argv = [
        sys.executable,
        "-P",
        "-c",
        LAUNCHER,
        PLUGINS_DIRECTORY / f"{plugin}.py",
        *arguments,
        "--json",
        "-",
    ]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return wait_for_result(
        subprocess.Popen(argv, cwd=project.root, env=project.env, encoding="utf-8", **streams)
    )


def test_registered_framework_is_detected_and_runs_its_tests(project):
    project.write_file("math.checks", "equal: test 1 = 1\nunequal: test 1 = 2")
    result = run_with_plugin(project, "toy_framework", "run", "math.checks", "-n", "3", *SERIAL_FRESH)
    assert {row["test"]: get_outcomes(row) for row in result.rows} == {
        "math.checks::equal": {"passed": 3},
        "math.checks::unequal": {"failed": 3},
    }
    assert (result.exit_code, result.group["signature"]) == (1, "CheckError at math.checks::unequal")
    unknown_test_result = run_with_plugin(project, "toy_framework", "run", "math.checks::equl")
    assert (unknown_test_result.exit_code, "\n  math.checks::equal" in unknown_test_result.stderr) == (
        2,
        True,
    )


def test_matrix_selects_a_registered_framework(project):
    project.write_file("repro.yaml", "suite: {framework: checks}")
    project.write_file("math.txt", "equal: test 1 = 1")
    assert project.run_json("math.txt").exit_code == 2
    result = run_with_plugin(project, "toy_framework", "run", "math.txt", "-n", "1")
    assert (result.row["test"], get_outcomes(result.row)) == ("math.txt::equal", {"passed": 1})


@pytest.mark.needs("docker")
def test_build_commands_of_a_registered_framework_run_in_a_container(project):
    project.write_file("build.checks", "built: grep -q built /opt/checks-build")
    result = run_with_plugin(project, "toy_framework", "run", "build.checks", "-p", NATIVE, "-n", "1")
    assert get_outcomes(result.row) == {"passed": 1}, result.stderr


def test_registered_condition_is_parsed_and_applied(project):
    arguments = ("run", "--command", 'test "$TOY_COLUMNS" = 80', "-n", "1", *SERIAL_FRESH)
    result = run_with_plugin(project, "toy_condition", *arguments, "-c", "columns=080", "-c", "columns=40")
    assert [(row["conditions"], get_outcomes(row)) for row in result.rows] == [
        ({"columns": "80"}, {"passed": 1}),
        ({"columns": "40"}, {"failed": 1}),
    ]
    invalid_value_result = run_with_plugin(project, "toy_condition", *arguments, "-c", "columns=wide")
    assert (
        invalid_value_result.exit_code,
        "columns must be a width such as 80" in invalid_value_result.stderr,
    ) == (2, True)


def test_hunt_tries_the_values_of_a_registered_condition(project):
    command = 'test "${TOY_COLUMNS:-80}" -ge 40'
    result = run_with_plugin(project, "toy_condition", "hunt", "--command", command, "--budget", "300")
    assert result.data["cause"]["conditions"] == {"columns": "20"}


def test_registered_backend_runs_attempts_and_is_diagnosed(project):
    result = run_with_plugin(project, "toy_backend", "run", "--command", "true", "-n", "1")
    assert (get_outcomes(result.row), result.get_fingerprint()["backend"]) == ({"passed": 1}, "toy")
    diagnostics = run_with_plugin(project, "toy_backend", "doctor").data["findings"]
    assert "toy backend" in [diagnostic["subject"] for diagnostic in diagnostics]
