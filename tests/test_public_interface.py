"""The public interface, compared with golden files: options, JSON keys, matrix keys and the Python API.

After an intended addition, REPRO_UPDATE_GOLDEN=1 rewrites the entries of the tests that run.
"""

import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from repro import api, cli
from repro.errors import UsageError

pytestmark = pytest.mark.needs("linux")
GOLDEN_DIRECTORY = Path(__file__).parent / "golden"
COMMAND_NAMES = (
    *("run", "hunt", "verify", "compare", "report", "triage", "import", "matrix"),
    *("history", "plan", "merge", "build", "shell", "doctor", "init", "clean"),
)
API_FUNCTION_NAMES = ("run", "hunt", "verify", "compare", "report", "triage", "history")
SERIAL_FRESH = ("-j", "1", "--isolation", "fresh")
FAILING_COMMAND = ("--command", "echo error: pool exhausted; exit 1", "-n", "2", *SERIAL_FRESH)
TWO_LEGS = ("-c", "env.A=1", "-c", "env.A=2")
RULE_OPTIONS = ("--known", "rules.yaml")
# The keys below these paths are data, such as the names of conditions, packages or files.
DATA_KEYED_PATH = re.compile(
    r".*\.(conditions|packages|variables|changed|other_differences|one_side_only\[\])|\.(jobs|legs|files)"
)
RULES = """
- {Name: matching, ErrorMessage: pool exhausted, BuildRetry: true}
- {Name: mismatching, ErrorMessage: Pool Exhausted}
"""
CI_LOG = """\
platform linux -- Python 3.11.2, pytest-8.0.0
Successfully installed numpy-2.0.0
FAILED tests/test_a.py::test_a - AssertionError: pool exhausted
[ RUN      ] Pool.Takes
==1==ERROR: AddressSanitizer: heap-use-after-free on address 0x1 at pc 0x2 bp 0x3 sp 0x4
    #0 0x4 in Pool::Take() /src/pool.cc:12:3
SUMMARY: AddressSanitizer: heap-use-after-free /src/pool.cc:12:3 in Pool::Take()
Fatal Python error: Segmentation fault

Current thread 0x1 (most recent call first):
  File "/src/tests/test_a.py", line 3 in test_b
##[error]Process completed with exit code 139.
"""
MATRIX_WITH_EVERY_KEY = """
matrix:
  os: [debian-12]
  arch: [amd64, arm64]
  exclude: [{arch: arm64}]
  include: [{platform: host}]
suite:
  framework: pytest
  folder: sub
  runner-args: -x
  programs: build
  env: {A: a}
  pass-env: B
  image: debian:12
  recipe: xgboost
  system-packages: libgomp1
  requirements: six
  setup: echo setup
  setup-files: setup.sh
  build: echo build
tests: [test_a.py]
defaults: {attempts: 7, jobs: 2, timeout: 1m, budget: 2m, until-fail: true, retries: 1, isolation: fork}
daemons: {arm64: remote}
"""


def assert_matches_golden(file_name, key, actual_value):
    path = GOLDEN_DIRECTORY / file_name
    entries = json.loads(path.read_text()) if path.exists() else {}
    if os.environ.get("REPRO_UPDATE_GOLDEN"):
        entries[key] = actual_value
        path.write_text(json.dumps(entries, indent=1, sort_keys=True) + "\n")
    assert actual_value == entries[key]


def run_module(project, module, *arguments):
    argv = [sys.executable, "-P", "-m", module, *map(str, arguments)]
    return subprocess.run(argv, cwd=project.root, env=project.env, capture_output=True, text=True)


def run_json(project, *arguments):
    completed_process = run_module(project, "repro", *arguments, "--json", "-")
    assert completed_process.stdout, completed_process.stderr
    return json.loads(completed_process.stdout) | {"exit_code": completed_process.returncode}


