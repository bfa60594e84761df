"""The built-in conditions that select an environment's software, and queries on them."""

import datetime
import re
from collections.abc import Callable

from repro.model.condition_spec import Conditions, ConditionSpec

PACKAGE_PREFIX = "package."
SANITIZERS = ("address", "thread", "undefined")
BUILD_TYPES = ("Debug", "Release", "RelWithDebInfo", "MinSizeRel")


def make_pattern_parser(pattern: str, expected_format: str) -> Callable[[str], str]:
    """Return a parser that accepts values that match `pattern`, and otherwise raises ValueError(expected_format)."""

    def parse_value(value: str) -> str:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(expected_format)
        return value

    return parse_value


def make_choice_parser(*choices: str) -> Callable[[str], str]:
    """Return a parser that maps a value to one of `choices`, ignoring case."""

    def parse_value(value: str) -> str:
        for choice in choices:
            if choice.lower() == value.lower():
                return choice
        raise ValueError(f"one of {', '.join(choices)}")

    return parse_value


def _parse_date(value: str) -> str:
    try:
        return datetime.date.fromisoformat(value).isoformat()
    except ValueError:
        raise ValueError("a date such as 2026-03-01") from None


parse_package_version = make_pattern_parser(r"\d[\w.!+]*", "a version such as 2.2.3")
_VERSION_PARSERS = {
    "python": make_pattern_parser(r"3\.(9|[1-9]\d)(\.\d+)?", "version 3.9 or later, such as 3.10 or 3.12.4"),
    "as-of": _parse_date,
    "environment": make_pattern_parser(
        r"[^\0\n]+", "the path of a requirements, lock or conda environment file"
    ),
    "image": make_pattern_parser(r"\w[\w.:/@{}-]*", "an image name, such as python:3.12-slim"),
    "compiler": make_pattern_parser(r"(gcc|clang)(-\d+)?", "gcc or clang, optionally with a version: gcc-11"),
    "build-type": make_choice_parser(*BUILD_TYPES),
    "sanitizer": make_choice_parser(*SANITIZERS, "none"),
    "dotnet": make_pattern_parser(r"\d+(\.\d+){0,2}", "an SDK version such as 8.0 or 8.0.408"),
    "target-framework": make_pattern_parser(r"net[a-z]*\d[\w.-]*", "a target framework such as net8.0"),
}
# Control attempts omit `python`: a module that is missing only under the chosen version is a real failure.
VERSION_CONDITIONS = tuple(
    ConditionSpec(name, parser, is_environment=name != "python") for name, parser in _VERSION_PARSERS.items()
)


def get_pinned_packages(conditions: Conditions) -> dict[str, str]:
    """Return the versions that package.NAME conditions set, by package name."""
    return {
        name.removeprefix(PACKAGE_PREFIX): value
        for name, value in conditions.items()
        if name.startswith(PACKAGE_PREFIX)
    }


def selects_package_versions(conditions: Conditions) -> bool:
    """Return whether `conditions` choose the versions of any Python package."""
    return any(name in ("as-of", "environment") or name.startswith(PACKAGE_PREFIX) for name in conditions)


def selects_python_environment(conditions: Conditions) -> bool:
    """Return whether `conditions` choose the Python version or the versions of any Python package."""
    return "python" in conditions or selects_package_versions(conditions)


def get_sanitizer(conditions: Conditions) -> str | None:
    """Return the selected sanitizer, or None."""
    return value if (value := conditions.get("sanitizer")) != "none" else None


def get_build_conditions(conditions: Conditions) -> list[str]:
    """Return the names in `conditions` that take effect only if repro compiles C or C++."""
    return [
        name for name in ("compiler", "build-type", "sanitizer") if conditions.get(name, "none") != "none"
    ]
