"""Distinguishes a syntax error from syntax that a later Python version added."""

import functools
import json
import re
from pathlib import Path

from repro.backends.provision.uv import run_uv

_REQUIRED_VERSION = re.compile(r"added in Python (3\.\d+)")


@functools.cache
def find_required_python(source_path: Path, modified_time: float, python_version: str) -> str | None:
    """Return the Python version that `source_path` needs, or None if no version after `python_version` parses it.

    Ruff parses the file, because an interpreter cannot parse newer syntax. uv fetches Ruff on first use.
    `modified_time` only invalidates the cache. If Ruff cannot be run, the exception of `run_uv` propagates.
    """
    arguments = [
        "tool",
        "run",
        "--quiet",
        "--no-config",
        "ruff",
        "check",
        "--isolated",
        "--no-cache",
        "--exit-zero",
    ]
    arguments += [
        "--select=E902",
        "--output-format=json",
        f"--target-version=py{python_version.replace('.', '')}",
    ]
    output = run_uv(source_path.parent, f"parsing {source_path.name} with Ruff", *arguments, str(source_path))
    matches = [_REQUIRED_VERSION.search(diagnostic["message"]) for diagnostic in json.loads(output)]
    versions = [match[1] for match in matches if match]
    if not versions or len(versions) < len(matches):
        return None
    return max(versions, key=lambda version: int(version.partition(".")[2]))
