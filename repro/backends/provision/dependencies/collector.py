"""Selects the extras, groups and files that make up a project's test environment."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from repro.backends.provision.dependencies.lock_files import find_lock_file, read_lock_file
from repro.backends.provision.dependencies.task_runners import read_runner_environment
from repro.backends.provision.dependencies.uv_settings import UvSettings
from repro.model.config import SuiteConfig
from repro.project.package_metadata import PackageMetadata
from repro.project.requirements import (
    LocalPackage,
    Requirements,
    RequirementsParser,
    parse_package_name,
    parse_requirement,
)
from repro.project.test_imports import find_imported_packages

_TEST_NAMES = ("test", "tests", "testing")
_DEVELOPMENT_NAMES = ("dev", "develop", "devel", "development")
_FILE_PATTERNS = [
    pattern
    for separator in "-_/"
    for pattern in (f"requirements{separator}{{}}.txt", f"{{}}{separator}requirements.txt")
]


class DependencyCollector:
    """Collects the requirements of `suite` for `python_version`, such as 3.11."""

    def __init__(self, suite: SuiteConfig, metadata: PackageMetadata, python_version: str) -> None:
        self._suite, self._root, self._metadata = suite, suite.root, metadata
        self._python_version = python_version
        self.uv_settings = UvSettings(metadata)
        self.lock_path = find_lock_file(self._root, self.uv_settings.workspace_root)
        self._parser = RequirementsParser(self._root)
        self._sources: list[str] = []
        self._selected_names: list[str] = []
        self._extras: list[str] = []
        self._is_declared = suite.requirements is None and not suite.setup

    def collect_requirements(self) -> Requirements:
        """Return the matrix's `requirements`, or else the project's declared requirements."""
        suite, metadata, parser = self._suite, self._metadata, self._parser
        if self._is_declared:
            self._add_declared_requirements()
        elif suite.requirements is not None:
            self._add_matrix_lines("requirements", suite.requirements)
            self._add_dynamic_extras(_TEST_NAMES)
        self._add_matrix_lines("extra-requirements", suite.extra_requirements)
        self._remove_contradicted_lines(suite.extra_requirements)
        if metadata.is_package:
            parser.add_local_package(self._root)
        is_complete = self._expand_local_packages() and self._is_declared
        essential_lines = set(parser.lines)
        if self._is_declared and self._add_imported_packages():
            is_complete = self._expand_local_packages()
        names = f" [{', '.join(dict.fromkeys(self._selected_names))}]" if self._selected_names else ""
        is_metadata_used = metadata.file_name and (metadata.is_package or metadata.dependencies or names)
        return Requirements(
            tuple(dict.fromkeys(parser.lines)),
            tuple(parser.constraints),
            self._merge_local_packages(),
            metadata.name,
            is_complete,
            metadata.python_requirement,
            (
                *([metadata.file_name + names] if is_metadata_used else []),
                *self._sources,
                *map(self._get_relative_name, parser.included_paths),
                *dict.fromkeys(package.path for package in parser.local_packages if package.path != "."),
            ),
            tuple(line for line in parser.lines if line not in essential_lines),
        )

    def _get_relative_name(self, path: Path) -> str:
        return Path(os.path.relpath(path, self._root)).as_posix()

    def _add_matrix_lines(self, key: str, lines: tuple[str, ...]) -> None:
        if lines:
            self._sources.append(f"the matrix's {key}")
            self._add_lines(lines, self._metadata)

    def _remove_contradicted_lines(self, preferred_lines: Sequence[str]) -> None:
        preferred_specifiers = {
            canonicalize_name(requirement.name): requirement.specifier
            for requirement in map(parse_requirement, preferred_lines)
            if requirement and not requirement.marker
        }

        def is_contradicted(line: str) -> bool:
            requirement = parse_requirement(line)
            specifier = requirement and preferred_specifiers.get(canonicalize_name(requirement.name))
            return bool(requirement and specifier and (specifier & requirement.specifier).is_unsatisfiable())

        self._parser.lines[:] = [
            line for line in self._parser.lines if line in preferred_lines or not is_contradicted(line)
        ]

    def _add_declared_requirements(self) -> None:
        metadata = self._metadata
        self._add_lines(metadata.dependencies, metadata)
        self._add_files(["requirements.txt"])
        if "project" not in metadata.pyproject:
            for path in self.uv_settings.members.values():
                self._parser.add_local_package(path)
        has_test_requirements = self._add_named_requirements(_TEST_NAMES)
        if runner := read_runner_environment(metadata, self._python_version):
            self._sources.append(runner.source)
            # A project may keep a runner's configuration that is older than its groups.
            earlier_lines = list(self._parser.lines)
            self._add_lines(runner.lines, metadata)
            self._remove_contradicted_lines(earlier_lines)
            self._add_extras(runner.extras)
            self._add_groups(runner.groups)
            has_test_requirements |= bool(runner.extras or runner.groups)
            # With a lock file, the runner's commands usually call the tool that installs the development group.
            has_test_requirements |= bool(runner.lines) and self.lock_path is None
        if not has_test_requirements:
            self._add_named_requirements(_DEVELOPMENT_NAMES)
            default_groups = metadata.get_tool_table("uv", "default-groups")
            self._add_groups(metadata.groups if default_groups == "all" else default_groups)

    def _add_named_requirements(self, names: tuple[str, ...]) -> bool:
        """Add the extras, groups and files called `names`, and return whether there were any."""
        quoted_names = [
            name for name in names if re.search(f"""["']{name}["']\\s*[:\\]]""", self._metadata.setup_script)
        ]
        self._add_extras(names)
        self._add_groups(names)
        has_files = self._add_files([pattern.format(name) for pattern in _FILE_PATTERNS for name in names])
        return bool(has_files or quoted_names or set(names) & set(self._selected_names))

    def _add_files(self, names: list[str]) -> bool:
        lines = [f"-r {name}" for name in names if (self._root / name).is_file()]
        self._add_lines(lines, self._metadata)
        return bool(lines)

    def _add_extras(self, names: Iterable[str]) -> None:
        canonical_names = [canonicalize_name(name) for name in names]
        self._add_dynamic_extras(canonical_names)
        for name in canonical_names:
            if name in self._metadata.extras:
                self._selected_names.append(name)
                self._extras.append(name)
                self._add_lines(self._metadata.extras[name], self._metadata)

    def _add_dynamic_extras(self, names: Iterable[str]) -> None:
        # The build backend resolves dynamic extras. An unknown extra causes only a warning.
        if self._metadata.is_package and not self._metadata.is_static("optional-dependencies"):
            self._parser.add_local_package(self._root, tuple(names))

    def _add_groups(self, names: Iterable[str]) -> None:
        for name in map(canonicalize_name, names):
            if name in self._metadata.groups:
                self._selected_names.append(name)
                self._add_lines(self._metadata.groups[name], self._metadata)

    def _add_lines(self, lines: Iterable[str], owner: PackageMetadata) -> None:
        """Add `lines`, which `owner` declares. A local package is never looked up in an index."""
        parser = self._parser
        paths = self.uv_settings.get_local_sources(owner)
        paths |= {package.name: package.directory for package in (owner, self._metadata) if package.name}
        start_index = len(parser.lines)
        parser.add_lines(list(lines), self._root)
        new_lines, parser.lines[start_index:] = parser.lines[start_index:], []
        for line in new_lines:
            requirement = parse_requirement(line)
            if requirement and (path := paths.get(canonicalize_name(requirement.name))):
                parser.add_local_package(path, tuple(sorted(requirement.extras)))
            else:
                parser.lines.append(line)

    def _expand_local_packages(self) -> bool:
        """Add the requirements of the local packages, recursively. Return whether all of them are static."""
        is_complete = True
        # The list grows during the iteration.
        for package in self._parser.local_packages:
            metadata = self._metadata if package.path == "." else PackageMetadata(self._root / package.path)
            if package.path != ".":
                self._add_lines(metadata.dependencies, metadata)
            for name in package.extras:
                self._add_lines(metadata.extras.get(canonicalize_name(name), ()), metadata)
            has_dynamic_extras = package.extras and not metadata.is_static("optional-dependencies")
            is_complete &= metadata.is_static("dependencies") and not has_dynamic_extras
        return is_complete

    def _merge_local_packages(self) -> tuple[LocalPackage, ...]:
        """Return one entry for each installable path, with the extras that only its build backend knows."""
        extras_by_path: dict[str, dict[str, None]] = {}
        for package in self._parser.local_packages:
            is_root = package.path == "."
            if not is_root or self._metadata.is_package:
                is_expanded = is_root and self._metadata.is_static("optional-dependencies")
                extras_by_path.setdefault(package.path, {}).update(
                    dict.fromkeys(() if is_expanded else package.extras)
                )
        return tuple(LocalPackage(path, tuple(extras)) for path, extras in extras_by_path.items())

    def _add_imported_packages(self) -> bool:
        """Add the packages of other extras, groups and members that the tests import. Return whether there were any."""
        metadata, members = self._metadata, self.uv_settings.members
        selected_packages = {metadata.name, None, *map(parse_package_name, self._parser.lines)}
        candidates: dict[str, tuple[str, list[str]]] = {}
        for group_name, lines in (*metadata.groups.items(), *metadata.extras.items()):
            for line in lines:
                if (name := parse_package_name(line)) and name not in selected_packages:
                    first_group_name, package_lines = candidates.setdefault(name, (group_name, []))
                    package_lines += [line] if first_group_name == group_name else []
        names = {*candidates, *members} - {metadata.name or ""}
        imported_names = sorted(find_imported_packages(self._root, names)) if names else []
        for name in imported_names:
            if name in members:
                self._parser.add_local_package(members[name])
            else:
                self._selected_names.append(f"{name} of {candidates[name][0]}")
                self._add_lines(candidates[name][1], metadata)
        return bool(imported_names)

    def apply_lock_file(self, requirements: Requirements) -> Requirements:
        """Return `requirements` at the lock file's versions, except for those that a requirement now excludes."""
        if self.lock_path is None:
            return requirements
        locked_packages = read_lock_file(self.lock_path, self._root, self._extras)
        pins_by_name: dict[str | None, list[str]] = {}
        for line in locked_packages.lines:
            pins_by_name.setdefault(parse_package_name(line), []).append(line)
        lines, outdated_names = [], []
        for line in requirements.lines:
            name = parse_package_name(line)
            if name and name in pins_by_name:
                if _is_excluded(pins_by_name[name], line):
                    del pins_by_name[name]
                    outdated_names.append(name)
                elif any(" @ " in pin for pin in pins_by_name[name]):
                    # The pin has the URL's commit.
                    line = re.sub(r"\s*@\s*\S+", "", line, count=1)
            lines.append(line)
        pins = tuple(pin for name, package_pins in pins_by_name.items() if name for pin in package_pins)
        exceptions = f" (except {', '.join(outdated_names)})" if outdated_names else ""
        return replace(
            requirements,
            lines=(*lines, *(pins if locked_packages.is_installed_whole else ())),
            constraints=(*requirements.constraints, *pins),
            sources=(*requirements.sources, self._get_relative_name(self.lock_path) + exceptions),
        )


def _is_excluded(pins: list[str], line: str) -> bool:
    """Return whether the unconditional requirement `line` allows none of the versions in `pins`."""
    requirement = parse_requirement(line)
    versions = [match[1] for pin in pins if (match := re.search(r"^[^;@]*==\s*([^\s;]+)", pin))]
    if requirement is None or requirement.marker or not versions:
        return False
    return not any(requirement.specifier.contains(version, prereleases=True) for version in versions)
