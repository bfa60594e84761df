"""`repro verify` reports "fixed" only for code that is fixed."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import SERIAL_FRESH, Project

from repro.analysis.row_summary import RowSummary
from repro.hunt.verify import get_sample_size
from repro.model.records import Attempt, Outcome, Row

TEST_SOURCE = "import os, pytest, shop\ndef test_a():\n    assert shop.works()"
BROKEN_SOURCE = "import os\ndef works(): return 'A' not in os.environ"
FIXED_SOURCE = "def works(): return True"


@pytest.fixture
def failed_project(project):
    project.write_file("test_a.py", TEST_SOURCE)
    project.write_file("shop.py", BROKEN_SOURCE)
    project.write_file(".gitignore", "first\n__pycache__")
    project.commit_all()
    assert (
        project.run_json("test_a.py", "-c", "env.A=1", "-n", "2", *SERIAL_FRESH, "--out", "first").exit_code
        == 1
    )
    return project


@pytest.mark.parametrize(
    ("name", "text", "expected_verdict", "expected_code", "expected_bisect_code"),
    [
        ("shop.py", FIXED_SOURCE, "fixed", 0, 0),
        ("test_a.py", f"\n# shifts the line numbers\n{TEST_SOURCE}", "still-fails", 1, 1),
        ("shop.py", "def works(): raise KeyError", "fails-differently", 1, 125),
        ("test_a.py", TEST_SOURCE.replace("def ", "@pytest.mark.skip\ndef "), "inconclusive", 3, 125),
        ("test_a.py", "def test_renamed(): pass", "inconclusive", 3, 125),
    ],
)
def test_each_code_change_gets_its_verdict_and_exit_codes(
    failed_project, name, text, expected_verdict, expected_code, expected_bisect_code
):
    failed_project.write_file(name, text)
    result = failed_project.run_json("verify", "first", "--bisect")
    assert (result.data["verdict"], result.exit_code) == (expected_verdict, expected_bisect_code)
    assert failed_project.run_json("report", result.data["run"]).exit_code == expected_code
    assert expected_verdict != "fixed" or (result.row["attempts"], result.row["conditions"]) == (
        30,
        {"env.A": "1"},
    )


def test_rare_failure_requires_more_attempts_and_unchanged_code_is_never_fixed(project):
    project.write_file("check.sh", "test -e seen || { touch seen; exit 1; }")
    project.run_json("--command", "sh check.sh", "-n", "20", *SERIAL_FRESH, "--out", "first")
    unchanged_result = project.run_json("verify", "first")
    # 1 in 20 has a lower bound of 0.89%, and 0.9911 ** 517 is 1%.
    assert (
        unchanged_result.data["verdict"],
        unchanged_result.row["attempts"],
        unchanged_result.exit_code,
    ) == (
        "inconclusive",
        517,
        3,
    )
    project.write_file("check.sh", "true")
    assert project.run_json("verify", "first", "--confidence", "95").row["attempts"] == 336


def test_against_option_checks_that_the_old_revision_still_fails(failed_project):
    failed_project.write_file("shop.py", FIXED_SOURCE)
    failed_project.commit_all()
    data = failed_project.run_json("verify", "first", "--against", "HEAD~").data
    assert (data["verdict"], "revision still fails" in data["answer"]) == ("fixed", True)
    assert (
        "revision also passes"
        in failed_project.run_json("verify", "first", "--against", "HEAD").data["answer"]
    )
    assert failed_project.run_json("verify", "first", "--against", "nowhere").exit_code == 2
    assert failed_project.run_shell("git status --short; git worktree list").count("\n") == 1


@pytest.mark.needs("gtest", "cmake")
def test_host_is_rebuilt_and_a_commit_that_does_not_build_is_skipped(project):
    project.write_file(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.20)\nproject(t CXX)\nadd_executable(t t.cc)\ntarget_link_libraries(t gtest gtest_main pthread)",
    )
    source = "#include <gtest/gtest.h>\nTEST(A, B) {{ {} }}"
    project.write_file("t.cc", source.format("FAIL();"))
    project.build_with_cmake().run_json("A.B", "-n", "1", "--out", "first")
    for body, expected_code in (("nonsense", 125), ("", 0)):
        project.write_file("t.cc", source.format(body))
        assert project.run_json("verify", "first", "--bisect").exit_code == expected_code


def test_run_without_failures_is_a_usage_error(project):
    project.run_json("--command", "true", "-n", "1", "--out", "clean")
    assert project.run_json("verify", "clean").exit_code == 2


def test_change_that_only_shifts_the_random_numbers_is_not_a_fix(project):
    project.write_file("test_a.py", "import random\ndef test_a(): assert random.random() > 0.3")
    seed = project.run_json("hunt", "test_a.py", "--out", "hunt-run").data["cause"]["conditions"]["seed"]
    project.write_file(
        "test_a.py",
        f"import random\nFIRST = random.Random({seed}).random()\ndef test_a(): assert (x := random.random()) > 0.3 or x == FIRST",
    )
    assert project.run_json("verify", "hunt-run").data["verdict"] == "still-fails"


def test_deleting_the_failing_parameter_is_not_a_fix(project):
    source = "import time, pytest\n@pytest.mark.parametrize('name', {names})\ndef test_a(name): assert name == 'utc' or not time.timezone"
    project.write_file("test_a.py", source.format(names=["utc", "local"]))
    assert (
        project.run_json("hunt", "test_a.py::test_a", "--budget", "400", "--out", "hunt-run").exit_code == 1
    )
    project.write_file("test_a.py", source.format(names=["utc"]))
    assert "test_a[local] no longer exists" in project.run_json("verify", "hunt-run").data["answer"]


@pytest.mark.parametrize(
    ("first_arguments", "second_arguments"),
    [
        (("--command", "sh first.sh"), ("--command", "sh second.sh")),
        (
            ("--command", "test ! -e $TMPDIR/x", "--before", "sh first.sh || touch $TMPDIR/x"),
            ("--command", "test ! -e $TMPDIR/x", "--before", "sh second.sh || touch $TMPDIR/x"),
        ),
    ],
    ids=["command", "before"],
)
def test_every_failing_row_of_a_merged_run_is_verified(project, first_arguments, second_arguments):
    for name, arguments in (("first", first_arguments), ("second", second_arguments)):
        project.write_file(f"{name}.sh", "false")
        project.run_json(*arguments, "-n", "3", *SERIAL_FRESH, "--out", name)
    project.run_json("merge", "first", "second", "--out", "merged")
    project.write_file("first.sh", "true")
    assert project.run_json("verify", "merged").data["verdict"] == "still-fails"
    project.write_file("second.sh", "true")
    assert project.run_json("verify", "merged").data["verdict"] == "fixed"


def test_skipping_the_polluter_is_not_a_fix(project):
    source = (
        "import pytest\nstate = []\n@pytest.mark.skip\ndef test_skipped(): pass\n"
        "{decorator}def test_polluter(): {body}\ndef test_a(): assert not state"
    )
    project.write_file("test_a.py", source.format(decorator="", body="state.append(1)"))
    neighbor_options = ("--before", "test_a.py::test_skipped", "--before", "test_a.py::test_polluter")
    project.run_json("test_a.py::test_a", *neighbor_options, "-n", "3", *SERIAL_FRESH, "--out", "first")
    project.write_file("test_a.py", source.format(decorator="@pytest.mark.skip\n", body="state.append(1)"))
    assert "test_polluter does not run now" in project.run_json("verify", "first").data["answer"]
    project.write_file("test_a.py", source.format(decorator="", body="pass"))
    assert project.run_json("verify", "first").data["verdict"] == "fixed"


@pytest.mark.parametrize(
    ("source", "old_text", "new_text", "expected_answer"),
    [
        (
            "@pytest.mark.parametrize('values', [[0], [1]])\ndef test_a(values): assert all(values)",
            "[0], ",
            "",
            "test_a[values0] may name another case",
        ),
        (
            "def test_a(subtests):\n    with subtests.test('zero'): assert 0",
            "assert 0",
            "pytest.skip()",
            "[zero] does not run now",
        ),
    ],
    ids=["numbered-case", "subtest"],
)
def test_removing_the_failing_case_or_subtest_is_not_a_fix(
    project, source, old_text, new_text, expected_answer
):
    project.write_file("test_a.py", f"import pytest\n{source}")
    project.run_json("test_a.py", "-n", "3", *SERIAL_FRESH, "--out", "first")
    project.write_file("test_a.py", f"import pytest\n{source.replace(old_text, new_text)}")
    result = project.run_json("verify", "first")
    assert (result.exit_code, expected_answer in result.data["answer"]) == (3, True)


def test_passing_without_an_inherited_variable_is_not_a_fix(project):
    project.env.pop("TZ", None)
    project.write_file("check.sh", 'test -z "$TZ"')
    project.run_json(
        "--command", "sh check.sh", "-n", "3", *SERIAL_FRESH, "--out", "first", env={"TZ": "Asia/Tokyo"}
    )
    project.write_file("check.sh", 'test -z "$TZ"  # A comment.')
    result = project.run_json("verify", "first")
    assert (result.exit_code, "TZ was Asia/Tokyo and is unset now" in result.data["answer"]) == (3, True)


@pytest.mark.parametrize("arguments", [("missing",), ("missing", "--no-such-option")])
def test_invalid_input_aborts_a_bisection(project, arguments):
    assert project.run_text("verify", *arguments, "--bisect").exit_code == 128


def test_masked_secret_is_taken_from_the_environment(project):
    project.write_file("check.sh", "false")
    project.run_json(
        "--command", "sh check.sh", "-c", "env.API_TOKEN=Fake9token1", "-n", "1", "--out", "first"
    )
    assert "REPRO_SECRET" in project.run_text("verify", "first").stderr
    assert (
        project.run_json("verify", "first", env={"REPRO_SECRET": "Fake9token1"}).data["verdict"]
        == "still-fails"
    )


def test_sample_size_counts_process_starts_if_failures_cluster_in_one_start():
    row = RowSummary(Row("test", "host", {}, None, None, 100, []))
    for index in range(100):
        outcome = Outcome.FAILED if index < 4 else Outcome.PASSED
        row.add_record(Attempt(0, outcome, start_id=index // 5, is_forked=True))
    # 1 start in 20 has a lower bound of 0.89%; 4 attempts in 100 would require only 292.
    assert get_sample_size(row, 0.99).start_count == 517


@pytest.mark.long
@pytest.mark.parametrize(
    "random_expression", ["random.random()", "GENERATOR.random()"], ids=["attempt", "start"]
)
def test_unfixed_code_is_reported_fixed_at_most_twice_in_100_verifications(tmp_path, random_expression):
    source = f"import random\nGENERATOR = random.Random()\ndef test_a(): assert {random_expression} >= 0.08\n"

    def verify_unfixed_code(index):
        """Record a failing run in the project `index`, and return the verdicts of five verifications."""
        project = Project(tmp_path / str(index))
        project.write_file("test_a.py", source)
        # The projects run in parallel.
        project.write_file("repro.yaml", "defaults:\n  jobs: 1")
        while (result := project.run_json("test_a.py", "-n", "60")).exit_code == 0:
            pass
        project.write_file("test_a.py", source + "# A comment.")
        return [project.run_json("verify", result.data["run"]).data["verdict"] for _ in range(5)]

    with ThreadPoolExecutor(os.cpu_count()) as executor:
        verdicts = Counter(
            verdict for batch in executor.map(verify_unfixed_code, range(20)) for verdict in batch
        )
    print(dict(verdicts))
    assert verdicts["still-fails"] >= 98
