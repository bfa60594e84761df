"""Renders a result as GitHub Markdown, within the size limits of a job summary and an issue."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from repro.commands.base import IssueDraft, TableResult
from repro.commands.result_data import GroupData, ResultData, RowData
from repro.reporters import formatting
from repro.text import escape_control_characters, pluralize

# An issue is limited to 65,536 characters, and a job summary to 1 MiB.
_MAX_SHORT_SECTION_LENGTH, _MAX_LONG_SECTION_LENGTH = 12_000, 24_000
_MAX_NAME_LENGTH, _MAX_NOTE_LENGTH, _MAX_BLOCK_LENGTH = 300, 1000, 4000
# A longer table omits the rows that passed.
_MAX_FULL_TABLE_ROWS = 40
_VERDICT_MARKS = {"flaky": "⚠️", "failed-every-time": "❌", "not-reproduced": "✅", "no-evidence": "❔"}
_WEAK_EVIDENCE_MARK = "⚪"


def render_result(result: TableResult) -> str:
    """Return the headline, the notes, the table and the failures."""
    data = result.data
    rows = formatting.get_measured_rows(data)
    table_rows = [
        row
        for row in formatting.sort_by_severity(rows)
        if len(rows) <= _MAX_FULL_TABLE_ROWS or row["verdict"] != "not-reproduced"
    ]
    notes = [
        *filter(None, [data.get("answer"), data["cause"]["command"] if data["cause"] else None]),
        *(
            f"{heading}: {line}"
            for heading, lines in reversed(formatting.get_search_lists(data).items())
            for line in lines
        ),
        *(formatting.format_change(change, data) for change in data.get("changes", ())),
        *formatting.get_result_notes(result),
    ]
    failure_sections = (
        _format_failure(number, group, data) for number, group in enumerate(data["groups"], 1)
    )
    parts = [
        f"## Flake rates\n\n{formatting.format_headline(rows)}\n",
        *([] if data["complete"] else [f"**{formatting.INCOMPLETE_RESULT_NOTE}**\n"]),
        *_limit_length(
            (f"- {_format_code_span(note, _MAX_NOTE_LENGTH)}" for note in notes), _MAX_SHORT_SECTION_LENGTH
        ),
        "",
        *_limit_length(_format_table(table_rows) if table_rows else (), _MAX_LONG_SECTION_LENGTH),
        "",
        *_limit_length(failure_sections, _MAX_LONG_SECTION_LENGTH),
    ]
    return "\n".join(parts)


def render_issue(draft: IssueDraft, data: ResultData) -> str:
    """Return the text of an issue, with the rule in the format that .NET's Build Analysis reads."""
    group, example = draft.group, draft.example
    rows = formatting.sort_by_severity([data["rows"][index] for index in group["rows"]])
    details = example.stack or example.console or example.steps
    parts = [
        f"# {_format_code_span(group['signature'])}\n",
        *([*_limit_length(_format_table(rows), _MAX_SHORT_SECTION_LENGTH), ""] if rows else []),
        "## Error message\n",
        # Build Analysis reads only the first JSON block of an issue.
        format_rule_block(group["rule"]) if group["rule"] else "",
        f"{_describe_rule_check(draft)}\n",
        *([_format_code_block(group["message"])] if group["message"] else []),
        *(
            ["## Details\n", _format_code_block(details, max_length=_MAX_LONG_SECTION_LENGTH)]
            if details
            else []
        ),
        *(["## To reproduce\n", _format_code_block(group["command"], "sh")] if group["command"] else []),
    ]
    return "\n".join(parts)


def format_rule_block(rule: Mapping[str, Any]) -> str:
    """Return a Known Issue rule as a JSON code block."""
    return _format_code_block(json.dumps(rule, indent=2, ensure_ascii=False), "json")


def _describe_rule_check(draft: IssueDraft) -> str:
    if not draft.group["rule"]:
        return "No rule can be generated: passing attempts also print all the text that these failures share."
    passing_check = (
        f"The rule matches none of the {pluralize(draft.passing_line_count, 'line')} that passing attempts printed."
        if draft.passing_line_count
        else "No output of passing attempts is available to check the rule against."
    )
    return (
        f"This rule matches every stored example: {pluralize(draft.example_count, 'distinct example')} "
        f"of {pluralize(draft.group['count'], 'failure')}. {passing_check}"
    )


def _create_fence(text: str, min_length: int) -> str:
    """Return a run of backticks that is longer than any backtick run in `text`."""
    return "`" * max(min_length, *(len(backticks) + 1 for backticks in re.findall("`*", text)))


def _format_code_span(text: str, max_length: int = _MAX_NAME_LENGTH) -> str:
    """Return `text` as a code span, in which nothing is rendered as a link, a mention or HTML."""
    text = escape_control_characters(text[:max_length]).replace("\n", " ") + "…" * (len(text) > max_length)
    fence = _create_fence(text, 1)
    return f"{fence} {text} {fence}"


def _format_code_block(text: str, language: str = "text", max_length: int = _MAX_BLOCK_LENGTH) -> str:
    if len(text) > max_length:
        text = f"{text[: max_length // 2]}\n…\n{text[-max_length // 2 :]}"
    text = escape_control_characters(text.replace("\r\n", "\n")).strip("\n")
    fence = _create_fence(text, 3)
    return f"{fence}{language}\n{text}\n{fence}\n"


def _limit_length(parts: Iterable[str], max_length: int) -> Iterator[str]:
    """Yield `parts` until their total length exceeds `max_length`, and then a truncation notice."""
    for part in parts:
        if (max_length := max_length - len(part) - 1) < 0:
            yield "\nThis section is truncated; `--html` writes the complete result.\n"
            return
        yield part


def _format_table(rows: list[RowData]) -> Iterator[str]:
    has_trend = any(len(row.get("trend", ())) > 1 for row in rows)
    yield "| Test | Platform | Execution | Failed | Rate | 95% interval | Verdict |" + " Trend |" * has_trend
    yield "|---|---|---|--:|--:|--:|---|" + "---|" * has_trend
    for row in rows:
        mark = _WEAK_EVIDENCE_MARK if formatting.has_weak_evidence(row) else _VERDICT_MARKS[row["verdict"]]
        values = (
            formatting.format_execution(row),
            formatting.format_fraction(row),
            formatting.format_rate(row),
            formatting.format_bounds(row),
        )
        cells = [
            # A vertical bar ends a table cell, even inside a code span.
            *(
                _format_code_span(name).replace("|", "\\|")
                for name in (row["test"], formatting.format_platform(row))
            ),
            *(value.replace("<", "&lt;") for value in values),
            f"{mark} {row['verdict']}",
            *[formatting.format_sparkline(row.get("trend", []))] * has_trend,
        ]
        yield f"| {' | '.join(cells)} |"


def _format_failure(failure_number: int, group: GroupData, data: ResultData) -> str:
    rule_matches = formatting.format_rule_matches(group)
    return "\n".join(
        [
            f"### {failure_number}. {_format_code_span(group['signature'])} ({group['count']}x)\n",
            *([f"{_format_code_span(rule_matches)}\n"] if rule_matches else []),
            f"Seen in {_format_code_span(formatting.format_group_rows(group, data), _MAX_NOTE_LENGTH)}\n",
            *([_format_code_block(group["message"])] if group["message"] else []),
            _format_code_block(group["command"] or "", "sh"),
        ]
    )
