"""The checks of `repro doctor`. Only `apply_fixes` changes the system."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from repro.backends import load_backend_classes
from repro.backends.base import Diagnostic
from repro.backends.provision.host_tools import ensure_compiled_locale, ensure_faketime_library
from repro.errors import UnavailableError
from repro.model.host import HOST_SYSTEM

# The maximum that the sanitizer runtimes of GCC 12 and LLVM 17 support on x86-64.
_MAX_MMAP_RANDOM_BITS = 28
_STDERR_DESCRIPTOR = 2


def run_diagnostics() -> list[Diagnostic]:
    """Return the diagnostics of every backend, followed by the host's diagnostics."""
    diagnostics = [
        diagnostic for backend in load_backend_classes() for diagnostic in backend.run_diagnostics()
    ]
    if sys.platform == "linux":
        diagnostics += [
            _check_native_stacks(),
            _check_date_and_locale_support(),
            check_sanitizer_address_space(),
        ]
    for system in ("macos", "windows"):
        detail = "this machine" if system == HOST_SYSTEM else f"run repro on a {system} machine or CI runner"
        diagnostics.append(Diagnostic(f"native {system}", system == HOST_SYSTEM, detail))
    return diagnostics


def _check_date_and_locale_support() -> Diagnostic:
    try:
        ensure_faketime_library()
        ensure_compiled_locale("de_DE.UTF-8")
    except UnavailableError as error:
        return Diagnostic(
            "date, locale", False, f"{str(error).splitlines()[0]}; container rows are not affected"
        )
    return Diagnostic("date, locale", True, "libfaketime and locales are installed, or in repro's cache")


def check_sanitizer_address_space(setting_path: Path = Path("/proc/sys/vm/mmap_rnd_bits")) -> Diagnostic:
    """Check that ASLR is compatible with shadow memory. The fix weakens ASLR globally, so --fix omits it."""
    remedy = f"as root, run: sysctl -w vm.mmap_rnd_bits={_MAX_MMAP_RANDOM_BITS}"
    try:
        bit_count = int(setting_path.read_text())
    except (OSError, ValueError):
        detail = f"only root can read vm.mmap_rnd_bits; if ASan or TSan cannot start, then {remedy}"
        return Diagnostic("sanitizers", False, detail)
    if bit_count > _MAX_MMAP_RANDOM_BITS:
        detail = (
            f"with vm.mmap_rnd_bits={bit_count}, ASan and TSan may fail to start, in containers too; {remedy}"
        )
        return Diagnostic("sanitizers", False, detail)
    return Diagnostic(
        "sanitizers", True, f"vm.mmap_rnd_bits={bit_count} is compatible with sanitizer shadow memory"
    )


def _check_native_stacks() -> Diagnostic:
    pattern_path = Path("/proc/sys/kernel/core_pattern")
    if pattern_path.exists() and pattern_path.read_text().startswith(("|", "@")):
        detail = "core_pattern sends core dumps to another program, so crashes get no gdb stack; the fix lasts until a reboot"
        return Diagnostic("native stacks", False, detail, (f"echo core.%p > {pattern_path}",))
    has_gdb = shutil.which("gdb") is not None
    detail = "from gdb" if has_gdb else "install gdb for host rows; container rows are not affected"
    return Diagnostic("native stacks", has_gdb, detail)


def apply_fixes(diagnostics: list[Diagnostic], log_progress: Callable[[str], None]) -> None:
    """Run each distinct fix command of `diagnostics` as root, with its output on standard error."""
    for command in dict.fromkeys(
        command for diagnostic in diagnostics for command in diagnostic.fix_commands
    ):
        assert sys.platform != "win32"
        sudo_prefix = [] if os.geteuid() == 0 else ["sudo"]
        if sudo_prefix and shutil.which("sudo") is None:
            raise UnavailableError(f"sudo is not installed; as root, run: {command}")
        log_progress(f"running: {command}")
        subprocess.run([*sudo_prefix, "/bin/sh", "-c", command], stdout=_STDERR_DESCRIPTOR)
