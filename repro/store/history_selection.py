"""Matches a test id, in any form that a command accepts, with the ids stored in the history."""

import re

from repro.model.config import WHOLE_SUITE

_GTEST_PARAMETER = re.compile(r", where (?:GetParam\(\)|TypeParam) = .*")
_DOTNET_TARGET = re.compile(r"^.*\.(?:dll|[a-z]{2}proj)::")
_DOTNET_ARGUMENTS = re.compile(r"(?<=\w)\(.*\)$")
_SEPARATOR = re.compile(r"(?:\.py)?(?:::|$)|[/\\]")


def matches_selector(selector: str, test_id: str) -> bool:
    """Return whether the stored `test_id` is one of the tests that `selector` names."""
    if selector == WHOLE_SUITE or selector in test_id:
        return True
    if _DOTNET_TARGET.match(test_id):
        # The row of a theory has no arguments, and a project and its assembly name the same tests.
        return _DOTNET_TARGET.sub("", _DOTNET_ARGUMENTS.sub("", selector)) in test_id
    return _to_dotted_name(_GTEST_PARAMETER.sub("", selector)) in _to_dotted_name(test_id)


def _to_dotted_name(test_id: str) -> str:
    """Return `test_id` in JUnit's dotted form, with a leading and a trailing dot: `.tests.test_a.TestC.test_m.`."""
    name, bracket, parameters = test_id.partition("[")
    return f".{_SEPARATOR.sub('.', name).strip('.')}.{bracket}{parameters}"
