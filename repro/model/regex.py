"""Regular expressions. Untrusted patterns and text use Rust's linear-time engine, which pydantic-core exposes."""

import functools
import re
from collections.abc import Callable

Matcher = Callable[[str], bool]

_TOKEN = re.compile(
    r"(?s)\\[pPx]\{[^}]*\}|\\.|\(\?#[^)]*\)|\{\d+(?:,\d*)?\}|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*+\]|."
)
_CLASS_TOKEN = re.compile(r"(?s)\[:\w+:\]|\\.|.")
# Tokens that are literals or escapes in .NET and Python, and errors or operators in Rust.
_COMMON_TOKENS = {r"\<": "<", r"\>": ">", r"\e": r"\x1b", r"\0": r"\x00"}
_TOKENS = {**_COMMON_TOKENS, "{": r"\{", "}": r"\}", r"\Z": r"(?:\n?\z)"}
_CLASS_TOKENS = {**_COMMON_TOKENS, "[": r"\[", "]": r"\]", "&": r"\&", "~": r"\~", r"\b": r"\x08"}
_ASCII_CLASSES = {r"\w": "[[:word:]]", r"\W": "[[:^word:]]", r"\d": "[0-9]", r"\D": "[^0-9]"}
_ASCII_TOKENS = {**_ASCII_CLASSES, r"\b": r"(?-u:\b)"}


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Compile a command-line pattern whose groups are needed. Raise ValueError for invalid syntax."""
    try:
        return re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise ValueError(str(error)) from None


def compile_matcher(pattern: str, is_ascii: bool = False) -> Matcher:
    """Return a linear-time predicate for whether `pattern` occurs in a text. Raise ValueError for invalid syntax."""
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    rust_pattern = _translate_to_rust(replace_surrogates(pattern), is_ascii)
    try:
        validator = SchemaValidator(core_schema.str_schema(pattern=rust_pattern, regex_engine="rust-regex"))
    except SchemaError as error:
        if "size limit" in str(error) and not is_ascii:
            # A Unicode class repeated hundreds of times exceeds the engine's limit; its ASCII subset does not.
            return compile_matcher(pattern, is_ascii=True)
        raise ValueError(str(error).splitlines()[-1].strip().removeprefix("error: ")) from None
    return validator.isinstance_python


@functools.cache
def compile_known_issue_pattern(pattern: str) -> Matcher:
    """Return a predicate that, as in the .NET build analysis, ignores case and lets `.` match a newline."""
    return compile_matcher(f"(?is){pattern}")


def _translate_to_rust(pattern: str, is_ascii: bool) -> str:
    tokens = _TOKENS | _ASCII_TOKENS if is_ascii else _TOKENS
    class_tokens = _CLASS_TOKENS | _ASCII_CLASSES if is_ascii else _CLASS_TOKENS

    def translate_class_token(match: re.Match[str]) -> str:
        # `--` is set difference in Rust. A hyphen after a class escape is a literal, not a range.
        is_literal_hyphen = match[0] == "-" and re.search(r"(-|\\[wdsWDS])$", match.string[: match.start()])
        return r"\-" if is_literal_hyphen else class_tokens.get(match[0], match[0])

    def translate_token(match: re.Match[str]) -> str:
        token = match[0]
        if token.startswith("[") and len(token) > 1:
            return f"[{_CLASS_TOKEN.sub(translate_class_token, token[1:-1])}]"
        return "" if token.startswith("(?#") else tokens.get(token, token)

    return _TOKEN.sub(translate_token, pattern)


def replace_surrogates(text: str) -> str:
    """Return `text` with "?" in place of unpaired surrogates, which UTF-8 cannot encode."""
    return text if text.isascii() else text.encode(errors="replace").decode()
