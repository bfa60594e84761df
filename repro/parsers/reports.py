"""Parses a test report of any supported format, which its root element identifies."""

from repro.parsers import dotnet_reports, junit
from repro.parsers.report_model import ParsedReport
from repro.parsers.xml_document import ReportParseError, find_first_tag, parse_xml

MAX_REPORT_BYTES = 200 << 20
REPORT_SUFFIXES = (".xml", ".trx")
# The suite name in the JUnit files that `--junit` writes. They have one case for many attempts.
REPRO_SUITE_NAME = "repro summary"
_PARSERS = {
    **dict.fromkeys(junit.ROOT_TAGS, junit.parse_junit),
    "TestRun": dotnet_reports.parse_trx,
    **dict.fromkeys(("assemblies", "assembly"), dotnet_reports.parse_xunit),
    **dict.fromkeys(("test-results", "test-run", "test-suite"), dotnet_reports.parse_nunit),
}


class UnsupportedReportError(ReportParseError):
    """The file is XML but not a test report, such as a coverage report in the same directory."""


def parse_report(content: bytes) -> ParsedReport:
    """Return the content of a report. Raise ReportParseError if `content` is malformed or not a test report."""
    tag = find_first_tag(content)
    if tag is not None and tag not in _PARSERS:
        raise UnsupportedReportError(
            f"not a test report: the root element is <{tag}>, and repro reads JUnit, TRX, xUnit and NUnit"
        )
    root = parse_xml(content)
    if root.tag not in _PARSERS:
        raise UnsupportedReportError(f"not a test report: the root element is <{root.tag}>")
    if root.get("name") == REPRO_SUITE_NAME:
        raise UnsupportedReportError(
            "the file is a summary that repro wrote, without individual attempts; pass the run directory instead"
        )
    return _PARSERS[root.tag](root)
