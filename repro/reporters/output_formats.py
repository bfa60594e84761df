"""Recognizes repro's own output files by their content."""

import json
import re
from pathlib import Path
from typing import Any

_HEADER_BYTES = 4096
_HEADER_PATTERNS = {
    "markdown": rb"## Flake rates\r?\n\r?\n[\d,]+ of [\d,]+ tests? ",
    "html": rb"(?s)\s*<!doctype html>.*\"Content-Security-Policy\".*<title>Flake rates</title>",
    "junit": rb'<\?xml [^>]*>\s*<testsuites [^>]*name="repro summary"',
    "csv": rb"test,platform,system,arch,execution,conditions,verdict,",
    # SQLite's header has the application id at offset 68.
    "history": rb"(?s)SQLite format 3\0.{52}RPRO",
}
# The top-level keys of every result with rows, and of `import`.
_RESULT_KEYS = ({"format", "rows", "groups", "notes"}, {"jobs", "legs", "untranslated", "matrix"})
# `plan`, `build` and `doctor` write one list, whose items have these keys.
_ITEM_KEYS = {
    "include": {"runner", "leg", "shard", "emulated"},
    "environments": {"platform", "problem", "fingerprint"},
    "findings": {"subject", "is_ready", "detail"},
}
# The prefixes of the values in the JSON of `init`.
_INIT_ACTIONS = ("written", "kept as it is", "the repro session was added")


def is_repro_output(path: Path, output_format: str) -> bool:
    """Return whether repro wrote the regular file `path` in `output_format`. False if `path` is unreadable."""
    try:
        with path.open("rb") as file:
            header = file.read(_HEADER_BYTES)
        if output_format == "json":
            return header.startswith(b"{") and _is_json_result(json.loads(path.read_bytes()))
        if output_format == "issue":
            return header.startswith(b"# `") and b"\n## Error message\n" in path.read_bytes()
        if output_format == "rule":
            return _is_unedited_rule(path)
    except (OSError, ValueError, RecursionError):
        return False
    return output_format in _HEADER_PATTERNS and bool(re.match(_HEADER_PATTERNS[output_format], header))


def _is_json_result(data: dict[str, Any]) -> bool:
    if any(keys <= data.keys() for keys in _RESULT_KEYS):
        return True
    match list(data.items()):
        case [("removed", {"cached folders": int()})]:
            return True
        case [("files", dict(actions))]:
            return bool(actions) and all(str(action).startswith(_INIT_ACTIONS) for action in actions.values())
        case [(key, [dict(first_item), *_])] if key in _ITEM_KEYS:
            return _ITEM_KEYS[key] <= first_item.keys()
    return False


def _is_unedited_rule(path: Path) -> bool:
    """Return whether the issue file of `path` contains the same rule. User-written rules have the same format."""
    from repro.reporters.markdown import format_rule_block

    quoted_rule = format_rule_block(json.loads(path.read_bytes()))
    return quoted_rule.encode(errors="backslashreplace") in path.with_suffix(".md").read_bytes()
