"""Every framework on every backend must classify the same set of test behaviors identically."""

import re

import psutil
import pytest
from harness import FOREIGN, NATIVE, SERIAL_FRESH, WINDOWS, Project, get_outcomes

EXPECTED_OUTCOMES = {
    "passes": "passed",
    "fails": "failed",
    "skips": "skipped",
    "segfaults": "crashed",
    "aborts": "crashed",
    "exits_zero": "crashed",
    "crashes_after_passing": "crashed",
    "hangs": "timed_out",
    "runs_out_of_memory": "crashed",
    "leaves_a_child": "passed",
    "floods": "failed",
    "fails_in_teardown": "failed",
}
COMMAND = "python -m pytest -q -p no:cacheprovider test_outcomes.py::test_{test} --junitxml={junit}"
FORK_OPTIONS = ("-j", "1", "--isolation", "fork", "-n", "2")


GTEST_ARGUMENTS = ("Outcomes.*", "Teardown.*", *SERIAL_FRESH)
DOTNET_TESTS = [
    f"Subject.{'Teardown' if 'teardown' in name else 'Outcomes'}.{name}" for name in EXPECTED_OUTCOMES
]
# These matrices convert the fixture into a program for another runner, which Runners.cs stubs.
RUNNER_MATRIX_TEMPLATE = """
    suite:
      framework: dotnet
      programs: [out/Outcomes.TestAdapter.dll]
      build: [dotnet build Outcomes.csproj -o out, {change}]
    """
TESTING_PLATFORM_MATRIX = RUNNER_MATRIX_TEMPLATE.format(
    change="mv out/testhost.dll out/Microsoft.Testing.Platform.dll"
)
XUNIT_MATRIX = RUNNER_MATRIX_TEMPLATE.format(change="cp out/Outcomes.TestAdapter.dll out/xunit.console.dll")


def create_scenario(name, fixture_name, *arguments, timeout, requirements=(), matrix=None, is_long=False):
    marks = [
        pytest.mark.needs(*requirements),
        pytest.mark.xdist_group(name),
        *([pytest.mark.long] if is_long else []),
    ]
    return pytest.param(
        (name, fixture_name, (*arguments, "--timeout", timeout), matrix), id=name, marks=marks
    )


SCENARIOS = [
    create_scenario("pytest-fresh", "pytest", "test_outcomes.py", *SERIAL_FRESH, timeout=3),
    create_scenario("pytest-forked", "pytest", "test_outcomes.py", *FORK_OPTIONS, timeout=3),
    create_scenario(
        "pytest-container",
        "pytest",
        "test_outcomes.py",
        *SERIAL_FRESH,
        "-p",
        NATIVE,
        timeout=4,
        requirements=["docker"],
    ),
    create_scenario(
        "pytest-emulated",
        "pytest",
        "test_outcomes.py",
        *SERIAL_FRESH,
        "-p",
        FOREIGN,
        timeout=20,
        requirements=["arm"],
        is_long=True,
    ),
    create_scenario(
        "pytest-wine",
        "pytest",
        "test_outcomes.py",
        *SERIAL_FRESH,
        "-p",
        WINDOWS,
        timeout=15,
        requirements=["wine"],
    ),
    create_scenario("command", "pytest", *EXPECTED_OUTCOMES, "--command", COMMAND, *SERIAL_FRESH, timeout=8),
    create_scenario("gtest", "gtest", *GTEST_ARGUMENTS, timeout=3, requirements=["gtest", "gdb"]),
    create_scenario(
        "gtest-emulated",
        "gtest",
        *GTEST_ARGUMENTS,
        "-p",
        FOREIGN,
        timeout=8,
        requirements=["arm"],
        is_long=True,
    ),
    create_scenario(
        "ctest",
        "gtest",
        *(f"build::{name}" for name in EXPECTED_OUTCOMES),
        *SERIAL_FRESH,
        timeout=5,
        requirements=["gtest", "gdb"],
    ),
    create_scenario(
        "vstest",
        "dotnet",
        *DOTNET_TESTS,
        *SERIAL_FRESH,
        "-p",
        NATIVE,
        timeout=20,
        requirements=["dotnet"],
        is_long=True,
    ),
    create_scenario(
        "vstest-kept", "dotnet", *DOTNET_TESTS, "-j", "1", "-p", NATIVE, timeout=12, requirements=["dotnet"]
    ),
    create_scenario(
        "testing-platform",
        "dotnet",
        *DOTNET_TESTS,
        *SERIAL_FRESH,
        "-p",
        NATIVE,
        timeout=10,
        requirements=["dotnet"],
        matrix=TESTING_PLATFORM_MATRIX,
    ),
    create_scenario(
        "xunit-console",
        "dotnet",
        *DOTNET_TESTS,
        *SERIAL_FRESH,
        "-p",
        NATIVE,
        timeout=10,
        requirements=["dotnet"],
        matrix=XUNIT_MATRIX,
        is_long=True,
    ),
]


