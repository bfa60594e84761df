"""Plans the build of a recipe's checkout for one leg: which parts its tests need, and what is missing."""

import posixpath
import re
from collections.abc import Iterator

from repro.backends.base import BackendSpec
from repro.backends.provision.file_sync import Manifest
from repro.backends.provision.recipes import Recipe, Submodule, find_test_dependencies
from repro.backends.provision.steps import BuildStep
from repro.errors import UnavailableError
from repro.model.build import Toolchain
from repro.model.versions import get_pinned_packages
from repro.project.dotnet import ARCADE_TOOLS_SCRIPT


class CheckoutBuild:
    """The build by `recipe` of the checkout whose files are in `manifest`."""

    def __init__(self, recipe: Recipe, spec: BackendSpec, manifest: Manifest) -> None:
        self.recipe, self._spec, self._manifest = recipe, spec, manifest
        self._source_directory = recipe.source_directory or "."
        self._uses_release = recipe.package in get_pinned_packages(spec.leg.conditions)
        command = spec.suite.command or ""
        is_native_command = bool(recipe.test_program) and recipe.test_program in command
        self._has_native_tests = Toolchain.COMPILER in spec.toolchains or is_native_command
        # Without tests, as in `repro build` and `repro shell`, everything is built.
        builds_everything = not spec.tests and not command
        self._builds_test_program = self._has_test_sources() and (self._has_native_tests or builds_everything)
        self.needs_python = not recipe.uses_dotnet and (
            builds_everything or (Toolchain.PYTHON_PACKAGES in spec.toolchains and not is_native_command)
        )

    @property
    def is_required(self) -> bool:
        """Whether the leg runs the recipe's build, which the matrix's `build` or a released package replaces."""
        needs_build = self.recipe.uses_dotnet or self._has_native_tests or not self._uses_release
        return needs_build and self._spec.suite.build is None

    def _has_files(self, directory: str) -> bool:
        prefix = posixpath.normpath(f"{self._source_directory}/{directory}") + "/"
        return any(path.startswith(prefix) for path in self._manifest)

    def _has_test_sources(self) -> bool:
        return any(map(self._has_files, self.recipe.test_sources))

    def _read_source_file(self, name: str) -> str:
        path = self._spec.suite.root / self._source_directory / name
        return path.read_text(errors="replace") if path.is_file() else ""

    def _is_submodule_required(self, submodule: Submodule) -> bool:
        if submodule.required_if:
            option = re.compile(rf"\b{submodule.system_option}(:BOOL)?=(ON|TRUE|YES|1)$", re.IGNORECASE)
            uses_system_package = any(map(option.search, self._spec.suite.build_options))
            build_file = self._read_source_file("CMakeLists.txt")
            return not uses_system_package and bool(re.search(submodule.required_if, build_file))
        # Other revisions have other submodules.
        return submodule.path in self._read_source_file(".gitmodules")

    def validate_sources(self) -> None:
        """Raise UnavailableError if the checkout lacks a file that the build needs, or a condition has no effect."""
        recipe, conditions = self.recipe, self._spec.leg.conditions
        if recipe.uses_dotnet:
            self._validate_dotnet_leg()
        if not self.is_required:
            return
        if missing_paths := [
            submodule.path
            for submodule in recipe.submodules
            if self._is_submodule_required(submodule) and not self._has_files(submodule.path)
        ]:
            raise UnavailableError(
                f"the checkout lacks submodules ({', '.join(missing_paths)}); run: git submodule update --init --recursive"
            )
        if (
            self._has_native_tests
            and self._spec.tests
            and recipe.test_sources
            and not self._has_test_sources()
        ):
            raise UnavailableError(
                f"{recipe.test_program} cannot be built, because there is no {recipe.test_sources[0]}; a source distribution has no C++ tests, so use a Git checkout"
            )
        if recipe.compiler != "gcc" and not conditions.get("compiler", recipe.compiler).startswith(
            recipe.compiler
        ):
            raise UnavailableError(
                f"the build scripts of {recipe.name} require {recipe.compiler}; remove compiler={conditions['compiler']}"
            )

    def _validate_dotnet_leg(self) -> None:
        if ARCADE_TOOLS_SCRIPT not in self._manifest:
            raise UnavailableError(
                f"the checkout has no {ARCADE_TOOLS_SCRIPT}, which installs its SDK; use a revision that builds with Arcade"
            )
        if "dotnet" in self._spec.leg.conditions:
            raise UnavailableError(
                "dotnet would have no effect, because the checkout installs the SDK that its global.json names; edit that file"
            )
        if self._uses_release:
            raise UnavailableError(
                f"package.{self.recipe.package} would have no effect, because the checkout restores the version that it pins; "
                "add -p:LightGBMVersion=VERSION to the matrix's `build-options`"
            )

    def get_system_packages(self) -> list[str]:
        """Return the system packages that the build and the selected tests need."""
        recipe, packages = self.recipe, list(self.recipe.checkout_packages)
        for submodule in recipe.submodules:
            if self.is_required and not self._is_submodule_required(submodule):
                packages += submodule.system_packages
        if self.needs_python:
            dependencies = find_test_dependencies(recipe, self._spec.suite, self._spec.tests)
            packages += (package for dependency in dependencies for package in dependency.system_packages)
        return list(dict.fromkeys(packages))

    def plan_test_tool_steps(self) -> Iterator[BuildStep]:
        """Yield the step that installs the tools of the C++ tests, if they are built."""
        script = self.recipe.read_script("setup-native-tests.sh")
        if script and self.is_required and self._builds_test_program:
            yield BuildStep(f"setting up the C++ tests of {self.recipe.name}", (script,))

    def get_build_variables(self) -> dict[str, str]:
        """Return the variables that tell the recipe's build.sh what to build."""
        return {
            "REPRO_SOURCE_DIRECTORY": self._source_directory,
            "REPRO_BUILD_GTEST": "yes" if self._builds_test_program else "",
            "REPRO_BUILD_PYTHON": "yes" if self.needs_python and not self._uses_release else "",
        }
