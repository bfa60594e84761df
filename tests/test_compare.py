"""`repro compare`, and its false positive rate."""

import random

import pytest
from harness import REPOSITORY_ROOT, SERIAL_FRESH
from scipy import stats

from repro.analysis.comparison import compare_along_axis
from repro.analysis.statistics import (
    apply_holm_correction,
    compute_difference_interval,
    compute_fisher_two_sided,
)
from repro.analysis.summary import RunSummary
from repro.model.records import Attempt, EndRecord, HeaderRecord, Outcome, Row

AXIS_ARGUMENTS = ("-c", "env.A=1", "-c", "env.A=2")


def simulate_comparison(rates_by_test, attempt_count, get_random):
    summary = RunSummary(HeaderRecord(1, ""))
    for test_index, rates in enumerate(rates_by_test):
        for arch, rate in zip(("amd64", "arm64"), rates, strict=True):
            summary.add_record(
                Row(str(test_index), f"debian-12/{arch}", {}, arch, "native", attempt_count, [])
            )
            for _ in range(attempt_count):
                summary.add_record(
                    Attempt(len(summary.rows) - 1, Outcome.FAILED if get_random() < rate else Outcome.PASSED)
                )
    summary.add_record(EndRecord("done", 0))
    return compare_along_axis(summary, "arch", 0.1).verdict


@pytest.mark.parametrize(("test_count", "run_count"), [(1, 600), (10, 150)])
def test_false_positive_rate_is_at_most_5_percent(test_count, run_count):
    get_random = random.Random(1).random
    verdicts = [simulate_comparison([(0.1, 0.1)] * test_count, 100, get_random) for _ in range(run_count)]
    assert verdicts.count("differs") <= 0.05 * run_count


def test_one_difference_is_detected_among_ten_tests():
    get_random = random.Random(2).random
    assert [simulate_comparison([(0.1, 0.1)] * 9 + [(0.05, 0.4)], 100, get_random) for _ in range(20)] == [
        "differs"
    ] * 20


@pytest.mark.parametrize(
    "counts", [(0, 10, 0, 10), (3, 20, 9, 20), (5, 100, 1, 7), (20, 20, 0, 20), (140, 1000, 100, 1000)]
)
def test_fisher_agrees_with_scipy(counts):
    failure_count_a, attempt_count_a, failure_count_b, attempt_count_b = counts
    table = [
        [failure_count_a, attempt_count_a - failure_count_a],
        [failure_count_b, attempt_count_b - failure_count_b],
    ]
    assert compute_fisher_two_sided(*counts) == pytest.approx(stats.fisher_exact(table).pvalue)


def test_confidence_interval_contains_the_true_difference():
    samples = stats.binom.rvs(100, [0.1, 0.25], size=(2000, 2), random_state=3)
    coverage_flags = [
        lower_bound <= 0.15 <= upper_bound
        for lower_bound, upper_bound in (
            compute_difference_interval(int(failure_count_a), 100, int(failure_count_b), 100)
            for failure_count_a, failure_count_b in samples
        )
    ]
    assert sum(coverage_flags) / len(coverage_flags) == pytest.approx(0.95, abs=0.015)


def test_holm_correction_adjusts_p_values():
    assert apply_holm_correction([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])


@pytest.mark.parametrize(
    ("command", "attempt_count", "expected_verdict", "expected_code", "expected_answer"),
    [
        ("test $A = 1", 10, "differs", 1, "10/10 (100%) on host env.A=2"),
        ("exit $A", 10, "differs", 1, "have different failures"),
        ("true", 100, "same", 0, "No difference larger than 3.7"),
        ("true", 10, "inconclusive", 3, "more attempts on each side"),
    ],
)
def test_comparison_reports_verdict_exit_code_and_answer(
    project, command, attempt_count, expected_verdict, expected_code, expected_answer
):
    result = project.run_json(
        "compare", "--command", command, *AXIS_ARGUMENTS, "-n", attempt_count, *SERIAL_FRESH
    )
    assert (result.data["verdict"], result.exit_code) == (expected_verdict, expected_code)
    assert expected_answer in result.data["answer"]


