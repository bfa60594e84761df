"""Wine, and the Windows builds of Python and CTest."""

import shlex
from dataclasses import replace
from functools import partial

from repro.backends.provision.conda import CondaRequest, copy_packages
from repro.backends.provision.steps import BuildStep, read_scripts
from repro.backends.provision.target import REPRO_DIRECTORY, WORK_DIRECTORY

_PYTHON_PREFIX = "/opt/windows-python"
WINDOWS_PYTHON = f"{_PYTHON_PREFIX}/python.exe"


def to_windows_path(path: str) -> str:
    """Return the path under Wine of the absolute Linux path `path`."""
    return "Z:" + path.replace("/", "\\")


def make_wine_step() -> BuildStep:
    """Return the step that installs Wine."""
    env = {
        "WINEPREFIX": "/opt/wine",
        "WINEDEBUG": "-all",
        # Prefer Microsoft's OpenMP and C runtimes. Disable the crash dialog and the Mono and Gecko installers.
        "WINEDLLOVERRIDES": "vcomp140,ucrtbase,msvcp140,vcruntime140=n,b;winedbg.exe=d;mscoree,mshtml=",
        # Wine takes the encoding of file names from the locale.
        "LC_ALL": "C.UTF-8",
    }
    return BuildStep("installing Wine", ("install-wine",), read_scripts("install-wine"), persistent_env=env)


def make_windows_python_step(request: CondaRequest) -> BuildStep:
    """Return the step that installs `request` for Windows, with Microsoft's OpenMP runtime."""
    request = replace(request, specs=(*request.specs, "vcomp14"))
    directories = (
        _PYTHON_PREFIX,
        f"{_PYTHON_PREFIX}/Library/bin",
        "/usr/x86_64-w64-mingw32/lib",
        f"{REPRO_DIRECTORY}/toolchain/dll",
    )
    return BuildStep(
        "installing Python for Windows",
        ("use-windows-python",),
        read_scripts("use-windows-python"),
        persistent_env={
            "WINEPATH": ";".join(map(to_windows_path, directories)),
            "REPRO_WINDOWS_PYTHON": _PYTHON_PREFIX,
        },
        populate=partial(copy_packages, request, "win-64", _PYTHON_PREFIX),
        populate_key=repr(request),
    )


def make_windows_ctest_step() -> BuildStep:
    """Return the step that installs CTest for Windows. CTest for Linux receives only the low byte of an exit code."""
    directory = to_windows_path(f"{_PYTHON_PREFIX}/Lib/site-packages/cmake/data/bin")
    return BuildStep(
        "installing CTest for Windows",
        ("install-requirements cmake",),
        read_scripts("install-requirements"),
        persistent_env={"WINEPATH": f"{directory};$WINEPATH"},
    )


def make_ctest_rewrite_step() -> BuildStep:
    """Return the step that removes the `wine` that CMake puts before each test. CTest already runs under Wine."""
    script = '/add_test *(/s/ \\+"\\?wine"\\? \\+/ /'
    command = shlex.join(
        ["find", WORK_DIRECTORY, "-name", "*.cmake", "-exec", "sed", "-i", script, "{}", "+"]
    )
    return BuildStep("adapting the test list to CTest for Windows", (command,))
