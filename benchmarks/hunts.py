"""Hunts for known causes, compared with plain reruns, pytest-flakedoctor and detect-test-pollution.

REPRO_SUBJECTS names a JSON list of real tests with their causes; if it is unset, only the examples are hunted.
"""

import json
import os
import re
import shlex
import shutil
import statistics
import sys
from pathlib import Path

from benchmarks.harness import REPOSITORY_ROOT, REPRO, TemporaryProject, create_environment, time_command
from repro.store.cache import get_cache_directory

TIMEOUT_SECONDS = 60
RERUN_COUNT = 20
STABLE_TESTS_PER_PROJECT, STABLE_TEST_BUDGET_SECONDS = 5, 15
# A real suite's other tests may use the network.
OFFLINE_PREFIX = ["unshare", "--net", "--map-current-user"] if os.getuid() else ["unshare", "--net"]
CONDITIONS = {
    "random": "seed",
    "load": "load",
    "cpus": "cpus",
    "tz": "tz",
    "locale": "locale",
    "date": "date",
    "hashseed": "hashseed",
}
FLAKEDOCTOR_VERDICTS = {
    "order": "order",
    "hashseed": "hashseed",
    "random": "rng",
    "date": "time",
    "tz": "time",
}
EXAMPLES = {
    "gtest_hostname": lambda data: data["cause"]["conditions"] == {"hostname": "unresolvable"},
    "lightgbm_windows_crash": lambda data: (
        data["cause"]["platform"] == "windows/amd64" and data["cause"]["beside"]
    ),
    "nan_to_int": lambda data: (
        (data["cause"]["kind"], data["cause"]["platform"]) == ("platform", "debian-12/arm64")
    ),
}
# These tests have a race, so the correct cause is chance or the stress that increases its rate.
RACE_EXAMPLES = ("thread_race", "dotnet_loader")


def _load_cases():
    path = Path(os.environ.get("REPRO_SUBJECTS") or REPOSITORY_ROOT.parent / "shared/subjects.json")
    return json.loads(path.read_text())["subjects"] if path.is_file() else []


