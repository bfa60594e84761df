"""`repro clean`: removes repro's images, containers and cached environments."""

import shutil
from typing import Any

from repro.backends import clean_backends
from repro.commands.base import CommandListener, CommandResult
from repro.commands.declarations import CleanOptions
from repro.errors import ExitCode, InfrastructureError, UnavailableError
from repro.store.cache import CACHE_DIRECTORY_NAMES, get_cache_root


def clean_caches(options: CleanOptions, listener: CommandListener) -> CommandResult[dict[str, Any]]:
    """Remove the cached directories and each backend's resources, and return their counts."""
    # Only repro's own subdirectories: REPRO_CACHE may name a directory that has other content.
    entries = [entry for name in CACHE_DIRECTORY_NAMES for entry in (get_cache_root() / name).glob("*")]
    for entry in entries:
        shutil.rmtree(entry, ignore_errors=True)
    removed_counts = {"cached folders": len(entries)}
    try:
        removed_counts |= clean_backends(options.daemon)
    except (InfrastructureError, UnavailableError) as error:
        listener.log_warning(f"no image was removed: {error}")
    return CommandResult(ExitCode.OK, {"removed": removed_counts})
