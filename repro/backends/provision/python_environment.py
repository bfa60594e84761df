"""Resolves a leg's Python environment: the project's dependencies, at the versions that its conditions select."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from repro.backends.provision.conda import CondaRequest
from repro.backends.provision.dependencies.collector import DependencyCollector
from repro.backends.provision.recipes import add_recipe_requirements, load_recipe
from repro.model.conditions import Conditions
from repro.model.config import SuiteConfig
from repro.model.versions import get_pinned_packages
from repro.project.environment_files import EnvironmentFile, read_environment_file
from repro.project.package_metadata import PackageMetadata, get_table
from repro.project.python_versions import is_python_supported, select_python_version
from repro.project.requirements import LocalPackage, Requirements, RequirementsParser, parse_package_name

_ARCHIVE_SUFFIXES = (".whl", ".tar.gz", ".zip")


@dataclass(frozen=True)
class PythonEnvironment:
    """The interpreter and packages to install."""

    requirements: Requirements
    # Set if the interpreter, and possibly other packages, come from conda.
    conda_request: CondaRequest | None = None
    # The environment variables for uv during installation.
    variables: tuple[tuple[str, str], ...] = ()
    # A pyproject.toml with the project's indexes, sources and overrides, or an empty string.
    uv_settings: str = ""
    # The options of `uv pip install` for the local packages.
    local_options: tuple[str, ...] = ()
    # Whether building the local packages needs a C compiler, and whether it needs Rust.
    compiles_extensions: bool = False
    needs_rust: bool = False

    def get_files(self, additional_lines: tuple[str, ...]) -> dict[str, str]:
        """Return the contents, by name, of the files that the methods below expect in their `directory`."""
        lines, optional_lines = self.requirements.lines, self.requirements.optional_lines
        return {
            "requirements.txt": "\n".join(
                [*additional_lines, *(line for line in lines if line not in optional_lines)]
            ),
            "optional.txt": "\n".join(line for line in lines if line in optional_lines),
            "constraints.txt": "\n".join(self.requirements.constraints),
            "pyproject.toml": self.uv_settings,
        }

    def get_package_argument_lists(self, directory: str) -> list[list[str]]:
        """Return the arguments of `uv pip install` that install the dependencies. Each list is a fallback for the previous one."""
        arguments = [*_get_common_arguments(directory), "-r", f"{directory}/requirements.txt"]
        arguments += ["-r", f"{directory}/pyproject.toml"] if self.uv_settings else []
        if self.requirements.optional_lines:
            return [[*arguments, "-r", f"{directory}/optional.txt"], arguments]
        return [arguments]

    def get_local_arguments(self, directory: str, get_path: Callable[[LocalPackage], str]) -> list[str]:
        """Return the arguments of `uv pip install` that install the local packages, directories as editable."""
        arguments = [*_get_common_arguments(directory), "--no-sources", *self.local_options]
        for package in self.requirements.local_packages:
            extras = f"[{','.join(package.extras)}]" if package.extras else ""
            path = get_path(package)
            path = path if path.startswith((".", "/")) else f"./{path}"
            arguments += [path + extras] if path.endswith(_ARCHIVE_SUFFIXES) else ["-e", path + extras]
        return arguments


def _get_common_arguments(directory: str) -> list[str]:
    # --project makes uv read the settings in `directory`, and not the checkout's, which may require another uv.
    return ["--project", directory, "-c", f"{directory}/constraints.txt"]


def resolve_python_environment(
    suite: SuiteConfig, conditions: Conditions, default_python: str | None, tests: tuple[str, ...] = ()
) -> PythonEnvironment:
    """Return the environment for `conditions`.

    `default_python`, such as 3.11 or 3.11.7, is available without conda. If it is None, the interpreter is
    unknown, and only a condition replaces it.
    """
    pins, metadata = get_pinned_packages(conditions), PackageMetadata(suite.root)
    known_python = default_python or "{}.{}".format(*sys.version_info)
    expected_python = (
        conditions.get("python")
        or _select_other_python(metadata.python_requirement, known_python)
        or known_python
    )
    collector = DependencyCollector(suite, metadata, ".".join(expected_python.split(".")[:2]))
    requirements, environment_file = collector.collect_requirements(), EnvironmentFile()
    is_declared = suite.requirements is None and not suite.setup and "environment" not in conditions
    is_locked = is_declared and collector.lock_path is not None and not pins and "as-of" not in conditions
    if is_locked:
        requirements = collector.apply_lock_file(requirements)
    requirements = add_recipe_requirements(requirements, suite, tests)
    if "environment" in conditions:
        environment_file = read_environment_file(suite.root / conditions["environment"])
        requirements = _apply_environment_file(
            requirements, environment_file, suite.root, conditions["environment"]
        )
    if requirements.project_name in pins:
        requirements = replace(requirements, local_packages=())
    recipe = load_recipe(suite)
    # A recipe's default release may be another distribution of the same package.
    replaced_names = {*pins, *([recipe.release] if recipe and recipe.package in pins else [])}

    def apply_pins(lines: tuple[str, ...]) -> tuple[str, ...]:
        unpinned_lines = (line for line in lines if parse_package_name(line) not in replaced_names)
        return (*unpinned_lines, *(f"{name}=={version}" for name, version in pins.items()))

    # The project's own metadata may exclude a version that a condition requests, or name a locked URL's branch.
    has_other_versions = (
        pins or "environment" in conditions or any("@" in line for line in requirements.constraints)
    )
    local_options: tuple[str, ...] = ("--no-deps",) if requirements.is_complete and has_other_versions else ()
    build_lines: tuple[str, ...] = ()
    build_system = get_table(metadata.pyproject, "build-system")
    if requirements.local_packages and metadata.name and build_system.get("build-backend") == "mesonpy":
        # An editable install by meson-python runs its build tools again on import.
        build_lines = (*build_system.get("requires", ()), "ninja")
        local_options += ("--no-build-isolation-package", metadata.name)
    lines = apply_pins((*requirements.lines, *build_lines))
    python_version = conditions.get("python")
    if default_python and not environment_file.conda_specs:
        if python_version is None:
            python_version = _select_other_python(requirements.python, default_python)
        elif f"{default_python}.".startswith(f"{python_version}."):
            python_version = None
    as_of = conditions.get("as-of")
    local_metadata = [PackageMetadata(suite.root / package.path) for package in requirements.local_packages]
    return PythonEnvironment(
        replace(requirements, lines=lines, constraints=apply_pins(requirements.constraints)),
        _create_conda_request(environment_file, conditions, python_version),
        (("UV_EXCLUDE_NEWER", f"{as_of}T23:59:59Z"),) if as_of else (),
        collector.uv_settings.format_pyproject(lines, replaced_names, is_locked),
        local_options,
        any(package.compiles_extensions for package in local_metadata),
        any(package.needs_rust for package in local_metadata),
    )


def _select_other_python(requirement: str, default_python: str) -> str | None:
    """Return the version to install if `requirement` does not allow `default_python`, or else None."""
    if is_python_supported(requirement, default_python):
        return None
    return select_python_version(requirement, default_python)


def _apply_environment_file(
    requirements: Requirements, environment_file: EnvironmentFile, root: Path, name: str
) -> Requirements:
    parser = RequirementsParser(root)
    parser.add_lines(list(environment_file.lines), (root / name).parent)
    if environment_file.is_constraints_only:
        return replace(requirements, constraints=tuple(parser.lines), sources=(*requirements.sources, name))
    return replace(
        requirements,
        lines=tuple(dict.fromkeys(parser.lines)),
        constraints=tuple(parser.constraints),
        local_packages=requirements.local_packages or tuple(parser.local_packages),
        is_complete=True,
        sources=(name,),
    )


def _create_conda_request(
    environment_file: EnvironmentFile, conditions: Conditions, python_version: str | None
) -> CondaRequest | None:
    if not environment_file.conda_specs and python_version is None:
        return None
    replaced_names = {*get_pinned_packages(conditions), *(["python"] if python_version else [])}
    unpinned_specs = [
        spec
        for spec in environment_file.conda_specs
        if parse_package_name(spec.partition("=")[0].rstrip("<>!~ ")) not in replaced_names
    ]
    specs = (*unpinned_specs, f"python={python_version}" if python_version else "python", "pip")
    return CondaRequest(
        specs, environment_file.channels, conditions.get("as-of") if environment_file.conda_specs else None
    )
