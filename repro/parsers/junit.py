"""Parses the dialects of JUnit XML, using junitparser."""

import re
from xml.etree.ElementTree import Element

from junitparser import Error, Failure, Skipped, SystemErr, SystemOut, xunit2

from repro.model.known_issues import FailureText
from repro.model.process import ReportedResult, ReportedStatus
from repro.parsers.report_model import ParsedReport, ReportCase, join_test_name
from repro.parsers.xml_document import ReportParseError, parse_xml

ROOT_TAGS = ("testsuites", "testsuite")
# junitparser ignores the status attribute. GoogleTest has a second one, `result`.
_EXECUTED_STATUSES = (None, "run", "completed", "passed")
_FAILED_STATUSES = ("fail", "failed", "failure", "error")
_SKIPPED_STATUSES = ("notrun", "disabled", "skipped", "ignored", "suppressed")
# Playwright runs each test in every browser, and gives the browser as the suite's host name.
_BROWSERS = re.compile(
    r"chromium|firefox|webkit|(mobile |google )?(chrome|safari)|(microsoft )?edge", re.IGNORECASE
)
_PYTEST_LOCATION = re.compile(r"\s*(\S+\.py:\d+): ?([\w.]*)")
_UNREPORTED_RETRY = ReportedResult(
    ReportedStatus.FAILED, "A try failed and was run again; the report does not say why.", type="retried"
)


def parse_junit_cases(content: bytes) -> list[ReportCase]:
    """Return the cases in `content`. Raise ReportParseError if `content` is not a JUnit report."""
    root = parse_xml(content)
    if root.tag not in ROOT_TAGS:
        raise ReportParseError(f"the root element is <{root.tag}>, not <testsuites> or <testsuite>")
    return parse_junit(root).list_cases()


def parse_junit(root: Element) -> ParsedReport:
    """Return the content of the JUnit report whose root element is `root`."""
    parsed_report = ParsedReport("junit", start_time=root.get("timestamp"))
    suites = [root, *(element for element in root.iter("testsuite") if element is not root)]
    for suite in suites:
        _parse_suite(suite, parsed_report)
        properties = {
            element.get("name", "").lower(): element.get("value")
            for element in suite.iterfind("properties/property")
        }
        parsed_report.system = parsed_report.system or next(
            filter(None, map(properties.get, ("platform", "os.name", "os"))), None
        )
        parsed_report.arch = parsed_report.arch or next(
            filter(None, map(properties.get, ("os.arch", "arch"))), None
        )
        parsed_report.start_time = parsed_report.start_time or suite.get("timestamp")
    has_total_by_name = {
        name: any(_get_count(suite, name) for suite in suites) for name in ("tests", "failures", "errors")
    }
    if (has_total_by_name["failures"] or has_total_by_name["errors"]) and not parsed_report.has_failure:
        parsed_report.incomplete_reasons.append(
            "the report's totals include failures, but no test case failed"
        )
    elif has_total_by_name["tests"] and not parsed_report.cases and not parsed_report.passed_tests:
        parsed_report.incomplete_reasons.append(
            "the report's totals include tests, but no test case is listed"
        )
    return parsed_report


def _get_count(suite: Element, name: str) -> int:
    raw_value = suite.get(name, "").strip()
    return int(raw_value) if raw_value.isdecimal() and len(raw_value) < 12 else 0


def _parse_suite(suite: Element, parsed_report: ParsedReport) -> None:
    elements = suite.findall("testcase")
    suite_name, hostname = suite.get("name", "").partition("@stress-")[0], suite.get("hostname", "")
    is_pytest = suite_name == "pytest"
    default_classname = "" if is_pytest else suite_name
    suffix = f" [{hostname}]" if _BROWSERS.fullmatch(hostname) else ""
    passed_tests, cases = [], []
    for element in elements:
        get_attribute = element.get
        name = get_attribute("name")
        if (
            name
            and not len(element)
            and (
                is_pytest
                or (
                    get_attribute("status") in _EXECUTED_STATUSES
                    and get_attribute("result") in _EXECUTED_STATUSES
                )
            )
        ):
            passed_tests.append((get_attribute("classname") or default_classname, name + suffix))
        elif name or len(element):
            cases += _parse_attempts(
                element, get_attribute("classname") or default_classname, (name or "") + suffix, is_pytest
            )
        else:
            # pytest writes an empty element for the test in which it was interrupted.
            parsed_report.incomplete_reasons.append("the run was stopped in the middle of a test")
    # pytest's total excludes retried attempts, and second errors of one test.
    if is_pytest and 0 < _get_count(suite, "tests") != len(elements):
        passed_tests, cases = [], _parse_retried_cases(elements)
    parsed_report.passed_tests += passed_tests
    parsed_report.cases += cases
    for error in (*suite.findall("error"), *suite.findall("failure")):
        error_text = (error.get("message") or error.text or "").strip().partition("\n")[0]
        parsed_report.incomplete_reasons.append(
            f"the suite {suite_name} failed outside any test: {error_text}"
        )