@pytest.fixture(scope="module", params=SCENARIOS)
def run_result(request, tmp_path_factory):
    name, fixture_name, arguments, matrix = request.param
    project = Project(tmp_path_factory.mktemp("verdicts") / "project").copy_fixture(fixture_name)
    project.env["PATH"] = f"{project.env['VIRTUAL_ENV']}/bin:{project.env['PATH']}"
    if matrix:
        project.write_file("repro.yaml", matrix)
    if fixture_name == "gtest" and "-p" not in arguments:
        project.build_with_cmake()
    result = project.run_json("-n", "1", *arguments)
    result.project, result.scenario = project, name
    return result


def find_row(run_result, test_name):
    (row,) = (row for row in run_result.rows if re.split(r"::(?:test_)?|\.", row["test"])[-1] == test_name)
    return row


def test_every_fixture_test_has_its_expected_outcome(run_result):
    assert {
        test_name: list(get_outcomes(find_row(run_result, test_name))) for test_name in EXPECTED_OUTCOMES
    } == {test_name: [outcome] for test_name, outcome in EXPECTED_OUTCOMES.items()}
    assert run_result.exit_code == 1


def test_skipped_test_has_no_evidence_verdict(run_result):
    row = find_row(run_result, "skips")
    assert (row["verdict"], row["rate"], row["attempts"]) == ("no-evidence", None, 0)


def test_crash_signature_has_signal_and_function(run_result):
    (group,) = run_result.get_groups(find_row(run_result, "segfaults"))
    assert ("STATUS_ACCESS_VIOLATION" if "wine" in run_result.scenario else "SIGSEGV") in group["signature"]
    assert "segfaults" in group["signature"]
    assert run_result.scenario == "command" or "segfaults" in group["running"][0]


def test_hang_log_contains_stack(run_result):
    (group,) = run_result.get_groups(find_row(run_result, "hangs"))
    assert "hangs" in group["signature"]
    assert "hangs" in run_result.read_log(group)


def test_large_output_is_truncated_in_log(run_result):
    (group,) = run_result.get_groups(find_row(run_result, "floods"))
    assert "after the flood" in run_result.read_log(group)
    assert len(run_result.read_log(group)) < 1_000_000


def test_no_child_process_outlives_run(run_result):
    root = str(run_result.project.root)
    assert [
        process.info for process in psutil.process_iter(["cwd", "cmdline"]) if process.info["cwd"] == root
    ] == []


def test_no_core_file_remains_in_checkout(run_result):
    assert [path for path in run_result.project.root.rglob("*core*") if ".repro" not in path.parts] == []


@pytest.mark.needs("dotnet")
@pytest.mark.xdist_group("testing-platform")
def test_testing_platform_distinguishes_target_from_neighbor(project):
    project.copy_fixture("dotnet").write_file("repro.yaml", TESTING_PLATFORM_MATRIX)
    result = project.run_json(
        "Subject.Outcomes.passes", "--beside", "Subject.Outcomes.fails", "-n", "1", "-p", NATIVE
    )
    assert get_outcomes(result.row) == {"passed": 1}
