"""The verdict of `repro triage` agrees with the exit code of the runner that wrote the log."""

import io
import subprocess
import sys

import pytest

from repro.ci.logs.parsed_log import parse_log
from repro.parsers.input_files import InputFile

PASSING_RUN = "===== test session starts =====\ntest_a.py . [100%]\n===== 1 passed in 0.01s =====\n"
MISLEADING_LINES = [
    "failed to fetch metadata (30s)",
    "  Failed to connect [30 s]",
    "ERROR: timeout (db.internal)",
    "request 3 failed: retrying until attempt 2 passed",
    "5 errors fixed in 0.2s",
    "FAILED to open the cache, 3 attempts failed",
]
# A line in a runner's failure format can be attributed to a passing test only if the log delimits the run or the test.
FAKE_FAILURE_LINES = [
    "child exited with code 1",
    "Segmentation fault",
    "FAILED test_b.py::test_c",
    "2 failed, 1 passed",
]
PYTEST_OPTIONS = [
    "",
    "-q",
    "-qq --tb=no -rN",
    "-v -s",
    "-q -s",
    "-q -rA --durations=0 --durations-min=0",
    "--tb=native -rs",
    "--tb=line -rs",
    "-v --tb=short -rP --durations=0 -vv --color=yes",
]


def parse_text(text):
    return parse_log(InputFile("log", "log", 0, 0, lambda: io.BytesIO(text.encode())))


