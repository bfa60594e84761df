"""Renders a result's rows as CSV."""

import csv
import io

from repro.commands.base import TableResult
from repro.model.conditions import format_leg_label
from repro.reporters.formatting import format_neighbors, get_measured_rows, get_row_notes
from repro.text import escape_control_characters

_TEXT_COLUMNS = ("test", "platform", "system", "arch", "execution", "conditions", "verdict")
_NUMBER_COLUMNS = ("attempts", "failures", "rate", "low", "high")
_START_COLUMNS = ("starts", "bound_per_start")


def render_result(result: TableResult) -> str:
    """Return a header line, and one line per row."""
    rows, output = get_measured_rows(result.data), io.StringIO()
    outcomes = rows[0].get("outcomes", {}) if rows else {}
    columns = [*_TEXT_COLUMNS, *_NUMBER_COLUMNS, *outcomes, *_START_COLUMNS, "notes"]
    writer = csv.writer(output)
    writer.writerow(columns)
    for row in rows:
        lower_bound, upper_bound = row["interval"] or (None, None)
        values = {
            **row,
            **row.get("outcomes", {}),
            "conditions": (format_leg_label("", row["conditions"]) + format_neighbors(row)).strip(),
            "low": lower_bound,
            "high": upper_bound,
            "notes": " ".join(get_row_notes(row)),
        }
        writer.writerow(_escape_cell(values.get(column)) for column in columns)
    return output.getvalue()


def _escape_cell(value: object) -> object:
    """Prefix text that a spreadsheet would evaluate as a formula with an apostrophe."""
    if not isinstance(value, str):
        return value
    text = escape_control_characters(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith("\t") else text
