"""Builds failure signatures: keys that group the occurrences of one failure by its origin.

Signatures are stored and compared across releases, so their text must not change.
"""

import re
from enum import Flag, auto
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from repro.model.process import ReportedResult

OUT_OF_MEMORY = "out of memory"
BEFORE_TEST = "before the test began"
_MAX_LINE_LENGTH = 500
_SOURCE_LINE = re.compile(
    r"([\w+-]+\.(?:py|c|cc|cpp|cxx|cu|h|hpp|cs|fs|go|rs|java|kt|scala|js|mjs|ts|rb|php|swift|R|jl|sh))"
    r"(?::line |:|\(|\", line )(\d+)"
)
_RUNNER_FRAME = re.compile(
    r"\b(org\.junit|org\.testng|org\.opentest4j|junit\.framework|java\.base|Xunit|NUnit)\b|node_modules"
)
_ERROR_WORD = re.compile(r"error|exception|fail|fatal|panic|assert|abort", re.IGNORECASE)
_COLOR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_NORMALIZATIONS = [
    (re.compile(r"(?<![\w.])(?:[A-Za-z]:)?(?:[/\\][^\s/\\'\":,)]+){2,}"), "PATH"),
    (re.compile(r"\btmp\w{6,}"), "PATH"),
    # Numbers, addresses, hashes and UUIDs; but not the digits that end a word such as int32.
    (
        re.compile(
            r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b[0-9a-f]{8,}\b|-?\b\d[\w.]*(?:[+-]\d+)?",
            re.IGNORECASE,
        ),
        "N",
    ),
    (re.compile(r"(?<=_)\d+\b"), "N"),
    (re.compile(r"\s+"), " "),
]


class SignatureKind(Flag):
    """Properties of a failure that its signature encodes."""

    STARTUP = auto()
    OOM_KILL = auto()
    IMPORT = auto()
    NATIVE_CRASH = auto()


def get_signature_kind(signature: str) -> SignatureKind:
    """Return the properties that `signature` encodes."""
    patterns = {
        SignatureKind.STARTUP: rf"{BEFORE_TEST}\Z",
        SignatureKind.OOM_KILL: rf"^{OUT_OF_MEMORY}\Z",
        SignatureKind.IMPORT: r" in <module>\Z",
        SignatureKind.NATIVE_CRASH: r"^(SIG(SEGV|ABRT|BUS|FPE|ILL)|STATUS_|NTSTATUS)",
    }
    return SignatureKind(
        sum(kind.value for kind, pattern in patterns.items() if re.search(pattern, signature))
    )


def build_report_signature(report: "ReportedResult") -> str:
    """Return the signature of a reported failure: its type and origin, or else its normalized first line."""
    lines = _split_lines(report.message)
    origin = report.origin or _find_origin(lines)
    if origin:
        return f"{report.type or 'failure'} at {origin}"
    first_line = normalize_line(lines[0]) if lines else ""
    return (
        first_line
        if first_line and first_line.startswith(report.type or "")
        else ": ".join(filter(None, (report.type or "failure", first_line)))
    )


def build_output_signature(heading: str, output: str) -> str:
    """Return the signature of a process that has no report, from `heading` and its `output`."""
    lines = _split_lines(output)
    error_index = _find_first_error(lines)
    origin = _find_origin(lines[error_index:])
    if origin:
        return f"{heading} at {origin}"
    return f"{heading}: {normalize_line(lines[error_index])}" if lines else heading


def strip_line_numbers(signature: str) -> str:
    """Return the part of `signature` that is unchanged when an edit moves the code."""
    return re.sub(r":\d+\b", "", signature)


def extract_first_lines(message: str) -> str:
    """Return the first six non-blank lines of `message`."""
    return "\n".join(_split_lines(message)[:6])


def extract_error_lines(output: str) -> str:
    """Return the six lines of `output` that are most likely to describe the error."""
    lines = _split_lines(output)
    # A Python traceback ends with the exception.
    start_index = max(0, len(lines) - 6) if _is_python_traceback(lines) else _find_first_error(lines)
    return "\n".join(lines[start_index : start_index + 6])


def _split_lines(text: str) -> list[str]:
    return [
        line[:_MAX_LINE_LENGTH].rstrip() for line in _COLOR_CODE.sub("", text).splitlines() if line.strip()
    ]


def _is_python_traceback(lines: list[str]) -> bool:
    return "Traceback (most recent call last):" in lines


def _find_first_error(lines: list[str]) -> int:
    """Return the index of the first line that mentions an error, or else of the last line."""
    indexes = (
        index
        for index, line in enumerate(lines)
        if _ERROR_WORD.search(line) or line.startswith("Traceback (most")
    )
    return next(indexes, max(0, len(lines) - 1))


def _find_origin(lines: list[str]) -> str | None:
    # Python lists the innermost frame last, other languages first.
    for line in reversed(lines) if _is_python_traceback(lines) else lines:
        location = _SOURCE_LINE.search(line)
        if location and not _RUNNER_FRAME.search(line):
            return f"{location[1]}:{location[2]}"
    return None


def normalize_line(line: str) -> str:
    """Return `line` with placeholders for paths, numbers and other values that vary between attempts."""
    for pattern, placeholder in _NORMALIZATIONS:
        line = pattern.sub(placeholder, line)
    return line.strip()[:120]
