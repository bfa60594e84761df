"""Finds built files in a test environment. repro cannot search locally, because a container has its own builds."""

from __future__ import annotations

import fnmatch
import mmap
import os
import re

_SKIPPED_DIRECTORIES = ("CMakeFiles", "node_modules", "site-packages", "obj")


def find_files(directory: str, patterns: list[str], content_pattern: str) -> list[str]:
    """Return the paths below `directory` that match one of `patterns` and whose bytes match the regex `content_pattern`.

    In a pattern, * also matches path separators.
    """
    matches = []
    for pattern in patterns:
        is_literal = not set(pattern) & set("*?")
        candidates = (
            [pattern, pattern + ".exe"] if is_literal else fnmatch.filter(_list_files(directory), pattern)
        )
        matches += [
            path for path in candidates if _contains_pattern(os.path.join(directory, path), content_pattern)
        ]
    return sorted(set(matches))


def _list_files(directory: str) -> list[str]:
    paths = []
    for parent_directory, subdirectories, names in os.walk(directory):
        subdirectories[:] = [
            name for name in subdirectories if name not in _SKIPPED_DIRECTORIES and not name.startswith(".")
        ]
        paths += [
            os.path.relpath(os.path.join(parent_directory, name), directory).replace(os.sep, "/")
            for name in names
        ]
    return paths


def _contains_pattern(path: str, pattern: str) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return re.search(pattern.encode("latin-1"), content, re.DOTALL) is not None
    except (OSError, ValueError):
        return False
