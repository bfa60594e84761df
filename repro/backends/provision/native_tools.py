"""The cache of tools for the native architecture, with which an emulated image is built at native speed.

The tools are in the download cache. An image has only symbolic links to them, which attempts never use.
"""

import contextlib
import re
import secrets
from collections.abc import Iterator

from repro.backends.provision.conda import CondaRequest, copy_packages, get_linux_subdir
from repro.backends.provision.network_settings import DOWNLOADS_DIRECTORY
from repro.backends.provision.steps import read_scripts
from repro.backends.provision.target import REPRO_DIRECTORY, BuildTarget
from repro.errors import InfrastructureError, UnavailableError
from repro.model.platform import is_emulated
from repro.store.cache import compute_content_key

NATIVE_TOOLS_LINK = f"{REPRO_DIRECTORY}/native"
_NATIVE_PYTHON_LINK = f"{REPRO_DIRECTORY}/native-python"


def read_script_text(name: str) -> str:
    """Return the script `name` of containers/base."""
    (content,) = read_scripts(name).values()
    return content.decode()


def get_native_tools_directory(native_arch: str, system: str) -> str:
    """Return the cached directory of the tools of `system`, such as debian-13, for `native_arch`."""
    key = compute_content_key(read_script_text("fetch-native-tools"))
    return f"{DOWNLOADS_DIRECTORY}/native-tools-{system}-{native_arch}-{key}"


def link_cached_directory(target: BuildTarget, directory: str, link_path: str) -> bool:
    """Make `link_path` on `target` lead to `directory`, and return whether `directory` exists."""
    script = f"mkdir -p {REPRO_DIRECTORY}; ln -sfn {directory} {link_path}; test -e {directory}"
    return target.run_script(script)[0] == 0


@contextlib.contextmanager
def create_cached_directory(target: BuildTarget, directory: str) -> Iterator[str]:
    """Yield an empty directory on `target`, which atomically becomes `directory` unless the block raises."""
    staging = f"{directory}.{secrets.token_hex(4)}"
    target.check_script(f"mkdir {staging}")
    try:
        yield staging
        # The rename fails if a concurrent build has created `directory`.
        target.run_script(f"mv -T {staging} {directory}")
    finally:
        target.run_script(f"rm -rf {staging}")


def ensure_native_python(target: BuildTarget) -> None:
    """Provide a native interpreter that compiles bytecode for an emulated Python other than the distribution's."""
    if not is_emulated(target.arch, target.native_arch):
        return
    _, output = target.run_script(
        f"test -e {NATIVE_TOOLS_LINK}/run\n"
        """version=$(repro-python -ISc 'import sys; print("%d.%d" % sys.version_info[:2])')\n"""
        f"test -e {NATIVE_TOOLS_LINK}/root/usr/bin/python$version || echo $version"
    )
    if not re.fullmatch(r"3\.\d+", version := output.strip()):
        return
    directory = f"{DOWNLOADS_DIRECTORY}/native-python-{version}-{target.native_arch}"
    if not link_cached_directory(target, directory, _NATIVE_PYTHON_LINK):
        subdir = get_linux_subdir(target.native_arch, "Python")
        # Without conda-forge, the emulated interpreter compiles the bytecode.
        with (
            contextlib.suppress(InfrastructureError, UnavailableError),
            create_cached_directory(target, directory) as staging,
        ):
            copy_packages(CondaRequest((f"python={version}",)), subdir, staging, target)
