"""Builds a Debian base image, and fetches the native tools for emulated images, from the package mirror."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import IO

from repro.backends.docker.container import Container, start_build_container
from repro.backends.docker.daemon import DockerDaemon
from repro.backends.docker.emulation import (
    get_emulator_variables,
    is_emulator_registered,
    make_local_emulator_error,
)
from repro.backends.docker.rootfs import load_rootfs
from repro.backends.provision.debian_mirror import detect_debian_mirror
from repro.backends.provision.native_tools import (
    NATIVE_TOOLS_LINK,
    create_cached_directory,
    get_native_tools_directory,
    read_script_text,
)
from repro.errors import InfrastructureError, UnavailableError
from repro.model.host import get_host_architecture
from repro.model.platform import DEBIAN_RELEASES, Platform, get_debian_architecture, is_emulated

# With path-exclude in --dpkgopt, mmdebstrap would start a Python filter for each package, which doubles its time.
_EXCLUDE_DOCUMENTATION_HOOK = (
    r'printf "path-exclude=/usr/share/%s/*\n" man doc > "$1/etc/dpkg/dpkg.cfg.d/repro"; '
    'rm -rf "$1"/usr/share/man/* "$1"/usr/share/doc/*'
)
# mmdebstrap would leave these files in the image, and the first two may contain a mirror's password.
_CLEANUP_HOOK = (
    r'sed -i -E "s#://[^/ ]*@#://#" "$1/etc/apt/sources.list"; '
    'rm -f "$1/etc/apt/apt.conf.d/99mmdebstrap"; : > "$1/etc/resolv.conf"; : > "$1/etc/hostname"'
)
# Without this hook, Debian 12 installs all of Perl in order to merge /usr. The official image has neither.
_MERGED_USR_HOOKS = Path("/usr/share/mmdebstrap/hooks/merged-usr")
# The native tools, as a shell word in a hook.
_TOOLS_DIRECTORY = f'"$1{NATIVE_TOOLS_LINK}"'


def can_bootstrap(platform: Platform) -> bool:
    """Return whether `platform` is a Debian release that mmdebstrap can build."""
    return platform.os.removeprefix("debian-") in DEBIAN_RELEASES


def has_mmdebstrap() -> bool:
    """Return whether this machine has mmdebstrap."""
    return shutil.which("mmdebstrap") is not None


def bootstrap_image(daemon: DockerDaemon, platform: Platform, name: str, pull_error: str) -> None:
    """Build the image `name` for `platform`. Error messages start with `pull_error`."""
    arch, host_arch = platform.arch or daemon.arch, get_host_architecture()
    if not has_mmdebstrap():
        remedy = "; `repro doctor --fix` installs mmdebstrap, which builds the image from the package mirror"
        raise UnavailableError(pull_error + (remedy if shutil.which("apt-get") else ""))
    uses_native_tools = is_emulated(arch, host_arch)
    if uses_native_tools and not is_emulator_registered(arch):
        raise make_local_emulator_error(arch)
    with tempfile.TemporaryFile() as rootfs, tempfile.NamedTemporaryFile() as tools_archive:
        needs_merged_usr = platform.os == "debian-12" and _MERGED_USR_HOOKS.is_dir()
        options = [
            "--variant=apt",
            "--dpkgopt=force-unsafe-io",
            *([f"--hook-dir={_MERGED_USR_HOOKS}"] if needs_merged_usr else []),
            f"--extract-hook={_EXCLUDE_DOCUMENTATION_HOOK}",
            *(_build_native_tools_hooks(tools_archive.name) if uses_native_tools else []),
            f"--customize-hook={_CLEANUP_HOOK}",
        ]
        try:
            _run_mmdebstrap(Platform(platform.os, arch), options, rootfs)
        except InfrastructureError as error:
            raise InfrastructureError(
                f"{pull_error}, and building the image from the package mirror failed:\n{error}"
            ) from error
        load_rootfs(daemon, rootfs, arch, name)
        if uses_native_tools:
            # The build steps need the same tools. If they are missing here, a step fetches them.
            with (
                contextlib.suppress(InfrastructureError),
                contextlib.closing(start_build_container(daemon, name, arch)) as container,
            ):
                _cache_native_tools(container, platform.os, tools_archive.file)


def copy_native_tools_from_mirror(container: Container, platform: Platform) -> None:
    """Fetch the tools of `platform`, whose architecture is this machine's, into the cache of `container`."""
    with tempfile.TemporaryFile() as rootfs, tempfile.NamedTemporaryFile() as tools_archive:
        # mmdebstrap installs nothing here. It configures apt with the release's sources and keys.
        hooks = (_build_fetch_command(), *_build_export_hooks(tools_archive.name))
        options = ["--variant=custom", "--skip=update", *(f"--setup-hook={hook}" for hook in hooks)]
        _run_mmdebstrap(platform, options, rootfs)
        _cache_native_tools(container, platform.os, tools_archive.file)


