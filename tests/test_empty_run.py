"""A `--command` whose runner executed no test gives no evidence."""

import sys

import pytest
from harness import SERIAL_FRESH, get_outcomes

from repro.parsers.empty_run import detect_empty_run


def assert_outcomes(project, command, expected_outcomes):
    result = project.run_json("run", *expected_outcomes, "--command", command, "-n", "1", *SERIAL_FRESH)
    assert {row["test"]: list(get_outcomes(row)) for row in result.rows} == {
        test_id: [outcome] for test_id, outcome in expected_outcomes.items()
    }
    return result


@pytest.mark.parametrize("options", ["", "-q --junitxml {junit}"])
def test_pytest_empty_selection_is_not_run(project, options):
    project.write_file("test_a.py", "import pytest\ndef test_good(): pass\ndef test_skip(): pytest.skip()")
    project.write_file("test_b.py", "import missing_module")
    expected_outcomes = {
        "test_a.py::test_good": "passed",
        "test_a.py::test_skip": "skipped",
        "test_a.py::test_typo": "not_run",
        "test_b.py::test_b": "failed",
    }
    assert_outcomes(project, f"{sys.executable} -m pytest {options} {{test}}", expected_outcomes)


def test_unittest_empty_selection_is_not_run(project):
    project.write_file(
        "test_a.py", "import unittest\nclass Case(unittest.TestCase):\n    def test_good(self): pass"
    )
    project.write_file("test_b.py", "import missing_module")
    project.write_file("test_empty.py", "")
    expected_outcomes = {
        "test_a.Case.test_good": "passed",
        "test_a.Case.test_typo": "not_run",
        "test_typo": "not_run",
        "test_empty": "not_run",
        "test_b": "failed",
    }
    assert_outcomes(project, f"{sys.executable} -m unittest {{test}}", expected_outcomes)


@pytest.mark.needs("cargo")
def test_cargo_empty_selection_across_targets_is_not_run(project):
    project.write_file("Cargo.toml", '[package]\nname = "a"\nversion = "0.1.0"\nedition = "2024"')
    project.write_file("src/lib.rs", "#[test] fn bad() { panic!() }\n#[test] #[ignore] fn slow() {}")
    project.write_file("tests/outer.rs", "#[test] fn good() {}")
    command = "cargo test -- --exact {test}"
    assert_outcomes(project, command, {"good": "passed", "bad": "failed", "slow": "skipped"})
    result = assert_outcomes(project, command, {"typo": "not_run"})
    assert (result.exit_code, result.row["verdict"]) == (3, "no-evidence")
    assert "cargo ran no test" in result.row["notes"][0]


@pytest.mark.needs("cmake")
@pytest.mark.parametrize("options", ["", "--no-tests=error"])
def test_ctest_empty_selection_is_not_run(project, options):
    project.write_file("CTestTestfile.cmake", 'add_test(good "true")\nadd_test(bad "false")')
    assert_outcomes(
        project, f"ctest {options} -R {{test}}", {"good": "passed", "bad": "failed", "typo": "not_run"}
    )


@pytest.mark.parametrize(
    ("output", "exit_code", "is_empty"),
    [
        ("ok  \ta/b\t0.002s [no tests to run]\n?   \ta/c\t[no test files]", 0, True),
        ("ok  \ta/b\t0.002s [no tests to run]\nok  \ta/c\t0.002s", 0, False),
        ("ok  \ta/b\t(cached)", 0, True),
        ("ok  \ta/b\t0.002s [no tests to run]\nFAIL\ta/c [build failed]", 1, False),
        ("[==========] 0 tests from 0 test suites ran. (0 ms total)\n[  PASSED  ] 0 tests.", 0, True),
        ("[  PASSED  ] 0 tests.\n[  FAILED  ] 1 test, listed below:", 1, False),
        ("[  PASSED  ] 0 tests.\n[  FAILED  ] Suite: SetUpTestSuite or TearDownTestSuite", 1, False),
        ("No test matches the given testcase filter `X` in a.dll", 0, True),
        ("No test is available in a.dll\nPassed!  - Failed: 0, Passed: 1, Skipped: 0, Total: 1", 0, False),
        ("Test run summary: Zero tests ran", 8, True),
        ("[INFO] Tests run: 0, Failures: 0, Errors: 0, Skipped: 0", 0, True),
        ('[ERROR] Failed to execute goal: No tests matching pattern "X" were executed!', 1, True),
        ("[INFO] No tests to run.\n[ERROR] COMPILATION ERROR", 1, False),
        ("No tests found, exiting with code 1", 1, True),
        ("Tests:       3 skipped, 3 total", 0, True),
        ("Test Suites: 1 failed, 1 total\nTests:       0 total", 1, False),
        ("# tests 0\n# pass 0\n# fail 0", 0, True),
        ("# tests 1\n# pass 1\n# fail 0", 0, False),
        ("  0 passing (1ms)", 0, True),
        ("no tests ran in 0.01s\nmake: *** [Makefile:2: test] Error 5", 2, True),
        ("no tests ran in 0.01s", 139, False),
        ("0 tests were harmed", 0, False),
        ("Checked: 5 files in 0.3s\nTotal Tests: 5\nTests: 5 total", 0, False),
    ],
)
def test_runner_summary_identifies_empty_run(output, exit_code, is_empty):
    assert (detect_empty_run(output, exit_code) is not None) == is_empty


def test_message_for_a_cached_go_result_suggests_disabling_the_cache():
    assert "-count=1" in detect_empty_run("ok  \ta/b\t(cached)", 0).message
