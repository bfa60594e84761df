"""Locates the sanitizer runtime of an attempt, because any program can print text that resembles a report."""

from __future__ import annotations

import functools
import mmap
import os
import re
import shutil
import sysconfig
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from .messages import ProcessSpecFields, ResultReply


# These runtimes map shadow memory as the process starts, and report every later SIGSEGV.
_SHADOW_MARKERS = (b"__asan_init\0", b"__tsan_init\0", b"__msan_init\0", b"__hwasan_init\0")
_ALL_MARKERS = (*_SHADOW_MARKERS, b"__ubsan_handle_", b"liblsan.so", b"__lsan_init\0")
# ELF, 64-bit and universal Mach-O, and PE.
_BINARY_HEADERS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"MZ\x90\0")
_PRELOAD_VARIABLES = ("LD_PRELOAD", "DYLD_INSERT_LIBRARIES")
_SHADOW_LIBRARY = re.compile(r"(lib|clang_rt\.)(hw)?[atm]san\b")
# An image that is built for a `sanitizer` axis has this script, which names the runtime.
_AXIS_SCRIPT = os.path.join(os.path.dirname(__file__), "..", "..", "bin", "sanitized-python")


def locate_sanitizer_runtime(
    spec: ProcessSpecFields, result: ResultReply
) -> Literal["program", "environment", "absent"] | None:
    """Return the value of `ProcessResult.sanitizer_runtime` for the `result` of an attempt of `spec`."""
    output = result["output"]
    has_report_text = "Sanitizer" in output or "runtime error: " in output
    is_segfault = result.get("signal") == "SIGSEGV" or result.get("exit_code") == 139 or "SEGFAULT" in output
    if not (has_report_text or is_segfault):
        return None
    preloaded_libraries = " ".join(
        spec["env"].get(name, os.environ.get(name, "")) for name in _PRELOAD_VARIABLES
    )
    program_paths = _list_programs(spec)
    if _SHADOW_LIBRARY.search(preloaded_libraries + _read_axis_script()) or any(
        _has_marker(path, _SHADOW_MARKERS) for path in program_paths
    ):
        return "program"
    if not has_report_text:
        return None
    has_runtime = (
        _read_axis_script()
        or any(_has_marker(path, _ALL_MARKERS) for path in program_paths)
        or any(map(_has_instrumented_binary, (spec["cwd"], *spec["core_directories"])))
        or (spec["uses_fork_server"] and _has_instrumented_binary(sysconfig.get_path("platlib"), ".so"))
    )
    return "environment" if has_runtime else "absent"


def _list_programs(spec: ProcessSpecFields) -> list[str]:
    arguments = re.findall(r"[^\s;&|()<>'\"]+", spec["argv"][0]) if spec["uses_shell"] else spec["argv"]
    paths = (shutil.which(argument) or os.path.join(spec["cwd"], argument) for argument in arguments)
    return [path for path in paths if os.path.isfile(path)]


@functools.cache
def _read_axis_script() -> str:
    try:
        with open(_AXIS_SCRIPT, encoding="utf-8") as file:
            return file.read()
    except OSError:
        return ""


@functools.cache
def _has_instrumented_binary(directory: str, suffix: str = "") -> bool:
    return any(_has_marker(path, _ALL_MARKERS) for path in _walk_files(directory) if path.endswith(suffix))


def _walk_files(directory: str) -> Iterator[str]:
    for parent_directory, subdirectories, names in os.walk(directory):
        if "pyvenv.cfg" in names or "conda-meta" in subdirectories:
            subdirectories.clear()
            continue
        subdirectories[:] = (name for name in subdirectories if name not in (".git", ".repro"))
        yield from filter(os.path.isfile, (os.path.join(parent_directory, name) for name in names))


@functools.lru_cache(maxsize=256)
def _has_marker(path: str, markers: tuple[bytes, ...]) -> bool:
    try:
        with open(path, "rb") as file:
            if file.read(4) not in _BINARY_HEADERS:
                return False
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                return any(content.find(marker, 0) >= 0 for marker in markers)
    except OSError:
        return False
