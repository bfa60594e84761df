"""Finds the errors in a failure's text that indicate a missing module or dependency."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto


class ErrorKind(Enum):
    """The category of an environment error."""

    # `name` is a module.
    MISSING_MODULE = auto()
    # `name` is MODULE.NAME.
    MISSING_NAME = auto()
    MISSING_ATTRIBUTE = auto()
    # An ImportError that code raised with a custom message.
    OTHER_IMPORT_ERROR = auto()
    # A distribution or a pytest plugin.
    MISSING_DEPENDENCY = auto()
    # A shared library or a program.
    MISSING_SYSTEM_DEPENDENCY = auto()
    # `name` is a source file.
    INVALID_SYNTAX = auto()


@dataclass(frozen=True)
class EnvironmentErrorMatch:
    """One environment error. `name` is the missing module, attribute or file, or empty if `message` has no name."""

    kind: ErrorKind
    name: str
    message: str


# The start of a line that reports an error, as opposed to one that quotes it. pytest prefixes "E".
_LINE_START = r"^(?:E +|INTERNALERROR> )?[ \t|]*"
_IMPORT_ERROR = r"(?:ModuleNotFound|Import)Error: "
_PROGRAM_PREFIX = r"[^\s'\"]+: "
_EXCEPTION_PREFIX = r"(?:[\w.]+ ?: )"
_PATTERNS = [
    (kind, re.compile(_LINE_START + f"(?P<message>{pattern})", re.MULTILINE))
    for kind, pattern in (
        (
            ErrorKind.MISSING_MODULE,
            rf"(?:{_IMPORT_ERROR}|\S*python[\w.]*: ).*?No module named '?(?P<name>[\w.]+).*",
        ),
        (
            ErrorKind.MISSING_NAME,
            rf"{_IMPORT_ERROR}cannot import name '(?P<member>\w+)' from [a-z ]*'(?P<name>[\w.]+)'.*",
        ),
        (
            ErrorKind.MISSING_ATTRIBUTE,
            r"AttributeError: module '(?P<name>[\w.]+)' has no attribute '(?P<member>\w+)'.*",
        ),
        (
            ErrorKind.MISSING_SYSTEM_DEPENDENCY,
            "|".join(
                (
                    # The dynamic loaders of glibc, musl, macOS, Windows and .NET.
                    rf"{_PROGRAM_PREFIX}(?:error while loading shared libraries: |.*: cannot open shared object file).*",
                    rf"{_EXCEPTION_PREFIX}?(?:Error loading shared library |DLL load failed|Could not find module ').*",
                    rf"{_PROGRAM_PREFIX}.*(?:Library not loaded: |version `[\w.]+' not found).*",
                    r"System\.DllNotFoundException ?: .*",
                    # A shell, env or make, and the summary that repro's plugin writes for subprocess.
                    rf"{_PROGRAM_PREFIX}(?:(?:line )?\d+: )?\S+: command not found",
                    rf"{_PROGRAM_PREFIX}\d+: (?:exec: )?\S+: not found",
                    r"(?:\S*/)?(?:env|make(?:\[\d+\])?): [^\s/]+: No such file or directory",
                    r"[\w.]*CalledProcessError: .* exit status 127\.",
                    r"raise child_exception_type\(.*\n[ \t|]*FileNotFoundError: .*: '[^/']+'",
                )
            ),
        ),
        (
            ErrorKind.MISSING_DEPENDENCY,
            "|".join(
                (
                    r"[\w.]*(?:PackageNotFoundError|DistributionNotFound): .*",
                    # pytest, where a plugin is absent.
                    rf"{_EXCEPTION_PREFIX}?fixture '[^']+' not found",
                    rf"{_EXCEPTION_PREFIX}?async def functions are not natively supported.*",
                    rf"{_EXCEPTION_PREFIX}?'[^']+' requested an async fixture .*",
                    rf"{_EXCEPTION_PREFIX}?'[^']+' not found in `markers` configuration option",
                    rf"{_EXCEPTION_PREFIX}(?:Unknown pytest\.mark\.|Unknown config option: |Missing required plugins: ).*",
                    rf"{_EXCEPTION_PREFIX}(?:unknown hook '|no option named ').*",
                    r"\S*(?:pytest|__main__)[\w.]*(?: -m pytest)?: error: unrecognized arguments: .*",
                )
            ),
        ),
        (
            ErrorKind.OTHER_IMPORT_ERROR,
            rf"{_IMPORT_ERROR}(?!.*No module named|cannot import name|attempted relative import).*",
        ),
        (
            ErrorKind.INVALID_SYNTAX,
            r'File "(?P<name>[^"\n]+)", line \d+\r?\n(?:.*\n){0,3}?(?:E +)?SyntaxError: .*',
        ),
    )
]
_MAX_LINE_LENGTH = 500


def find_environment_errors(text: str) -> Iterator[EnvironmentErrorMatch]:
    """Yield the errors in `text`. The caller decides whether each name belongs to the project."""
    text = "\n".join(line[:_MAX_LINE_LENGTH] for line in text.splitlines())
    for kind, pattern in _PATTERNS:
        for match in pattern.finditer(text):
            groups = match.groupdict()
            name = ".".join(filter(None, (groups.get("name"), groups.get("member"))))
            last_line = match["message"].splitlines()[-1].removeprefix("E ").strip()
            yield EnvironmentErrorMatch(kind, name, last_line)
