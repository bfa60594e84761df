"""Converts Poetry's dependency syntax, which Pipfile shares in its common forms, with poetry-core."""

from pathlib import Path
from typing import Any

from poetry.core.constraints.version import parse_constraint
from poetry.core.factory import Factory
from poetry.core.version.helpers import format_python_constraint

from repro.errors import UsageError


def convert_python_constraint(constraint: str) -> str:
    """Return the standard specifier for Poetry's `constraint` on the Python version."""
    try:
        parsed_constraint = parse_constraint(constraint)
    except ValueError as error:
        raise UsageError(f"invalid Python version {constraint!r} in pyproject.toml: {error}") from error
    return "" if parsed_constraint.is_any() else format_python_constraint(parsed_constraint)


def convert_dependencies(table: dict[str, Any], directory: Path, is_optional: bool | None) -> list[str]:
    """Return the requirement lines of `table`, declared in `directory`. `is_optional`, unless None, filters them."""
    lines = []
    for name, value in table.items():
        if name == "python":
            continue
        for constraint in value if isinstance(value, list) else [value]:
            details = {"version": "*", **constraint} if isinstance(constraint, dict) else constraint
            try:
                dependency = Factory.create_dependency(name, details, root_dir=directory)
            except (ValueError, TypeError) as error:
                raise UsageError(
                    f"invalid dependency {name} = {constraint!r} in {directory}: {error}"
                ) from error
            if is_optional in (None, dependency.is_optional()):
                lines.append(dependency.to_pep_508())
    return lines
