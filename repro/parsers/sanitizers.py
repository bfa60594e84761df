"""Parses the reports of AddressSanitizer, LeakSanitizer, ThreadSanitizer and UndefinedBehaviorSanitizer."""

import re
from typing import NamedTuple

from repro.parsers.stacks import find_native_frame, summarize_stacks

_HEADING = re.compile(
    r"(?:ERROR|WARNING): (?P<tool>\w+Sanitizer): (?P<kind>[^\n(]+?)(?= on | \(| at |:|\r?$)"
    r"|(?P<location>[^\s/\\:]{1,200}:\d+)(?::\d+)?: runtime error: (?P<description>.*)",
    re.MULTILINE,
)
_GLOBAL = re.compile(r"Location is global '([^']+)'")
_SIGNAL_NAMES = {
    "SEGV": "SIGSEGV",
    "BUS": "SIGBUS",
    "FPE": "SIGFPE",
    "ILL": "SIGILL",
    "ABRT": "SIGABRT",
    "stack-overflow": "SIGSEGV",
}
# A sanitizer's errors about the machine or about how it was loaded.
_SETUP_ERROR = re.compile(
    r"FATAL: \w+Sanitizer:? (?!CHECK).*|\b\w+Sanitizer:? CHECK failed: .*personality.*|Shadow memory range interleaves.*"
    r"|ReserveShadowMemoryRange failed.*|ASan runtime does not come first.*|linked against incompatible ASan runtimes"
    r"|Interceptors are not working.*|LeakSanitizer (does not work under ptrace|has encountered a fatal error)"
)
# These can also result from memory corruption by a running test.
_INTERNAL_ERROR = re.compile(r"\b\w+Sanitizer(:DEADLYSIGNAL|:? CHECK failed: .*)")
_COMPILED_SOURCE = re.compile(
    r"\.(c|cc|cp|cpp|cxx|c\+\+|cppm|cu|cuh|h|hh|hpp|hxx|h\+\+|inc|inl|ipp|tcc|tpp|def|i|ii|m|mm|l|ll|y|yy|rl|re"
    r"|pyx|pxd|pxi|f|f\d\d|rs|swift|zig):\d+$",
    re.IGNORECASE,
)


class SanitizerReport(NamedTuple):
    """One error that a sanitizer reported."""

    signature: str
    message: str
    # The report describes a fatal signal that also occurs without the sanitizer.
    is_crash: bool = False


def find_startup_error(output: str, has_test_started: bool) -> str | None:
    """Return the line of `output` that reports a sanitizer's initialization error, or None."""
    if "San" not in output and "Shadow" not in output:
        return None
    match = _SETUP_ERROR.search(output)
    if not (match or has_test_started or "nested bug" in output or parse_sanitizer_reports(output)):
        match = _INTERNAL_ERROR.search(output)
    return match[0].strip()[:300] if match else None


def parse_sanitizer_reports(output: str) -> list[SanitizerReport]:
    """Return the distinct reports in `output`, in order."""
    if "Sanitizer" not in output and "runtime error: " not in output:
        return []
    headings = [heading for heading in _HEADING.finditer(output) if _is_report_heading(heading)]
    end_offsets = [heading.start() for heading in headings[1:]] + [len(output)]
    reports = (
        _parse_report(heading, output[heading.start() : end_offset])
        for heading, end_offset in zip(headings, end_offsets, strict=False)
    )
    return list({report.signature: report for report in reports}.values())


def _is_report_heading(heading: re.Match[str]) -> bool:
    """Return whether `heading` is from a sanitizer. Interpreters print `FILE:LINE: runtime error:` too, but for scripts."""
    if not heading["location"] or _COMPILED_SOURCE.search(heading["location"]):
        return True
    # The headers of the C++ standard library have no suffix.
    line_start_offset = heading.string.rfind("\n", 0, heading.start()) + 1
    return "/include/" in heading.string[line_start_offset : heading.start()]


def _parse_report(heading: re.Match[str], text: str) -> SanitizerReport:
    message = "\n".join(filter(None, (text.partition("\n")[0][:300], summarize_stacks(text, max_threads=2))))
    if heading["location"]:
        return SanitizerReport(f"UndefinedBehaviorSanitizer at {heading['location']}", message)
    frame = find_native_frame(text.splitlines())
    frame_suffix = f" in {frame}" if frame else ""
    if heading["kind"] in _SIGNAL_NAMES:
        return SanitizerReport(_SIGNAL_NAMES[heading["kind"]] + frame_suffix, message, is_crash=True)
    # libc++ and libstdc++ use different inline namespaces inside std.
    variable_match = _GLOBAL.search(re.sub(r"\bstd::__\w+::", "std::", text))
    kind = re.sub(r" ?\b(0x[0-9a-f]+|\d+)\b", "", heading["kind"])
    # The order of a race's two accesses is random, so the variable is a more stable signature than the frame.
    return SanitizerReport(
        f"{heading['tool']}: {kind}{f' on {variable_match[1]}' if variable_match else frame_suffix}", message
    )
