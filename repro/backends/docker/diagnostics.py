"""The checks of `repro doctor` for Docker, emulators and image bootstrapping."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from repro.backends.base import Diagnostic
from repro.backends.docker.daemon import DockerDaemon
from repro.backends.docker.emulation import (
    BINFMT_DIRECTORY,
    BINFMT_INSTALLER,
    QEMU_NAMES,
    is_emulator_registered,
)
from repro.errors import InfrastructureError, UnavailableError
from repro.model.platform import ARCHITECTURES

_APT_INSTALL = "apt-get -qq update && DEBIAN_FRONTEND=noninteractive apt-get -qq install -y"
_INSTALL_MMDEBSTRAP = f"{_APT_INSTALL} --no-install-recommends mmdebstrap debian-archive-keyring gpg uidmap"
_INSTALL_QEMU_BY_MANAGER = {
    # Debian 12's own QEMU 7.2 runs Python faster than QEMU 10 and 11, so its backports are not used.
    # Where qemu-user-static has been dropped, as in Ubuntu 26.04, qemu-user-binfmt has the static programs.
    "apt-get": f"{_APT_INSTALL} $(apt-cache show qemu-user-static 2>/dev/null | grep -q ^Version: "
    "&& echo qemu-user-static || echo qemu-user-binfmt)",
    "dnf": "dnf install -y qemu-user-static",
    "pacman": "pacman -S --noconfirm qemu-user-static qemu-user-static-binfmt",
}


def diagnose_docker() -> Iterator[Diagnostic]:
    """Yield diagnostics for the default daemon and for each container platform."""
    try:
        with contextlib.closing(DockerDaemon(None)) as daemon:
            yield Diagnostic("docker", True, f"version {daemon.version} on {daemon.arch}")
            yield from (_check_architecture(daemon, arch) for arch in ARCHITECTURES)
    except (InfrastructureError, UnavailableError) as error:
        yield Diagnostic("docker", False, f"{error}. Host rows work without it.")
        return
    has_wine = daemon.arch == "amd64"
    yield Diagnostic(
        "windows/amd64", has_wine, "under Wine, in a container" if has_wine else "Wine needs an amd64 daemon"
    )
    if shutil.which("mmdebstrap"):
        yield Diagnostic("no registry", True, "Debian images can be bootstrapped from the package mirror")
    elif shutil.which("apt-get"):
        detail = "mmdebstrap is needed to bootstrap Debian images if they cannot be pulled"
        yield Diagnostic("no registry", False, detail, (_INSTALL_MMDEBSTRAP,))


def _check_architecture(daemon: DockerDaemon, arch: str) -> Diagnostic:
    component = f"linux/{arch}"
    if not daemon.needs_emulation(arch):
        return Diagnostic(component, True, "native")
    if "Docker Desktop" in daemon.info["OperatingSystem"]:
        suffix = " (Rosetta or QEMU, depending on its settings)" if arch == "amd64" else ""
        return Diagnostic(component, True, f"emulated by Docker Desktop{suffix}")
    if not daemon.shares_host_kernel:
        detail = f"cannot be checked on a remote daemon; if a run finds no emulator, run: {BINFMT_INSTALLER} {arch}"
        return Diagnostic(component, False, detail)
    if is_emulator_registered(arch):
        return Diagnostic(component, True, "emulated by QEMU")
    return Diagnostic(component, False, "no emulator is registered", _get_emulator_fix_commands(arch))


def _get_emulator_fix_commands(arch: str) -> tuple[str, ...]:
    name, register_path = f"qemu-{QEMU_NAMES[arch]}", BINFMT_DIRECTORY / "register"
    is_installed = any(Path("/usr/lib/binfmt.d").glob(f"{name}*.conf"))
    install_commands = [
        command for manager, command in _INSTALL_QEMU_BY_MANAGER.items() if shutil.which(manager)
    ]
    if not is_installed and not install_commands:
        return (f"{BINFMT_INSTALLER} {arch}",)
    mount_command = f"[ -e {register_path} ] || mount -t binfmt_misc binfmt_misc {BINFMT_DIRECTORY}"
    return (
        *([] if is_installed else install_commands[:1]),
        *([] if register_path.exists() else [mount_command]),
        # An existing entry without the F flag must be removed first.
        f"[ ! -e {BINFMT_DIRECTORY}/{name} ] || echo -1 > {BINFMT_DIRECTORY}/{name}; "
        f"grep -hs '^:{name}:' /usr/lib/binfmt.d/*.conf | tail -n 1 > {register_path}",
    )