def test_answer_lists_the_differing_tests_of_a_file(project):
    project.write_file(
        "test_a.py", "import os\ndef test_same(): pass\ndef test_other(): assert os.environ['A'] == '1'"
    )
    result = project.run_json(
        "compare", "test_a.py", *AXIS_ARGUMENTS, "-n", "8", "-j", "1", "--isolation", "fork"
    )
    assert result.data["answer"] == "Differs, in 1 test: test_a.py::test_other"


@pytest.mark.parametrize(
    "test_id", ["test_a.py::test_b", f"test_a.py::test_b[{'x' * 300}]"], ids=["plain", "long"]
)
def test_compare_accepts_pytest_node_id(project, test_id):
    project.write_file(
        "test_a.py",
        "import os, pytest\n@pytest.mark.parametrize('x', [1], ids=['x' * 300])\ndef test_b(x): assert os.environ['A'] == '1'",
    )
    result = project.run_json("compare", test_id, *AXIS_ARGUMENTS, "-n", "1", *SERIAL_FRESH)
    assert [(row["failures"], row["attempts"]) for row in result.rows] == [(0, 1), (1, 1)]


def test_comparison_of_two_runs_lists_fingerprint_differences(project):
    for name, value in (("good", "1"), ("bad", "2")):
        project.run_json(
            "--command",
            "test $OMP_NUM_THREADS = 1",
            "-n",
            "9",
            "--out",
            name,
            *SERIAL_FRESH,
            env={"OMP_NUM_THREADS": value},
        )
    result = project.run_json("compare", "good", "bad")
    (comparison,) = result.data["comparisons"]
    assert (result.exit_code, comparison["rows"], comparison["other_differences"]) == (
        1,
        [0, 1],
        {"variables.OMP_NUM_THREADS": ["1", "2"]},
    )
    assert "exit status 1" in result.read_log()


def test_unmatched_rows_are_listed_and_make_the_verdict_inconclusive(project):
    options = ("--command", "true {test}", "-n", "40")
    project.run_json("run", "shared", "removed", *options, "-c", "env.A=1", "--out", "old")
    project.run_json("run", "shared", *options, *AXIS_ARGUMENTS, "--out", "new")
    result = project.run_json("compare", "old", "new")
    assert (result.exit_code, result.data["comparisons"][0]["verdict"]) == (3, "same")
    assert [(row["test"], row["side"]) for row in result.data["unmatched"]] == [
        ("removed", "host env.A=1 in old"),
        ("shared", "host env.A=2 in new"),
    ]
    assert "removed on host env.A=1 in old: 0/40" in result.stderr


def test_unfinished_run_makes_the_verdict_inconclusive(project):
    for name in ("complete", "killed"):
        project.run_json("--command", "true", "-n", "40", "--out", name)
    assert project.run_json("compare", "complete", "killed").exit_code == 0
    records_path = project.root / "killed/run.jsonl"
    records_path.write_text("".join(records_path.read_text().splitlines(keepends=True)[:-1]))
    result = project.run_json("compare", "complete", "killed")
    assert (result.exit_code, "killed did not finish" in result.data["answer"]) == (3, True)


def test_axis_with_one_value_is_rejected_before_the_run(project):
    result = project.run_json("compare", "--command", "touch ran", "--by", "os")
    assert (result.exit_code, (project.root / "ran").exists()) == (2, False)


@pytest.mark.needs("arm")
def test_intel_and_arm_differ_on_nan_to_integer_cast(project):
    result = project.copy_directory(REPOSITORY_ROOT / "examples/nan_to_int").run_json(
        "compare", "-n", "5", *SERIAL_FRESH
    )
    assert {row["arch"]: row["failures"] for row in result.rows} == {"amd64": 0, "arm64": 5}
    assert result.data["verdict"] == "differs"
    assert "The sides differ in more than arch: execution" in result.stderr


def test_hunt_directory_is_refused(project):
    project.write_file("test_a.py", "def test_a(): assert 0")
    project.run_json("hunt", "test_a.py::test_a", "--out", "hunted", "--budget", "2")
    result = project.run_text("compare", "hunted", "hunted")
    assert (result.exit_code, "hunted is a hunt" in result.stderr) == (2, True)
