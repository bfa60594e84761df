"""Requirements in pip's syntax, and the files that contain them."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from repro.errors import UsageError

_INCLUDE_LINE = re.compile(r"(-r|--requirement|-c|--constraint)[ =]*(.+)")
# A path or a file URL, as in `-e .[test]`, `../library` or `name[extra] @ file:///library ; marker`.
_LOCAL_LINE = re.compile(
    r"(?:(?:-e|--editable)[ =]*)?(?:[\w.-]+(?:\[(?P<name_extras>[^\]]*)\])? *@ *)?"
    r"(?:(?P<url>file:[^\s#\[]*)|(?P<path>(?:\.|/|[A-Za-z]:[\\/]|[\w-]+/)[^#\[;]*?))"
    r"(?:#[^\s\[]*)?(?:\[(?P<extras>[^\]]*)\])?\s*(?:;.*)?"
)


@dataclass(frozen=True)
class LocalPackage:
    """A package that is installed from the directory or archive `path`, which is relative to the project's root."""

    path: str
    extras: tuple[str, ...] = ()

    @property
    def is_external(self) -> bool:
        """Whether `path` is outside the project's root."""
        return self.path.partition("/")[0] == ".."


@dataclass(frozen=True)
class Requirements:
    """A project's requirements, as lines in pip's syntax."""

    lines: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    # The project itself, and the workspace members and paths that it depends on.
    local_packages: tuple[LocalPackage, ...] = ()
    # The project's own distribution name.
    project_name: str | None = None
    # Whether `lines` contains all dependencies of `local_packages`.
    is_complete: bool = True
    # The Python versions that the project supports, such as ">=3.12".
    python: str = ""
    # Descriptions of the files that the requirements came from, such as "pyproject.toml [test]".
    sources: tuple[str, ...] = ()
    # Those of `lines` that only some test modules need. They are omitted if they cannot be installed.
    optional_lines: tuple[str, ...] = ()


def describe_sources(requirements: Requirements) -> str:
    """Return a phrase that names the files from which `requirements` came."""
    sources = ", ".join(requirements.sources)
    return f"packages from {sources}" if sources else "no declared packages"


def parse_requirement(line: str) -> Requirement | None:
    """Return the requirement in `line`, or None if `line` is an option, a path or invalid."""
    try:
        return Requirement(line)
    except InvalidRequirement:
        return None


def parse_package_name(line: str) -> str | None:
    """Return the canonical package name in `line`, or None if `line` is not a valid requirement."""
    requirement = parse_requirement(line)
    return canonicalize_name(requirement.name) if requirement else None


def is_requirement_unmet(line: str, installed_versions: dict[str, str], python_version: str) -> bool:
    """Return whether the requirement `line` applies to `python_version`, and `installed_versions` does not satisfy it."""
    requirement = parse_requirement(line)
    marker_values = {
        "python_version": python_version.rpartition(".")[0],
        "python_full_version": python_version,
    }
    if requirement is None or (requirement.marker and not requirement.marker.evaluate(marker_values)):
        return False
    version = installed_versions.get(canonicalize_name(requirement.name))
    return version is None or not requirement.specifier.contains(version, prereleases=True)


def format_dependency_remedy(is_host: bool, is_system_dependency: bool = False) -> str:
    """Return the instructions for adding a missing dependency to a host row if `is_host`, else a container row."""
    if is_system_dependency:
        if is_host:
            return "Install it on this machine, or use a container row and add its package under `system-packages:` in repro.yaml."
        return "Add the package that provides it under `system-packages:` in repro.yaml."
    host_remedy = ", or pass --python with an environment that has it" if is_host else ""
    return f"Add the Python package under `extra-requirements:` in repro.yaml{host_remedy}."


def read_text(path: Path) -> str:
    """Return the content of the declaration file at `path`, or raise UsageError."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"cannot read {path} as UTF-8 text: {error}") from error


def _read_lines(path: Path) -> list[str]:
    text = read_text(path)
    if match := re.search(r"(?m)^[ \t]*[<>=|].*", text.replace("\\\n", "")):
        raise UsageError(f"{path}: {match[0].strip()!r} is not a requirement")
    return text.replace("\\\n", " ").splitlines()


class RequirementsParser:
    """Flattens requirements files, so that only their content determines when an image is rebuilt."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.included_paths: list[Path] = []
        self.lines: list[str] = []
        self.constraints: list[str] = []
        self.local_packages: list[LocalPackage] = []

    def add_lines(self, lines: list[str], directory: Path, is_constraints_file: bool = False) -> None:
        """Add the `lines` of a file in `directory`, following its includes."""
        for raw_line in lines:
            # If one line has a hash, pip requires hashes on all lines.
            line = re.sub(r"(^|\s)(#.*|--hash[ =]\S+|--require-hashes)", "", raw_line).strip()
            if (include_match := _INCLUDE_LINE.fullmatch(line)) and "://" not in line:
                path = (directory / include_match[2]).resolve()
                if path not in self.included_paths:
                    self.included_paths.append(path)
                    is_constraints = is_constraints_file or include_match[1] in ("-c", "--constraint")
                    self.add_lines(_read_lines(path), path.parent, is_constraints)
            elif local_match := _LOCAL_LINE.fullmatch(line):
                if not is_constraints_file:
                    self._add_local_line(local_match)
            elif line:
                # uv installs only a local directory as editable.
                line = re.sub(r"^(-e|--editable)[ =]*", "", line)
                (self.constraints if is_constraints_file else self.lines).append(line)

    def _add_local_line(self, match: re.Match[str]) -> None:
        path = match["path"]
        if match["url"]:
            from urllib.request import url2pathname

            path = url2pathname(match["url"].removeprefix("file:"))
        extras = re.findall(r"[\w.-]+", match["extras"] or match["name_extras"] or "")
        self.add_local_package(self._root / path, tuple(extras))

    def add_local_package(self, path: Path, extras: tuple[str, ...] = ()) -> None:
        """Add the package at the absolute `path`."""
        package = LocalPackage(Path(os.path.relpath(path, self._root)).as_posix(), extras)
        if package not in self.local_packages:
            self.local_packages.append(package)
