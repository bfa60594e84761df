"""Text formatting and shell quoting."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence

_CONTROL_CHARACTER = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def escape_control_characters(text: str) -> str:
    """Return `text` with escape sequences in place of the characters that a terminal would interpret."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def strip_ansi(text: str) -> str:
    """Return `text` without terminal escape sequences, including those with ESC written as ^[ or a symbol."""
    return re.sub(r"(?:\x1b|\^\[|\u241b)\[[0-9;?]*[A-Za-z]|\x1b\][^\x07\x1b\n]*\x07?|\x1b\(B", "", text)


def format_percent(rate: float) -> str:
    """Return `rate` as a percentage. Only exactly 0 is shown as 0%, and only exactly 1 as 100%."""
    if 0 < rate < 0.01:
        return f"{rate * 100:.2g}%" if rate >= 1e-6 else "<0.0001%"
    return ">99.9%" if 0.999 < rate < 1 else f"{rate * 100:.1f}".removesuffix(".0") + "%"


def pluralize(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, with an "s" unless `count` is 1."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def format_truncated_list(names: Sequence[str], limit: int = 4) -> str:
    """Return the first `limit` of `names`, separated by commas, and the count of the others."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def truncate_middle(text: str, max_length: int = 32_000) -> str:
    """Return `text`, or its start and end around a marker if it is longer than `max_length`."""
    if len(text) <= max_length:
        return text
    return f"{text[: max_length // 2]}\n[repro left out a part]\n{text[-max_length // 2 :]}"


def format_posix_command(argv: Iterable[str]) -> str:
    """Return `argv` as a command line for bash or zsh."""
    return " ".join(map(_quote_posix_argument, argv))


def _quote_posix_argument(argument: str) -> str:
    if argument.isprintable():
        return shlex.quote(argument)
    # A terminal would interpret a raw control character. bash and zsh accept $'...' with escapes.
    escaped = re.sub(rb"[^A-Za-z0-9]", lambda match: b"\\x%02x" % match[0][0], os.fsencode(argument))
    return f"$'{escaped.decode()}'"


def format_powershell_command(argv: Iterable[str]) -> str:
    """Return `argv` as a command line for PowerShell."""
    # PowerShell splits an unquoted argument that starts with a dash and has a dot, and accepts curly quotes.
    return " ".join(
        argument
        if re.fullmatch(r"[A-Za-z_][\w./:=\\-]*|-[\w-]+|[1-9]\d*", argument, re.ASCII)
        else "'" + re.sub("(['\u2018-\u201b])", r"\1\1", argument) + "'"
        for argument in argv
    )


def format_shell_command(argv: Iterable[str]) -> str:
    """Return `argv` as a command line for this system's shell."""
    return format_powershell_command(argv) if os.name == "nt" else format_posix_command(argv)
