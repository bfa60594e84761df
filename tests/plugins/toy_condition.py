"""The condition `columns`, which sets the terminal width."""

from repro.model.condition_spec import ConditionSpec
from repro.model.conditions import register_condition


def parse_column_count(value):
    """Return the canonical form of the column count `value`."""
    if not value.isdigit():
        raise ValueError("a width such as 80")
    return str(int(value))


register_condition(
    ConditionSpec("columns", parse_column_count, lambda value: {"TOY_COLUMNS": value}, hunt_values=("20",))
)
