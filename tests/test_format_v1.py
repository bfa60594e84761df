"""Stored records and signatures keep their format. Commit 8c9c541 wrote the fixtures and the expected values."""

import json
import typing

import pytest
from harness import FIXTURES_DIRECTORY

from repro.analysis.classification import classify_attempt
from repro.model.process import ProcessResult, ReportedResult, ReportedStatus
from repro.model.records import Attempt, Outcome, Record
from repro.store.format_v1 import decode_record, encode_record

RUN_DIRECTORY = FIXTURES_DIRECTORY / "run-format-1-all-kinds"


def read_json_lines(*paths):
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


STORED_RECORDS = read_json_lines(*sorted(RUN_DIRECTORY.rglob("run.jsonl")))


def test_fixture_contains_every_record_type():
    assert {type(decode_record(stored_record)) for stored_record in STORED_RECORDS} == set(
        typing.get_args(Record)
    )


@pytest.mark.parametrize("stored_record", STORED_RECORDS, ids=lambda stored_record: stored_record["kind"])
def test_record_round_trips_with_its_stored_keys(stored_record):
    added_keys = {"untried": []} if stored_record["kind"] == "conclusion" else {}
    assert json.loads(json.dumps(encode_record(decode_record(stored_record)))) == stored_record | added_keys


def test_optional_attempt_fields_keep_their_stored_keys():
    attempt = Attempt(0, Outcome.FAILED, failed_cases=["a[1]"], skipped_parts=["b"], case_count=2)
    assert encode_record(attempt) == {
        "kind": "attempt",
        "row": 0,
        "outcome": "failed",
        "failed_cases": ["a[1]"],
        "skipped_parts": ["b"],
        "case_count": 2,
    }


def test_report_of_all_record_types_has_original_values(project):
    result = project.run_json("report", RUN_DIRECTORY)
    expected_row = {
        "system": "linux",
        "arch": "amd64",
        "before": ["test_a.py::test_b"],
        "attempts": 3,
        "failures": 1,
        "starts": 3,
        "outcomes": {"passed": 2, "failed": 0, "crashed": 1, "timed_out": 0, "skipped": 1, "not_run": 0},
        "mean_seconds": 0.5,
        "checks": {"attempts": 1, "failures": 1},
        "set_aside": 1,
    }
    assert {key: result.row[key] for key in expected_row} == expected_row
    assert [(group["signature"], group["dump"]) for group in result.data["groups"]] == [
        ("SIGSEGV in f (a.py)", "parts/1/dumps/1.core.gz"),
        ("ThreadSanitizer: data race on x", None),
    ]
    assert result.data["groups"][0]["command"] == "repro run test_a.py::test_a -c seed=7"
    assert (result.exit_code, result.data["verdict"], result.data["complete"]) == (1, "still-fails", False)
    # The run was resumed, which removes the stored note about its budget.
    assert [note for note in result.row["notes"] if "budget" in note] == []


@pytest.mark.parametrize(
    "case",
    read_json_lines(FIXTURES_DIRECTORY / "signatures-format-1.jsonl"),
    ids=lambda case: case["signature"],
)
def test_failure_has_original_signature(case):
    report = ReportedResult(**case["report"] | {"status": ReportedStatus[case["report"]["status"]]})
    classification = classify_attempt(ProcessResult(1.0, **{"output": ""} | case["process"]), report)
    assert (classification.outcome, classification.signature) == (case["outcome"], case["signature"])
