"""Platforms: `host`, or an operating system on an architecture."""

import re
from dataclasses import dataclass

from repro.errors import UsageError, format_suggestion

ARCHITECTURES = {
    "amd64": ("x86_64", "x86-64", "x64", "intel"),
    "arm64": ("aarch64", "arm", "armv8", "arm64v8"),
    "i386": ("x86", "i686", "386"),
    "armhf": ("armv7", "armv7l", "armv8l", "arm32", "arm32v7"),
    "s390x": (),
    "ppc64le": ("ppc64el", "powerpc64le"),
}
DEBIAN_RELEASES = {"11": "bullseye", "12": "bookworm", "13": "trixie"}
DEBIAN_PYTHONS = {"debian-11": "3.9", "debian-12": "3.11", "debian-13": "3.13"}
# The system that Wine runs on, if the host is not Windows.
WINE_SYSTEM = "debian-12"
# Each of these has an official Docker image with that name, tagged by version.
DISTRIBUTIONS = ("debian", "ubuntu", "alpine", "fedora", "almalinux", "rockylinux")

_ARCHITECTURES_BY_ALIAS = {name: arch for arch, aliases in ARCHITECTURES.items() for name in (arch, *aliases)}
_SYSTEMS_BY_ALIAS = {
    **dict.fromkeys(("linux", "debian"), "debian-13"),
    **{
        f"{prefix}{name}": f"debian-{version}"
        for version, name in DEBIAN_RELEASES.items()
        for prefix in ("", "debian-")
    },
    **dict.fromkeys(("windows", "win"), "windows"),
    **dict.fromkeys(("macos", "mac", "osx", "darwin"), "macos"),
}


@dataclass(frozen=True)
class Platform:
    """An operating system such as debian-12, and an architecture. `HOST` has no architecture."""

    os: str
    arch: str | None = None

    def __str__(self) -> str:
        return f"{self.os}/{self.arch}" if self.arch else self.os

    @property
    def is_linux(self) -> bool:
        """Whether the operating system is a Linux distribution."""
        return self.os.partition("-")[0] in DISTRIBUTIONS


HOST = Platform("host")


def normalize_architecture(machine_arch: str) -> str:
    """Return repro's name for the architecture `machine_arch`, or `machine_arch` unchanged if unknown."""
    return _ARCHITECTURES_BY_ALIAS.get(machine_arch.lower(), machine_arch)


def get_debian_architecture(arch: str) -> str:
    """Return Debian's name for the architecture `arch`."""
    return "ppc64el" if arch == "ppc64le" else arch


def is_emulated(arch: str, machine_arch: str) -> bool:
    """Return whether programs for `arch` need an emulator on a `machine_arch` machine."""
    return arch != machine_arch and (machine_arch, arch) != ("amd64", "i386")


def parse_architecture(text: str) -> str:
    """Return the canonical architecture for `text`, or raise UsageError."""
    arch = normalize_architecture(text.strip())
    if arch not in ARCHITECTURES:
        hint = format_suggestion(text, _ARCHITECTURES_BY_ALIAS)
        raise UsageError(f"unknown architecture {text!r}; use one of {', '.join(ARCHITECTURES)}.{hint}")
    return arch


def parse_system(text: str) -> str:
    """Return the canonical operating system for `text`, or raise UsageError."""
    name = text.strip().lower()
    if name in _SYSTEMS_BY_ALIAS:
        return _SYSTEMS_BY_ALIAS[name]
    match = re.fullmatch(r"([a-z]+)[-:]?(\d+(?:\.\d+)*)", name)
    if match and match[1] in DISTRIBUTIONS:
        return f"{match[1]}-{match[2]}"
    examples = [*(f"debian-{version}" for version in DEBIAN_RELEASES), "ubuntu-24.04", "windows", "macos"]
    raise UsageError(
        f"unknown system {text!r}; examples are {', '.join(examples)}.{format_suggestion(text, examples)}"
    )


def parse_platform(text: str) -> Platform:
    """Return the platform for `host` or OS/ARCH, or raise UsageError."""
    if text.strip().lower() == "host":
        return HOST
    system, separator, arch = text.partition("/")
    if not separator:
        raise UsageError(
            f"a platform is 'host' or OS/ARCH, such as debian-12/arm64, not {text!r}.{format_suggestion(text, ['host'])}"
        )
    return Platform(parse_system(system), parse_architecture(arch))
