"""Renders a result as JUnit XML, with a test suite per leg and a test case per row."""

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from repro.commands.base import TableResult
from repro.commands.result_data import RowData
from repro.parsers.reports import REPRO_SUITE_NAME
from repro.reporters import formatting
from repro.text import escape_control_characters


def render_result(result: TableResult) -> str:
    """Return the XML document. An incomplete or inconclusive result gets an additional case with an error."""
    data = result.data
    failure_texts: dict[int, list[str]] = {}
    for group in data["groups"]:
        for index, count in zip(group["rows"], group["counts"], strict=True):
            text = f"{group['signature']} ({count}x)\n{group['message']}\n{group['command']}"
            failure_texts.setdefault(index, []).append(text)
    cases_by_suite: dict[str, list[TestCase]] = {}
    for index, row in enumerate(data["rows"]):
        if row.get("purpose") != "search":
            emulator_suffix = (
                "" if row["execution"] in (None, "", "native") else f" {formatting.format_execution(row)}"
            )
            suite_name = escape_control_characters(formatting.format_platform(row) + emulator_suffix)
            case = _create_case(row, suite_name, "\n\n".join(failure_texts.get(index, ())))
            cases_by_suite.setdefault(suite_name, []).append(case)

    def add_error_case(name: str, message: str, error_type: str | None) -> None:
        case = TestCase(name, "repro")
        case.result = [Error(escape_control_characters(message), error_type)]
        cases_by_suite.setdefault("repro", []).append(case)

    if not data["complete"]:
        add_error_case("the whole run", " ".join([formatting.INCOMPLETE_RESULT_NOTE, *data["notes"]]), None)
    untried_candidates = () if data["cause"] else data.get("untried", ())
    if untried_candidates or data.get("verdict") == "inconclusive":
        message = "\n".join([data["answer"], *(f"Not tried: {line}" for line in untried_candidates)])
        add_error_case("the conclusion", message, "inconclusive")
    document = JUnitXml(REPRO_SUITE_NAME)
    for suite_name, cases in cases_by_suite.items():
        suite = TestSuite(suite_name)
        suite.add_testcases(cases)
        document.append(suite)
    document.update_statistics()
    return f'<?xml version="1.0" encoding="utf-8"?>\n{document.tostring().decode()}\n'


def _create_case(row: RowData, suite_name: str, failure_text: str) -> TestCase:
    duration = round((row.get("mean_seconds") or 0) * row["attempts"], 3)
    case = TestCase(escape_control_characters(row["test"]), suite_name, duration)
    notes = escape_control_characters("\n".join(formatting.get_row_notes(row)))
    message = f"{formatting.format_fraction(row)} failed: {formatting.format_rate(row)}, 95% interval {formatting.format_bounds(row)}"
    if row["failures"]:
        failure = Failure(message, row["verdict"])
        failure.text = escape_control_characters(failure_text)
        case.result = [failure]
    elif row.get("outcomes", {}).get("not_run"):
        case.result = [Error(notes, "not_run")]
    elif not row["attempts"]:
        case.result = [Skipped(notes)]
    else:
        case.system_out = f"{message}\n{notes}".strip()
    return case
