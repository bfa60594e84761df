"""Matches Known Issue rules as the .NET build analysis does. docs/known-issues.md has the rules."""

import re
from collections.abc import Iterable, Sequence

from repro.model.known_issues import FailureText, KnownIssueRule
from repro.model.regex import compile_known_issue_pattern, replace_surrogates

# The fields of FailureText that hold a log, which is matched line by line.
LOG_FIELDS = ("console", "steps")
FIELD_DESCRIPTIONS = {
    "message": "the error message",
    "stack": "the stack trace",
    "console": "the console log",
    "steps": "the step's log",
}
_LINE_END = re.compile(r"\r\n?|\n")


def split_lines(text: str) -> list[str]:
    """Return the lines of `text`, splitting at CR, LF and CRLF."""
    return _LINE_END.split(text)


def matches_entry(entry: str, is_pattern: bool, text: str) -> bool:
    """Return whether the string or pattern `entry` occurs in `text`."""
    return compile_known_issue_pattern(entry)(replace_surrogates(text)) if is_pattern else entry in text


def matches_text(rule: KnownIssueRule, text: str, is_log: bool) -> bool:
    """Return whether the entries of `rule` occur in `text` in order. A log is matched line by line."""
    if not text or not (rule.is_pattern or all(entry in text for entry in rule.entries)):
        return False
    if len(rule.entries) == 1 and not is_log:
        return matches_entry(rule.entries[0], rule.is_pattern, text)
    lines = iter(split_lines(text))
    return all(any(matches_entry(entry, rule.is_pattern, line) for line in lines) for entry in rule.entries)


def find_matching_field(rule: KnownIssueRule, texts: FailureText) -> str | None:
    """Return the name of the first field of `texts` that `rule` matches, or None."""
    fields = (field for field in FIELD_DESCRIPTIONS if field != "console" or not rule.exclude_console_log)
    return next(
        (field for field in fields if matches_text(rule, getattr(texts, field), field in LOG_FIELDS)), None
    )


def match_rules(rules: Iterable[KnownIssueRule], texts: FailureText) -> tuple[str, ...]:
    """Return the names of the `rules` that match `texts`."""
    return tuple(rule.name for rule in rules if find_matching_field(rule, texts))


class KnownIssueMatcher:
    """Matches rules against failures. A failure without a log inherits the log matches of its signature."""

    def __init__(self, rules: Sequence[KnownIssueRule]) -> None:
        self._rules = rules
        # For each signature: the rules that matched every log so far, but not the message.
        self._log_matches: dict[object, set[str]] = {}

    def match_failure(
        self, signature_key: object, message: str, texts: FailureText | None
    ) -> tuple[str, ...]:
        """Return the names of the rules that match a failure. `texts` is None if the failure has no log."""
        message_matches = match_rules(self._rules, FailureText(message))
        if texts is None:
            return tuple(sorted({*message_matches, *self._log_matches.get(signature_key, ())}))
        matches = match_rules(self._rules, texts)
        log_matches = set(matches) - set(message_matches)
        self._log_matches[signature_key] = self._log_matches.get(signature_key, log_matches) & log_matches
        return matches


class LogExcerpt:
    """The lines of a long log that are needed to match rules and to explain mismatches."""

    def __init__(self, rules: list[KnownIssueRule]) -> None:
        self.lines: dict[int, str] = {}
        # How many of each rule's entries have matched in order.
        self._matched_entry_counts = dict.fromkeys(rules, 0)
        self._recorded_entries: set[tuple[str, bool]] = set()

    def add_line(self, line_number: int, line: str) -> None:
        """Store `line` if it matches a rule's next entry, or is an entry's first exact or case-insensitive match."""
        lowercase_line = line.lower()
        for rule, matched_count in self._matched_entry_counts.items():
            for index, entry in enumerate(rule.entries if matched_count < len(rule.entries) else ()):
                is_match = matches_entry(entry, rule.is_pattern, line)
                if is_match and index == matched_count:
                    self._matched_entry_counts[rule] += 1
                    self.lines[line_number] = line
                if (is_match or entry.lower() in lowercase_line) and (
                    entry,
                    is_match,
                ) not in self._recorded_entries:
                    self._recorded_entries.add((entry, is_match))
                    self.lines[line_number] = line