def capture_output(project, command):
    process = subprocess.run(
        command,
        shell=True,
        cwd=project.root,
        env=project.env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return process.returncode, process.stdout


def assert_verdicts(project, command):
    """Assert that the log of `command` has the verdict "passed", or "failed" if the variable FAIL is set."""
    exit_code, passing_output = capture_output(project, command)
    log = parse_text(passing_output)
    assert (exit_code, log.verdict, log.tests.failures, log.tests.unfinished_tests) == (
        0,
        "passed",
        {},
        {},
    ), passing_output
    exit_code, failing_output = capture_output(project, f"FAIL=1 {command}")
    assert exit_code
    for text in (failing_output, failing_output + passing_output, passing_output + failing_output):
        assert parse_text(text).verdict == "failed", text
        assert parse_text("".join(f"09:41:17 {line}\n" for line in text.splitlines())).verdict == "failed", (
            text
        )
    return passing_output


@pytest.mark.parametrize("options", PYTEST_OPTIONS)
def test_pytest_log_verdict_matches_the_exit_code(project, options):
    lines = MISLEADING_LINES + FAKE_FAILURE_LINES * (options != "-q -s")
    project.write_file(
        "test_a.py",
        f"""
        import os, pytest, warnings
        @pytest.mark.parametrize("name", ["FAILED", "failed", "exit code 1", "2 failed, 1 passed"])
        def test_failed_login(name): print("", *{lines!r}, sep="\\n"); warnings.warn("1 failed, 2 passed")
        def test_switch(): assert "FAIL" not in os.environ
        @pytest.mark.xfail(reason="Segmentation fault")
        def test_expected_failure(): assert 0
        """,
    )
    assert_verdicts(project, f"{sys.executable} -m pytest {options}")


@pytest.mark.parametrize("options", ["", "-v"])
def test_unittest_log_verdict_matches_the_exit_code(project, options):
    lines = MISLEADING_LINES + FAKE_FAILURE_LINES * bool(options)
    project.write_file(
        "test_a.py",
        f"""
        import os, unittest
        class Case(unittest.TestCase):
            def test_failed_login(self): print("", *{lines!r}, sep="\\n", flush=True)
            def test_switch(self): assert "FAIL" not in os.environ
            @unittest.expectedFailure
            def test_expected_failure(self): assert 0
        """,
    )
    assert_verdicts(project, f"{sys.executable} -m unittest {options}")


def assert_truncation_is_detected(output, last_line_text):
    truncated_output = output[: output.rindex(last_line_text)]
    for text in (truncated_output, PASSING_RUN + truncated_output, truncated_output + "\n" + PASSING_RUN):
        assert parse_text(text).verdict in ("failed", "inconclusive"), text


@pytest.mark.needs("gtest", "cmake")
def test_gtest_and_ctest_log_verdicts_match_the_exit_code(project):
    printed_text = "\\n".join(MISLEADING_LINES + FAKE_FAILURE_LINES)
    project.write_file(
        "a.cc",
        f"""
        #include <gtest/gtest.h>
        TEST(Login, Failed) {{ puts("{printed_text}"); }}
        TEST(Login, Switch) {{ EXPECT_FALSE(getenv("FAIL")); }}
        """,
    )
    project.write_file("CTestTestfile.cmake", 'add_test(failed_login "./a")')
    project.run_shell("c++ -std=c++17 a.cc -o a -lgtest -lgtest_main -pthread")
    assert_truncation_is_detected(assert_verdicts(project, "./a"), "[ RUN ")
    for options in ("", "-V", "--output-on-failure"):
        assert_truncation_is_detected(assert_verdicts(project, f"ctest {options}"), "100%")


@pytest.mark.needs("cargo")
def test_cargo_log_verdict_matches_the_exit_code(project):
    printed_text = "\\n".join(MISLEADING_LINES + FAKE_FAILURE_LINES)
    project.write_file("Cargo.toml", '[package]\nname = "a"\nversion = "0.1.0"\nedition = "2024"')
    project.write_file(
        "src/lib.rs",
        f"""
        #[test] fn failed_login() {{ println!("{printed_text}"); }}
        #[test] fn switch() {{ assert!(std::env::var("FAIL").is_err()); }}
        """,
    )
    for options in ("", "-q", "-- --nocapture"):
        assert_truncation_is_detected(assert_verdicts(project, f"cargo test {options}"), "test result")


def test_listed_ids_are_not_unfinished_tests(project):
    project.write_file(
        "test_a.py",
        "import pytest\ndef test_a(): pass\n@pytest.mark.parametrize('x', ['Bus error'])\ndef test_b(x): pass",
    )
    collection_output = project.run_shell(f"{sys.executable} -m pytest --collect-only -q")
    long_line = "Running: " + "test_a.py::test_a, " * 3000 + "\n"
    assert parse_text(collection_output).verdict == "no-evidence"
    for text in (collection_output, "test_a.py::test_a\n", long_line):
        assert parse_text(text + PASSING_RUN).verdict == parse_text(PASSING_RUN + text).verdict == "passed"


def test_failure_of_a_pytester_session_is_not_a_failure(project):
    project.write_file(
        "test_a.py",
        "def test_a(pytester): pytester.makepyfile('def test_b(): assert 0'); pytester.runpytest()",
    )
    assert parse_text(project.run_shell(f"{sys.executable} -m pytest -p pytester -s")).verdict == "passed"


@pytest.mark.parametrize(
    ("line", "expected_verdict"),
    [
        ("##[error]Unable to upload the artifact", "failed"),
        ("Error: Process completed with exit code 2.", "failed"),
        ("make: *** [Makefile:2: check] Error 1", "failed"),
        ("Tests:       1 failed, 4 passed, 5 total", "failed"),
        ("[ERROR] Tests run: 18, Failures: 0, Errors: 1, Skipped: 0", "failed"),
        ("Failed!  - Failed:     1, Passed:     3, Skipped:     0, Total:     4", "failed"),
        ("FAIL\texample.org/lease\t1.204s", "failed"),
        ("12 examples, 1 failure", "failed"),
        ("Checks: 14, Passed: 12, Errors: 2", "failed"),
        ("# fail 1", "failed"),
        ("  2 failing", "failed"),
        ("##[error]The operation was canceled.", "inconclusive"),
        ("!!!!! KeyboardInterrupt !!!!!", "inconclusive"),
        ("===== test session starts =====", "inconclusive"),
        ("Tests:       5 passed, 5 total", "passed"),
        ("[INFO] Tests run: 18, Failures: 0, Errors: 0, Skipped: 1", "passed"),
        ("Passed!  - Failed:     0, Passed:     3, Skipped:     0, Total:     3", "passed"),
        ("ok  \texample.org/lease\t1.204s", "passed"),
        ("12 examples, 0 failures", "passed"),
    ],
)
def test_line_determines_verdict_despite_passing_run(line, expected_verdict):
    for text in (line, f"{PASSING_RUN}{line}", f"{line}\n{PASSING_RUN}"):
        assert parse_text(text).verdict == expected_verdict


def test_exit_code_aggregates_the_verdicts_of_all_logs(project):
    project.write_file("logs/passing.log", PASSING_RUN)
    project.write_file("logs/checkout.log", "Cloning into 'project'...")
    assert project.run_text("triage", "logs").exit_code == 0
    project.write_file("logs/truncated.log", "===== test session starts =====\ntest_a.py ..")
    assert project.run_text("triage", "logs").exit_code == 3
    project.write_file("logs/totals.log", "===== 2 failed, 97 passed in 41.08s =====")
    assert project.run_text("triage", "logs").exit_code == 1


def test_rule_that_matches_a_passing_log_is_not_a_failure(project):
    project.write_file("ci.log", f"warning: bad allocation\n{PASSING_RUN}")
    project.write_file("rule.json", '{"ErrorMessage": "bad allocation"}')
    assert project.run_text("triage", "ci.log", "--known", "rule.json").exit_code == 0


def test_total_is_stated_when_failures_are_omitted(project):
    project.write_file("ci.log", "".join(f"FAILED test_a.py::test_{index}\n" for index in range(1500)) * 2)
    result = project.run_json("triage", "ci.log")
    assert (result.data["logs"][0]["failed_count"], len(result.data["logs"][0]["failed"])) == (1500, 1000)
    assert "1,500 tests failed in total" in result.stderr
