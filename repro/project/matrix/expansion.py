"""Expands axes into legs as GitHub Actions does, and applies -p and -c to them."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from repro.errors import UsageError
from repro.model.config import Leg
from repro.model.platform import Platform

MAX_LEGS = 256
_MAX_COMBINATIONS_BEFORE_EXCLUSION = 16 * MAX_LEGS

Cell = Mapping[str, Any]


def expand_matrix(
    axes: Sequence[Sequence[Cell]],
    exclude_entries: Sequence[Cell],
    include_entries: Sequence[Cell],
    ignores_case: bool = False,
) -> list[dict[str, Any]]:
    """Return the combinations of `axes`, after `exclude_entries` and `include_entries` are applied.

    An axis is a list of cells, because one value, such as a platform, may set several keys.
    """
    validate_leg_count(math.prod(map(len, axes)), _MAX_COMBINATIONS_BEFORE_EXCLUSION)
    validate_leg_count(max(len(include_entries), len(exclude_entries)))

    def normalize_case(value: Any) -> Any:
        return value.lower() if ignores_case and isinstance(value, str) else value

    def iterate_leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], object]]:
        """Yield each scalar with its key path, so that nested mappings and lists can match partially."""
        if isinstance(value, Mapping | list):
            for key, member in value.items() if isinstance(value, Mapping) else enumerate(value):
                yield from iterate_leaves(member, (*path, normalize_case(str(key))))
        else:
            yield path, normalize_case(value)

    excluded_leaves = [set(iterate_leaves(entry)) for entry in exclude_entries]
    combinations = []
    for cells in itertools.product(*axes) if axes else ():
        combination = {key: value for cell in cells for key, value in cell.items()}
        leaves = set(iterate_leaves(combination))
        if not any(entry_leaves <= leaves for entry_leaves in excluded_leaves):
            combinations.append((combination, leaves))
    validate_leg_count(len(combinations))
    axis_names = {normalize_case(key) for axis in axes for cell in axis for key in cell}
    added_combinations = []
    for entry in include_entries:
        required_leaves = {(path, value) for path, value in iterate_leaves(entry) if path[0] in axis_names}
        matches = [combination for combination, leaves in combinations if required_leaves <= leaves]
        for combination in matches:
            combination |= {
                key: value for key, value in entry.items() if normalize_case(key) not in axis_names
            }
        if not matches:
            added_combinations.append(dict(entry))
    validate_leg_count(len(combinations) + len(added_combinations))
    return [*(combination for combination, _ in combinations), *added_combinations]


def select_legs(legs: Iterable[Leg], platforms: list[Platform], axes: Mapping[str, list[str]]) -> list[Leg]:
    """Filter `legs` by `platforms` and the values in `axes`. A value that matches no leg overrides every leg's value."""
    selected_legs = list(legs)
    if platforms:
        selected_legs = deduplicate_legs(
            leg
            for platform in platforms
            for leg in [leg for leg in selected_legs if leg.platform == platform]
            or [replace(leg, platform=platform) for leg in selected_legs]
        )
    platform_order = list(dict.fromkeys(leg.platform for leg in selected_legs))
    for name, values in axes.items():
        selected_legs = deduplicate_legs(
            leg
            for platform in platform_order
            for value in values
            for leg in _apply_condition(selected_legs, name, value)
            if leg.platform == platform
        )
    return selected_legs


def _apply_condition(legs: list[Leg], name: str, value: str) -> list[Leg]:
    matching_legs = [leg for leg in legs if leg.conditions.get(name) == value]
    return matching_legs or [replace(leg, conditions={**leg.conditions, name: value}) for leg in legs]


def deduplicate_legs(legs: Iterable[Leg]) -> list[Leg]:
    """Return `legs` without duplicates. Raise UsageError if more than MAX_LEGS remain."""
    unique_legs = {(leg.platform, frozenset(leg.conditions.items())): leg for leg in legs}
    validate_leg_count(len(unique_legs))
    return list(unique_legs.values())


def validate_leg_count(count: int, max_count: int = MAX_LEGS) -> None:
    """Raise UsageError if `count` exceeds `max_count`."""
    if count > max_count:
        raise UsageError(
            f"the matrix has {count} combinations, and the limit is {MAX_LEGS}; remove an axis or some values"
        )
