"""repro's local cache. Entries are named by a digest of their inputs, and can be deleted at any time."""

import hashlib
import os
from contextlib import AbstractContextManager
from pathlib import Path

# The directories that `repro clean` empties.
CACHE_DIRECTORY_NAMES = ("environments", "tools", "copies")


def get_cache_root() -> Path:
    """Return the cache's root directory, which REPRO_CACHE overrides."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("REPRO_CACHE") or user_cache_path("ci-repro", appauthor=False))


def get_cache_directory(name: str) -> Path:
    """Return the cache's subdirectory `name`, creating the directory if necessary."""
    directory = get_cache_root() / name
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def compute_content_key(*contents: str | bytes) -> str:
    """Return a short digest of `contents`."""
    digest = hashlib.sha256()
    for content in contents:
        digest.update(
            hashlib.sha256(
                content.encode(errors="surrogateescape") if isinstance(content, str) else content
            ).digest()
        )
    return digest.hexdigest()[:20]


def acquire_file_lock(key: str, timeout: float = -1) -> AbstractContextManager[object]:
    """Return a context that excludes other processes and threads with the same `key`. A `timeout` of -1 is infinite."""
    from filelock import FileLock

    return FileLock(get_cache_directory("locks") / key, timeout, thread_local=False)
