"""Installs programs that PyPI lacks, such as interpreters and the .NET SDK, from conda channels."""

import json
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from repro.backends.provision import conda_installer
from repro.backends.provision.cache_entries import ensure_cache_entry
from repro.backends.provision.target import BuildTarget
from repro.backends.provision.uv import run_uv
from repro.backends.provision.virtualenv import find_interpreter
from repro.errors import InfrastructureError, UnavailableError
from repro.store.cache import compute_content_key, get_cache_directory

_LINUX_SUBDIRS = {"amd64": "linux-64", "arm64": "linux-aarch64"}
# Not a dependency of repro: its wheels use the stable ABI, which a free-threaded interpreter cannot load.
_RATTLER_REQUIREMENT = "py-rattler>=0.30.2,<0.31"


class GlibcMissingError(UnavailableError):
    """The build target has another C library, as Alpine does, so no conda package can run on it."""


@dataclass(frozen=True)
class CondaRequest:
    """Conda package specifications, their channels, and the latest allowed release date, `as_of`."""

    specs: tuple[str, ...]
    channels: tuple[str, ...] = ()
    as_of: str | None = None


def get_linux_subdir(arch: str, description: str) -> str:
    """Return conda's platform name for Linux on `arch`, or raise an UnavailableError that names `description`."""
    if arch not in _LINUX_SUBDIRS:
        raise UnavailableError(f"{description} comes from conda-forge, which has no build for {arch}")
    return _LINUX_SUBDIRS[arch]


def install_packages(
    request: CondaRequest, directory: Path, subdir: str | None = None, final_path: str | None = None
) -> None:
    """Install `request` into `directory`, for `subdir` or else this machine, relocated to `final_path` if given."""
    parameters = asdict(request) | {
        "prefix": str(directory.absolute()),
        "cache_directory": str(get_cache_directory("tools").absolute() / "conda"),
        "subdir": subdir,
        "final_path": final_path,
    }
    process = subprocess.run(
        [_ensure_installer_environment(), "-I", "-X", "utf8", conda_installer.__file__],
        input=json.dumps(parameters),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    specs_text, error_message = (
        ", ".join(request.specs),
        process.stderr.strip() or f"exit code {process.returncode}",
    )
    if process.returncode == conda_installer.UNSATISFIABLE_EXIT_CODE:
        raise UnavailableError(
            f"conda cannot provide {specs_text} for {subdir or 'this machine'}: {error_message}"
        )
    if process.returncode:
        raise InfrastructureError(f"installing {specs_text} from conda failed: {error_message}")


def copy_packages(request: CondaRequest, subdir: str, prefix: str, target: BuildTarget) -> None:
    """Install `request` at `prefix` on `target`. Solving and unpacking run on this machine, without emulation."""
    # getconf is part of glibc, and musl's getconf rejects this name.
    if subdir.startswith("linux") and target.run_script("getconf GNU_LIBC_VERSION")[0] != 0:
        raise GlibcMissingError(
            f"{', '.join(request.specs)} comes from conda-forge, whose programs need glibc, which this image lacks; "
            "use a Debian platform, or set `image` to one that has the program"
        )
    with (
        tempfile.TemporaryDirectory(dir=get_cache_directory("tools")) as directory,
        tempfile.TemporaryFile() as archive,
    ):
        install_packages(request, Path(directory), subdir, prefix)
        Path(directory).chmod(0o755)
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.add(directory, prefix.lstrip("/"))
        target.extract_archive(archive)


def _ensure_installer_environment() -> str:
    """Return the interpreter of a cached environment with py-rattler, creating it on first use."""
    key = compute_content_key(_RATTLER_REQUIREMENT, sys.version, sys.base_prefix)
    tools_directory = get_cache_directory("tools").absolute()
    directory = tools_directory / f"rattler-{key}"

    def create_environment() -> None:
        # For a free-threaded repro, uv finds an interpreter with the GIL, or downloads one.
        is_free_threaded = sysconfig.get_config_var("Py_GIL_DISABLED")
        base_python = "cpython>=3.11+gil" if is_free_threaded else sys.executable
        variables = {"UV_PYTHON_INSTALL_DIR": str(tools_directory / "python")} if is_free_threaded else None
        action = "installing py-rattler, which needs a CPython that is not free-threaded,"
        for arguments in (
            ("venv", "--no-project", "--python", base_python, str(directory)),
            ("pip", "install", "--only-binary", ":all:", "--python", str(directory), _RATTLER_REQUIREMENT),
        ):
            run_uv(tools_directory, action, *arguments, variables=variables)

    python = find_interpreter(ensure_cache_entry(directory, create_environment, find_interpreter))
    assert python is not None
    return python
