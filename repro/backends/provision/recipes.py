"""The recipes in `containers/`, each of which describes how to build one project."""

import fnmatch
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from repro.model.config import WHOLE_SUITE, SuiteConfig
from repro.project.checkouts import detect_checkout
from repro.project.package_metadata import PackageMetadata
from repro.project.requirements import Requirements, RequirementsParser, parse_package_name
from repro.project.test_paths import find_test_path
from repro.resources import RECIPES_DIRECTORY


@dataclass(frozen=True)
class TestDependency:
    """The packages that a Python test needs if it uses a name that matches a glob in `names`."""

    names: tuple[str, ...]
    requirements: tuple[str, ...]
    system_packages: tuple[str, ...] = ()


@dataclass(frozen=True)
class Submodule:
    """A submodule that the build needs."""

    path: str
    # The submodule is needed only if this regex matches CMakeLists.txt, and `system_option` is not a build option.
    required_if: str = ""
    system_option: str = ""
    # The system packages that replace a submodule that is not needed.
    system_packages: tuple[str, ...] = ()


@dataclass(frozen=True)
class Recipe:
    """The fields of a `recipe.toml`, as documented in docs/recipes.md."""

    name: str
    # The directory of the user's project that has the build file, or None if the project is not a checkout.
    source_directory: str | None
    package: str
    release: str
    release_requirements: tuple[str, ...] = ()
    uses_dotnet: bool = False
    compiler: str = "gcc"
    checkout_packages: tuple[str, ...] = ()
    default_requirements: tuple[str, ...] = ()
    excluded_requirements: tuple[str, ...] = ()
    test_program: str = ""
    test_sources: tuple[str, ...] = ()
    build_outputs: tuple[str, ...] = ()
    submodules: tuple[Submodule, ...] = ()
    test_dependencies: tuple[TestDependency, ...] = ()

    @property
    def is_checkout(self) -> bool:
        """Whether the user's project is a source tree of the recipe's project."""
        return self.source_directory is not None

    def read_script(self, name: str) -> str | None:
        """Return the content of the recipe's script `name`, or None if there is none."""
        path = RECIPES_DIRECTORY / self.name / name
        return path.read_text() if path.is_file() else None


def _to_fields(table: dict[str, Any]) -> dict[str, Any]:
    return {
        key.replace("-", "_"): tuple(value) if isinstance(value, list) else value
        for key, value in table.items()
    }


def load_recipe(suite: SuiteConfig) -> Recipe | None:
    """Return the recipe that `suite` selects, or None."""
    if suite.recipe is None:
        return None
    fields = _to_fields(tomllib.loads((RECIPES_DIRECTORY / suite.recipe / "recipe.toml").read_text()))
    for name, entry_class in (("submodules", Submodule), ("test_dependencies", TestDependency)):
        fields[name] = tuple(entry_class(**_to_fields(table)) for table in fields.get(name, ()))
    checkout = detect_checkout(suite.root)
    source_directory = checkout.source_directory if checkout and checkout.recipe == suite.recipe else None
    return Recipe(suite.recipe, source_directory, **fields)


def get_package_directory(root: Path) -> Path:
    """Return the directory of the checkout at `root` that contains the Python package and its metadata."""
    return root / "python-package" if (root / "python-package").is_dir() else root


def find_test_dependencies(
    recipe: Recipe, suite: SuiteConfig, tests: tuple[str, ...]
) -> list[TestDependency]:
    """Return the test dependencies of `recipe` that the Python files of `tests` use."""
    from repro.project.referenced_names import find_referenced_names

    import_roots = (get_package_directory(suite.root), suite.root)
    names = find_referenced_names(_find_test_files(suite, tests), suite.root, import_roots)
    return [
        dependency
        for dependency in recipe.test_dependencies
        if any(fnmatch.filter(names, pattern) for pattern in dependency.names)
    ]


def _find_test_files(suite: SuiteConfig, tests: tuple[str, ...]) -> set[Path]:
    """Return the Python files that `tests`, and the arguments of the suite's command, may select."""
    from repro.project.files import list_files

    def list_test_files(directory: Path) -> list[Path]:
        return [directory / path for path in list_files(directory) if Path(path).match("*test_*.py")]

    arguments = [argument.strip("'\"") for argument in (suite.command or "").split()]
    files: set[Path] = set()
    for selector in (*(test for test in tests if test != suite.command), *arguments):
        path = (
            suite.local_directory
            if selector == WHOLE_SUITE
            else find_test_path(selector, suite.local_directory)
        )
        if path is None:
            # A bare function name, or a JUnit name such as tests.python.test_x.TestX.test_y.
            name = selector.partition("[")[0].replace("::", ".").rpartition(".")[2]
            if name.startswith("test_"):
                files.update(
                    file
                    for file in list_test_files(suite.local_directory)
                    if file.stem == name or f"def {name}(".encode() in file.read_bytes()
                )
        elif path.is_dir():
            files.update(list_test_files(path))
        elif path.suffix == ".py":
            files.add(path)
    if suite.runs_sibling_tests:
        files.update(*map(list_test_files, {file.parent for file in files}))
    return files


def add_recipe_requirements(
    requirements: Requirements, suite: SuiteConfig, tests: tuple[str, ...]
) -> Requirements:
    """Return `requirements` with the packages that the suite's recipe needs for `tests`."""
    recipe = load_recipe(suite)
    if recipe is None:
        return requirements
    if not recipe.is_checkout:
        is_declared = recipe.package in map(parse_package_name, requirements.lines)
        release_lines = (*recipe.release_requirements, *(() if is_declared else (recipe.release,)))
        return replace(
            requirements,
            lines=(*requirements.lines, *release_lines),
            sources=(*requirements.sources, f"the {recipe.name} recipe"),
        )
    # The recipe builds the project, so the project's own packaging is not used.
    parser = RequirementsParser(suite.root)
    parser.add_lines([*(suite.requirements or ()), *suite.extra_requirements], suite.root)
    matrix_requirements = Requirements(
        tuple(parser.lines), tuple(parser.constraints), sources=("the matrix",) if parser.lines else ()
    )
    if recipe.uses_dotnet:
        return matrix_requirements
    metadata = PackageMetadata(get_package_directory(suite.root))
    is_static = metadata.is_static("dependencies")
    lines = [
        line
        for line in (metadata.dependencies if is_static else recipe.default_requirements)
        if not (parse_package_name(line) or "").startswith(recipe.excluded_requirements)
    ]
    lines += (line for entry in find_test_dependencies(recipe, suite, tests) for line in entry.requirements)
    metadata_path = metadata.directory.relative_to(suite.root) / metadata.file_name
    metadata_sources = [metadata_path.as_posix()] if is_static else []
    return replace(
        matrix_requirements,
        lines=tuple(dict.fromkeys((*lines, *matrix_requirements.lines))),
        python=metadata.python_requirement,
        sources=(*metadata_sources, f"the {recipe.name} recipe", *matrix_requirements.sources),
    )
