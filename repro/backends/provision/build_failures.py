"""Finds the remedy for a failed installation or build."""

from repro.parsers.build_errors import find_missing_system_dependency
from repro.project.requirements import format_dependency_remedy


def find_build_remedy(output: str, is_host: bool) -> str | None:
    """Return what the user must add for the build that printed `output` to succeed, or None if unknown."""
    if missing_dependency := find_missing_system_dependency(output):
        remedy = format_dependency_remedy(is_host, is_system_dependency=True)
        return f"The build needs {missing_dependency}. {remedy}"
    if "No solution found" in output:
        return "To replace a declared or locked version, add NAME==VERSION under `extra-requirements:` in repro.yaml."
    return None
