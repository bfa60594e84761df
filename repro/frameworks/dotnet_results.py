"""Parses the reports and console output of the .NET test runners."""

import re
import textwrap
from dataclasses import replace

from repro.model.process import ProcessResult, ProcessSpec, ReportedResult, ReportedStatus
from repro.parsers.dotnet_crash import CrashReport, parse_crash_report
from repro.parsers.dotnet_reports import parse_blame_sequence, parse_trx, parse_xunit
from repro.parsers.report_model import ReportCase, build_dotnet_failure, combine_results
from repro.parsers.xml_document import ReportParseError, parse_xml
from repro.project.dotnet import remove_test_arguments, split_test_arguments
from repro.worker.protocol import REPORTS_PLACEHOLDER

TRX_REPORT, XUNIT_REPORT = "results.trx", "xunit.xml"
XUNIT_REPORT_PATH = f"{REPORTS_PLACEHOLDER}/{XUNIT_REPORT}"
PLATFORM_SUMMARY = "Test run summary:"
# The messages of the `dotnet` host and of VSTest when a test process cannot start.
STARTUP_ERROR = re.compile(
    r"You must install or update \.NET|It was not possible to find any compatible framework"
    r"|A compatible \.NET SDK was not found|A fatal error was encountered\. The library"
    r"|An assembly specified in the application dependencies manifest|Couldn't find a valid ICU package"
    r"|Testhost process for source\(s\)|Could not find testhost|Could not find '[\w.]+' host"
    r"|vstest\.console process failed to connect to testhost|Failed to negotiate protocol"
)
_PLATFORM_FAILURE_EXIT_CODE, _PLATFORM_NO_TESTS_EXIT_CODE = 2, 8
# The exit codes for an invalid setup and for invalid arguments.
_PLATFORM_USAGE_EXIT_CODES, _XUNIT_USAGE_EXIT_CODES = (4, 5), (3, 4)
_PLATFORM_RESULT = re.compile(
    r"(?m)^(passed|failed|skipped) (?:\(canceled\) )?(?:\(try \d+\) )?(.+) \([\dhms ]+\)\r?\n((?: .*\n)*)"
)


def get_method_name(name: str) -> str:
    """Return the test name `name` without the arguments of its method."""
    return split_test_arguments(name)[0]


def summarize_error(output: str) -> str:
    """Return the runner's error without its banner and stack trace, or the remedy for a missing runtime."""
    match = STARTUP_ERROR.search(output)
    lines = (line.strip() for line in output[match.start() if match else 0 :].splitlines())
    reason = " ".join(line for line in lines if line and not line.startswith(("at ", "VSTest version")))
    if runtime_match := re.search(r"Framework: '([\w.]+)', version '([^']+)'", reason):
        return (
            f"the runtime {runtime_match[1]} {runtime_match[2]} is not installed. Install that runtime, use an `image` that includes it, "
            "or add -c env.DOTNET_ROLL_FORWARD=Major to run on a later runtime"
        )
    return reason[:500]


def _is_vstest(spec: ProcessSpec) -> bool:
    return spec.argv[1] in ("test", "vstest")


def find_runner_error(spec: ProcessSpec, result: ProcessResult, is_probe: bool = False) -> str | None:
    """Return an error message if the runner of `spec` could not start or rejected its options, else None."""
    output, exit_code = result.output, result.exit_code
    if result.timeout_seconds is not None or exit_code == 0:
        return None
    if _is_vstest(spec):
        # VSTest writes its report even if the test host crashes.
        report = result.reports.get(TRX_REPORT)
        if report is None and exit_code == 1 and "is_vstest_run_aborted" not in result.events:
            return f"VSTest did not start the test: {summarize_error(output)}"
        if report is not None and b"<UnitTestResult" in report:
            return None
    elif result.reports.get(XUNIT_REPORT) or PLATFORM_SUMMARY in output:
        return None
    else:
        # Unless `is_probe`, the test itself may have passed a usage exit code to Environment.Exit.
        is_usage_error = (
            exit_code in _XUNIT_USAGE_EXIT_CODES and re.search(r"(?m)^error: ", output)
            if XUNIT_REPORT_PATH in spec.argv
            else exit_code in _PLATFORM_USAGE_EXIT_CODES and re.search(r"(?i)option|usage|invalid", output)
        )
        if is_usage_error or (
            is_probe and exit_code in (*_XUNIT_USAGE_EXIT_CODES, *_PLATFORM_USAGE_EXIT_CODES)
        ):
            return (
                f"the runner rejected its options or setup (exit code {exit_code}): {summarize_error(output)}"
            )
    return f"the runner cannot start: {summarize_error(output)}" if STARTUP_ERROR.search(output) else None


