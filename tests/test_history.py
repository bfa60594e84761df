"""The history: adding each result once, trends, and --fail-on."""

import json
import random
import shutil
import sqlite3
import time
from contextlib import closing

import pytest
from harness import FIXTURES_DIRECTORY, SERIAL_FRESH, wait_for_result
from report_builders import format_case, format_failure, format_junit, format_nightly_report

from repro.analysis import trends
from repro.model.history import SECONDS_PER_DAY, HistoryEntry
from repro.model.known_issues import FailureText
from repro.model.records import Row
from repro.store.history import HistoryWriter, open_transaction
from repro.store.history_reader import HistoryReader

HISTORY_PATH = ".repro/history.sqlite"


def add_report(project, days_ago, *arguments, **failure_counts):
    project.write_file(f"{days_ago}.xml", format_nightly_report(days_ago, **failure_counts))
    return project.run_json("report", f"{days_ago}.xml", "--commit", f"c{days_ago}", *arguments)


def get_change_flags(result):
    return [(change["flag"], result.rows[change["row"]]["test"]) for change in result.data["changes"]]


def test_history_reports_occurrence_counts_and_first_and_last_commits(project):
    for days_ago, failure_count in ((40, 1), (20, 2), (3, 4), (0.5, 3), (0, 0)):
        add_report(project, days_ago, a=failure_count)
    project.write_file("rule.json", '{"ErrorMessage": "boom"}')
    result = project.run_json("history", "--known", "rule.json")
    assert [point["failures"] for point in result.row["trend"]] == [1, 2, 4, 3, 0]
    for occurrences in (result.group, result.data["rules"][0]):
        assert (occurrences["count"], occurrences["hits"], occurrences["quiet"]) == (
            10,
            {"day": 3, "week": 7, "month": 9},
            False,
        )
        assert (occurrences["first_seen"]["commit"], occurrences["last_seen"]["commit"]) == ("c40", "c0.5")
    assert [
        project.run_text("history", "--fail-on", level).exit_code for level in ("new", "worse", "any")
    ] == [
        0,
        0,
        0,
    ]


def test_fail_on_distinguishes_new_worse_and_unchanged_failures(project):
    assert add_report(project, 5, "--fail-on", "worse", old=2, rare=0, fresh=0).exit_code == 0
    assert add_report(project, 4, "--fail-on", "any", old=2, rare=0, fresh=0).exit_code == 1
    unchanged_result = add_report(project, 3, "--fail-on", "worse", old=3, rare=1, fresh=0)
    assert (unchanged_result.exit_code, get_change_flags(unchanged_result)) == (0, [("first-seen", "rare")])
    worse_result = add_report(project, 2, "--fail-on", "new", old=30, rare=0, fresh=0)
    assert (worse_result.exit_code, get_change_flags(worse_result)) == (0, [("worse", "old")])
    assert project.run_text("history", "--fail-on", "worse").exit_code == 1
    new_result = add_report(project, 1, "--fail-on", "new", old=2, rare=0, fresh=25)
    assert (new_result.exit_code, get_change_flags(new_result)) == (1, [("new", "fresh"), ("worse", "fresh")])
    assert project.run_text("history", "old", "--fail-on", "worse").exit_code == 0


def test_a_failure_that_moved_to_another_line_is_not_new(project):
    add_report(project, 2, message="at a.py:10", a=60)
    assert add_report(project, 1, "--fail-on", "new", message="at a.py:14", a=60).exit_code == 0
    assert add_report(project, 0, "--fail-on", "new", message="at b.py:14", a=60).exit_code == 1


def write_pytest_report(project, days_ago, line_number=None, statement=None):
    """Write one attempt of 50 tests. With `line_number`, test_0 fails at that line on `statement`."""
    failure_element = format_failure(
        "assert 1 == 2", f"&gt;   {statement}\nE   assert 1 == 2\n\ntest_a.py:{line_number}: AssertionError"
    )
    cases = (
        format_case(f"test_{index}", failure_element if line_number and not index else "")
        for index in range(50)
    )
    return project.write_file(
        f"reports/{days_ago}.xml", format_junit(*cases, name="pytest", days_ago=days_ago)
    )