def _parse_retried_cases(elements: list[Element]) -> list[ReportCase]:
    """Return the cases in `elements`. pytest-rerunfailures writes each failed attempt but the last as a passing case."""
    cases_by_test: dict[tuple[str, str], list[ReportCase]] = {}
    for element in elements:
        classname, name = element.get("classname", ""), element.get("name", "")
        if name or len(element):
            test_cases = cases_by_test.setdefault((classname, name), [])
            last_status = test_cases[-1].report.status if test_cases else None
            error = element.find("error")
            if (
                last_status is ReportedStatus.FAILED
                and error is not None
                and "on teardown" in error.get("message", "")[:30]
            ):
                continue
            if last_status is ReportedStatus.PASSED:
                test_cases[-1] = test_cases[-1]._replace(
                    report=_UNREPORTED_RETRY, texts=FailureText(test=join_test_name(classname, name))
                )
            test_cases += _parse_attempts(element, classname, name, is_pytest=True)
    return [case for cases in cases_by_test.values() for case in cases]


def _parse_attempts(element: Element, classname: str, name: str, is_pytest: bool) -> list[ReportCase]:
    children = list(xunit2.TestCase.fromelem(element)) if len(element) else []
    console = "\n".join(child.text or "" for child in children if isinstance(child, SystemOut | SystemErr))
    base_case = ReportCase(classname, name, texts=FailureText(console=console), is_pytest=is_pytest)

    def build_failed_case(summary: str, details: str, exception_type: str | None, output: str) -> ReportCase:
        texts = FailureText(summary or details, details, output, test=base_case.test)
        return base_case._replace(
            report=_parse_failure(summary, details, exception_type, output), texts=texts
        )

    retry_cases = [
        build_failed_case(
            child.message or "",
            child.stack_trace or child.text or "",
            child.type,
            "\n".join(filter(None, (child.system_out, child.system_err))),
        )
        for child in children
        if isinstance(child, xunit2.InterimResult)
    ]
    # GoogleTest writes one element for each failed assertion.
    failure_elements = [child for child in children if isinstance(child, Failure | Error)]
    skip_elements = [child for child in children if isinstance(child, Skipped)]
    status_values = [element.get(attribute, "").lower() for attribute in ("status", "result")]
    if failure_elements or status_values[0] in _FAILED_STATUSES:
        summary, exception_type = (
            (failure_elements[0].message or "", failure_elements[0].type) if failure_elements else ("", None)
        )
        return [
            *retry_cases,
            build_failed_case(
                summary, "\n".join(child.text or "" for child in failure_elements), exception_type, console
            ),
        ]
    skip_status = next((skip_status for skip_status in status_values if skip_status in _SKIPPED_STATUSES), "")
    if skip_elements or skip_status:
        reason = (skip_elements[0].message or skip_elements[0].text or "") if skip_elements else skip_status
        return [*retry_cases, base_case._replace(report=ReportedResult(ReportedStatus.SKIPPED, reason))]
    return [*retry_cases, base_case]


def _parse_failure(summary: str, details: str, exception_type: str | None, output: str) -> ReportedResult:
    message = (details if details.lstrip().startswith(summary.strip()) else f"{summary}\n{details}").strip()
    # pytest ends with the innermost location and the exception's type, and prefixes the error's lines with "E".
    if location_match := _PYTEST_LOCATION.fullmatch(details.rstrip().rpartition("\n")[2]):
        error_text = "\n".join(re.findall(r"(?m)^ *E +(.*)", details)) or summary
        return ReportedResult(
            ReportedStatus.FAILED,
            error_text,
            type=location_match[2] or exception_type or None,
            origin=location_match[1].replace("\\", "/"),
        )
    return ReportedResult(
        ReportedStatus.FAILED,
        message or output,
        type=exception_type or None,
        is_only_output=bool(output and not message),
    )