def _cache_native_tools(container: Container, system: str, archive: IO[bytes]) -> None:
    directory = get_native_tools_directory(get_host_architecture(), system)
    with create_cached_directory(container, directory) as staging:
        container.extract_archive(archive, staging)
        container.check_script(f"cd {staging}; test -e native/run; mv native/* .; rmdir native")


def _run_mmdebstrap(platform: Platform, options: list[str], rootfs: IO[bytes]) -> None:
    """Write the tar file of `platform` to `rootfs`, or raise InfrastructureError with mmdebstrap's output."""
    assert platform.arch is not None
    mirror = detect_debian_mirror()
    command = [
        "mmdebstrap",
        "--quiet",
        "--format=tar",
        f"--architectures={get_debian_architecture(platform.arch)}",
        # check/qemu needs another package, and duplicates is_emulator_registered.
        "--skip=check/qemu",
        '--aptopt=Acquire::Retries "3"',
        # gzip decompresses the package list several times as fast as xz.
        '--aptopt=Acquire::CompressionTypes::Order:: "gz"',
        *(f"--aptopt={line}" for line in mirror.apt_settings),
        '--aptopt=Dir::Etc::netrcparts "/etc/apt/auth.conf.d"',
        *options,
        DEBIAN_RELEASES[platform.os.removeprefix("debian-")],
        "-",
        *([mirror.url] if mirror.url else []),
    ]
    path = f"{NATIVE_TOOLS_LINK}/bin:{os.environ['PATH']}"
    env = {**os.environ, **get_emulator_variables(platform.arch), "PATH": path}
    process = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=rootfs, stderr=subprocess.PIPE, env=env
    )
    if process.returncode != 0:
        output = re.sub(
            r"(?m)^[IW]: (removing|listening|cleaning).*\n", "", process.stderr.decode(errors="replace")
        )
        raise InfrastructureError(output[-1500:].strip())


def _build_fetch_command() -> str:
    # Scripts are passed as text, because in unshare mode a hook cannot read the user's files.
    argv = ["sh", "-c", read_script_text("fetch-native-tools"), "sh", get_host_architecture()]
    return f"APT_CONFIG=$MMDEBSTRAP_APT_CONFIG {shlex.join(argv)} {_TOOLS_DIRECTORY}"


def _build_export_hooks(archive_path: str) -> tuple[str, ...]:
    """Return the hooks that move the native tools from the root file system to the tar file `archive_path`."""
    return (
        f"tar-out {NATIVE_TOOLS_LINK} {shlex.quote(archive_path)}",
        f'rm -r "$(dirname {_TOOLS_DIRECTORY})"',
    )


def _build_native_tools_hooks(archive_path: str) -> list[str]:
    """Return the options that make maintainer scripts use native tools, and save those tools in `archive_path`."""
    directory, shell = _TOOLS_DIRECTORY, f'chroot "$1" {NATIVE_TOOLS_LINK}/bin/dash -c'
    divert_command = (
        f"[ ! -e {directory}/run ] || {shell} {shlex.quote(read_script_text('divert-interpreters'))} sh"
    )
    return [
        # The tools are fetched while mmdebstrap downloads and extracts the image's packages. If that fails, or if
        # they cannot run, as in fakechroot mode, everything is emulated.
        f"--setup-hook=mkdir -p {directory}; exec 9< {directory}; flock 9; "
        f"{{ {_build_fetch_command()} || rm -rf {directory}/*; }} &",
        f"--extract-hook=flock {directory} {shell} : || rm -rf {directory}/*; {divert_command} add",
        *(
            f"--customize-hook={hook}"
            for hook in (f"{divert_command} remove", *_build_export_hooks(archive_path))
        ),
    ]
