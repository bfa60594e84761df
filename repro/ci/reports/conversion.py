"""Converts the bytes of one report into attempts. Large inputs are converted in a process pool."""

import contextlib
import gc
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from repro.analysis.classification import classify_reported_failure
from repro.analysis.known_issues.matching import match_rules
from repro.ci.reports.aggregation import ReportSummary
from repro.model.known_issues import FailureText, KnownIssueRule
from repro.model.process import ReportedStatus
from repro.model.records import Attempt, Outcome
from repro.parsers.report_model import ReportCase, join_test_name
from repro.parsers.reports import parse_report
from repro.parsers.xml_document import ReportParseError
from repro.store.masking import SecretMasker
from repro.store.passing_output import PassingOutput
from repro.text import truncate_middle

# Runners without a clock write a date in 1970.
_MIN_START_TIME = datetime(2000, 1, 2, tzinfo=UTC)


@dataclass(frozen=True)
class ReportLoadOptions:
    """The Known Issue `rules` to match, and the `masker` that removes secrets from failure text."""

    rules: Sequence[KnownIssueRule]
    masker: SecretMasker


def convert_report(content: bytes, options: ReportLoadOptions) -> ReportSummary | ReportParseError:
    """Return the summary of the report in `content`, or the error if `content` is malformed."""
    # The garbage collector would traverse the growing tree repeatedly, and the tree has no cycles.
    was_gc_enabled = gc.isenabled()
    gc.disable()
    try:
        return _summarize_report(content, options)
    except ReportParseError as error:
        return error
    finally:
        if was_gc_enabled:
            gc.enable()


def _summarize_report(content: bytes, options: ReportLoadOptions) -> ReportSummary:
    parsed_report, masker = parse_report(content), options.masker
    non_passing_attempts, passing_output = [], PassingOutput()
    # The common case is inlined, because a function call for each test would take a fifth of the time.
    passed_tests = [
        f"{classname}.{name}"
        if classname and not name.startswith(classname)
        else join_test_name(classname, name)
        for classname, name in parsed_report.passed_tests
    ]
    for case in parsed_report.cases:
        if case.report.status is ReportedStatus.PASSED:
            passed_tests.append(case.test)
            passing_output.add_output(case.texts.console)
        else:
            non_passing_attempts.append(
                (masker.mask_identifiers(case.test), masker.mask_attempt(_convert_case(case, options)))
            )
    masked_passed_tests = masker.mask_test_ids("\0".join([*passed_tests, ""]))
    incomplete_reasons = list(map(masker.mask_text, parsed_report.incomplete_reasons))
    return ReportSummary(
        parsed_report.format,
        masked_passed_tests,
        non_passing_attempts,
        incomplete_reasons,
        parsed_report.system,
        parsed_report.arch,
        _parse_timestamp(parsed_report.start_time),
        str(passing_output),
    )


def _convert_case(case: ReportCase, options: ReportLoadOptions) -> Attempt:
    if case.report.status is ReportedStatus.SKIPPED:
        return Attempt(0, Outcome.SKIPPED, message=case.report.message.strip().partition("\n")[0][:200])
    classification = classify_reported_failure(case.report)
    is_timeout = case.report.status is ReportedStatus.TIMED_OUT
    texts = (truncate_middle(options.masker.mask_text(text)) if text else "" for text in case.texts[:3])
    return Attempt(
        0,
        Outcome.TIMED_OUT if is_timeout else classification.outcome,
        is_serial=True,
        signature="timed out" if is_timeout else classification.signature,
        message=classification.message,
        texts=FailureText(
            next(texts), next(texts), next(texts), test=options.masker.mask_identifiers(case.test)
        ),
        known_issues=match_rules(options.rules, case.texts),
    )


def _parse_timestamp(raw_value: str | None) -> float | None:
    """Return the POSIX time of an ISO 8601 or, from Mocha, RFC 2822 value. The default zone is UTC, as on hosted runners."""
    for parse_datetime in (datetime.fromisoformat, parsedate_to_datetime) if raw_value else ():
        with contextlib.suppress(ValueError, OverflowError):
            timestamp = parse_datetime(str(raw_value).strip())
            timestamp = timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
            return timestamp.timestamp() if timestamp > _MIN_START_TIME else None
    return None
