"""Parses GoogleTest's console output, which is the only record of a run that crashed."""

import re

_PROGRESS = re.compile(r"\[ +(RUN|OK|FAILED|SKIPPED) +\] ([^\s,]+)")
_SEH = re.compile(r"SEH exception with code (0x[0-9a-fA-F]+)")


def find_unfinished_tests(output: str) -> tuple[str, ...]:
    """Return the tests that `output` shows as started and not finished."""
    running_tests: dict[str, None] = {}
    for status, name in _PROGRESS.findall(output):
        if status == "RUN":
            running_tests[name] = None
        else:
            running_tests.pop(name, None)
    return tuple(running_tests)


def find_seh_code(text: str) -> int | None:
    """Return the code of the Windows exception in `text`. GoogleTest reports such a crash as an ordinary failure."""
    match = _SEH.search(text)
    return int(match[1], 16) if match else None
