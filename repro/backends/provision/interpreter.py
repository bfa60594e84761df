"""Selects the project's interpreter for host rows. repro's own is used only if it meets the project's requirements."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from repro.backends.provision.virtualenv import HostInterpreter, find_interpreter
from repro.errors import UsageError
from repro.model.config import SuiteConfig
from repro.project.command_line import mentions_pytest
from repro.store.cache import get_cache_root

# The script prints sys.executable, so that a shim such as pyenv's is resolved only once.
_DESCRIBE_SCRIPT = """
import sys
sys.path = [path for path in sys.path if path]
import importlib.metadata, json, platform
distributions = [
    (entry.name, entry.version, json.loads(entry.read_text("direct_url.json") or "{}").get("url"))
    for entry in importlib.metadata.distributions()
]
print(json.dumps([sys.executable, platform.python_version(), distributions]))
"""
_EXISTING_PACKAGES = "its installed packages"


def resolve_interpreter(name: str, working_directory: Path) -> str:
    """Return the interpreter for `--python name`: a path from `working_directory`, an environment, or a program."""
    path = working_directory / name
    python = find_interpreter(path) or shutil.which(path.absolute() if name != path.name else name)
    if python is None:
        raise UsageError(
            f"--python {name} is not an interpreter, an environment directory or a program on the PATH"
        )
    return str(Path(python).absolute())


def get_project_interpreter(
    suite: SuiteConfig, log_progress: Callable[[str], None], invocation_directory: Path
) -> str:
    """Return the interpreter that host rows of `suite` use."""
    return select_interpreter(suite, log_progress, invocation_directory).path


def select_interpreter(
    suite: SuiteConfig, log_progress: Callable[[str], None], invocation_directory: Path | None
) -> HostInterpreter:
    """Return the interpreter that host rows of `suite` use."""
    if suite.python:
        # `verify` and Dask nodes set `suite.python` to an environment that repro built.
        return HostInterpreter(
            suite.python, _EXISTING_PACKAGES, not Path(suite.python).is_relative_to(get_cache_root())
        )
    needs_pytest = suite.command is None or mentions_pytest(suite)
    directory = invocation_directory or suite.root
    for python, is_user_selected in _iterate_candidates(suite.root, directory):
        is_trusted = is_user_selected and suite.requirements is None
        if is_trusted and (not needs_pytest or _has_pytest_package(python)):
            return HostInterpreter(python, _EXISTING_PACKAGES, True)
        executable, missing_requirements, sources = _inspect_interpreter(
            python, None if is_trusted else suite, needs_pytest, directory
        )
        if not missing_requirements:
            description = f"{_EXISTING_PACKAGES}, which satisfy {sources}" if sources else _EXISTING_PACKAGES
            return HostInterpreter(executable, description, is_user_selected)
        if is_user_selected:
            log_progress(f"host: not using {python}, which lacks {', '.join(missing_requirements)}")
    from repro.backends.provision.host_environment import ensure_host_environment

    return ensure_host_environment(suite, {}, log_progress)


def has_active_environment() -> bool:
    """Return whether a virtual environment or a conda environment is activated."""
    return any(_get_active_environments())


def _get_active_environments() -> tuple[str | None, str | None]:
    # Conda's base environment is active in every shell, regardless of the project.
    conda_prefix = os.environ.get("CONDA_PREFIX") if os.environ.get("CONDA_DEFAULT_ENV") != "base" else None
    return os.environ.get("VIRTUAL_ENV"), conda_prefix


def _iterate_candidates(root: Path, invocation_directory: Path) -> Iterator[tuple[str, bool]]:
    """Yield (interpreter, is_user_selected) pairs in order of preference."""
    user_environments = (*_get_active_environments(), root / ".venv")
    for environment in dict.fromkeys((*user_environments, invocation_directory / ".venv")):
        if environment and (python := find_interpreter(Path(environment))):
            yield python, environment in user_environments
    # CI images and pyenv have no active environment: the project uses the `python` on the PATH.
    if program := shutil.which("python") or shutil.which("python3"):
        yield program, False


def _has_pytest_package(python: str) -> bool:
    return any(Path(python).parent.parent.glob("lib/python*/site-packages/pytest"))


def _inspect_interpreter(
    python: str, suite: SuiteConfig | None, needs_pytest: bool, directory: Path
) -> tuple[str, list[str], str]:
    """Return the executable that `python` resolves to in `directory`, the unmet requirements of `suite`, and their sources."""
    from packaging.utils import canonicalize_name

    from repro.backends.provision.python_environment import resolve_python_environment
    from repro.project.python_versions import is_python_supported
    from repro.project.requirements import is_requirement_unmet, parse_package_name

    process = subprocess.run(
        [python, "-c", _DESCRIBE_SCRIPT], cwd=directory, capture_output=True, errors="replace"
    )
    try:
        executable, python_version, distributions = json.loads(process.stdout.splitlines()[-1])
    except (ValueError, IndexError):
        return python, ["a working Python"], ""
    versions: dict[str, str] = {
        canonicalize_name(name): version for name, version, _ in reversed(distributions) if name
    }
    missing_requirements = ["pytest"] if needs_pytest and "pytest" not in versions else []
    if suite is None:
        return executable, missing_requirements, ""
    requirements = resolve_python_environment(suite, {}, python_version.rstrip("+")).requirements
    if not is_python_supported(requirements.python, python_version):
        missing_requirements.append(f"Python {requirements.python}")
    # A constraint applies only to a package that is installed.
    lines = [
        *requirements.lines,
        *(line for line in requirements.constraints if parse_package_name(line) in versions),
    ]
    missing_requirements += (line for line in lines if is_requirement_unmet(line, versions, python_version))
    installed_urls = {url for *_, url in distributions}
    # CI may test a wheel that it built from the checkout.
    if any(
        url and canonicalize_name(name) == requirements.project_name and url.endswith(".whl")
        for name, _, url in distributions
    ):
        installed_urls.add(suite.root.resolve().as_uri())
    for package in requirements.local_packages:
        # A release of the same name is not the code under test.
        if (suite.root / package.path).resolve().as_uri() not in installed_urls:
            missing_requirements.append("the project itself" if package.path == "." else package.path)
    return executable, missing_requirements, ", ".join(requirements.sources)
