"""GoogleTest and CTest: test ids, misleading exit codes, and the stacks of crashes."""

import gzip
from pathlib import Path

import pytest
from harness import SERIAL_FRESH, Project, get_notes, get_outcomes

pytestmark = [pytest.mark.needs("gtest", "cmake", "gdb"), pytest.mark.xdist_group("gtest-host")]
ONE_ATTEMPT = ("-n", "1", *SERIAL_FRESH)


@pytest.fixture(scope="module")
def built_project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("gtest") / "project").copy_fixture("gtest").build_with_cmake()


@pytest.mark.parametrize(
    ("selector", "expected_tests"),
    [
        ("Outcomes.passes", ["Outcomes.passes"]),
        ("build/outcomes::Outcomes.passes", ["Outcomes.passes"]),
        ("Small/Sizes.IsEven/1, where GetParam() = 3", ["Small/Sizes.IsEven/1"]),
        ("Sizes.IsEven", ["Small/Sizes.IsEven/0", "Small/Sizes.IsEven/1"]),
        ("build/outcomes::Teardown", ["Teardown.fails_in_teardown"]),
    ],
)
def test_id_from_a_ci_log_selects_its_tests(built_project, selector, expected_tests):
    assert [row["test"] for row in built_project.run_json(selector, *ONE_ATTEMPT).rows] == [
        f"build/outcomes::{name}" for name in expected_tests
    ]


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["Outcomes.pases"], "build/outcomes::Outcomes.passes"),
        (["build/nothing::A.B"], "build the project first"),
        (
            ["Outcomes.passes", "--runner-args", "--gtest_nonsense"],
            "rejects one of these runner arguments: --gtest_nonsense",
        ),
        (["build::pases"], "build::passes"),
    ],
)
def test_unknown_test_or_runner_argument_is_a_usage_error(built_project, arguments, expected_text):
    result = built_project.run_json(*arguments, *ONE_ATTEMPT)
    assert result.exit_code == 2
    assert expected_text in result.stderr


def test_name_in_two_programs_is_ambiguous(built_project):
    built_project.run_shell("cp build/outcomes build/duplicate")
    try:
        result = built_project.run_json("Outcomes.passes")
    finally:
        built_project.run_shell("rm build/duplicate")
    assert result.exit_code == 2
    assert "build/duplicate::Outcomes.passes" in result.stderr


def test_inherited_sharding_and_repeats_do_not_hide_a_test(built_project):
    env = {"GTEST_TOTAL_SHARDS": "9", "GTEST_SHARD_INDEX": "8", "GTEST_REPEAT": "0"}
    assert get_outcomes(built_project.run_json("Outcomes.fails", *ONE_ATTEMPT, env=env).row) == {"failed": 1}


@pytest.mark.parametrize(
    ("test", "expected_outcome"),
    [
        ("Other.DISABLED_Old", "skipped"),
        ("BadSuite.Runs", "failed"),
        ("Other.DiesOnPurpose", "passed"),
        ("build::stale", "not_run"),
        ("build::passes+(twice)", "passed"),
        ("build::disabled", "skipped"),
        ("build::slow", "timed_out"),
    ],
)
def test_runner_specific_results_are_classified(built_project, test, expected_outcome):
    assert get_outcomes(built_project.run_json(test, *ONE_ATTEMPT).row) == {expected_outcome: 1}
    assert not list(built_project.root.glob("core*"))


def test_concurrent_crashes_share_a_signature_and_keep_three_dumps(built_project):
    result = built_project.run_json("Other.CrashesInAWorker", "-n", "6", "--keep-dumps")
    assert (result.group["signature"], result.group["count"]) == ("SIGSEGV in Dereference", 6)
    assert "outcomes.cc:12" in result.read_log()
    dumps = [gzip.decompress(path.read_bytes()) for path in Path(result.data["run"], "dumps").iterdir()]
    assert [dump[:4] for dump in dumps] == [b"\x7fELF"] * 3


def test_deadlock_message_names_both_threads(built_project):
    message = built_project.run_json("Other.Deadlocks", *ONE_ATTEMPT, "--timeout", "1").group["message"]
    assert "LeftThenRight" in message
    assert "RightThenLeft" in message


def test_user_file_named_core_is_not_replaced(built_project):
    user_file = built_project.write_file("core", "user-defined")
    try:
        assert get_outcomes(built_project.run_json("Outcomes.segfaults", *ONE_ATTEMPT).row) == {"crashed": 1}
        assert user_file.read_text() == "user-defined"
    finally:
        user_file.unlink()


def test_command_that_changes_directory_reports_its_stack(built_project):
    result = built_project.run_json(
        "--command", "cd build; ./outcomes --gtest_filter=Outcomes.segfaults; exit $?", *ONE_ATTEMPT
    )
    assert (result.group["signature"], result.group["running"]) == (
        "SIGSEGV in Outcomes_segfaults_Test::TestBody",
        ["Outcomes.segfaults"],
    )
    assert not list(built_project.root.glob("build/core*"))


def test_build_condition_is_unavailable_on_the_host(built_project):
    result = built_project.run_json("Outcomes.passes", "-c", "sanitizer=address", *ONE_ATTEMPT)
    assert result.exit_code == 3
    assert "container row" in get_notes(result.row)


def test_failures_are_rerun_from_a_report_and_from_a_first_run(built_project):
    program = next(
        row["test"] for row in built_project.run_json("Outcomes.passes", *ONE_ATTEMPT).rows
    ).partition("::")[0]
    built_project.run_shell(
        f"{program} --gtest_filter=Outcomes.passes:Outcomes.fails --gtest_output=xml:r.xml || true"
    )
    assert (
        built_project.run_json("--failed", "r.xml", *ONE_ATTEMPT).row["test"] == f"{program}::Outcomes.fails"
    )
    rows = built_project.run_json(f"{program}::Outcomes", "--failed", *ONE_ATTEMPT, "--timeout", "2").rows
    names = {row["test"].rpartition(".")[2] for row in rows}
    assert {"fails", "segfaults", "aborts", "exits_zero", "hangs", "crashes_after_passing"} <= names
    assert "passes" not in names
