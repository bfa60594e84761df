"""Finds the failed tests in reports and run directories, for --failed."""

from collections.abc import Sequence
from pathlib import Path

from repro.ci.reports.loader import read_report_files, to_input_problem
from repro.ci.reports.test_ids import ModulePathIndex, get_test_id
from repro.errors import UsageError
from repro.model.process import ReportedStatus
from repro.parsers.input_files import InvalidInput
from repro.parsers.reports import parse_report
from repro.parsers.xml_document import ReportParseError
from repro.store.run_reader import read_run


def find_failed_tests(
    paths: Sequence[str], directory: Path, is_for_command: bool
) -> tuple[list[str], list[InvalidInput], list[str]]:
    """Return the failed tests relative to `directory`, the unreadable files, and the reasons why runs are incomplete."""
    module_paths = ModulePathIndex(directory)
    tests: list[str] = []
    problems: list[InvalidInput] = []
    incomplete_reasons: list[str] = []
    has_report = has_executed_test = False
    for report_input in read_report_files(paths):
        if isinstance(report_input, InvalidInput):
            problems.append(report_input)
        elif isinstance(report_input, Path):
            has_report = True
            summary = read_run(report_input)
            has_executed_test |= any(row.counts.attempt_count for row in summary.rows)
            if not summary.is_hunt and summary.lacks_evidence:
                incomplete_reasons.append(
                    f"{report_input}: the run did not finish, or lacks evidence for a row"
                )
            tests += (
                module_paths.resolve_test_id(row.row.test) for row in summary.rows if row.counts.failure_count
            )
        else:
            try:
                parsed_report = parse_report(report_input[1])
            except ReportParseError as error:
                problems += filter(None, [to_input_problem(report_input[0], error)])
                continue
            has_report = True
            has_executed_test |= bool(parsed_report.passed_tests) or any(
                case.report.status is not ReportedStatus.SKIPPED for case in parsed_report.cases
            )
            incomplete_reasons += (
                f"{report_input[0].name}: {reason}" for reason in parsed_report.incomplete_reasons
            )
            tests += (
                get_test_id(case, module_paths, is_for_command)
                for case in parsed_report.cases
                if case.report.status in (ReportedStatus.FAILED, ReportedStatus.TIMED_OUT)
            )
    if not has_report:
        message = (
            f"no test report in {', '.join(paths)}. --failed takes test reports and run directories; "
            "put test ids before the option: repro run TEST --failed"
        )
        raise UsageError("\n".join([*map(str, problems), message]))
    if not has_executed_test:
        incomplete_reasons.append("--failed: the reports contain no executed test")
    return list(dict.fromkeys(filter(None, tests))), problems, incomplete_reasons
