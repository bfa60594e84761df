"""Shared by all benchmarks: temporary projects, cached environments, and timing."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from repro.backends.provision.uv import run_uv
from repro.model.host import get_usable_cpu_count
from repro.store.cache import compute_content_key, get_cache_directory

REPOSITORY_ROOT = Path(__file__).parent.parent
CPU_COUNT = get_usable_cpu_count()
REPRO = str(Path(sys.executable).with_name("repro"))
# Users' machines cache bytecode, and repro's virtual environment must not be active for the compared tools.
ENV = {
    name: value
    for name, value in os.environ.items()
    if name not in ("PYTHONDONTWRITEBYTECODE", "VIRTUAL_ENV", "CI")
}


@dataclass(frozen=True)
class CommandResult:
    """The duration in seconds, the exit code and the standard output of a command."""

    duration: float
    exit_code: int
    output: str

    @property
    def data(self):
        """The output, parsed as JSON."""
        return json.loads(self.output)


def time_command(argv, cwd, allowed_exit_codes=(0,), env=None, timeout=None):
    """Run `argv` and return its result. Raise SystemExit if the exit code is not in `allowed_exit_codes`."""
    start_time = time.perf_counter()
    argv = argv if isinstance(argv, str) else [str(argument) for argument in argv]
    completed_process = subprocess.run(
        argv,
        cwd=cwd,
        env=ENV | (env or {}),
        shell=isinstance(argv, str),
        capture_output=True,
        text=True,
        errors="replace",
        stdin=subprocess.DEVNULL,
        timeout=timeout,
    )
    if allowed_exit_codes is not None and completed_process.returncode not in allowed_exit_codes:
        raise SystemExit(
            f"{argv} exited with {completed_process.returncode}:\n{completed_process.stdout[-2000:]}{completed_process.stderr[-2000:]}"
        )
    return CommandResult(
        time.perf_counter() - start_time, completed_process.returncode, completed_process.stdout
    )


def measure_peak_megabytes(argv, cwd):
    """Return the peak memory of the process `argv` and its children, in megabytes. Shared pages count once."""
    null_stream, peak_bytes = subprocess.DEVNULL, 0
    with psutil.Popen(
        [str(argument) for argument in argv], cwd=cwd, env=ENV, stdout=null_stream, stderr=null_stream
    ) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak_bytes = max(
                    peak_bytes,
                    sum(
                        tree_process.memory_full_info().pss for tree_process in (process, *process.children())
                    ),
                )
            time.sleep(0.1)
    return peak_bytes / 1e6


def time_attempts(arguments, cwd, attempt_count):
    """Return the duration of `attempt_count` attempts by repro, which must all pass."""
    result = time_command([REPRO, *arguments, "-n", attempt_count, "--json", "-"], cwd)
    (row,) = result.data["rows"]
    if row["outcomes"]["passed"] != attempt_count:
        raise SystemExit(f"repro {arguments} did not pass {attempt_count} attempts: {row}")
    return result.duration


def create_environment(*requirements):
    """Return the interpreter of a cached environment with `requirements`."""
    directory = (
        get_cache_directory("environments") / f"bench-{compute_content_key(sys.version, *requirements)}"
    )
    if not (directory / "complete").exists():
        run_uv(
            REPOSITORY_ROOT,
            "creating an environment",
            "venv",
            "--clear",
            "--no-project",
            "--python",
            sys.executable,
            str(directory),
        )
        run_uv(
            REPOSITORY_ROOT,
            "installing",
            "pip",
            "install",
            "--compile-bytecode",
            "--python",
            str(directory),
            *requirements,
        )
        (directory / "complete").touch()
    return directory / "bin/python"


class TemporaryProject(tempfile.TemporaryDirectory):
    """A temporary directory that contains `files`. `test_a_py="..."` writes test_a.py."""

    def __init__(self, **files):
        super().__init__(prefix="bench-")
        for name, text in files.items():
            Path(self.name, ".".join(name.rsplit("_", 1))).write_text(text)

    def __enter__(self):
        return Path(self.name)


def print_comparison(workload, repro_duration, peer_name, peer_duration, target=None):
    """Print `repro_duration`, `peer_duration` and their ratio."""
    target_text = f"  (target {target})" if target else ""
    print(
        f"{workload:44} repro {repro_duration:7.2f} s   {peer_name:34} {peer_duration:8.2f} s   {peer_duration / repro_duration:5.2f}x{target_text}",
        flush=True,
    )
