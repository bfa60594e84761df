"""Selects the default platform in a recipe's checkout, where a host row can test only the user's own build."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

from repro.backends.provision.interpreter import get_project_interpreter
from repro.backends.provision.recipes import Recipe, get_package_directory, load_recipe
from repro.errors import UnavailableError
from repro.frameworks import detect_framework
from repro.model.build import Toolchain
from repro.model.conditions import Conditions
from repro.model.config import Leg, RunConfig
from repro.model.host import get_host_architecture
from repro.model.platform import Platform
from repro.model.versions import get_build_conditions, get_pinned_packages, selects_python_environment
from repro.project.command_line import is_python_command
from repro.project.files import list_files

# Prints the path of the package in argv[1], and whether it was installed from a local path, without importing it.
_LOCATE_SCRIPT = """
import sys
sys.path = [path for path in sys.path if path]
import importlib.metadata, importlib.util, json
distributions = importlib.metadata.distributions(name=sys.argv[1])
is_local = any('"file:' in (entry.read_text("direct_url.json") or "") for entry in distributions)
print(json.dumps([importlib.util.find_spec(sys.argv[1]).origin, is_local]))
"""


def apply_default_platform(config: RunConfig) -> RunConfig:
    """Return `config`, whose legs are on the host by default, with a native container for legs that need a build."""
    recipe = load_recipe(config.suite)
    if recipe is None or not recipe.is_checkout:
        return config
    # The revisions that still have setup.py predate the compiler and the Python of Debian 13.
    is_old_revision = (get_package_directory(config.suite.root) / "setup.py").is_file()
    platform = Platform("debian-12" if is_old_revision else "debian-13", get_host_architecture())
    legs, reason = list[Leg](), None
    for leg in config.legs:
        leg_reason = _find_container_reason(recipe, config, leg.conditions)
        legs.append(replace(leg, platform=platform) if leg_reason else leg)
        reason = reason or leg_reason
    note = (
        reason
        and f"{reason}, so the {recipe.name} recipe builds the checkout in {platform}; -p selects another platform"
    )
    return replace(config, legs=tuple(legs), platform_note=note)


def _find_container_reason(recipe: Recipe, config: RunConfig, conditions: Conditions) -> str | None:
    """Return why the host cannot run the tests of `config` under `conditions`, or None if it can."""
    suite, command = config.suite, config.suite.command
    if names := get_build_conditions(conditions) or ["image"] * ("image" in conditions):
        return f"{names[0]} needs a container"
    if suite.build_options or suite.image or suite.dockerfile:
        return "the matrix configures a container build"
    if recipe.uses_dotnet:
        return (
            None
            if command or _has_build_outputs(recipe, suite.root)
            else "the host has no build of this checkout"
        )
    toolchains = {
        toolchain for test in config.tests or ("",) for toolchain in detect_framework(test, suite).toolchains
    }
    needs_program = Toolchain.COMPILER in toolchains or recipe.test_program in (command or "")
    if needs_program and not any(Path(path).stem == recipe.test_program for path in list_files(suite.root)):
        return f"the host has no {recipe.test_program}"
    uses_python = Toolchain.PYTEST in toolchains or is_python_command(config.suite)
    if not uses_python or suite.python or recipe.package in get_pinned_packages(conditions):
        return None
    if selects_python_environment(conditions) or not _has_host_package(recipe, config):
        return "no Python environment on the host has a build of this checkout"
    return None


def _has_build_outputs(recipe: Recipe, root: Path) -> bool:
    return any(any(root.glob(pattern)) for pattern in recipe.build_outputs)


def _has_host_package(recipe: Recipe, config: RunConfig) -> bool:
    """Return whether the host's interpreter has the user's own build of the package, as opposed to a release."""
    try:
        python = get_project_interpreter(config.suite, lambda _: None, config.cwd)
        process = subprocess.run([python, "-c", _LOCATE_SCRIPT, recipe.package], capture_output=True)
        origin, is_local = json.loads(process.stdout.splitlines()[-1])
    except (UnavailableError, OSError, ValueError, IndexError):
        return False
    return bool(origin) and (is_local or _has_build_outputs(recipe, config.suite.root))
