"""Runs uv on this machine, with the index settings that pip would use."""

import os
import subprocess
from pathlib import Path

from uv import find_uv_bin

from repro.backends.provision.index_settings import get_index_variables
from repro.errors import InfrastructureError, UnavailableError


def run_uv(directory: Path, action: str, *arguments: str, variables: dict[str, str] | None = None) -> str:
    """Run uv in `directory` and return its output. Raise UnavailableError if resolution fails, else InfrastructureError."""
    env = {**os.environ, **get_index_variables(), **(variables or {})}
    process = subprocess.run(
        [find_uv_bin(), *arguments], cwd=directory, env=env, capture_output=True, encoding="utf-8"
    )
    if process.returncode != 0:
        error_type = UnavailableError if "No solution found" in process.stderr else InfrastructureError
        raise error_type(f"{action} failed:\n{process.stderr[-2000:].strip()}")
    return process.stdout
