"""Selects the build steps that prepare a base system for a leg, and the project files that each depends on."""

import fnmatch
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from repro.backends.base import BackendSpec
from repro.backends.provision.build_inputs import (
    exclude_python_tests,
    get_editable_install_inputs,
    has_native_sources,
)
from repro.backends.provision.checkout_build import CheckoutBuild
from repro.backends.provision.conda import CondaRequest
from repro.backends.provision.external_packages import get_target_path, make_external_packages_step
from repro.backends.provision.file_sync import Manifest
from repro.backends.provision.python_environment import PythonEnvironment, resolve_python_environment
from repro.backends.provision.recipes import load_recipe
from repro.backends.provision.steps import BuildStep, read_scripts
from repro.backends.provision.target import REPRO_DIRECTORY
from repro.backends.provision.toolchains import compiler, condition_tools, dotnet, python, rust, wine
from repro.backends.provision.version_control import get_version_variables, needs_git_program
from repro.errors import UnavailableError
from repro.model.build import BuildContext, Toolchain
from repro.model.conditions import get_required_packages
from repro.model.platform import DEBIAN_PYTHONS, WINE_SYSTEM, is_emulated
from repro.model.versions import (
    get_build_conditions,
    get_pinned_packages,
    get_sanitizer,
    selects_python_environment,
)
from repro.project.command_line import mentions_pytest
from repro.project.dotnet import get_sdk_version_spec, make_test_build_commands, read_required_runtimes
from repro.project.git_snapshot import is_repository_root
from repro.project.requirements import Requirements, describe_sources

_ARCHITECTURES_WITH_WHEELS = ("amd64", "arm64")


