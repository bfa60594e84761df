"""Parses the `matrix:` section of a matrix file into legs."""

import platform as host_platform
from typing import Any

from repro.errors import UsageError, format_suggestion
from repro.model.conditions import parse_condition, parse_condition_name
from repro.model.config import Leg
from repro.model.platform import (
    HOST,
    Platform,
    normalize_architecture,
    parse_architecture,
    parse_platform,
    parse_system,
)
from repro.parsers.yaml_document import KeyPath, YamlDocument
from repro.project.matrix.expansion import Cell, deduplicate_legs, expand_matrix

_PLATFORM_KEYS = ("platform", "os", "arch")
_LIST_KEYS = ("include", "exclude")


def parse_legs(document: YamlDocument, section: dict[str, Any]) -> tuple[Leg, ...]:
    """Return the legs that the axes, `include` and `exclude` keys of `section` define."""
    _validate_platform_keys(document, ("matrix",), section)
    axes = [_parse_axis(document, name, values) for name, values in section.items() if name not in _LIST_KEYS]
    include_entries, exclude_entries = (
        _parse_entries(document, name, section.get(name)) for name in _LIST_KEYS
    )
    axis_names = {name for axis in axes for cell in axis for name in cell}
    for index, entry in enumerate(exclude_entries):
        for name in entry.keys() - axis_names:
            message = f"{name} is not an axis, so this entry would exclude nothing.{format_suggestion(name, axis_names)}"
            raise document.make_error(("matrix", "exclude", index, name), message)
    with document.locate_errors("matrix"):
        cells = expand_matrix(axes, exclude_entries, include_entries) if axes or include_entries else [{}]
        if not cells:
            raise UsageError("exclude leaves no combination; remove one of its entries")
        return tuple(deduplicate_legs(map(_create_leg, cells)))


def has_platform_keys(section: dict[str, Any]) -> bool:
    """Return whether an axis or an `include` entry of the valid `section` selects a platform."""
    mappings = (section, *(section.get("include") or ()))
    return any(key in mapping for mapping in mappings for key in _PLATFORM_KEYS)


def _parse_axis(document: YamlDocument, name: str, values: Any) -> list[Cell]:
    if values is None or values == []:
        raise document.make_error(("matrix", name), "an axis needs at least one value")
    value_list = values if isinstance(values, list) else [values]
    return [
        _parse_cell(document, ("matrix", name, index), name, value) for index, value in enumerate(value_list)
    ]


def _parse_entries(document: YamlDocument, key: str, entries: Any) -> list[Cell]:
    if not isinstance(entries, list | None):
        raise document.make_error(("matrix", key), "must be a list, each entry beginning with a dash")
    cells: list[Cell] = []
    for index, entry in enumerate(entries or ()):
        keys = ("matrix", key, index)
        if not isinstance(entry, dict) or not entry:
            raise document.make_error(keys, "must be a mapping, such as {platform: debian-12/arm64}")
        _validate_platform_keys(document, keys, entry)
        partial_cells = [_parse_cell(document, (*keys, name), name, value) for name, value in entry.items()]
        cells.append({name: value for partial_cell in partial_cells for name, value in partial_cell.items()})
    return cells


def _validate_platform_keys(document: YamlDocument, keys: KeyPath, mapping: dict[str, Any]) -> None:
    if "platform" in mapping and ("os" in mapping or "arch" in mapping):
        raise document.make_error((*keys, "platform"), "specify either platform, or os and arch")


def _parse_cell(document: YamlDocument, keys: KeyPath, name: str, value: Any) -> Cell:
    """Return the cell for one key. A platform becomes `os` and `arch`, so that include and exclude match both forms."""
    with document.locate_errors(*keys):
        if name not in _PLATFORM_KEYS:
            # A mistyped key is the more likely error, so it is reported before an invalid value.
            name = parse_condition_name(name, (*_PLATFORM_KEYS, *_LIST_KEYS))
        if not isinstance(value, str):
            raise UsageError("must be a single value")
        if name == "platform" or (name, value) == ("os", "host"):
            platform = parse_platform(value)
            return {"os": platform.os} | ({"arch": platform.arch or ""} if name == "platform" else {})
        if name in _PLATFORM_KEYS:
            return {name: parse_system(value) if name == "os" else parse_architecture(value)}
        return dict([parse_condition(name, value)])


def _create_leg(cell: Cell) -> Leg:
    conditions = {name: value for name, value in cell.items() if name not in _PLATFORM_KEYS}
    system = cell.get("os", "linux" if "arch" in cell else "host")
    if system == "host":
        return Leg(HOST, conditions)
    arch = cell.get("arch") or normalize_architecture(host_platform.machine())
    return Leg(Platform(parse_system(system), arch), conditions)
