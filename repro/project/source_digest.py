"""A digest of a project's code, with which `verify` detects whether anything has changed."""

import contextlib
import hashlib
import os
import re
from pathlib import Path

from repro.project.files import list_files
from repro.project.git import run_git

_SOURCE_FILE = re.compile(
    r"\.(pyx?|pxd|pyi|doctest|c|cc|cpp|cxx|cu|h|hh|hpp|cs|fs|vb|\w+proj|props|cmake|go|rs|java|kt|m?js|ts|rb|sh|toml|cfg|ini|ya?ml)$"
    r"|(CMakeLists\.txt|Makefile|requirements[^/]*\.txt)$"
)
_BUILD_DIRECTORY = re.compile(r"(^|/)(CMakeFiles|obj)/")
# A larger file is assumed to be data. Only its size and this many bytes are hashed.
_MAX_HASHED_BYTES = 1 << 20


def compute_source_digest(root: Path) -> str:
    """Return a digest of the tracked files and source files. Logs and results that tests write are excluded."""
    if root.name.endswith("-packages"):
        # The fingerprint already has the versions of installed packages, and the hashes of the packages under test.
        return ""
    tracked_paths = set((run_git(root, "ls-files", "-z") or "").split("\0"))
    digest = hashlib.sha256()
    for path in list_files(root):
        if path in tracked_paths or (_SOURCE_FILE.search(path) and not _BUILD_DIRECTORY.search(path)):
            with contextlib.suppress(OSError), (root / path).open("rb") as file:
                digest.update(
                    b"%s\0%d\0%s"
                    % (os.fsencode(path), os.fstat(file.fileno()).st_size, file.read(_MAX_HASHED_BYTES))
                )
    return digest.hexdigest()[:20]
