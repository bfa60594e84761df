"""The default mode reports the rates that generated projects have in a loop of fresh processes."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Project
from project_generator import generate_project
from scipy.stats import binomtest

pytestmark = pytest.mark.needs("linux")


def measure_project(directory, seed, failure_rates, attempt_count):
    """Return each row with its true rate, and a description of the project for assertion messages."""
    generated_project, project = generate_project(seed, failure_rates), Project(directory / str(seed))
    for name, text in generated_project.files.items():
        project.write_file(name, text)
    result = project.run_json("test_generated.py", "-n", attempt_count)
    project_description = f"seed {seed}: {generated_project.features}"
    assert {row["test"]: row["attempts"] for row in result.rows} == dict.fromkeys(
        generated_project.rates, attempt_count
    ), project_description
    for test in (test for test, rate in generated_project.rates.items() if not rate):
        reference_process = subprocess.run(
            [result.get_fingerprint(result.rows[0])["interpreter"], "-m", "pytest", test],
            cwd=project.root,
            env=project.env,
            capture_output=True,
            text=True,
        )
        assert reference_process.returncode == 0, (
            f"a test with failure rate 0 failed under plain pytest for {project_description}\n{reference_process.stdout}"
        )
    return [(row, generated_project.rates[row["test"]], project_description) for row in result.rows]


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_generated_project_has_its_true_rates(tmp_path, seed):
    for row, rate, description in measure_project(tmp_path, seed, (0.5,), 30):
        assert binomtest(row["failures"], row["attempts"], rate).pvalue > 1e-6, (description, row)


@pytest.mark.long
def test_intervals_contain_the_true_rates_of_300_generated_projects(tmp_path):
    with ThreadPoolExecutor(os.cpu_count()) as executor:
        project_results = executor.map(
            lambda seed: measure_project(tmp_path, seed, (0.1, 0.2, 0.3, 0.5), 30), range(1000, 1300)
        )
        rows = [entry for project_rows in project_results for entry in project_rows]
    rows_outside_interval = [
        (row, rate, row_description)
        for row, rate, row_description in rows
        if not row["interval"][0] <= rate <= row["interval"][1]
    ]
    flaky_count = sum(rate > 0 for _, rate, _ in rows)
    for row, rate, description in rows_outside_interval:
        print(f"{row['test']} {row['failures']}/{row['attempts']} at rate {rate}, {description}")
    print(
        f"{len(rows) - flaky_count} stable tests, {flaky_count} flaky tests, {len(rows_outside_interval)} intervals missed"
    )
    assert [description for row, rate, description in rows if row["failures"] and not rate] == []
    assert len(rows_outside_interval) <= 0.07 * len(rows)
