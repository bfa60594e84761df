"""QEMU user-mode emulation of foreign architectures, through binfmt_misc."""

from pathlib import Path

from repro.backends.docker.daemon import DockerDaemon
from repro.errors import UnavailableError

BINFMT_DIRECTORY = Path("/proc/sys/fs/binfmt_misc")
BINFMT_INSTALLER = "docker run --privileged --rm tonistiigi/binfmt --install"
QEMU_NAMES = {
    "amd64": "x86_64",
    "arm64": "aarch64",
    "i386": "i386",
    "armhf": "arm",
    "s390x": "s390x",
    "ppc64le": "ppc64le",
}
# QEMU's default CPU has SVE and pointer authentication, which make it several times slower.
# Neoverse N1 is the core of AWS Graviton2 and Ampere Altra.
EMULATED_CPUS = {"arm64": "neoverse-n1"}


def get_emulator_variables(arch: str) -> dict[str, str]:
    """Return the environment variables that configure QEMU for `arch`."""
    # Before QEMU 8, a child of a multithreaded process can deadlock in GLib's slice allocator.
    return {"G_SLICE": "always-malloc"} | ({"QEMU_CPU": EMULATED_CPUS[arch]} if arch in EMULATED_CPUS else {})


def is_emulator_registered(arch: str) -> bool:
    """Return whether QEMU for `arch` is registered with the F flag, which containers require."""
    try:
        lines = (BINFMT_DIRECTORY / f"qemu-{QEMU_NAMES[arch]}").read_text().splitlines()
    except OSError:
        return False
    return lines[0] == "enabled" and any(line.startswith("flags:") and "F" in line for line in lines)


def make_local_emulator_error(arch: str) -> UnavailableError:
    """Return the error for a missing emulator on this machine."""
    return UnavailableError(
        f"this machine has no emulator registered for {arch}; run `repro doctor --fix` to register QEMU"
    )


def make_emulator_error(daemon: DockerDaemon, arch: str) -> UnavailableError:
    """Return the error for a missing emulator on the machine of `daemon`."""
    if daemon.shares_host_kernel:
        return make_local_emulator_error(arch)
    return UnavailableError(
        f"the Docker daemon's machine has no emulator registered for {arch}; run `{BINFMT_INSTALLER} all` to register QEMU"
    )