@pytest.mark.parametrize(
    ("line_number", "statement", "expected_codes"),
    [
        (9, "assert total == 2", [1, 1, 1]),
        # A known flaky failure, at any line number, is significant only after consecutive occurrences.
        (5, "assert retry_count == 2", [0, 0, 1]),
        (9, "assert retry_count == 2", [0, 0, 1]),
    ],
)
def test_nightly_job_fails_once_a_test_fails_every_night(project, line_number, statement, expected_codes):
    for days_ago in range(4, 34):
        write_pytest_report(project, days_ago, 5 if days_ago == 28 else None, "assert retry_count == 2")
    project.run_text("report", "reports")
    paths = [write_pytest_report(project, days_ago, line_number, statement) for days_ago in (3, 2, 1)]
    assert [
        project.run_text("report", path, "--fail-on", "worse").exit_code for path in paths
    ] == expected_codes


def test_run_distinguishes_a_moved_assertion_from_a_new_assertion(project):
    def run_with_source(source):
        project.write_file("test_a.py", source)
        return project.run_text("run", "test_a.py", "-n", "1", *SERIAL_FRESH, "--fail-on", "new").exit_code

    assert run_with_source("def test_a(first=1, second=1):\n    assert first == 2") == 1
    assert run_with_source("def test_a(first=3, second=1):\n    # moved\n    assert first == 2") == 0
    assert (
        run_with_source("def test_a(first=2, second=1):\n\n    assert first == 2\n    assert second == 2")
        == 1
    )


def test_fail_on_does_not_pass_without_evidence(project):
    add_report(project, 9, a=0, removed=0)
    add_report(project, 5, a=0)
    assert project.run_text("history", "--fail-on", "any").exit_code == 0
    assert project.run_text("history", "removed", "--fail-on", "any").exit_code == 3
    # This report is older than the latest history entry, so its failures are not classified.
    assert add_report(project, 7, "--fail-on", "worse", a=200).exit_code == 3
    project.write_file("aborted.xml", format_junit(format_case("a"), errors=1, days_ago=3))
    assert project.run_text("report", "aborted.xml").exit_code == 3
    assert project.run_text("history", "--fail-on", "any").exit_code == 3
    add_report(project, 1, a=0)
    assert project.run_text("history", "--fail-on", "any").exit_code == 0
    assert project.run_text("run", "--command", "echo no tests ran in 0.01s", "-n", "1").exit_code == 3
    assert project.run_text("history", "--fail-on", "any").exit_code == 3


def test_platform_whose_reports_are_empty_lacks_evidence(project):
    project.write_file("results-linux/a.xml", format_junit(format_case("a")))
    project.write_file("results-windows/a.xml", format_junit())
    assert project.run_text("report", ".", "--platform-from", "results-([^/]+)").exit_code == 3


def test_inactive_known_issue_keeps_its_counts_after_old_logs_are_pruned(project):
    for days_ago in (50, 45, 2):
        project.write_file(
            "r.xml",
            format_nightly_report(days_ago, a=20 * (days_ago > 2)).replace(
                "</failure>", "in Pool.Take</failure>"
            ),
        )
        project.run_json("report", "r.xml")
    project.write_file("rule.json", '{"ErrorMessage": "Pool.Take"}')
    (rule,) = project.run_json("history", "--known", "rule.json").data["rules"]
    assert (rule["count"], rule["quiet"]) == (40, True)
    with closing(sqlite3.connect(project.root / HISTORY_PATH)) as database:
        assert database.execute("SELECT count, stack FROM failures ORDER BY at").fetchall() == [
            (20, None),
            (20, "in Pool.Take"),
        ]


def test_rate_increase_lists_the_fingerprint_differences(project):
    for text in ("exit 0", "exit 1"):
        project.write_file("check.sh", text)
        project.commit_all()
        result = project.run_json("--command", "sh check.sh", "-n", "20", *SERIAL_FRESH, "--fail-on", "worse")
    assert (result.exit_code, list(result.data["changes"][0]["changed"])) == (1, ["commit"])


def test_concurrent_writers_add_each_run_and_report_once(project):
    run_directory = project.run_json("--command", "true", "-n", "7").data["run"]
    for index in range(3):
        project.write_file(f"r/{index}.xml", format_nightly_report(index / 10, 10, a=1))
    for process in [
        project.start_repro("report", path)
        for path in (run_directory, "r", "r/1.xml", "r", run_directory, "r/2.xml")
    ]:
        assert "history" not in wait_for_result(process).stderr
    assert [(row["failures"], row["attempts"]) for row in project.run_json("history").rows] == [
        (3, 30),
        (0, 7),
    ]


