"""`repro matrix`, shards, `merge`, `plan`, and the generated workflow that combines them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from harness import REPOSITORY_ROOT, SERIAL_FRESH, get_outcomes, wait_for_result, wait_until

# Fails on every fifth call. Calls are counted across runs, so the total does not depend on the sharding.
FLAKY_COMMAND = 'echo >> "calls$LEG_NAME"; test $(($(wc -l < "calls$LEG_NAME") % 5)) != 0'
TWO_LEG_MATRIX = f"""
    matrix: {{env.LEG_NAME: [a, b]}}
    suite: {{command: '{FLAKY_COMMAND}'}}
    defaults: {{attempts: 20, jobs: 1}}
    """


def get_counts(result):
    return [(row["failures"], row["attempts"]) for row in result.rows]


def test_merged_shards_have_the_counts_of_an_unsharded_run(project):
    project.write_file("repro.yaml", TWO_LEG_MATRIX)
    for shard_number in (1, 2, 3):
        project.run_json("run", "--shard", f"{shard_number}/3", "--out", f"shards/{shard_number}")
    shutil.copytree(project.root / "shards/2", project.root / "shards/copy")
    merged_result = project.run_json("merge", "shards", "shards/1", "--out", "merged")
    assert [row["attempts"] for row in project.run_json("history").rows] == [20, 20]
    assert get_counts(merged_result) == get_counts(project.run_json("run")) == [(4, 20), (4, 20)]
    assert (merged_result.exit_code, merged_result.data["complete"]) == (1, True)
    shutil.rmtree(project.root / "shards")
    assert "exit status 1" in merged_result.read_log()
    assert (
        get_counts(project.run_json("merge", "merged", "merged"))
        == get_counts(project.run_json("report", "merged"))
        == get_counts(merged_result)
    )


def test_missing_or_unfinished_shard_is_reported_and_exits_with_3(project):
    for name, shard in (("a", "1/3"), ("again", "1/3"), ("c", "3/3")):
        assert (
            project.run_json("--command", "true", "-n", "2", "--shard", shard, "--out", name).exit_code == 0
        )
    result = project.run_json("merge", "a", "again", "c")
    assert (result.exit_code, get_counts(result)) == (3, [(0, 1)])
    assert result.data["notes"][-1] == "Shard 2/3 (host) is missing."
    records_path = project.root / "a/run.jsonl"
    records_path.write_text("".join(records_path.read_text().splitlines(keepends=True)[:-1]))
    assert "Shard 1/3 did not finish." in project.run_json("merge", "a").data["notes"]


def test_host_rows_of_different_systems_are_not_merged(project):
    for name in ("linux_run", "windows_run"):
        system = project.run_json("--command", "true", "-n", "2", "--out", name).row["system"]
    records_path = project.root / "windows_run/run.jsonl"
    records_path.write_text(records_path.read_text().replace(f'"system": "{system}"', '"system": "windows"'))
    assert [
        (row["system"], row["attempts"]) for row in project.run_json("merge", "linux_run", "windows_run").rows
    ] == [
        (system, 2),
        ("windows", 2),
    ]


def test_merging_shards_of_different_tests_is_incomplete(project):
    for shard, command in (("1/2", "true"), ("2/2", "exit 0")):
        project.run_json("--command", command, "-n", "2", "--shard", shard, "--out", f"shards/{shard[0]}")
    assert project.run_json("merge", "shards").exit_code == 3


def test_skipped_test_in_a_full_suite_run_does_not_affect_the_exit_code(project):
    project.write_file("test_a.py", "import pytest\ndef test_a(): pass\ndef test_b(): pytest.skip()")
    result = project.run_json("matrix", "-n", "2")
    assert (result.exit_code, [get_outcomes(row) for row in result.rows]) == (
        0,
        [{"passed": 2}, {"skipped": 2}],
    )


def test_failed_rows_run_first_and_then_rows_with_the_fewest_recorded_attempts(project):
    arguments = ("--command", "echo {test} >> order; test {test} != failed", *SERIAL_FRESH)
    project.run_json("known", "failed", *arguments, "-n", "12")
    (project.root / "order").unlink()
    project.run_json("matrix", "known", "unknown", "failed", *arguments, "-n", "1")
    assert (project.root / "order").read_text().split() == ["failed", "unknown", "known"]


def test_resumed_run_completes_and_replaces_its_history_entry(project):
    initial_result = project.run_json(
        "matrix", "--command", "sleep 0.1", "-n", "30", "-j", "1", "--budget", "1"
    )
    assert 0 < initial_result.row["attempts"] < 30
    result = project.run_json("matrix", "--resume", "--budget", "100")
    assert (result.data["run"], result.row["attempts"], result.row["notes"]) == (
        initial_result.data["run"],
        30,
        [],
    )
    assert get_counts(project.run_json("history")) == [(0, 30)]


def test_resume_rejects_an_active_run_changed_options_and_changed_code(project):
    project.write_file("check.sh", "touch started; test -f go || sleep 100")
    process = project.start_repro("matrix", "--command", "sh check.sh", "-n", "1", "--out", "out")
    wait_until((project.root / "started").exists)
    assert "still in progress" in project.run_text("matrix", "--resume", "out").stderr
    process.terminate()
    assert wait_for_result(process).exit_code == 130
    assert "cannot change" in project.run_text("matrix", "--resume", "out", "-n", "5").stderr
    project.write_file("check.sh", "true")
    assert "the code has changed" in project.run_text("matrix", "--resume", "out").stderr


def test_plan_assigns_native_runners_and_shards_slow_legs(project):
    project.write_file(
        "repro.yaml",
        "matrix: {os: [linux, macos, windows], arch: [amd64, arm64], include: [{platform: debian-12/s390x}]}",
    )
    jobs = json.loads(project.run_text("plan", "--command", "true").stdout)["include"]
    assert [(job["runner"], job["emulated"]) for job in jobs] == [
        *(
            (label, False)
            for label in (
                "ubuntu-24.04",
                "ubuntu-24.04-arm",
                "macos-15-intel",
                "macos-15",
                "windows-2025",
                "windows-11-arm",
            )
        ),
        ("ubuntu-24.04", True),
    ]
    slow_command = ("--command", "sleep 0.5", "-p", "host")
    project.run_json(*slow_command, "-n", "1")
    shards = [
        job["shard"]
        for job in project.run_json("plan", *slow_command, "-n", "100", "--budget", "50").data["include"]
    ]
    assert len(shards) > 1
    assert shards == [f"{shard_number}/{len(shards)}" for shard_number in range(1, len(shards) + 1)]


class WorkflowRunner:
    """Runs the scripts of a workflow as GitHub Actions does. All jobs share the project directory."""

    def __init__(self, project):
        self.project = project
        self.workflow = yaml.safe_load((project.root / ".github/workflows/repro.yml").read_text())
        self.temp_directory = project.root.parent

    def run_job(self, name, context_values):
        output_path, summary_path = self.temp_directory / "output", self.temp_directory / "summary"
        output_path.write_text("")
        summary_path.write_text("")
        base_env = {
            "GITHUB_OUTPUT": output_path,
            "GITHUB_STEP_SUMMARY": summary_path,
            "RUNNER_TEMP": self.temp_directory,
        }
        base_env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        for step in self.workflow["jobs"][name]["steps"]:
            if "repro " in step.get("run", "") and "if" not in step:
                declared_env = self.workflow["env"] | step.get("env", {})
                env = base_env | {
                    key: context_values.get(value.strip("${} "), "") for key, value in declared_env.items()
                }
                argv = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
                completed_process = subprocess.run(
                    argv,
                    cwd=self.project.root,
                    env=self.project.env | {key: str(value) for key, value in env.items()},
                )
        return (
            completed_process.returncode,
            output_path.read_text().partition("=")[2].strip(),
            summary_path.read_text(),
        )

    def run_workflow(self, inputs, missing_job_id=None):
        for directory in ("repro-runs", "repro-report"):
            shutil.rmtree(self.project.root / directory, ignore_errors=True)
        _, plan_json, _ = self.run_job("plan", inputs)
        for job in json.loads(plan_json)["include"]:
            if job["id"] != missing_job_id:
                assert (
                    self.run_job("measure", inputs | {f"matrix.{key}": value for key, value in job.items()})[
                        0
                    ]
                    == 0
                )
        exit_code, _, summary = self.run_job("report", {"needs.plan.outputs.jobs": plan_json})
        return exit_code, summary


@pytest.mark.parametrize("workflow_version", ["current", "format-1"])
def test_generated_workflow_reports_passing_incomplete_and_worse_runs(project, workflow_version):
    project.write_file(
        "repro.yaml",
        "matrix: {env.LEG_NAME: [a, b]}\nsuite: {command: 'test -n {test} -a ! -f broken'}\ndefaults: {jobs: 1}",
    )
    project.run_text("init", "--github")
    if workflow_version == "format-1":
        old_workflow_path = Path(__file__).parent / "golden/init-format-1/workflow.yml"
        shutil.copy(old_workflow_path, project.root / ".github/workflows/repro.yml")
    runner, inputs = WorkflowRunner(project), {"inputs.test": "$(touch injected) x", "inputs.attempts": "15"}
    exit_code, summary = runner.run_workflow(inputs)
    assert (exit_code, summary.count("| 0/15 |")) == (0, 2)
    exit_code, summary = runner.run_workflow(inputs, missing_job_id="2-1")
    assert (exit_code, "The job host env.LEG_NAME=b is missing." in summary) == (3, True)
    project.write_file("broken", "")
    exit_code, summary = runner.run_workflow(inputs)
    assert (exit_code, "went from 0% (0/30) to 100% (15/15)" in summary) == (1, True)
    assert (project.root / "repro-report/index.html").exists()
    assert not (project.root / "injected").exists()


@pytest.mark.needs("actionlint")
def test_actionlint_accepts_the_generated_workflow_and_the_repository_workflow(project):
    project.run_text("init", "--github")
    project.run_shell(f"actionlint .github/workflows/repro.yml {REPOSITORY_ROOT}/.github/workflows/tests.yml")