def _download_sources(package):
    name, _, version = package.partition("==")
    directory = get_cache_directory("environments") / f"bench-{name}-{version}"
    if not directory.is_dir():
        with TemporaryProject() as temp_directory:
            time_command(
                [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", name, package],
                temp_directory,
            )
            shutil.unpack_archive(next(temp_directory.iterdir()), directory)
    return next(directory.iterdir())


def _prepare_case(case, temp_directory, *peer_requirements):
    """Return the interpreter and the working directory for `case`."""
    python = create_environment(case["package"], *case["requires"], *peer_requirements)
    if case["source"] == "wheel":
        return python, next(python.parent.parent.glob("lib/*/site-packages"))
    return python, shutil.copytree(
        _download_sources(case["package"]), temp_directory / f"copy{len(peer_requirements)}"
    )


def _is_correct_cause(case, cause, directory, python):
    if case["cause"] != "order":
        return CONDITIONS[case["cause"]] in cause["conditions"] and not cause["before"]
    # A suite may have several polluters, so confirm the reported polluters with plain pytest.
    test_ids = [*cause["before"], case["test"]]
    output = time_command(
        [*OFFLINE_PREFIX, python, "-m", "pytest", "-q", "-rf", *test_ids], directory, None
    ).output
    failure_match = re.search(rf"FAILED \S*::{re.escape(case['test'].partition('::')[2])}", output)
    return bool(failure_match) and len(cause["before"]) <= len(case["trigger"].split(" then "))


def _run_peer(argv, directory, case):
    argv = [*OFFLINE_PREFIX, "timeout", "-k", "2", TIMEOUT_SECONDS, *argv]
    return time_command(argv, directory, None, {"PYTEST_ADDOPTS": case["runner_args"]})


def _run_peers(case, temp_directory):
    test = case["test"]
    python, directory = _prepare_case(case, temp_directory, "pytest-flakedoctor", "detect-test-pollution")
    pytest_command = shlex.join([str(python), "-m", "pytest", "-q", test])
    rerun_result = _run_peer(
        ["sh", "-c", f"for i in $(seq {RERUN_COUNT}); do {pytest_command}; done"], directory, case
    )
    report_path = temp_directory / "doctor.json"
    flakedoctor_result = _run_peer(
        [
            python,
            "-m",
            "pytest",
            test,
            "--doctor",
            f"--doctor-budget={TIMEOUT_SECONDS - 5}",
            f"--doctor-json={report_path}",
            "--doctor-allow-side-effects",
        ],
        directory,
        case,
    )
    verdict = json.loads(report_path.read_text())["verdict"] if report_path.exists() else "no verdict"
    # detect-test-pollution requires a scope, so pass the smallest path that contains the polluter.
    scope = (
        os.path.commonpath(
            [test_id.partition("::")[0] for test_id in (test, *case["trigger"].split(" then "))]
        )
        if case["cause"] == "order"
        else test.partition("::")[0]
    )
    bisection_result = _run_peer(
        [python.with_name("detect-test-pollution"), "--failing-test", test, "--tests", scope], directory, case
    )
    if "discovered" not in bisection_result.output:
        print(f"detect-test-pollution could not list the tests of {case['name']}")
    success_flags = (
        verdict == f"flaky-{FLAKEDOCTOR_VERDICTS.get(case['cause'])}",
        case["cause"] == "order" and "the polluting test is" in bisection_result.output,
    )
    text = (
        f"reruns: {len(re.findall(r'1 failed', rerun_result.output))} failed in {rerun_result.duration:.0f} s | flakedoctor: {verdict} in {flakedoctor_result.duration:.0f} s"
        f" | detect-test-pollution: {'found' if success_flags[1] else 'nothing'} in {bisection_result.duration:.1f} s"
    )
    return any(success_flags), text


def measure_hunts():
    """Print the result and duration of repro and of each peer on the real tests, then on the examples."""
    # The packages for dates and locales must be downloaded before the network is disabled.
    time_command([REPRO, "doctor"], REPOSITORY_ROOT)
    durations, peer_success_count, cases = [], 0, _load_cases()
    for case in cases:
        with TemporaryProject() as temp_directory:
            python, directory = _prepare_case(case, temp_directory)
            options = [
                "--python",
                python,
                "--runner-args",
                case["runner_args"],
                "--out",
                temp_directory / "run",
                "--json",
                "-",
            ]
            result = time_command([*OFFLINE_PREFIX, REPRO, "hunt", case["test"], *options], directory, (0, 1))
            cause = result.data["cause"]
            is_correct = cause is not None and _is_correct_cause(case, cause, directory, python)
            durations += [result.duration] if is_correct and result.duration <= TIMEOUT_SECONDS else []
            has_peer_succeeded, peer_summary = _run_peers(case, temp_directory)
        peer_success_count += has_peer_succeeded
        print(
            f"{case['name']:22} {_format_verdict(cause, is_correct)} in {result.duration:.1f} s (search {result.data['search_seconds']}) | {peer_summary}",
            flush=True,
        )
    if durations:
        print(
            f"repro: {len(durations)} of {len(cases)} within {TIMEOUT_SECONDS} s, in a median of {statistics.median(durations):.1f} s; any other tool: {peer_success_count}"
        )
    measure_example_hunts()


def _format_verdict(cause, is_correct):
    return "the correct cause" if is_correct else "a WRONG cause" if cause else "nothing found"


def measure_example_hunts():
    """Print the result and duration of a hunt on each example."""
    for name in (*EXAMPLES, *RACE_EXAMPLES):
        directory = REPOSITORY_ROOT / "examples" / name
        arguments = [] if (directory / "repro.yaml").exists() else [next(directory.glob("test_*.py")).name]
        time_command([REPRO, *arguments, "-n", 1], directory, (0, 1))
        result = time_command([REPRO, "hunt", *arguments, "--json", "-"], directory, (0, 1))
        data = result.data
        is_correct = (
            data["cause"] and EXAMPLES[name](data)
            if name in EXAMPLES
            else result.exit_code == 1 and not (data["cause"] or {}).get("before")
        )
        print(
            f"{name:22} {_format_verdict(data['cause'], is_correct)} in {result.duration:.1f} s: {data['answer']}",
            flush=True,
        )


def measure_false_causes():
    """Print how many hunts report a cause for a passing test, sampled at regular intervals from the real tests' files."""
    hunt_count = false_cause_count = 0
    for case in _load_cases():
        with TemporaryProject() as temp_directory:
            python, directory = _prepare_case(case, temp_directory)
            options = ["--python", python, "--runner-args", case["runner_args"], "--json", "-"]
            test_file = case["test"].partition("::")[0]
            rows = time_command(
                [
                    *OFFLINE_PREFIX,
                    REPRO,
                    test_file,
                    "-n",
                    1,
                    "--budget",
                    10,
                    "--out",
                    temp_directory / "all",
                    *options,
                ],
                directory,
                None,
            ).data["rows"]
            passing_tests = [
                row["test"]
                for row in rows
                if row["verdict"] == "not-reproduced" and row["test"] != case["test"]
            ]
            for index, test in enumerate(
                passing_tests[:: max(1, len(passing_tests) // STABLE_TESTS_PER_PROJECT)][
                    :STABLE_TESTS_PER_PROJECT
                ]
            ):
                output_options = [
                    "--out",
                    temp_directory / str(index),
                    "--budget",
                    STABLE_TEST_BUDGET_SECONDS,
                ]
                data = time_command(
                    [*OFFLINE_PREFIX, REPRO, "hunt", test, *output_options, *options], directory, None
                ).data
                hunt_count, false_cause_count = (
                    hunt_count + 1,
                    false_cause_count + (data["cause"] is not None),
                )
                print(f"{test}: {data['answer']}", flush=True)
    print(f"a cause was reported in {false_cause_count} of {hunt_count} hunts")