def test_hunt_and_no_history_option_do_not_write_the_history(project):
    project.run_json("--command", "true", "-n", "1", "--no-history")
    project.run_json("hunt", "--command", "false", "--budget", "3")
    result = project.run_text("history")
    assert (result.exit_code, "there is no history" in result.stderr) == (2, True)


def test_a_history_of_format_1_opens(project):
    shutil.copy(FIXTURES_DIRECTORY / "history-format-1.sqlite", project.root / "h.sqlite")
    result = project.run_json("history", "--history", "h.sqlite")
    assert [(row["failures"], row["attempts"]) for row in result.rows] == [(2, 10), (3, 20)]
    assert "fifth call" in json.dumps(result.data["groups"])


@pytest.mark.parametrize(
    ("statement", "expected_message"),
    [("PRAGMA user_version = 99", "upgrade repro"), ("PRAGMA application_id = 5", "another program's")],
)
def test_incompatible_history_is_left_unchanged_and_the_result_is_still_reported(
    project, statement, expected_message
):
    add_report(project, 1, a=0)
    with closing(sqlite3.connect(project.root / HISTORY_PATH)) as database:
        database.execute(statement)
    original_content = (project.root / HISTORY_PATH).read_bytes()
    results = [
        project.run_text("history"),
        add_report(project, 0, a=0),
        add_report(project, 0, "--fail-on", "new", a=0),
    ]
    assert [(result.exit_code, expected_message in result.stderr) for result in results] == [
        (2, True),
        (0, True),
        (2, True),
    ]
    assert (project.root / HISTORY_PATH).read_bytes() == original_content


def simulate_nightly_runs(path, seed, get_rate):
    """Add 30 nightly runs of 200 tests to the history, and yield the tests that fail each night's job."""
    generator, start_time = random.Random(seed), time.time() - 31 * SECONDS_PER_DAY
    rows = [Row(f"t{index}", "host", {}, "amd64", "native", 200, []) for index in range(200)]
    with open_transaction(path, is_writable=True) as database:
        for index in range(30):
            failure_counts = [
                sum(generator.random() < rate for _ in range(200))
                if (rate := get_rate(test_index, index))
                else 0
                for test_index in range(200)
            ]
            entries = (
                HistoryEntry(
                    row, 200, failure_count, {"boom": (failure_count, FailureText())} if failure_count else {}
                )
                for row, failure_count in zip(rows, failure_counts, strict=True)
            )
            HistoryWriter(database).add_run([str(index)], start_time + index * SECONDS_PER_DAY, None, entries)
            reader = HistoryReader(database, time.time())
            row_histories = reader.read_row_histories(lambda _: True)
            candidate_count = trends.count_candidates(row_histories)
            yield {
                row_history.test
                for row_history in row_histories
                if any(
                    change.flag != "first-seen"
                    for change in trends.detect_changes(
                        row_history, candidate_count, reader.get_latest_failure_text
                    )
                )
            }


@pytest.mark.parametrize("seed", range(3))
def test_rate_increase_is_flagged_within_two_nights_with_few_false_positives(tmp_path, seed):
    increase_night_indexes = {0: 3, 1: 12, 2: 25}

    def get_rate(test_index, night_index):
        return (
            (0.1 if night_index >= increase_night_indexes[test_index] else 0.01)
            if test_index in increase_night_indexes
            else (0, 0.001, 0.01, 0.01, 0.05, 0.3)[test_index % 6]
        )

    flagged_tests = list(simulate_nightly_runs(tmp_path / "h.sqlite", seed, get_rate))
    for test_index, increase_index in increase_night_indexes.items():
        assert f"t{test_index}" in flagged_tests[increase_index] | flagged_tests[increase_index + 1]
    increased_tests = [
        {
            f"t{test_index}"
            for test_index, increase_index in increase_night_indexes.items()
            if night_index >= increase_index
        }
        for night_index in range(30)
    ]
    # On the first night every failure is new.
    assert (
        sum(bool(flagged_tests[night_index] - increased_tests[night_index]) for night_index in range(1, 30))
        <= 1
    )
