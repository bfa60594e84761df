"""Parses the reports of .NET test runners: TRX, xUnit v2, NUnit 2 and 3, and the sequence file of `--blame`."""

import re
from xml.etree.ElementTree import Element

from repro.model.known_issues import FailureText
from repro.model.process import ReportedResult, ReportedStatus
from repro.parsers.report_model import ParsedReport, ReportCase, build_dotnet_failure, join_test_name

# Any other outcome, and none, is a failure.
_TRX_STATUSES = {
    **dict.fromkeys(("passed", "passedbutrunaborted", "warning", "completed"), ReportedStatus.PASSED),
    **dict.fromkeys(("notexecuted", "inconclusive", "notrunnable", "pending"), ReportedStatus.SKIPPED),
    "timeout": ReportedStatus.TIMED_OUT,
}
_TRX_ABORTED = re.compile(r"was aborted|host process (crashed|exited)|testhost process", re.IGNORECASE)
_XUNIT_STATUSES = {
    "pass": ReportedStatus.PASSED,
    "skip": ReportedStatus.SKIPPED,
    "notrun": ReportedStatus.SKIPPED,
}
_NUNIT_STATUSES = {
    **dict.fromkeys(("success", "passed", "warning"), ReportedStatus.PASSED),
    **dict.fromkeys(("ignored", "skipped", "inconclusive", "notrunnable"), ReportedStatus.SKIPPED),
}


def _build_case(
    classname: str,
    name: str,
    status: ReportedStatus | None,
    texts: FailureText,
    exception_type: str | None = None,
) -> ReportCase:
    report = (
        ReportedResult(status, texts.message)
        if status
        else build_dotnet_failure(texts.message, texts.stack, exception_type)
    )
    return ReportCase(classname, name, report, texts, texts.test)


def _get_full_name(classname: str, method: str, display_name: str) -> str:
    """Return a name that a runner's filter accepts. `display_name` alone may be arbitrary text."""
    method = method.removeprefix(classname + ".")
    if not method or join_test_name(classname, display_name).startswith(join_test_name(classname, method)):
        return join_test_name(classname, display_name)
    _, bracket, arguments = display_name.partition("(")
    return join_test_name(classname, method) + bracket + arguments


def parse_trx(run: Element) -> ParsedReport:
    """Return the content of a TRX report."""
    times_element = run.find("Times")
    parsed_report = ParsedReport(
        "trx", start_time=None if times_element is None else times_element.get("start")
    )
    methods = {
        # Old versions of MSTest append the assembly to the class name.
        test.get("id"): (method.get("className", "").partition(", ")[0], method.get("name", ""))
        for test in run.iter("UnitTest")
        for method in test.iterfind("TestMethod")
    }
    for result in run.iter("UnitTestResult"):
        # The rows of a data-driven test are nested in a result that summarizes them.
        if result.find("InnerResults/UnitTestResult") is None:
            classname, method = methods.get(result.get("testId"), ("", ""))
            name = result.get("testName", "")
            message, stack, stdout, stderr = (
                result.findtext(f"Output/{path}", "") if len(result) else ""
                for path in ("ErrorInfo/Message", "ErrorInfo/StackTrace", "StdOut", "StdErr")
            )
            texts = FailureText(
                message, stack, f"{stdout}\n{stderr}".strip(), test=_get_full_name(classname, method, name)
            )
            parsed_report.cases.append(
                _build_case(classname, name, _TRX_STATUSES.get(result.get("outcome", "").lower()), texts)
            )
    summary = run.find("ResultSummary")
    outcome = "" if summary is None else summary.get("outcome", "").lower()
    error_messages = [
        run_info.findtext("Text", "").strip()
        for run_info in run.iter("RunInfo")
        if run_info.get("outcome") != "Warning"
    ]
    abort_messages = [text for text in error_messages if _TRX_ABORTED.search(text)]
    if (
        abort_messages
        or outcome == "aborted"
        or (outcome in ("failed", "error", "timeout") and not parsed_report.has_failure)
    ):
        reason = next(iter(abort_messages or error_messages), f"the run's outcome is {outcome}").partition(
            "\n"
        )[0]
        parsed_report.incomplete_reasons.append(f"the run was aborted: {reason}")
    return parsed_report