def iterate_key_paths(value, path=""):
    if isinstance(value, dict) and not DATA_KEYED_PATH.fullmatch(path):
        for key, member in value.items():
            yield f"{path}.{key}"
            # The entries of a fingerprint depend on the machine.
            if key not in ("fingerprints", "fingerprint"):
                yield from iterate_key_paths(member, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from iterate_key_paths(item, f"{path}[]")


def describe_result(result):
    return {"exit_code": result["exit_code"], "keys": " ".join(sorted(set(iterate_key_paths(result))))}


def write_report(project, name, failure_count, days_ago):
    failure = '<failure message="pool exhausted">at Pool.Take</failure>'
    cases = "".join(
        f'<testcase name="a">{failure * (index < failure_count)}</testcase>' for index in range(40)
    )
    timestamp = (datetime.now(UTC) - timedelta(days=days_ago)).isoformat()
    project.write_file(name, f'<testsuite timestamp="{timestamp}">{cases}</testsuite>')


def prepare_run(project):
    project.write_file("test_a.py", "def test_a(): assert 0, 'pool exhausted'")
    options = ("--retries", "1", "--issues", "issues", "--fail-on", "new", "--html", "a.html")
    return "run", "test_a.py", "-n", "2", *SERIAL_FRESH, *RULE_OPTIONS, *options


def prepare_run_without_failed_tests(project):
    write_report(project, "a.xml", 0, 0)
    return "run", "--failed", "a.xml"


def prepare_hunt_with_cause(project):
    source = "state = []\ndef test_polluter(): state.append(1)\ndef test_victim(): assert not state"
    project.write_file("test_a.py", source)
    return "hunt", "test_a.py::test_victim", "--budget", "400"


def prepare_verify(project):
    run_json(project, *FAILING_COMMAND, "--out", "recorded")
    return "verify", "recorded"


def prepare_compare_of_runs(project):
    run_json(project, *FAILING_COMMAND, "-c", "env.A=1", "--out", "old")
    run_json(project, *FAILING_COMMAND, *TWO_LEGS, "--out", "new")
    return "compare", "old", "new"


def prepare_report(project):
    for days_ago, failure_count in ((1, 1), (0, 35)):
        write_report(project, f"{days_ago}/linux-arm64.xml", failure_count, days_ago)
        write_report(project, f"{days_ago}/linux-x64.xml", 0, days_ago)
    platform_options = ("--platform-from", r"(linux)-(\w+)")
    run_json(project, "report", "1", *platform_options)
    return "report", "0", *platform_options, *RULE_OPTIONS, "--html", "a.html"


def prepare_history(project):
    run_json(project, *prepare_report(project))
    return "history", *RULE_OPTIONS, "--fail-on", "worse"


def prepare_triage(project):
    project.write_file("ci.log", CI_LOG)
    return "triage", "ci.log", *RULE_OPTIONS, "--issues", "issues"


def prepare_import(project):
    project.write_file("ci.yml", "on: push\njobs: {a: {runs-on: ubuntu-24.04, steps: [{run: pytest}]}}")
    return "import", "ci.yml"


def prepare_merge(project):
    run_json(project, *FAILING_COMMAND, "--shard", "1/2", "--out", "shard")
    return "merge", "shard"


def prepare_clean(project):
    project.env |= {
        "REPRO_CACHE": str(project.root / "cache"),
        "DOCKER_HOST": f"unix://{project.root}/no.sock",
    }
    return ("clean",)


# Each function writes its input files, and returns the command's arguments.
SCENARIOS = {
    "run": prepare_run,
    "run-without-failed-tests": prepare_run_without_failed_tests,
    "hunt-with-cause": prepare_hunt_with_cause,
    "hunt-without-cause": lambda _: ("hunt", "a", "--command", "false {test}", "--budget", "60"),
    "verify": prepare_verify,
    "compare": lambda _: ("compare", "--command", "test $A = 1", *TWO_LEGS, "-n", "8", *SERIAL_FRESH),
    "compare-runs": prepare_compare_of_runs,
    "report": prepare_report,
    "history": prepare_history,
    "triage": prepare_triage,
    "import": prepare_import,
    "matrix": lambda _: ("matrix", *FAILING_COMMAND),
    "plan": lambda _: ("plan", "--command", "true"),
    "merge": prepare_merge,
    "build": lambda _: ("build", "-p", "host"),
    "doctor": lambda _: ("doctor",),
    "init": lambda _: ("init", "--github"),
    "clean": prepare_clean,
}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_json_keys_and_exit_code_match_the_golden_file(project, scenario):
    project.write_file("rules.yaml", RULES)
    result = run_json(project, *SCENARIOS[scenario](project))
    assert_matches_golden("json_keys.json", scenario, describe_result(result))


def describe_argument(action):
    choices = "|".join(action.choices or ())
    is_repeatable = "Append" in type(action).__name__
    name = " ".join(action.option_strings) or action.metavar
    return f"{name} nargs={action.nargs} repeatable={is_repeatable} {choices}".strip()


@pytest.mark.parametrize("command", COMMAND_NAMES)
def test_command_line_options_match_the_golden_file(command):
    actions = cli.create_parser(command)._actions
    assert_matches_golden("options.json", command, sorted(map(describe_argument, actions)))


def test_stored_option_names_and_row_command_match_the_golden_file(project):
    project.write_file("test_a.py", "def test_a(): pass\ndef test_b(): pass\ndef test_c(): pass")
    project.write_file("m.yaml", "matrix: {env.A: [1, 2]}")
    result = run_json(
        project,
        *(
            "matrix",
            "test_a.py::test_a",
            "-m",
            "m.yaml",
            "-p",
            "host",
            "-c",
            "env.B=b",
            "--python",
            sys.executable,
        ),
        *("--before", "test_a.py::test_b", "--beside", "test_a.py::test_c", "--collect", "test_a.py"),
        *(
            "--runner-args",
            "-x",
            "-n",
            "2",
            "--timeout",
            "1.5m",
            "--budget",
            "5m",
            "--until-fail",
            "--retries",
            "1",
        ),
        *(*SERIAL_FRESH, "--shard", "1/2", "--leg", "2", "--keep-dumps", "--out", "out"),
    )
    header = json.loads((project.root / "out/run.jsonl").read_text().splitlines()[0])
    stored_fields = {key: header[key] for key in ("options", "shard", "leg", "retries")}
    text = json.dumps(stored_fields | {"command": result["rows"][0]["command"]}).replace(
        sys.executable, "PYTHON"
    )
    assert_matches_golden("stored_options.json", "matrix", json.loads(text))


@pytest.mark.parametrize("section", ["top", "suite", "defaults"])
def test_matrix_key_names_match_the_golden_file(project, section):
    project.write_file("repro.yaml", "zzz: 1" if section == "top" else f"{section}: {{zzz: 1}}")
    message = run_module(project, "repro", "plan").stderr
    key_names = re.search(r"([\w-]+(?:, [\w-]+)+)\.$", message)[1]
    assert_matches_golden("matrix_keys.json", section, key_names)


def test_matrix_with_every_key_is_accepted(project):
    project.write_file("sub/test_a.py", "def test_a(): pass")
    project.write_file("repro.yaml", MATRIX_WITH_EVERY_KEY)
    jobs = run_json(project, "plan", "--shards", "9")["include"]
    assert_matches_golden("matrix_keys.json", "jobs", [job["name"] for job in jobs])


@pytest.mark.parametrize("name", API_FUNCTION_NAMES)
def test_api_signature_matches_the_golden_file(name):
    parameters = inspect.signature(getattr(api, name)).parameters.values()
    description = ", ".join(str(parameter.replace(annotation=parameter.empty)) for parameter in parameters)
    assert_matches_golden("api_signatures.json", name, description)


def convert_to_keywords(arguments):
    """Return the positional and keyword arguments of `repro.api` that correspond to `arguments`."""
    long_names = {"-n": "attempts", "-j": "jobs", "-c": "condition"}
    positional_arguments, keywords, argument_iterator = [], {}, iter(arguments)
    for argument in argument_iterator:
        if argument.startswith("-"):
            name = long_names.get(argument) or argument.removeprefix("--").replace("-", "_")
            keywords.setdefault(name, []).append(next(argument_iterator))
        else:
            positional_arguments.append(argument)
    return positional_arguments, {
        name: values if values[1:] else values[0] for name, values in keywords.items()
    }


@pytest.mark.parametrize(
    "scenario", ["run", "hunt-without-cause", "verify", "compare", "report", "history", "triage"]
)
def test_api_result_is_the_json_result_with_exit_code(project, monkeypatch, scenario):
    project.write_file("rules.yaml", RULES)
    command, *arguments = SCENARIOS[scenario](project)
    positional_arguments, keywords = convert_to_keywords(arguments)
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    result = getattr(api, command)(*positional_arguments, **keywords)
    assert repr(result) == repr(json.loads(json.dumps(result)))
    assert describe_result(result) == json.loads((GOLDEN_DIRECTORY / "json_keys.json").read_text())[scenario]


@pytest.mark.parametrize(
    "keywords",
    [{"attempts": 0}, {"isolation": "none"}, {"atempts": 1}, {"until_fail": "yes"}, {"timeout": True}],
)
def test_api_raises_usage_error_for_invalid_option(project, monkeypatch, keywords):
    monkeypatch.chdir(project.root)
    with pytest.raises(UsageError):
        api.run(command="true", **keywords)


def test_main_returns_exit_code(capsys):
    assert [cli.main(argv) for argv in (["--version"], ["run", "--help"], ["run", "-n", "0"], [])] == [
        0,
        0,
        2,
        2,
    ]


@pytest.mark.parametrize("session", ["repro", "matrix"])
def test_files_written_by_first_release_of_init_still_work(project, session):
    shutil.copy(GOLDEN_DIRECTORY / "init-format-1/noxfile.txt", project.root / "noxfile.py")
    shutil.copy(GOLDEN_DIRECTORY / "init-format-1/repro.yaml", project.root)
    project.write_file("test_a.py", "def test_a(): assert 0")
    arguments = ("test_a.py", "-p", "host", "-n", "1", "--json", "-")
    completed_process = run_module(project, "nox", "-s", session, "--", *arguments)
    assert (completed_process.returncode, json.loads(completed_process.stdout)["rows"][0]["failures"]) == (
        1,
        1,
    )
