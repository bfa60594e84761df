"""Generates a Known Issue rule for a group of failures."""

import re
from collections.abc import Iterator, Sequence

from repro.analysis.known_issues.matching import find_matching_field, matches_text, split_lines
from repro.analysis.signature import extract_error_lines
from repro.model.known_issues import FailureText, KnownIssueRule

_MIN_ENTRY_LENGTH = 8
_MAX_ENTRY_LENGTH = 200
_MAX_CANDIDATE_LINES = 40
_TEMPORARY_PATH = r"\S*[/\\](?:tmp|temp|pytest-of-)\S*"
_ADDRESS = r"0x[0-9a-f]+|\b[0-9a-f]{8}[0-9a-f-]*\b"
_NUMBER = r"-?\b\d+(?:\.\d+)?(?:e[+-]?\d+)?"
# A _UNIQUE_VALUE differs in every run, even if all known occurrences agree. A _VARIABLE_VALUE may differ.
_UNIQUE_VALUE = re.compile(rf"({_TEMPORARY_PATH}|{_ADDRESS}|\*\*\*|(?<=pid=)\d+|(?<===)\d+)", re.IGNORECASE)
_VARIABLE_VALUE = re.compile(rf"{_UNIQUE_VALUE.pattern[:-1]}|{_NUMBER})", re.IGNORECASE)
_VARIABLE_OR_QUOTED_VALUE = re.compile(rf"""{_VARIABLE_VALUE.pattern[:-1]}|'[^']*'|"[^"]*")""", re.IGNORECASE)
# Lines that repro adds to a log, which a CI log would not have.
_REPRO_LINE = re.compile(r"--- .* ---$|\[repro left out")


def escape_pattern(text: str) -> str:
    """Return `text` as a regular expression that is valid in .NET, Python and Rust."""
    return re.sub(r"[][\\^$.*+?|(){}]", r"\\\g<0>", text)


def generate_rule(
    failures: Sequence[FailureText], passing_output: str, other_failures: Sequence[FailureText] = ()
) -> KnownIssueRule | None:
    """Return a rule that matches all `failures`, no line of `passing_output` and, if possible, no `other_failures`."""
    fallback_rule = None
    for rule in _generate_candidates(failures[0]):
        if all(find_matching_field(rule, failure) for failure in failures) and not matches_text(
            rule, passing_output, is_log=True
        ):
            if not any(find_matching_field(rule, failure) for failure in other_failures):
                return rule
            fallback_rule = fallback_rule or rule
    return fallback_rule


def _generate_candidates(texts: FailureText) -> Iterator[KnownIssueRule]:
    log = texts.console or texts.steps
    all_lines = [
        *split_lines(texts.message),
        *split_lines(extract_error_lines(log)),
        *split_lines(texts.stack),
    ]
    lines = dict.fromkeys(
        re.sub(r"^E +", "", line.strip())[:_MAX_ENTRY_LENGTH]
        for line in all_lines
        if not _REPRO_LINE.match(line)
    )
    # Prefer lines that the runner printed, because CI's texts may lack repro's own description of the failure.
    ranked_lines = sorted(
        lines, key=lambda line: line not in texts.stack and line not in log and bool(texts.stack or log)
    )
    for line in ranked_lines[:_MAX_CANDIDATE_LINES]:
        for variable_pattern in (_UNIQUE_VALUE, _VARIABLE_VALUE, _VARIABLE_OR_QUOTED_VALUE):
            literal_parts = variable_pattern.split(line)[::2]
            if sum(len(part.strip()) for part in literal_parts) >= _MIN_ENTRY_LENGTH:
                pattern = ".+".join(map(escape_pattern, literal_parts)).removeprefix(".+").removesuffix(".+")
                yield (
                    KnownIssueRule((line,))
                    if len(literal_parts) == 1
                    else KnownIssueRule((pattern,), is_pattern=True)
                )