class BuildPlanner:
    """Plans the build of `spec` with the project files in `manifest`, on a machine whose architecture is `native_arch`."""

    def __init__(self, spec: BackendSpec, manifest: Manifest, native_arch: str) -> None:
        self._spec, self._manifest, self._native_arch = spec, manifest, native_arch
        self._suite = suite = spec.suite
        self._conditions = conditions = spec.leg.conditions
        self._arch = spec.leg.platform.arch or native_arch
        self._is_windows = spec.leg.platform.os == "windows"
        self._is_custom_image = bool(suite.image or suite.dockerfile or "image" in conditions)
        self._recipe = recipe = load_recipe(suite)
        self._has_native_tests = Toolchain.COMPILER in spec.toolchains
        self._is_dotnet = Toolchain.DOTNET in spec.toolchains or bool(recipe and recipe.uses_dotnet)
        self._checkout = checkout = (
            CheckoutBuild(recipe, spec, manifest) if recipe and recipe.is_checkout else None
        )
        self._builds_recipe = bool(checkout and checkout.is_required)
        # Outside a checkout, a recipe installs a release of its Python package.
        self._installs_release = recipe is not None and checkout is None
        needs_recipe_package = (
            checkout.needs_python if checkout else self._installs_release and not self._is_dotnet
        )
        self._uses_pytest = (
            Toolchain.PYTEST in spec.toolchains
            or mentions_pytest(suite)
            or (needs_recipe_package and self._arch in _ARCHITECTURES_WITH_WHEELS)
        )
        self._python_environment = self._resolve_python_environment()
        # The conditions that take effect only in a C or C++ build.
        dotnet_conditions = {"build-type"} if self._is_dotnet else set()
        self._compiler_conditions = sorted(set(get_build_conditions(conditions)) - dotnet_conditions)

    def _resolve_python_environment(self) -> PythonEnvironment:
        has_requirements = (
            Toolchain.PYTHON_PACKAGES in self._spec.toolchains or self._suite.requirements is not None
        )
        needs_python_packages = self._uses_pytest or (self._installs_release and self._is_dotnet)
        if not (has_requirements or needs_python_packages or selects_python_environment(self._conditions)):
            return PythonEnvironment(Requirements())
        system = WINE_SYSTEM if self._is_windows else self._spec.leg.platform.os
        default_python = None if self._is_custom_image else DEBIAN_PYTHONS.get(system)
        return resolve_python_environment(self._suite, self._conditions, default_python, self._spec.tests)

    @property
    def _installs_python_packages(self) -> bool:
        requirements = self._python_environment.requirements
        return bool(self._uses_pytest or requirements.lines or requirements.local_packages)

    def describe_package_sources(self) -> str | None:
        """Return where the Python packages come from, or None if the tests use no Python."""
        if not self._installs_python_packages:
            return None
        requirements = self._python_environment.requirements
        setup_sources = ("the matrix's setup",) if self._suite.setup else ()
        return describe_sources(replace(requirements, sources=(*requirements.sources, *setup_sources)))

    @cached_property
    def _installs_git(self) -> bool:
        requirements, settings = self._python_environment.requirements, self._python_environment.uv_settings
        has_git_source = "git = " in settings or any(
            "git+" in line for line in (*requirements.lines, *requirements.constraints)
        )
        uses_python = self._uses_pytest or requirements.local_packages
        return not self._is_custom_image and (
            has_git_source or bool(uses_python and needs_git_program(self._suite.root))
        )

    def validate_leg(self) -> None:
        """Raise UnavailableError if the leg cannot run on this machine, or has a condition that would have no effect."""
        needs_emulation = is_emulated(self._arch, self._native_arch)
        emulator = "Wine" if self._is_windows else "QEMU" if needs_emulation else None
        remedy = f"run on a native {self._spec.leg.platform} machine, or add a Docker daemon under `daemons:` in the matrix"
        if self._is_windows and "image" in self._conditions:
            raise UnavailableError("a Wine row has a fixed image; remove the `image` condition")
        if self._is_windows and needs_emulation:
            raise UnavailableError(f"Wine needs an amd64 machine; {remedy}")
        if self._is_dotnet and emulator:
            raise UnavailableError(f".NET does not support running under {emulator}; {remedy}")
        sanitizer = get_sanitizer(self._conditions)
        if sanitizer and emulator and (self._is_windows or sanitizer != "undefined"):
            raise UnavailableError(f"the {sanitizer} sanitizer does not work under {emulator}; {remedy}")
        if self._checkout:
            self._checkout.validate_sources()
        if self._compiler_conditions and not self._compiles_project():
            raise UnavailableError(
                f"{self._compiler_conditions[0]} would have no effect, because no C or C++ is built; add `build:` commands to the matrix"
            )
        for name in ("dotnet", "target-framework"):
            if name in self._conditions and not self._is_dotnet:
                raise UnavailableError(
                    f"{name} would have no effect without .NET tests; remove the condition"
                )

    def _compiles_project(self) -> bool:
        if self._builds_recipe or self._suite.build or self._suite.setup:
            return True
        return bool(self._get_default_commands()) and has_native_sources(self._manifest)

    def plan_environment_steps(self) -> Iterator[BuildStep]:
        """Yield the steps that precede the project's build, starting with slow steps that rarely change."""
        suite, recipe, conditions = self._suite, self._recipe, self._conditions
        platform, checkout = self._spec.leg.platform, self._checkout
        builds_native_code = (
            self._has_native_tests
            or self._python_environment.compiles_extensions
            or (suite.build and has_native_sources(self._manifest))
        )
        needs_compiler = (
            self._compiler_conditions
            or self._builds_recipe
            or (builds_native_code and not self._is_custom_image)
        )
        yield python.make_system_python_step(platform.os, self._is_custom_image)
        if self._is_windows:
            yield wine.make_wine_step()
        if needs_compiler:
            compiler_name = conditions.get("compiler", checkout.recipe.compiler if checkout else "gcc")
            yield compiler.make_compiler_step(compiler_name, platform, self._native_arch)
        if self._python_environment.needs_rust and not (self._is_custom_image or self._is_windows):
            yield rust.make_rust_step(self._arch)
        has_own_sdk = checkout and checkout.recipe.uses_dotnet
        if self._is_dotnet and not has_own_sdk and (not self._is_custom_image or "dotnet" in conditions):
            yield dotnet.make_sdk_step(get_sdk_version_spec(suite.root, conditions), self._arch)
            runtimes = read_required_runtimes(suite.local_directory, self._spec.tests, conditions)
            yield dotnet.make_runtimes_step(runtimes, self._arch)
        if checkout:
            yield from checkout.plan_test_tool_steps()
        recipe_packages = checkout.get_system_packages() if checkout else ()
        git_packages = ["git"] if self._installs_git and (self._is_windows or not needs_compiler) else []
        if packages := [
            *git_packages,
            *recipe_packages,
            *suite.system_packages,
        ]:
            yield BuildStep("installing system packages", (shlex.join(["install-packages", *packages]),))
        if has_own_sdk:
            yield dotnet.make_arcade_sdk_step(self._manifest, self._arch)
        yield from self._plan_python_steps()
        if self._is_windows and Toolchain.CTEST in self._spec.toolchains:
            yield wine.make_windows_ctest_step()
        if recipe and self._installs_release and (script := recipe.read_script("setup-release.sh")):
            yield BuildStep(f"setting up {suite.recipe}", (script,))
        if needs_compiler:
            yield compiler.make_compiler_settings_step(conditions, self._is_windows)
        if suite.setup:
            yield BuildStep(
                "running the setup commands",
                suite.setup,
                read_scripts(*python.INSTALL_SCRIPTS),
                env=self._get_build_variables(),
                inputs=self._get_setup_inputs(),
                get_private_env=suite.get_passed_variables,
            )

    def plan_final_steps(self) -> Iterator[BuildStep]:
        """Yield the steps that follow the project's build, so that legs with different conditions share the build."""
        if self._is_windows:
            if Toolchain.CTEST in self._spec.toolchains:
                yield wine.make_ctest_rewrite_step()
        elif packages := get_required_packages(self._conditions):
            yield condition_tools.make_condition_tools_step(packages)

    def _plan_python_steps(self) -> Iterator[BuildStep]:
        request = self._python_environment.conda_request
        if self._is_windows:
            yield wine.make_windows_python_step(
                request or CondaRequest((f"python={DEBIAN_PYTHONS[WINE_SYSTEM]}",))
            )
        elif request:
            yield python.make_conda_python_step(request, self._arch)
        environment = self._python_environment
        if self._installs_python_packages:
            additional_lines = ("pytest",) if self._uses_pytest else ()
            yield python.make_packages_step(additional_lines, environment, self._suite.get_passed_variables)
        if step := make_external_packages_step(self._suite.root, environment.requirements.local_packages):
            yield step

    def _get_build_variables(self) -> dict[str, str]:
        # The user's own `pip install` must not change a version that a condition pins.
        names = ("PIP_CONSTRAINT", "UV_CONSTRAINT") if get_pinned_packages(self._conditions) else ()
        return {
            **dict.fromkeys(names, python.CONSTRAINTS_PATH),
            **dict(self._python_environment.variables),
            **self._suite.env,
        }

    def _get_setup_inputs(self) -> Manifest:
        """Return the manifest of the files that the setup commands reference or `setup-files` matches."""
        arguments = {
            token.removeprefix("./") for token in re.findall(r"[\w./+@-]+", " ".join(self._suite.setup))
        }
        patterns = [
            *self._suite.setup_files,
            *(f"{pattern.rstrip('/')}/*" for pattern in self._suite.setup_files),
        ]
        return {
            path: digest
            for path, digest in self._manifest.items()
            if path in arguments or any(fnmatch.fnmatchcase(path, pattern) for pattern in patterns)
        }

    def plan_project_step(self) -> BuildStep | None:
        """Return the step that builds the project, or None if there is nothing to build."""
        suite = self._suite
        commands, inputs, recipe_options = suite.build, exclude_python_tests(self._manifest), {}
        files = read_scripts(*python.INSTALL_SCRIPTS)
        if self._checkout and self._builds_recipe:
            script = self._checkout.recipe.read_script("build.sh") or ""
            files |= read_scripts("link-python-package") | {
                f"{REPRO_DIRECTORY}/bin/build-recipe": script.encode()
            }
            commands = (shlex.join(["build-recipe", *suite.build_options]), 'eval "$REPRO_BUILD_TESTS"')
            # `recipe_options` are step inputs, outside the definition key, so that a build for other tests is incremental.
            recipe_options = self._checkout.get_build_variables()
            recipe_options["REPRO_BUILD_TESTS"] = "\n".join(self._get_framework_commands())
        elif commands is None:
            commands = self._get_default_commands()
            if not (self._has_native_tests or self._is_dotnet or self._get_framework_commands()):
                inputs = get_editable_install_inputs(self._manifest)
        if not commands:
            return None

        def get_private_env() -> dict[str, str]:
            version_variables = (
                {}
                if self._installs_git and is_repository_root(suite.root)
                else get_version_variables(suite.root)
            )
            return version_variables | recipe_options | suite.get_passed_variables()

        env, inputs = self._get_build_variables(), inputs | recipe_options
        return BuildStep(
            "building the project", commands, files, env, inputs=inputs, get_private_env=get_private_env
        )

    def _get_framework_commands(self) -> list[str]:
        """Return the frameworks' build commands, except the C and C++ builds that a recipe replaces."""
        context = BuildContext(self._suite, self._spec.tests, self._conditions, self._manifest)
        command_lists = [
            framework.get_build_commands(context)
            for framework in self._spec.frameworks
            if not (self._builds_recipe and Toolchain.COMPILER in framework.toolchains)
        ]
        if self._recipe and self._recipe.uses_dotnet:
            command_lists.append(make_test_build_commands(context))
        # Sorted, so that the cache key does not depend on the order of the frameworks.
        return list(dict.fromkeys(command for commands in sorted(command_lists) for command in commands))

    def _get_default_commands(self) -> tuple[str, ...]:
        commands = self._get_framework_commands()
        if self._python_environment.requirements.local_packages:
            arguments = self._python_environment.get_local_arguments(
                python.REQUIREMENTS_DIRECTORY, get_target_path
            )
            commands.append(shlex.join(["install-requirements", *arguments]))
        return tuple(commands)
