"""Cached directories that are created once, even with concurrent runs."""

import shutil
from collections.abc import Callable
from pathlib import Path

from repro.store.cache import acquire_file_lock


def ensure_cache_entry(
    directory: Path, create_entry: Callable[[], object], is_usable: Callable[[Path], object] = Path.is_dir
) -> Path:
    """Return `directory`, recreated with `create_entry` if the marker file is missing or `is_usable` returns false."""
    marker_path = directory / "complete"
    with acquire_file_lock(directory.name):
        if not (marker_path.exists() and is_usable(directory)):
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir(parents=True, exist_ok=True)
            create_entry()
            # The marker is written last, so that an interrupted installation is never used.
            marker_path.touch()
    return directory
