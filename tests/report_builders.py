"""Builds test reports in the formats that other tools write."""

from datetime import UTC, datetime, timedelta

TRX = """<TestRun xmlns="http://microsoft.com/schemas/VisualStudio/TeamTest/2010">
<TestDefinitions><UnitTest id="1"><TestMethod className="Ns.C, Tests, Version=1.0" name="M"/></UnitTest></TestDefinitions>
<Results>{}</Results>{}</TestRun>"""


def _format_attributes(attributes):
    return "".join(f' {key}="{value}"' for key, value in attributes.items())


def format_case(name, content="", classname="tests.test_a", **attributes):
    """Return a JUnit <testcase> element."""
    return f'<testcase classname="{classname}" name="{name}"{_format_attributes(attributes)}>{content}</testcase>'


def format_failure(message="boom", text="", tag="failure"):
    """Return a JUnit <failure> element, or the element `tag`."""
    return f'<{tag} message="{message}">{text}</{tag}>'


def format_junit(*cases, name="suite", days_ago=None, **attributes):
    """Return a JUnit report with one suite of `cases`. `days_ago`, if not None, sets the timestamp."""
    if days_ago is not None:
        attributes["timestamp"] = (datetime.now(UTC) - timedelta(days=days_ago)).isoformat()
    suite = (
        f'<testsuite name="{name}"{_format_attributes(attributes)}>\n' + "\n".join(cases) + "\n</testsuite>"
    )
    return f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites>\n{suite}\n</testsuites>\n'


def format_nightly_report(days_ago, attempt_count=200, message="boom", **failure_counts):
    """Return a JUnit report with `attempt_count` cases of each test in `failure_counts`."""
    cases = (
        format_case(test, format_failure(message) * (index < failure_count), classname="")
        for test, failure_count in failure_counts.items()
        for index in range(attempt_count)
    )
    return format_junit(*cases, name="", days_ago=days_ago)


def format_trx(*result_attributes, summary=""):
    """Return a TRX report with one result of the test Ns.C.M for each of `result_attributes`."""
    results = (f'<UnitTestResult testId="1" testName="M" {attributes}/>' for attributes in result_attributes)
    return TRX.format("".join(results), summary)