def parse_xunit(assemblies: Element) -> ParsedReport:
    """Return the content of an xUnit v2 report. An error outside a test, as in fixture cleanup, is a case too."""
    first_assembly = next(assemblies.iter("assembly"), assemblies)
    parsed_report = ParsedReport("xunit")
    if first_assembly.get("run-date"):
        parsed_report.start_time = (
            f"{first_assembly.get('run-date')}T{first_assembly.get('run-time', '00:00')}"
        )
    for test in (*assemblies.iter("test"), *assemblies.iter("error")):
        is_test, name = test.tag == "test", test.get("name") or test.get("type", "")
        classname = test.get("type", "") if is_test else ""
        failure_element = test.find("failure")
        texts = FailureText(
            test.findtext("failure/message")
            or test.findtext("reason/message")
            or test.findtext("reason", ""),
            test.findtext("failure/stack-trace", ""),
            test.findtext("output", ""),
            test=_get_full_name(classname, test.get("method", ""), name),
        )
        exception_type = None if failure_element is None else failure_element.get("exception-type")
        parsed_report.cases.append(
            _build_case(
                classname, name, _XUNIT_STATUSES.get(test.get("result", "").lower()), texts, exception_type
            )
        )
    has_failed_total = any(
        assembly.get("failed", "0") not in ("0", "") for assembly in assemblies.iter("assembly")
    )
    if has_failed_total and not parsed_report.has_failure:
        parsed_report.incomplete_reasons.append("the report's totals include failures, but no test failed")
    return parsed_report


def parse_nunit(root: Element) -> ParsedReport:
    """Return the content of an NUnit 2 or 3 report."""
    parsed_report = ParsedReport("nunit", start_time=root.get("start-time"))
    if root.get("date"):
        parsed_report.start_time = f"{root.get('date')}T{root.get('time', '00:00')}"
    if (environment := next(root.iter("environment"), None)) is not None:
        parsed_report.system = environment.get("os-version") or environment.get("platform")
        parsed_report.arch = environment.get("os-architecture")
    for test in root.iter("test-case"):
        name = test.get("fullname") or test.get("name", "")
        texts = FailureText(
            test.findtext("failure/message") or test.findtext("reason/message", ""),
            test.findtext("failure/stack-trace", "").strip(),
            test.findtext("output", ""),
            test=name,
        )
        parsed_report.cases.append(
            _build_case(test.get("classname", ""), name, _get_nunit_status(test), texts)
        )
    for suite in (root, *root.iter("test-suite")):
        has_failed = suite.get("result", "").lower() in ("failed", "failure", "error", "cancelled")
        if suite.get("label") == "Cancelled" or (has_failed and not parsed_report.has_failure):
            reason = (
                suite.findtext("failure/message")
                or suite.findtext("reason/message")
                or suite.get("label", "")
            )
            parsed_report.incomplete_reasons = [
                f"{suite.get('name', 'the run')} failed outside its tests: {reason.strip().partition(chr(10))[0]}"
            ]
    return parsed_report


def _get_nunit_status(test: Element) -> ReportedStatus | None:
    if test.get("executed", "").lower() == "false":
        return ReportedStatus.SKIPPED
    # Before NUnit 2.5 there was no `result` attribute.
    has_succeeded = test.get("success", "").lower() == "true"
    return _NUNIT_STATUSES.get(test.get("result", "success" if has_succeeded else "").lower())


def parse_blame_sequence(sequence: Element) -> tuple[str, ...]:
    """Return the names of the incomplete tests in `sequence`."""
    return tuple(test.get("Name", "") for test in sequence.iter("Test") if test.get("Completed") == "False")
