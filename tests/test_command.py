"""--command, with and without a JUnit report."""

import pytest
from harness import SERIAL_FRESH, get_notes, get_outcomes

from repro.analysis.classification import classify_attempt
from repro.engine.attempt_result import AttemptContext, build_attempt_result, parse_attempt_report
from repro.engine.batch import StopRule, WorkItemSpec
from repro.engine.events import RowProfile
from repro.engine.timeouts import AdaptiveTimeout
from repro.model.config import NO_NEIGHBORS, Isolation
from repro.model.process import ProcessResult, ProcessSpec
from repro.model.records import AttemptRole


def make_report_command(cases, exit_code=0):
    """Return a command that writes a JUnit report with `cases`, and exits with `exit_code`."""
    return f"echo '<testsuite>{cases}</testsuite>' > {{junit}}; exit {exit_code}"


@pytest.mark.parametrize(
    ("command", "expected_outcome", "expected_code"),
    [
        ("true", "passed", 0),
        ("exit 7", "failed", 1),
        ("kill -SEGV $$", "crashed", 1),
        ("sh -c 'kill -ABRT $$'; exit $?", "crashed", 1),
        (make_report_command('<testcase name="a"/>'), "passed", 0),
        (make_report_command('<testcase name="a"/>', 1), "failed", 1),
        (make_report_command('<testcase name="a"><failure message="no"/></testcase>'), "failed", 1),
        (make_report_command('<testcase name="a"><flakyFailure message="once"/></testcase>'), "failed", 1),
        (make_report_command('<testcase name="a" status="notrun"/>'), "skipped", 3),
        (make_report_command(""), "not_run", 3),
        (make_report_command("<testcase"), "not_run", 2),
        ("true {junit}", "crashed", 1),
    ],
)
def test_exit_code_and_report_determine_the_outcome(project, command, expected_outcome, expected_code):
    result = project.run_json("--command", command, "-n", "2", *SERIAL_FRESH)
    assert (get_outcomes(result.row), result.exit_code) == ({expected_outcome: 2}, expected_code)


def test_report_of_an_earlier_attempt_is_not_read(project):
    command = "test -e done && exit 0; touch done; " + make_report_command('<testcase name="a"/>')
    result = project.run_json("--command", command, "-n", "3", *SERIAL_FRESH)
    assert get_outcomes(result.row) == {"passed": 1, "crashed": 2}


@pytest.mark.parametrize(
    ("command", "expected_text"),
    [("no-such-program test", "no-such-program"), ("test\xa0-n a", r"test\xa0-n")],
)
def test_missing_program_is_a_usage_error(project, command, expected_text):
    result = project.run_json("--command", command)
    assert result.exit_code == 2
    assert expected_text in result.stderr


def test_test_id_is_quoted_in_the_command(project):
    test_id = "a'; touch injected; echo '$(touch injected)"
    result = project.run_json(test_id, "--command", "printf %s {test} > seen", "-n", "1")
    assert result.exit_code == 0
    assert (project.root / "seen").read_text() == test_id
    assert not (project.root / "injected").exists()


def test_signature_ignores_numbers_and_paths_in_the_output(project):
    result = project.run_json(
        "--command", "echo error: $$ at 0x$$ in $TMPDIR/x; exit 1", "-n", "5", *SERIAL_FRESH
    )
    assert result.group["count"] == 5


def test_retries_report_the_probability_that_all_fail(project):
    command = "if test -e odd; then rm odd; exit 1; else touch odd; fi"
    assert (
        project.run_json("--command", command, "-n", "10", "--retries", "2", *SERIAL_FRESH).row[
            "red_despite_retries"
        ]
        == 0.125
    )


def test_until_fail_stops_and_warns_of_its_bias(project):
    result = project.run_json(
        "--command", "echo >> calls; test $(wc -l < calls) -lt 4", "--until-fail", *SERIAL_FRESH
    )
    assert (result.row["failures"], result.row["attempts"]) == (1, 4)
    assert "overstates" in get_notes(result.row)


def test_row_stops_when_the_budget_expires(project):
    result = project.run_json("--command", "sleep 0.1", "-n", "100000", "--budget", "1")
    assert 0 < result.row["attempts"] < 1000
    assert "budget" in get_notes(result.row)


def test_hang_canceled_by_the_budget_is_inconclusive(project):
    result = project.run_json(
        "--command", "test -e seen && sleep 1000; touch seen", "--budget", "3", "-j", "1"
    )
    assert result.exit_code == 3
    assert "may hang" in get_notes(result.row)


def test_hang_after_an_access_violation_is_a_crash_and_does_not_change_the_timeout():
    process = ProcessResult(600, "Windows fatal exception: access violation", timeout_seconds=600)
    item = WorkItemSpec(
        0,
        "test",
        "command",
        NO_NEIGHBORS,
        None,
        AttemptRole.MEASUREMENT,
        False,
        Isolation.FRESH,
        StopRule.NEVER,
        False,
    )
    report = parse_attempt_report(item, ProcessSpec(("test",), "."), process)
    classification = classify_attempt(process, report)
    result = build_attempt_result(item, process, report, classification, AttemptContext(True), {}, False)
    assert (result.attempt.outcome, result.attempt.signature) == ("crashed", "STATUS_ACCESS_VIOLATION")
    assert RowProfile(AdaptiveTimeout(None)).apply_event(result).timeout.current_timeout.limit_seconds == 600
