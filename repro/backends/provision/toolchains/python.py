"""Python interpreters and packages."""

import shlex
from collections.abc import Callable, Mapping
from functools import partial

from repro.backends.provision.conda import CondaRequest, copy_packages, get_linux_subdir
from repro.backends.provision.native_tools import (
    ensure_native_python,
)
from repro.backends.provision.native_uv import fetch_static_uv
from repro.backends.provision.python_environment import PythonEnvironment
from repro.backends.provision.steps import BuildStep, read_scripts
from repro.backends.provision.target import REPRO_DIRECTORY

PYTHON = f"{REPRO_DIRECTORY}/bin/repro-python"
REQUIREMENTS_DIRECTORY = f"{REPRO_DIRECTORY}/requirements"
CONSTRAINTS_PATH = f"{REQUIREMENTS_DIRECTORY}/constraints.txt"
# The scripts that a step needs in order to call `install-requirements`.
INSTALL_SCRIPTS = ("install-requirements", "install-compiler", "install-ccache", "write-compiler-wrapper")
_CONDA_PREFIX = "/opt/conda"


def make_system_python_step(system: str, is_custom_image: bool) -> BuildStep:
    """Return the step that installs uv and the distribution's Python. A custom image keeps its own Python."""
    # uv needs distutils with Python 3.9, and Debian has distutils in a separate package.
    prerequisites = (
        ["install-packages python3-distutils"] if system == "debian-11" and not is_custom_image else []
    )
    return BuildStep(
        "installing Python",
        (*prerequisites, "install-python --prefer-existing" if is_custom_image else "install-python"),
        read_scripts("install-packages", "install-python", "compile-bytecode", "divert-interpreters"),
        persistent_env={"PATH": f"/opt/venv/bin:$PATH:{REPRO_DIRECTORY}/bin"},
        populate=lambda target: target.write_files(
            {f"{REPRO_DIRECTORY}/bin/uv": fetch_static_uv(target.native_arch)}
        ),
    )


def make_conda_python_step(request: CondaRequest, arch: str) -> BuildStep:
    """Return the step that installs `request` from conda, and makes its Python the default."""
    return BuildStep(
        f"installing {', '.join(request.specs)} from conda",
        files={PYTHON: f'#!/bin/sh\nexec {_CONDA_PREFIX}/bin/python "$@"\n'.encode()},
        persistent_env={"PATH": f"{_CONDA_PREFIX}/bin:$PATH"},
        populate=partial(
            copy_packages, request, get_linux_subdir(arch, "the requested Python"), _CONDA_PREFIX
        ),
        populate_key=repr(request),
    )


def make_packages_step(
    additional_lines: tuple[str, ...],
    environment: PythonEnvironment,
    get_private_env: Callable[[], Mapping[str, str]],
) -> BuildStep:
    """Return the step that installs the dependencies of `environment`, and the requirements `additional_lines`."""
    files = environment.get_files(additional_lines)
    argument_lists = environment.get_package_argument_lists(REQUIREMENTS_DIRECTORY)
    return BuildStep(
        "installing Python packages",
        (" || ".join(shlex.join(["install-requirements", *arguments]) for arguments in argument_lists),),
        {f"{REQUIREMENTS_DIRECTORY}/{name}": content.encode() for name, content in files.items()}
        | read_scripts(*INSTALL_SCRIPTS),
        env=dict(environment.variables),
        get_private_env=get_private_env,
        populate=ensure_native_python,
    )
