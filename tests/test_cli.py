"""Help texts, mistyped commands, and the layout of tables in a narrow terminal."""

import re
import shlex
import sys

import pytest
from harness import SERIAL_FRESH
from report_builders import format_case, format_failure, format_junit

from repro.cli import create_parser, main
from repro.cli.command_table import COMMANDS

NARROW_TERMINAL = {"TTY_COMPATIBLE": "1", "COLUMNS": "80", "TERM": "xterm"}
# Tests of XGBoost, LightGBM and ML.NET.
LONG_TEST_IDS = (
    "tests/python/test_with_sklearn.py::test_feature_importances_gain[hist-depthwise]",
    "tests/python_package_test/test_engine.py::test_predict_with_start_iteration",
    "Microsoft.ML.Tests.TrainerEstimators.TrainerEstimators.LightGbmMulticlassEstimatorCompareSoftMax",
)


def run_in_narrow_terminal(project, *arguments):
    return re.sub(r"\x1b\[[\d;]*m", "", project.run_text(*arguments, env=NARROW_TERMINAL).stdout).splitlines()


@pytest.mark.parametrize("name", COMMANDS)
def test_help_contains_a_valid_example(capsys, name):
    assert main([name, "--help"]) == 0
    program, command, *arguments = shlex.split(re.search(r"\nexample:\n(.+)", capsys.readouterr().out)[1])
    assert (program, command) == ("repro", name)
    assert any(create_parser(name).parse_arguments(arguments).values())


def test_overview_fits_80_columns_and_imports_no_command(project):
    script = "import sys, repro.cli; repro.cli.main(['--help']); print(*sys.modules)"
    *lines, module_names = project.run_shell(f'{sys.executable} -P -c "{script}"').splitlines()
    assert max(map(len, lines)) <= 80
    assert not re.search(r"\b(repro\.commands\.\w+|rich|dataclasses)\b", module_names)


@pytest.mark.parametrize(
    ("arguments", "expected_command"),
    [
        (["hnut", "test_a.py"], "hunt"),
        (["rnu", "--help"], "run"),
        (["doctr"], "doctor"),
        (["verfy", "x"], "verify"),
    ],
)
def test_mistyped_command_gets_a_suggestion(project, arguments, expected_command):
    result = project.run_text(*arguments)
    assert (result.exit_code, f"Did you mean {expected_command!r}?" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["test_a.py", "--attemps", "5"], "Did you mean '--attempts'?"),
        (["--html", "test_a.py::test_a"], "--html took test_a.py::test_a as its file"),
    ],
)
def test_option_error_names_its_cause(project, arguments, expected_text):
    result = project.run_text("run", *arguments)
    assert (result.exit_code, expected_text in result.stderr) == (2, True)


def test_selector_similar_to_a_command_name_is_run_as_a_test(project):
    project.write_file("reports/test_a.py", "def test_a(): pass")
    assert project.run_json("reports", "-n", "1").row["test"] == "reports/test_a.py::test_a"
    assert project.run_json("builds", "--command", "true {test}", "-n", "1").row["test"] == "builds"


@pytest.mark.parametrize("command", ["report", "history"])
def test_table_does_not_break_long_test_ids_at_80_columns(project, command):
    cases = [
        format_case(test_id, format_failure() * index, classname="")
        for test_id in LONG_TEST_IDS
        for index in (0, 1)
    ]
    for platform in ("linux-x64", "linux-arm64"):
        project.write_file(f"results/{platform}.xml", format_junit(*cases, name=""))
    lines = run_in_narrow_terminal(project, "report", "results", "--platform-from", r"(linux)-(\w+)")
    if command == "history":
        lines = run_in_narrow_terminal(project, "history")
    for test_id in LONG_TEST_IDS:
        assert test_id in lines
    rate_lines = [line for line in lines if " 1/2 " in line]
    assert len(rate_lines) == 6
    assert all("50%" in line and len(line) <= 80 for line in rate_lines)


def test_comparison_does_not_break_long_test_ids_at_80_columns(project):
    options = (
        "--command",
        "test -n {test} -a $A = 1",
        "-c",
        "env.A=1",
        "-c",
        "env.A=2",
        "-n",
        "8",
        *SERIAL_FRESH,
    )
    project.run_json("run", *LONG_TEST_IDS, *options, "--out", "run")
    lines = run_in_narrow_terminal(project, "compare", "run", "--by", "env.A")
    assert [line for line in lines if line in LONG_TEST_IDS] == list(LONG_TEST_IDS)
    assert [len(line) <= 80 for line in lines if line.endswith("differs")] == [True] * 3


def test_short_test_ids_are_printed_in_the_test_column(project):
    project.write_file(
        "r.xml", format_junit(format_case("a", classname=""), format_case("b", classname=""), name="")
    )
    header, _, first_row, *_ = run_in_narrow_terminal(project, "report", "r.xml")
    assert (header.split()[0], first_row.split()[0], first_row.split()[-1]) == ("Test", "a", "not-reproduced")
