"""Reads the static metadata of one Python package, without running its code."""

import configparser
import re
import tomllib
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement
from packaging.utils import canonicalize_name

from repro.errors import UsageError
from repro.project.pyproject_types import validate_pyproject
from repro.project.requirements import parse_package_name, read_text


def read_toml(path: Path) -> dict[str, Any]:
    """Return the TOML document at `path`, which is empty if there is no such file."""
    try:
        return tomllib.loads(read_text(path)) if path.is_file() else {}
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path}: {error}") from error


def get_table(table: Any, *keys: str) -> Any:
    """Return the value at the path `keys` in `table`, or an empty table."""
    for key in keys:
        table = table.get(key, {}) if isinstance(table, dict) else {}
    return table


class PackageMetadata:
    """The contents of pyproject.toml, setup.cfg and Pipfile in `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.pyproject = read_toml(directory / "pyproject.toml")
        validate_pyproject(self.pyproject, directory / "pyproject.toml")
        self._pipfile = read_toml(directory / "Pipfile")
        self._setup_config = configparser.ConfigParser(interpolation=None, strict=False)
        try:
            if (path := directory / "setup.cfg").is_file():
                self._setup_config.read_string(read_text(path))
        except configparser.Error as error:
            raise UsageError(f"{path}: {error}") from error
        self._project = self.pyproject.get("project", {})
        self._poetry = self.get_tool_table("poetry")
        self.name = parse_package_name(
            self._project.get("name")
            or self._poetry.get("name")
            or self._setup_config.get("metadata", "name", fallback="")
        )

    def get_tool_table(self, *keys: str) -> Any:
        """Return the value at the path `keys` below `[tool]`, or an empty table."""
        return get_table(self.pyproject, "tool", *keys)

    @property
    def is_package(self) -> bool:
        """Whether the directory is installed, as opposed to an application that only has dependencies."""
        switches = (
            self._poetry.get("package-mode"),
            self.get_tool_table("uv", "package"),
            self.get_tool_table("pdm", "distribution"),
        )
        if any(switch is False for switch in switches):
            return False
        has_metadata = bool(self._project or self._poetry or self._setup_config.has_section("metadata"))
        is_buildable = (
            "build-system" in self.pyproject or (self.directory / "src").is_dir() or True in switches
        )
        return (self.directory / "setup.py").is_file() or (has_metadata and is_buildable)

    def is_static(self, key: str) -> bool:
        """Return whether the `[project]` key `key` is known without asking the build backend."""
        return bool(self._poetry.get("dependencies")) or (
            bool(self._project) and key not in self._project.get("dynamic", ())
        )

    @property
    def file_name(self) -> str:
        """The name of the file that declares the package's dependencies."""
        if self._project or self._poetry:
            return "pyproject.toml"
        if self._setup_config.has_section("options"):
            return "setup.cfg"
        names = ("setup.py", "Pipfile", "pyproject.toml")
        return next((name for name in names if (self.directory / name).is_file()), "")

    @property
    def python_requirement(self) -> str:
        """`requires-python`, or its equivalent for Poetry and setuptools. The default is empty."""
        if requirement := self._project.get("requires-python"):
            return str(requirement)
        if constraint := get_table(self._poetry, "dependencies", "python"):
            from repro.project.poetry import convert_python_constraint

            return convert_python_constraint(constraint)
        match = re.search(r"""python_requires\s*=\s*["']([^"']+)["']""", self.setup_script)
        return self._setup_config.get("options", "python_requires", fallback=match[1] if match else "")

    @cached_property
    def setup_script(self) -> str:
        """The text of setup.py, which is empty if there is none."""
        path = self.directory / "setup.py"
        return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""

    @property
    def _build_text(self) -> str:
        """The declarations that name the package's build tools."""
        return f"{self.pyproject.get('build-system')} {self.get_tool_table('setuptools')} {self.setup_script}"

    @property
    def needs_rust(self) -> bool:
        """Whether the package's build compiles Rust."""
        return bool(re.search(r"maturin|setuptools.rust", self._build_text))

    @property
    def compiles_extensions(self) -> bool:
        """Whether the package's build uses a C compiler. Without one, an optional extension is silently omitted."""
        pattern = r"(?i)ext.modules|cffi_modules|cython|mesonpy|scikit.build|pybind11|nanobind"
        return self.needs_rust or bool(re.search(pattern, self._build_text))

    @cached_property
    def dependencies(self) -> list[str]:
        """The runtime requirements."""
        return [
            *self._project.get("dependencies", ()),
            *self._get_config_lines("options", "install_requires"),
            *self._convert_table(self._poetry.get("dependencies", {}), is_optional=False),
            *self._convert_table(self._pipfile.get("packages", {})),
        ]

    @cached_property
    def extras(self) -> dict[str, list[str]]:
        """The requirements of each extra, by canonical name."""
        section = "options.extras_require"
        names = self._setup_config.options(section) if self._setup_config.has_section(section) else ()
        extras = {name: self._get_config_lines(section, name) for name in names}
        optional_lines = self._convert_table(self._poetry.get("dependencies", {}), is_optional=True)
        for name, packages in self._poetry.get("extras", {}).items():
            package_names = set(map(parse_package_name, packages))
            extras[name] = [line for line in optional_lines if parse_package_name(line) in package_names]
        extras |= self._project.get("optional-dependencies", {})
        return {canonicalize_name(name): lines for name, lines in extras.items()}

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """The requirements of each dependency group, in the standard form or in that of a tool, by canonical name."""
        pdm_prefix = f"{self.directory.as_uri()}/"
        entries: list[tuple[str, Any]] = [
            *self._resolve_standard_groups().items(),
            *(
                (name, self._convert_table(group.get("dependencies", {})))
                for name, group in self._poetry.get("group", {}).items()
            ),
            *self.get_tool_table("pdm", "dev-dependencies").items(),
            ("dev", self.get_tool_table("uv", "dev-dependencies")),
            ("dev", self._convert_table(self._poetry.get("dev-dependencies", {}))),
            ("dev", self._convert_table(self._pipfile.get("dev-packages", {}))),
        ]
        groups: dict[str, list[str]] = {}
        for name, lines in entries:
            if lines:
                groups.setdefault(canonicalize_name(name), []).extend(
                    line.replace("file:///${PROJECT_ROOT}/", pdm_prefix) for line in lines
                )
        return groups

    def _resolve_standard_groups(self) -> dict[str, tuple[str, ...]]:
        if not (table := self.pyproject.get("dependency-groups")):
            return {}
        from packaging.dependency_groups import resolve_dependency_groups

        # PDM also allows editable entries, which the standard does not.
        editable_lines = {
            name: [entry for entry in entries if str(entry).startswith("-e ")]
            for name, entries in table.items()
        }
        standard_table = {
            name: [entry for entry in entries if entry not in editable_lines[name]]
            for name, entries in table.items()
        }
        try:
            return {
                name: (*resolve_dependency_groups(standard_table, name), *editable_lines[name])
                for name in table
            }
        except (ExceptionGroup, InvalidRequirement) as error:
            path = self.directory / "pyproject.toml"
            reason = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            raise UsageError(f"{path}: invalid [dependency-groups]: {reason}") from error

    def _get_config_lines(self, section: str, key: str) -> list[str]:
        value = self._setup_config.get(section, key, fallback="")
        return [] if value.startswith("file:") or "%(" in value else value.strip().splitlines()

    def _convert_table(self, table: dict[str, Any], is_optional: bool | None = None) -> list[str]:
        if not table:
            return []
        from repro.project.poetry import convert_dependencies

        return convert_dependencies(table, self.directory, is_optional)
