"""A static build of uv for a build target's native architecture, so that installation needs no emulation."""

import importlib.metadata
import sys

from repro.backends.provision.cache_entries import ensure_cache_entry
from repro.backends.provision.uv import run_uv
from repro.errors import UnavailableError
from repro.store.cache import get_cache_directory

_TARGET_TRIPLES = {"amd64": "x86_64-unknown-linux-musl", "arm64": "aarch64-unknown-linux-musl"}


def fetch_static_uv(arch: str) -> bytes:
    """Return the uv executable for Linux on `arch`, in the version that repro itself uses."""
    if arch not in _TARGET_TRIPLES:
        raise UnavailableError(f"repro builds images only on amd64 and arm64 machines, not on {arch}")
    version = importlib.metadata.version("uv")
    directory = get_cache_directory("tools") / f"uv-{version}-{arch}"
    arguments = ["pip", "install", "--python", sys.executable, "--reinstall", "--only-binary=:all:"]
    arguments += ["--python-platform", _TARGET_TRIPLES[arch], "--target", str(directory), f"uv=={version}"]
    ensure_cache_entry(directory, lambda: run_uv(directory.parent, "fetching uv for containers", *arguments))
    return next(path for path in directory.glob("*/uv") if path.is_file()).read_bytes()
