"""Resolves the path at the start of a test id. An id without a path is the same in every directory."""

import os
from pathlib import Path

from repro.model.test_ids import parse_test_id


def find_test_path(test: str, directory: Path) -> Path | None:
    """Return the file or directory that `test` starts with, relative to `directory`, if it exists."""
    # A log from Windows has backslashes.
    path = os.path.normpath(directory / parse_test_id(test).target.replace("\\", "/"))
    return Path(path) if os.path.exists(path) else None  # noqa: PTH110 - Path.exists raises for a long name


def rebase_test_id(test: str, old_directory: Path, new_directory: Path) -> str:
    """Return the id `test` with its path converted from relative to `old_directory` to relative to `new_directory`."""
    path = find_test_path(test, old_directory)
    if path is None:
        return test
    _, separator, name = test.partition("::")
    new_path = Path(os.path.relpath(path, new_directory)) if path.drive == new_directory.drive else path
    return new_path.as_posix() + separator + name
