"""Renders a result as one self-contained web page, from the template `page.html`."""

from pathlib import Path

import jinja2

from repro.commands.base import TableResult
from repro.commands.result_data import RowData, TrendPointData
from repro.reporters import formatting
from repro.text import escape_control_characters, truncate_middle

_MAX_LOG_COUNT, _MAX_LOG_LENGTH = 300, 20_000
_VERDICT_MARKS = {"flaky": "▲", "failed-every-time": "✖", "not-reproduced": "✓", "no-evidence": "?"}
# A cell's color becomes one level darker for each threshold that the failure rate exceeds.
_HEAT_THRESHOLDS = (0, 0.02, 0.1, 0.3)
_ARCH_ORDER: dict[str | None, int] = {"amd64": 0, "arm64": 1}


def render_result(result: TableResult) -> str:
    """Return the page: a heat map of tests by platform, the changes, and each failure with its log."""
    data = result.data
    rows = formatting.get_measured_rows(data)
    cells_by_test: dict[str, dict[tuple[str, str], list[RowData]]] = {}
    for row in formatting.sort_by_severity(rows):
        cells_by_test.setdefault(row["test"], {}).setdefault(_get_column(row), []).append(row)
    failing_tests = {row["test"] for row in rows if row["failures"]}
    failure_texts = map(result.load_failure_text, range(min(_MAX_LOG_COUNT, len(data["groups"]))))
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    page = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8")).render(
        data=data,
        rows=rows,
        columns=list(dict.fromkeys(map(_get_column, sorted(rows, key=_get_column_sort_key)))),
        failing_tests={test: cells for test, cells in cells_by_test.items() if test in failing_tests},
        non_failing_tests={test: cells for test, cells in cells_by_test.items() if test not in failing_tests},
        notes=formatting.get_result_notes(result),
        # `change_flags` and `failure_numbers` are keyed by id(row), and reversed so that a row's first entry is used.
        change_flags={
            id(data["rows"][change["row"]]): change["flag"] for change in reversed(data.get("changes", []))
        },
        failure_numbers={
            id(data["rows"][index]): number
            for number, group in reversed(list(enumerate(data["groups"], 1)))
            for index in group["rows"]
        },
        details=[
            [truncate_middle(text.stack, _MAX_LOG_LENGTH), truncate_middle(text.console, _MAX_LOG_LENGTH)]
            for text in failure_texts
        ],
        marks=_VERDICT_MARKS,
        has_check_mark=any(
            row["verdict"] == "not-reproduced" and not formatting.has_weak_evidence(row) for row in rows
        ),
        formatting=formatting,
        get_heat_level=_get_heat_level,
        format_polyline=_format_polyline,
        id=id,
    )
    return escape_control_characters(page.replace("\r\n", "\n"))


def _get_column(row: RowData) -> tuple[str, str]:
    return formatting.format_platform(row), formatting.format_execution(row)


def _get_column_sort_key(row: RowData) -> tuple[object, ...]:
    """Sort by architecture last, so that the amd64 and arm64 columns are adjacent."""
    return (
        row["platform"].partition("/")[0],
        sorted(row["conditions"].items()),
        _ARCH_ORDER.get(row["arch"], 2),
    )


def _get_heat_level(row: RowData) -> int:
    return sum((row["rate"] or 0) > threshold for threshold in _HEAT_THRESHOLDS)


def _format_polyline(trend: list[TrendPointData]) -> str:
    """Return the points of an SVG polyline in a 60 by 16 view box."""
    x_step, rates = 58 / (len(trend) - 1), formatting.get_trend_rates(trend)
    return " ".join(f"{1 + x_step * index:.1f},{15 - 14 * rate:.1f}" for index, rate in enumerate(rates))
