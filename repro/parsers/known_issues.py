"""Parses Known Issue rules from JSON, YAML, or the text of an issue."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from repro.errors import UsageError, format_suggestion
from repro.model.known_issues import KnownIssueRule
from repro.model.regex import compile_known_issue_pattern
from repro.parsers.small_file import read_limited_file

MAX_RULE_FILE_BYTES = 4 << 20
_KEYS = ("ErrorMessage", "ErrorPattern", "BuildRetry", "ExcludeConsoleLog", "Name")
_SUFFIXES = (".json", ".yaml", ".yml", ".md", ".txt")
_STRING = r'"(?:\\.|[^"\\])*+"'
# A rule contains no nested object.
_OBJECT = re.compile(rf'\{{\s*+(?=["/])(?:{_STRING}|[^{{}}"])*+\}}?')
_POSSIBLE_RULE_KEY = re.compile(r'"(Error\w+|BuildRetry|ExcludeConsoleLog)"\s*:', re.IGNORECASE)
_RULE_KEY = re.compile(r'"(ErrorMessage|ErrorPattern|(?i:BuildRetry|ExcludeConsoleLog))"\s*:')
_COMMENT_OR_LAST_COMMA = re.compile(rf"({_STRING})|//[^\n]*|,(?=\s*+[\]}}])")


def read_rules(paths: Iterable[Path]) -> list[KnownIssueRule]:
    """Return the distinct rules in the files and directories `paths`. Raise UsageError if a path has no rule."""
    rules: list[KnownIssueRule] = []
    for path in paths:
        files = (
            sorted(file for file in path.iterdir() if file.suffix in _SUFFIXES) if path.is_dir() else [path]
        )
        path_rules = [rule for file in files for rule in _read_rule_file(file)]
        if not path_rules:
            raise UsageError(
                f"{path} has no Known Issue rule: a JSON object with ErrorMessage or ErrorPattern, or the same in a .yaml file"
            )
        rules += path_rules
    return deduplicate_rules(rules)


def deduplicate_rules(rules: Iterable[KnownIssueRule]) -> list[KnownIssueRule]:
    """Return the distinct `rules`, numbering equal names, because results refer to a rule by name."""
    rules_by_name: dict[str, KnownIssueRule] = {}
    for rule in dict.fromkeys(rules):
        name, suffix_number = rule.name, 1
        while name in rules_by_name:
            suffix_number += 1
            name = f"{rule.name} #{suffix_number}"
        rules_by_name[name] = replace(rule, name=name)
    return list(rules_by_name.values())


def _read_rule_file(path: Path) -> Iterator[KnownIssueRule]:
    if path.suffix.lower() in (".yaml", ".yml"):
        from repro.parsers.yaml_document import read_yaml_document

        document = read_yaml_document(path)
        is_list = isinstance(document.data, list)
        for index, fields in enumerate(
            document.data if is_list else [document.data] if document.data else []
        ):
            with document.locate_errors(*([index] if is_list else [])):
                yield _parse_rule(fields, path.name)
        return
    content = read_limited_file(path, str(path), MAX_RULE_FILE_BYTES)
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    yield from parse_rules(text, str(path), path.name)


def parse_rules(text: str, source_name: str, default_name: str) -> Iterator[KnownIssueRule]:
    """Yield the rules among the JSON objects in `text`. `source_name` prefixes errors, and `default_name` names unnamed rules."""
    object_matches = [match for match in _OBJECT.finditer(text) if _POSSIBLE_RULE_KEY.search(match[0])]
    line_number, previous_offset = 1, 0
    # An issue may quote a log that contains unrelated JSON, such as {"errorCode": 5}.
    for match in [
        candidate for candidate in object_matches if _RULE_KEY.search(candidate[0])
    ] or object_matches:
        line_number, previous_offset = (
            line_number + text.count("\n", previous_offset, match.start()),
            match.start(),
        )
        try:
            yield _parse_rule(
                json.loads(_COMMENT_OR_LAST_COMMA.sub(r"\1", match[0]), strict=False), default_name
            )
        except json.JSONDecodeError as error:
            hint = "; write a backslash as \\\\" if "escape" in error.msg else ""
            raise UsageError(
                f"{source_name}:{line_number + error.lineno - 1}: not valid JSON: {error.msg}{hint}"
            ) from None
        except (UsageError, RecursionError, ValueError) as error:
            raise UsageError(f"{source_name}:{line_number}: {error}") from None


def _parse_rule(raw_value: Any, default_name: str) -> KnownIssueRule:
    if not isinstance(raw_value, dict):
        raise UsageError("a rule must be a mapping with ErrorMessage or ErrorPattern")
    canonical_keys = {key.lower(): key for key in _KEYS}
    fields = {canonical_keys.get(key.lower(), str(key)): value for key, value in raw_value.items()}
    for key in fields.keys() - set(_KEYS):
        # Other keys, such as a link, are allowed and ignored.
        if len(key) > 7 and (hint := format_suggestion(key, _KEYS)):
            raise UsageError(f"unknown key {key}.{hint}")
    patterns, messages = _parse_entries(fields, "ErrorPattern"), _parse_entries(fields, "ErrorMessage")
    if not patterns and not messages:
        raise UsageError("the rule has neither an ErrorMessage nor an ErrorPattern")
    for pattern in patterns:
        try:
            compile_known_issue_pattern(pattern)
        except ValueError as error:
            raise UsageError(
                f"ErrorPattern is invalid, or cannot be matched in linear time: {error}"
            ) from None
    return KnownIssueRule(
        patterns or messages,
        bool(patterns),
        _parse_boolean(fields, "BuildRetry"),
        _parse_boolean(fields, "ExcludeConsoleLog"),
        str(fields.get("Name") or default_name),
    )


def _parse_entries(fields: dict[str, Any], key: str) -> tuple[str, ...]:
    value = fields.get(key)
    entries = value if isinstance(value, list) else [value]
    if not all(isinstance(entry, str | None) for entry in entries):
        raise UsageError(f"{key} must be a string or a list of strings")
    return tuple(filter(None, entries))


def _parse_boolean(fields: dict[str, Any], key: str) -> bool:
    raw_value = str(fields.get(key) or False).lower()
    if raw_value not in ("true", "false"):
        raise UsageError(f"{key} must be true or false, not {fields[key]!r}")
    return raw_value == "true"
