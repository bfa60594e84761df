"""Explains why a Known Issue rule does not match a failure, and finds the smallest change that makes the rule match."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from repro.analysis.known_issues.generation import escape_pattern
from repro.analysis.known_issues.matching import (
    FIELD_DESCRIPTIONS,
    LOG_FIELDS,
    find_matching_field,
    matches_entry,
    matches_text,
    split_lines,
)
from repro.model.known_issues import FailureText, KnownIssueRule


@dataclass(frozen=True)
class RuleMismatch:
    """The reasons for a mismatch, and a corrected rule, or None."""

    reasons: list[str]
    # How many of the rule's entries occur anywhere, ignoring case.
    occurring_entry_count: int
    corrected_rule: KnownIssueRule | None


def explain_mismatch(rule: KnownIssueRule, texts: FailureText) -> RuleMismatch:
    """Return the explanation for a `rule` that does not match `texts`."""
    reasons = []
    if rule.exclude_console_log and matches_text(rule, texts.console, is_log=True):
        reasons.append("The rule matches the console log, but ExcludeConsoleLog: true excludes that log.")
    locations_by_entry = {entry: _locate_entry(entry, rule.is_pattern, texts) for entry in rule.entries}
    occurring_entry_count = 0
    for entry, locations in locations_by_entry.items():
        approximate_match = _describe_approximate_match(entry, rule, texts) if not locations else None
        is_test_name = matches_entry(entry, rule.is_pattern, texts.test)
        occurring_entry_count += bool(locations or approximate_match or is_test_name)
        description = " and ".join(
            _format_location(field, line_index, texts) for field, line_index in locations.items()
        )
        sentence = (
            f'"{entry}" is in {description}'
            if locations
            else f'"{entry}" {approximate_match or "is in none of the texts"}'
        )
        reasons.append(
            sentence + ("; it is also the test's name, which is never searched." if is_test_name else ".")
        )
    if len(rule.entries) > 1 and all(locations_by_entry.values()):
        reasons += _describe_order_problems(rule, texts, list(locations_by_entry.values()))
    corrected_rule = next(
        (
            candidate_rule
            for candidate_rule in _generate_corrected_rules(rule, texts)
            if candidate_rule.entries and find_matching_field(candidate_rule, texts)
        ),
        None,
    )
    return RuleMismatch(reasons, occurring_entry_count, corrected_rule)


def _locate_entry(entry: str, is_pattern: bool, texts: FailureText) -> dict[str, int]:
    """Return the index of the first line that matches `entry` in each matching field."""
    locations = {}
    for field in FIELD_DESCRIPTIONS:
        for index, line in enumerate(split_lines(text) if (text := getattr(texts, field)) else ()):
            if matches_entry(entry, is_pattern, line):
                locations[field] = index
                break
    return locations


def _format_location(field: str, line_index: int, texts: FailureText) -> str:
    if field not in LOG_FIELDS:
        return FIELD_DESCRIPTIONS[field]
    return f"{FIELD_DESCRIPTIONS[field]} (line {texts.line_numbers[line_index] if texts.line_numbers else line_index + 1})"


def _describe_approximate_match(entry: str, rule: KnownIssueRule, texts: FailureText) -> str | None:
    for field, field_description in FIELD_DESCRIPTIONS.items():
        text = getattr(texts, field)
        if text and matches_entry(entry, rule.is_pattern, text):
            return f"is in {field_description} only across lines, and this rule is matched line by line there"
        if rule.is_pattern and entry in text:
            return (
                f"is in {field_description} as plain text, but ErrorPattern reads it as a regular expression"
            )
        if not rule.is_pattern and entry.lower() in text.lower():
            return f"is in {field_description} in a different letter case, and ErrorMessage is case-sensitive"
        if not rule.is_pattern and " ".join(entry.split()) in " ".join(text.split()):
            return (
                f"is in {field_description} with different whitespace, and ErrorMessage must match it exactly"
            )
    return None


def _describe_order_problems(
    rule: KnownIssueRule, texts: FailureText, entry_locations: list[dict[str, int]]
) -> Iterator[str]:
    shared_fields = [
        field for field in FIELD_DESCRIPTIONS if all(field in locations for locations in entry_locations)
    ]
    if not shared_fields:
        yield "All entries of a list must match within one text, and no text contains every entry."
    for field in shared_fields:
        if not matches_text(rule, getattr(texts, field), field in LOG_FIELDS):
            line_indexes = [locations[field] for locations in entry_locations]
            arrangement = "on one line" if len(set(line_indexes)) < len(rule.entries) else "in another order"
            yield f"In {FIELD_DESCRIPTIONS[field]} the entries occur {arrangement}; each must be on a later line than the previous entry."


def _generate_corrected_rules(rule: KnownIssueRule, texts: FailureText) -> Iterator[KnownIssueRule]:
    """Yield variants of `rule`, the strictest first."""
    patterns = rule.entries if rule.is_pattern else tuple(map(escape_pattern, rule.entries))
    variants = [rule, replace(rule, entries=patterns, is_pattern=True), replace(rule, is_pattern=False)]
    variants.append(
        replace(rule, entries=(".*".join(f"(?:{pattern})" for pattern in patterns),), is_pattern=True)
    )
    for field in FIELD_DESCRIPTIONS:
        line_indexes = {
            entry: _locate_entry(entry, rule.is_pattern, texts).get(field) for entry in rule.entries
        }
        if None not in line_indexes.values():
            variants.append(
                replace(rule, entries=tuple(sorted(rule.entries, key=lambda entry: line_indexes[entry] or 0)))
            )
    # Rules apply to every test, so removing the test's name does not change their meaning.
    remaining_entries = tuple(
        entry for entry in rule.entries if not matches_entry(entry, rule.is_pattern, texts.test)
    )
    yield from variants
    yield replace(rule, entries=remaining_entries)
    yield from (replace(variant, exclude_console_log=False) for variant in variants)
