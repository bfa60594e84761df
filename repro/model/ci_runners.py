"""The labels of hosted CI runners, and the names that reports and logs use for systems and architectures."""

import re

from repro.model.platform import Platform

_NEWEST_UBUNTU = "24.04"
# GitHub's unsuffixed labels for earlier macOS versions are Intel machines.
_FIRST_ARM_MACOS = 14
_GITHUB_RUNNERS = {
    "linux": {"amd64": "ubuntu-24.04", "arm64": "ubuntu-24.04-arm"},
    "macos": {"amd64": "macos-15-intel", "arm64": "macos-15"},
    "windows": {"amd64": "windows-2025", "arm64": "windows-11-arm"},
}
_SYSTEM_PATTERNS = {
    "macos": r"mac ?os|darwin|osx|mac os x",
    "windows": r"windows|win(32(nt)?|64)?",
    "linux": r"linux|ubuntu|debian|alpine|fedora|manylinux|musllinux",
}
_ARCHITECTURE_PATTERNS = {
    "arm64": r"arm64(v8)?|aarch64",
    "amd64": r"amd64|x86[_-]64h?|x64|intel",
    "armhf": r"armhf|armv7l?|arm32",
    "i386": r"i[36]86|x86",
    "s390x": r"s390x",
    "ppc64le": r"(ppc|powerpc)64(le|el)",
}


def parse_runner_label(label: str, is_azure: bool = False) -> Platform | None:
    """Return the platform of a hosted runner's `label`, or None if `label` is not recognized."""
    label = label.strip().lower()
    if match := re.fullmatch(r"ubuntu-?(latest|slim|\d\d\.04)(-arm(?:64)?)?", label):
        version = match[1] if match[1][0].isdigit() else _NEWEST_UBUNTU
        return Platform(f"ubuntu-{version}", "arm64" if match[2] else "amd64")
    if re.fullmatch(r"windows-(latest|20\d\d(-vs20\d\d)?)|vs20\d\d-win20\d\d", label):
        return Platform("windows", "amd64")
    if re.fullmatch(r"windows-11(-vs20\d\d)?-arm(64)?", label):
        return Platform("windows", "arm64")
    if match := re.fullmatch(r"macos-(latest|\d\d)(?:\.\d+)?(-large|-intel|-xl|-xlarge|-arm64)?", label):
        is_arm_by_default = match[1] == "latest" or int(match[1]) >= _FIRST_ARM_MACOS
        is_arm = match[2] in ("-xlarge", "-arm64") if match[2] else is_arm_by_default and not is_azure
        return Platform("macos", "arm64" if is_arm else "amd64")
    return None


def get_github_runner(platform: Platform) -> str:
    """Return the runner label for `platform`: amd64 Linux for `host` and for architectures that GitHub lacks."""
    labels_by_arch = _GITHUB_RUNNERS.get(platform.os, _GITHUB_RUNNERS["linux"])
    return labels_by_arch.get(platform.arch or "", labels_by_arch["amd64"])


def _find_name(patterns: dict[str, str], text: str) -> str | None:
    names = (
        name
        for name, pattern in patterns.items()
        if re.search(rf"(?<![a-z])({pattern})(?![a-z])", text.lower())
    )
    return next(names, None)


def detect_system(text: str) -> str | None:
    """Return linux, macos or windows if `text` contains a name of that system, else None."""
    return _find_name(_SYSTEM_PATTERNS, text)


def detect_architecture(text: str) -> str | None:
    """Return the architecture whose name occurs in `text`, or None."""
    return _find_name(_ARCHITECTURE_PATTERNS, text)