def parse_runner_result(name: str, spec: ProcessSpec, result: ProcessResult) -> ReportedResult:
    """Return what the runner of `spec` reported for the test `name`, with the stacks of a crash."""
    if error := find_runner_error(spec, result):
        return ReportedResult(ReportedStatus.RUNNER_ERROR, error)
    report_files = result.reports
    crashes = (
        parse_crash_report(content, remove_test_arguments(name))
        for path, content in report_files.items()
        if path.endswith(".crashreport.json")
    )
    crash = next((crash for crash in crashes if crash and (crash.is_test_host or not _is_vstest(spec))), None)
    try:
        if _is_vstest(spec):
            report = _parse_vstest_result(name, spec, crash, result)
        elif XUNIT_REPORT_PATH not in spec.argv:
            report = _parse_console_output(name, spec, result)
        elif report_files.get(XUNIT_REPORT):
            report = _combine_cases(name, spec, parse_xunit(parse_xml(report_files[XUNIT_REPORT])).cases)
        else:
            report = ReportedResult(ReportedStatus.UNFINISHED)
    except ReportParseError as error:
        return ReportedResult(ReportedStatus.BROKEN, f"the runner's report cannot be read: {error}")
    is_target_unfinished = report.status is ReportedStatus.UNFINISHED and not spec.runs_neighbors_in_process
    running_tests = report.running_tests or ((name,) if is_target_unfinished else ())
    if (
        spec.runs_neighbors_in_process
        and report.running_tests
        and get_method_name(name) not in map(get_method_name, running_tests)
    ):
        return ReportedResult(ReportedStatus.NEIGHBOR_ENDED, running_tests=running_tests)
    return replace(report, stacks=crash.stacks if crash else "", running_tests=running_tests)


def _has_failed(case: ReportCase) -> bool:
    return case.report.status is ReportedStatus.FAILED


def _combine_cases(name: str, spec: ProcessSpec, cases: list[ReportCase]) -> ReportedResult:
    """Return the result of `name`. The filter also selects its method's other cases, and ignores letter case."""
    has_failure = any(map(_has_failed, cases))
    if arguments := split_test_arguments(name)[1]:
        cases = [case for case in cases if case.name.endswith(arguments)]
    if not spec.runs_neighbors_in_process:
        report = combine_results(
            [case for case in cases if case.name == name or case.name.lower() != name.lower()]
        )
        # Another case of the method may have failed.
        return replace(report, expected_exit_code=int(has_failure))
    # MSTest and TUnit report a method without its class.
    method = f".{get_method_name(name)}"
    target_cases = [case for case in cases if method.endswith(f".{get_method_name(case.test)}")]
    failed_neighbors = tuple(case.test for case in cases if case not in target_cases and _has_failed(case))
    return replace(combine_results(target_cases), expected_exit_code=1, failed_neighbors=failed_neighbors)


def _parse_vstest_result(
    name: str, spec: ProcessSpec, crash: CrashReport | None, result: ProcessResult
) -> ReportedResult:
    report_files = result.reports
    blame_sequence = next((content for path, content in report_files.items() if "Sequence_" in path), None)
    running_tests = parse_blame_sequence(parse_xml(blame_sequence)) if blame_sequence else ()
    is_aborted = result.events.get("is_vstest_run_aborted")
    if is_aborted and not parse_trx(parse_xml(report_files[TRX_REPORT])).cases:
        running_tests = (name,)
    # After its last result, the host sometimes crashes by writing to a runner that has disconnected.
    if blame_sequence or is_aborted or (crash and not crash.is_vstest_error):
        # --blame-hang-timeout kills the host, which would otherwise be classified as a crash.
        status = ReportedStatus.TIMED_OUT if "inactivity time" in result.output else ReportedStatus.CRASHED
        return ReportedResult(
            status,
            type=(crash.cause if crash else None) or "the test host ended",
            running_tests=running_tests,
        )
    if TRX_REPORT not in report_files:
        return ReportedResult(ReportedStatus.UNFINISHED)
    return _combine_cases(name, spec, parse_trx(parse_xml(report_files[TRX_REPORT])).cases)


def _parse_console_output(name: str, spec: ProcessSpec, result: ProcessResult) -> ReportedResult:
    """Return the result of `name` from the console output of Microsoft.Testing.Platform."""
    output = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", result.output)
    results_text, summary_heading, _ = output.rpartition(PLATFORM_SUMMARY)
    if not summary_heading:
        return ReportedResult(ReportedStatus.UNFINISHED)
    # A failure that was retried also has a result line, although the summary omits that failure.
    cases = [
        ReportCase(
            "",
            display_name,
            build_dotnet_failure(textwrap.dedent(details))
            if status == "failed"
            else ReportedResult(ReportedStatus[status.upper()], details.strip()),
        )
        for status, display_name, details in _PLATFORM_RESULT.findall(results_text)
    ]
    report = _combine_cases(name, spec, cases)
    if any(map(_has_failed, cases)):
        return replace(report, expected_exit_code=_PLATFORM_FAILURE_EXIT_CODE)
    exit_code = 0 if report.status is ReportedStatus.PASSED else _PLATFORM_NO_TESTS_EXIT_CODE
    return replace(report, expected_exit_code=exit_code)
