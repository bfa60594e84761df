"""Collects the fingerprint of the test environment in which the worker runs."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from typing import Any

# An image's build writes the versions of its compiler and SDK here.
_BUILD_INFO_DIRECTORY = os.path.join(os.path.dirname(__file__), "..", "..", "facts")
_RECORDED_VARIABLES = re.compile(
    r"CI|LANG|LC_[A-Z]+|TZ|PYTHON(HASHSEED|UTF8|OPTIMIZE|DEVMODE|MALLOC|WARNINGS)|QEMU_CPU|CMAKE_BUILD_TYPE"
    r"|(OMP|MKL|OPENBLAS)_NUM_THREADS|OMP_WAIT_POLICY|OPENBLAS_CORETYPE|MALLOC_PERTURB_"
)


def collect_fingerprint(import_paths: list[str], libraries: Mapping[str, list[str]]) -> dict[str, Any]:
    """Return the environment's properties. `libraries` maps the path of each library under test to its loaded files."""
    execution_mode = _detect_emulation()
    return {
        "os": _detect_operating_system(),
        "machine": _detect_architecture(),
        "execution": execution_mode,
        "kernel": platform.release(),
        "libc": (
            os.confstr("CS_GNU_LIBC_VERSION") if "CS_GNU_LIBC_VERSION" in _get_confstr_names() else None
        ),
        "cpu": _detect_cpu_model(),
        "emulated_cpu": os.environ.get("QEMU_CPU", "max") if execution_mode == "qemu" else None,
        "cpus": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "python": f"{platform.python_implementation()} {platform.python_version()}",
        "interpreter": sys.executable,
        "packages": _list_packages(import_paths or sys.path),
        "libraries": _hash_libraries(libraries),
        **{
            name: _search_file(os.path.join(_BUILD_INFO_DIRECTORY, name), "(.+)")
            for name in _list_build_info_files(_BUILD_INFO_DIRECTORY)
        },
        "variables": {
            name: value for name, value in os.environ.items() if _RECORDED_VARIABLES.fullmatch(name)
        },
    }


def _list_build_info_files(directory: str) -> list[str]:
    return [name for name in ("compiler", "dotnet") if os.path.isfile(os.path.join(directory, name))]


def _get_confstr_names() -> dict[str, int]:
    # musl defines CS_GNU_LIBC_VERSION, but confstr fails for that name.
    is_glibc = "gnu" in (sysconfig.get_config_var("HOST_GNU_TYPE") or "")
    return getattr(os, "confstr_names", {}) if is_glibc else {}


def _search_file(path: str, pattern: str) -> str | None:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            match = re.search(pattern, file.read(), re.MULTILINE)
    except OSError:
        return None
    return match[1] if match else None


def _read_sysctl(name: str) -> str:
    return subprocess.run(["/usr/sbin/sysctl", "-in", name], capture_output=True, text=True).stdout.strip()


def _detect_operating_system() -> str:
    if sys.platform == "linux":
        return _search_file("/etc/os-release", r'^PRETTY_NAME="?([^"\n]+)') or "Linux"
    return platform.platform(terse=True)


def _detect_architecture() -> str:
    """Return the interpreter's architecture. The kernel architecture differs for 32-bit programs and on Windows on ARM."""
    if sys.platform == "win32":
        return {"win32": "i386"}.get(sysconfig.get_platform(), sysconfig.get_platform()[4:])
    machine = platform.machine()
    return {"x86_64": "i386", "aarch64": "armhf"}.get(machine, machine) if sys.maxsize < 2**32 else machine


def _detect_emulation() -> str:
    if sys.platform == "win32":
        import ctypes

        return "wine" if hasattr(ctypes.WinDLL("ntdll"), "wine_get_version") else "native"
    if sys.platform == "darwin":
        return "rosetta" if _read_sysctl("sysctl.proc_translated") == "1" else "native"
    # QEMU intercepts /proc/self/exe, but not /proc/thread-self/exe.
    link_path = "/proc/thread-self/exe"
    program_name = os.path.basename(os.readlink(link_path)) if os.path.islink(link_path) else ""
    if "rosetta" in program_name or _search_file("/proc/cpuinfo", r"(VirtualApple)"):
        return "rosetta"
    return "qemu" if "qemu" in program_name else "native"


def _detect_cpu_model() -> str:
    if sys.platform == "darwin":
        return _read_sysctl("machdep.cpu.brand_string")
    return _search_file("/proc/cpuinfo", r"^(?:model name|CPU part)\s*: (.+)") or platform.processor()


def _list_packages(import_paths: list[str]) -> dict[str, str]:
    # Directory names contain the name and the version; importlib.metadata would open every file.
    packages: dict[str, str] = {}
    for directory in filter(os.path.isdir, import_paths):
        for entry in os.listdir(directory):
            match = re.fullmatch(r"([^-]+)-([^-]+?)(?:-py[\d.]+)?\.(?:dist|egg)-info", entry)
            if match:
                packages.setdefault(re.sub(r"[_.]+", "-", match[1]).lower(), match[2])
    return dict(sorted(packages.items()))


def _hash_libraries(libraries: Mapping[str, list[str]]) -> dict[str, str]:
    if len(libraries) < 2:
        return {path: _hash_files(paths) for path, paths in libraries.items()}
    from concurrent.futures import ThreadPoolExecutor

    # The first attempt waits for the fingerprint, and hashlib releases the GIL.
    with ThreadPoolExecutor(os.cpu_count()) as executor:
        return dict(sorted(zip(libraries, executor.map(_hash_files, libraries.values()))))


def _hash_files(paths: list[str]) -> str:
    digest = hashlib.sha256()
    for path in filter(os.path.isfile, sorted(paths)):
        with open(path, "rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()[:16]
