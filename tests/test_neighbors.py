"""--before, --beside and --collect. Only the target test determines the outcome."""

import pytest
from harness import NATIVE, SERIAL_FRESH, get_notes, get_outcomes

SINGLE_ATTEMPT = ("-n", "1", *SERIAL_FRESH)
SOURCE = """
    import ctypes, os, threading, pytest
    state, barrier = [], threading.Barrier(2)

    def test_target(tmp_path):
        assert not state and not list(tmp_path.iterdir())
        (tmp_path / "file").touch()

    def test_pollutes(): state.append(1)
    def test_fails(): assert False
    def test_crashes(): ctypes.string_at(0)
    def test_once(): test_once.runs = getattr(test_once, "runs", 0) + 1; assert test_once.runs == 1
    def test_waits_at_barrier(tmp_path): barrier.wait(20); assert not list(tmp_path.iterdir())
    def test_reaches_barrier(tmp_path): (tmp_path / "file").touch(); barrier.wait(20); pytest.skip()
    def test_waits(): threading.Event().wait(20)

    class TestInstance:
        def test_own(self): assert not vars(self); self.used = True
    """


@pytest.mark.parametrize(
    ("target_test", "option", "neighbor", "expected_outcome"),
    [
        ("test_target", "--before", "test_pollutes", "failed"),
        ("test_target", "--before", "test_fails", "passed"),
        ("test_target", "--before", "test_crashes", "not_run"),
        ("test_target", "--before", "test_target", "passed"),
        ("TestInstance::test_own", "--before", "TestInstance::test_own", "passed"),
        ("test_once", "--before", "test_once", "failed"),
        ("test_waits_at_barrier", "--beside", "test_reaches_barrier", "passed"),
        ("test_target", "--beside", "test_fails", "passed"),
    ],
)
def test_pytest_outcome_depends_only_on_the_target(project, target_test, option, neighbor, expected_outcome):
    project.write_file("test_a.py", SOURCE)
    row = project.run_json(f"test_a.py::{target_test}", option, f"test_a.py::{neighbor}", *SINGLE_ATTEMPT).row
    assert get_outcomes(row) == {expected_outcome: 1}
    assert expected_outcome != "not_run" or neighbor in get_notes(row)


def test_crash_lists_all_running_tests(project):
    project.write_file("test_a.py", SOURCE)
    result = project.run_json("test_a.py::test_waits", "--beside", "test_a.py::test_crashes", *SINGLE_ATTEMPT)
    assert result.group["running"] == ["test_a.py::test_waits", "test_a.py::test_crashes"]
    assert get_outcomes(project.run_printed_command(result.group["command"]).row) == {"crashed": 1}


def test_collect_reproduces_a_failure_caused_by_an_import(project):
    project.write_file("tests/test_a.py", "import os\ndef test_a(): assert 'SET' not in os.environ")
    project.write_file("tests/test_b.py", "import os\nos.environ['SET'] = '1'")
    project.write_file("tests/test_broken.py", "import nothing_of_the_kind")
    assert project.run_json("tests/test_a.py", *SINGLE_ATTEMPT).exit_code == 0
    assert (
        project.run_json("tests/test_a.py", "--collect", "tests", *SINGLE_ATTEMPT)
        .group["signature"]
        .endswith("in test_a")
    )


def test_unknown_neighbor_is_a_usage_error(project):
    project.write_file("test_a.py", SOURCE)
    assert project.run_json("test_a.py::test_target", "--before", "test_a.py::test_polutes").exit_code == 2


def test_neighbors_of_a_command_are_separate_processes(project):
    assert (
        project.run_json(
            "--command", "test -e $TMPDIR/x", "--before", "touch $TMPDIR/x", *SINGLE_ATTEMPT
        ).exit_code
        == 0
    )
    assert (
        project.run_json(
            "--command",
            "until test -e $TMPDIR/x; do :; done",
            "--beside",
            "touch $TMPDIR/x; sleep 987",
            *SINGLE_ATTEMPT,
        ).exit_code
        == 0
    )


@pytest.mark.needs("gtest", "cmake")
def test_googletest_runs_a_later_defined_neighbor_before_the_target(project):
    project.write_file(
        "t.cc",
        "#include <gtest/gtest.h>\nint state;\nTEST(A, Target) { EXPECT_EQ(state, 0); }\nTEST(A, Pollutes) { state = 1; }\nTEST(A, Fails) { FAIL(); }",
    )
    project.run_shell("c++ -std=c++17 t.cc -o t -lgtest -lgtest_main -pthread")
    assert get_outcomes(
        project.run_json(
            "t::A.Target", "--before", "t::A.Fails", "--beside", "t::A.Pollutes", *SINGLE_ATTEMPT
        ).row
    ) == {"passed": 1}
    assert project.run_json("hunt", "A.Target").data["cause"]["before"] == ["t::A.Pollutes"]


@pytest.mark.needs("dotnet")
def test_dotnet_neighbor_failure_does_not_affect_the_target(project):
    result = project.copy_fixture("dotnet").run_json(
        "Subject.Outcomes.passes",
        "--beside",
        "Subject.Teardown.fails_in_teardown",
        "-p",
        NATIVE,
        *SINGLE_ATTEMPT,
    )
    assert get_outcomes(result.row) == {"passed": 1}
