"""Decides whether a failure is the one that `--like` describes."""

import re
from pathlib import Path

from repro.analysis.signature import normalize_line
from repro.errors import UsageError
from repro.model.process import ReportedStatus
from repro.model.records import Attempt, Outcome
from repro.parsers.exit_status import get_crash_name

MAX_FILE_BYTES = 64 << 20
# A shorter message could occur in a log by coincidence.
_MIN_MESSAGE_LENGTH = 12
_CRASH_MESSAGE = re.compile(
    r"Segmentation fault|SegFault|SIG(SEGV|ABRT|BUS|ILL|FPE)|access violation|Fatal Python error|host process crashed",
    re.IGNORECASE,
)
_CRASH_EXIT_CODE = r"-10737\d{5}|32212\d{5}|0[xX][cC]000\w{4}|(?<=exit code )13[2-9]"


def _normalize_text(text: str) -> str:
    return "\n".join(map(normalize_line, text.splitlines()))


class FailureMatcher:
    """Compares failures with `reference`: the path of a CI log or test report, or a substring of a message."""

    def __init__(self, reference: Path | str, run_directory: Path) -> None:
        self._run_directory = run_directory
        self._is_file = isinstance(reference, Path)
        self._text = _read_failure_text(reference) if isinstance(reference, Path) else reference.strip()
        if not self._text.strip():
            raise UsageError(
                f"--like {reference} contains no failure; pass a failing log, report or error message"
            )
        self._normalized_text = _normalize_text(self._text) if self._is_file else normalize_line(self._text)

    def matches_failure(self, signature: str, failure: Attempt) -> bool:
        """Return whether `failure` is the failure that the reference describes."""
        if not self._is_file:
            return self._contains_substring(signature, failure)
        if failure.outcome is Outcome.CRASHED:
            # A CI log rarely has a stack, and one memory error can produce different signals.
            exit_codes = (int(code, 0) for code in re.findall(_CRASH_EXIT_CODE, self._text))
            return bool(_CRASH_MESSAGE.search(self._text)) or any(map(get_crash_name, exit_codes))
        if failure.outcome is Outcome.TIMED_OUT:
            return bool(re.search(r"timed? ?out|maximum execution time", self._text, re.IGNORECASE))
        location_match = re.search(r" at (?:\S*/)?([^\s/]+):(\d+)", signature)
        if location_match and re.search(
            rf"{re.escape(location_match[1])}(:line |:|\(|\", line ){location_match[2]}\b", self._text
        ):
            return True
        first_line = normalize_line(failure.message.partition("\n")[0]).removeprefix("AssertionError: ")
        return len(first_line) >= _MIN_MESSAGE_LENGTH and first_line in self._normalized_text

    def _contains_substring(self, signature: str, failure: Attempt) -> bool:
        text = f"{signature}\n{failure.message}\n"
        # The log of a failed assertion is omitted, because its traceback quotes source lines that did not fail.
        if failure.log_path and (failure.outcome is not Outcome.FAILED or not failure.message):
            text += (self._run_directory / failure.log_path).read_text(errors="replace")
        return self._normalized_text.lower() in _normalize_text(text).lower() or self._text in text


def _read_failure_text(path: Path) -> str:
    """Return the failures in a test report, or the whole text of any other file."""
    from repro.parsers.reports import parse_report
    from repro.parsers.xml_document import ReportParseError

    if path.stat().st_size > MAX_FILE_BYTES:
        raise UsageError(
            f"--like {path} exceeds the limit of {MAX_FILE_BYTES >> 20} MiB; pass only the part that has the failure"
        )
    content = path.read_bytes()
    try:
        return "\n".join(
            f"{case.report.message}\n{case.texts.stack}"
            for case in parse_report(content).cases
            if case.report.status is ReportedStatus.FAILED
        )
    except ReportParseError:
        return content.decode(errors="replace")
