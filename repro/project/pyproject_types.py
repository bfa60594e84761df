"""Checks the types of the pyproject.toml keys that repro reads. A string in place of an array would be read as its letters."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from repro.errors import UsageError

# The allowed types by key path. "*" is any key of a table, and "[]" is any item of an array.
_ALLOWED_TYPES: dict[str, tuple[type, ...]] = {
    "project": (dict,),
    "project.name": (str,),
    "project.requires-python": (str,),
    "project.dynamic": (list,),
    "project.dependencies": (list,),
    "project.dependencies.[]": (str,),
    "project.optional-dependencies": (dict,),
    "project.optional-dependencies.*": (list,),
    "project.optional-dependencies.*.[]": (str,),
    "build-system": (dict,),
    "build-system.requires": (list,),
    "dependency-groups": (dict,),
    "dependency-groups.*": (list,),
    "dependency-groups.*.[]": (str, dict),
    "tool.uv": (dict,),
    "tool.uv.dev-dependencies": (list,),
    "tool.uv.dev-dependencies.[]": (str,),
    "tool.uv.override-dependencies": (list,),
    "tool.uv.constraint-dependencies": (list,),
    "tool.uv.index": (list,),
    "tool.uv.sources": (dict,),
    "tool.uv.sources.*": (dict, list),
    "tool.pdm.dev-dependencies": (dict,),
    "tool.pdm.dev-dependencies.*": (list,),
    "tool.pdm.dev-dependencies.*.[]": (str,),
    "tool.poetry": (dict,),
    "tool.poetry.dependencies": (dict,),
    "tool.poetry.dependencies.*": (str, dict, list),
    "tool.poetry.dev-dependencies": (dict,),
    "tool.poetry.group.*": (dict,),
    "tool.poetry.group.*.dependencies": (dict,),
    "tool.poetry.extras.*": (list,),
}
_TYPE_NAMES: dict[type, str] = {str: "a string", list: "an array", dict: "a table"}


def validate_pyproject(document: dict[str, Any], path: Path) -> None:
    """Raise UsageError for the first value in `document`, which was read from `path`, that has the wrong type."""
    for key_path, allowed_types in _ALLOWED_TYPES.items():
        for name, value in _find_values(document, key_path.split("."), ""):
            if not isinstance(value, allowed_types):
                type_names = " or ".join(_TYPE_NAMES[allowed_type] for allowed_type in allowed_types)
                raise UsageError(f"{path}: {name.lstrip('.')} must be {type_names}, not {value!r}")


def _find_values(value: Any, keys: list[str], name: str) -> Iterator[tuple[str, Any]]:
    if not keys:
        yield name, value
    elif keys[0] == "[]":
        for index, item in enumerate(value if isinstance(value, list) else ()):
            yield from _find_values(item, keys[1:], f"{name}[{index}]")
    elif isinstance(value, dict):
        for key in value if keys[0] == "*" else value.keys() & keys[:1]:
            yield from _find_values(value[key], keys[1:], f"{name}.{key}")
