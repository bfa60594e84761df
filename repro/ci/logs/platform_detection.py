"""Detects from a log which platform its job ran on, and which packages it installed."""

import re
from functools import partial

from packaging.utils import canonicalize_name

from repro.ci.logs.scanner import LogScanner
from repro.model.ci_runners import detect_architecture, detect_system, parse_runner_label
from repro.model.platform import DISTRIBUTIONS, Platform

_MAX_PACKAGES = 5000
_PACKAGE, _VERSION = r"(?P<name>[A-Za-z0-9_][\w.-]*)", r"(?P<version>\d[\w.!+]*)"
# Patterns that identify a system or an architecture, the most reliable first. Output from the tests' processes
# precedes the CI runner's, because the tests may be in a container or on another machine.
_PLATFORM_PATTERNS = {
    "pytest": r"^platform (linux|darwin|win32) -- ",
    "helix": r"(?:[Qq]ueue\W+|from job .*\()((?i:windows|osx|ubuntu|debian|alpine)\.\d[\w.]*)",
    "dotnet --info": r"(?:OS Name|OS Platform|RID|Architecture): +(\S+)",
    "sanitizer": r"\(\S+:(x86_64|arm64)h?\+0x",
    "wheel": r"\b((?:manylinux|musllinux)\w+|macosx_\d+_\d+_(?:arm64|x86_64)|win_(?:amd64|arm64))\.whl",
    "image": r"^Image: (\S+)",
    "tool cache": r"(?i)hostedtoolcache[/\\](?:windows[/\\])?\w+[/\\][\d.]+[/\\](x64|x86|arm64)",
    "label": r"\b((?:macos|ubuntu|windows)-(?:latest|\d[\d.]*\d)(?:-[a-z0-9]+)?)\b",
    # Paths in stack traces, which do not name the system.
    "windows": r"(?:^|[\s\"'(])[C-Z]:\\\w|\bntdll!",
    "macos": r"/Users/\w|\.dylib\b",
    "linux": r"/home/(?:runner|vsts|helixbot)|/__w/|-linux-gnu\b",
}


class LogPlatformParser:
    """Collects the platform, the Python version and the package versions of a log."""

    def __init__(self, scanner: LogScanner) -> None:
        self.python: str | None = None
        self.packages: dict[str, str] = {}
        # The conda packages that are not Python packages.
        self.non_python_packages: set[str] = set()
        # Whether the log has an installer's output, as opposed to only a list of packages.
        self.has_installer_output = False
        self._scanner = scanner
        self._platform_hints: dict[str, str] = {}
        add_handler = scanner.add_handler
        for kind, pattern in _PLATFORM_PATTERNS.items():
            add_handler(pattern, partial(self._handle_platform_hint, kind))
        add_handler(
            r"^platform \w+ -- Python (\d+\.\d+\.\d+)", lambda match: setattr(self, "python", match[1])
        )
        add_handler(
            r"(?:set up CPython \(|Using C?Python )(\d+\.\d+\.\d+)",
            lambda match: setattr(self, "python", self.python or match[1]),
        )
        add_handler(r"^\s*Successfully installed (.+)", self._handle_pip_summary)
        add_handler(
            rf"^Requirement already satisfied: {_PACKAGE}.* \({_VERSION}\)$", self._handle_installed_package
        )
        add_handler(rf"^ [+~] {_PACKAGE}=={_VERSION}", self._handle_installed_package)
        add_handler(rf"^ +\+ {_PACKAGE} +{_VERSION} +(?P<build>\w+) +\S", self._handle_installed_package)
        add_handler(rf"^ +{_PACKAGE} +\S+::\S+-{_VERSION}-(?P<build>\w+)$", self._handle_installed_package)
        add_handler(rf"^{_PACKAGE}=={_VERSION}$", self._handle_listed_package)
        add_handler(r"^(#? *Name +Version +Build|Package +Version)", self._handle_package_table)

    def _handle_platform_hint(self, kind: str, match: re.Match[str]) -> None:
        hint = match[1] if match.groups() else kind
        # `dotnet --info` has one line for the system and another for the architecture.
        if self._platform_hints.setdefault(kind, hint) != hint and kind == "dotnet --info":
            self._platform_hints[kind] = f"{self._platform_hints[kind]} {hint}"[:200]

    def _handle_pip_summary(self, match: re.Match[str]) -> None:
        self.has_installer_output = True
        for name, _, version in (distribution.rpartition("-") for distribution in match[1].split()):
            if name and version[:1].isdigit():
                self._add_package(name, version)

    def _handle_installed_package(self, match: re.Match[str]) -> None:
        self.has_installer_output = True
        self._handle_listed_package(match)

    def _handle_listed_package(self, match: re.Match[str]) -> None:
        self._add_package(match["name"], match["version"], match.groupdict().get("build"))

    def _handle_package_table(self, match: re.Match[str]) -> None:
        row_pattern = re.compile(
            rf" *{_PACKAGE} +{_VERSION}" + (r" +(?P<build>\w+)" if "Build" in match[1] else "( |$)")
        )

        def consume_line(line: str) -> bool:
            if row_match := row_pattern.match(line):
                self._handle_listed_package(row_match)
            return bool(row_match) or line.strip()[:1] in ("-", "─")

        self._scanner.set_consumer("packages", consume_line)

    def _add_package(self, raw_name: str, version: str, build: str | None = None) -> None:
        name = canonicalize_name(raw_name)
        if name == "python":
            self.python = self.python or version
        elif len(self.packages) < _MAX_PACKAGES or name in self.packages:
            self.packages[name] = version
            if build and "py" not in build:
                self.non_python_packages.add(name)
            else:
                self.non_python_packages.discard(name)

    def detect_platform(self) -> tuple[str | None, str | None]:
        """Return the system and the architecture. Either is None if the log does not show it."""
        system = arch = None
        for kind, hint in (
            (kind, self._platform_hints[kind]) for kind in _PLATFORM_PATTERNS if kind in self._platform_hints
        ):
            # The image name of an Intel Mac has no architecture suffix, whichever label was requested.
            runner_platform = parse_runner_label(hint, is_azure=kind == "image")
            hinted_system = (
                runner_platform.os
                if runner_platform
                else _parse_helix_distribution(hint) or detect_system(hint)
            )
            if system is None or (system == "linux" and hinted_system and Platform(hinted_system).is_linux):
                system = hinted_system or system
            if not hinted_system or detect_system(hinted_system) == detect_system(system or ""):
                arch = arch or (
                    runner_platform.arch
                    if runner_platform
                    else detect_architecture(hint.replace("armarch", "arm64"))
                )
        return system, arch


def _parse_helix_distribution(hint: str) -> str | None:
    """Return the distribution of a Helix queue such as Ubuntu.2204.Amd64.Open, or None."""
    match = re.match(r"([a-z]+)\.(\d\d)(\d\d)?\.", hint.lower())
    return (
        f"{match[1]}-{'.'.join(filter(None, match.groups()[1:]))}"
        if match and match[1] in DISTRIBUTIONS
        else None
    )
