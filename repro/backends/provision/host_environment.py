"""Cached Python environments for host rows whose project has none, or whose conditions select versions."""

import contextlib
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from repro.backends.provision import conda
from repro.backends.provision.build_failures import find_build_remedy
from repro.backends.provision.build_inputs import get_editable_install_inputs
from repro.backends.provision.cache_entries import ensure_cache_entry
from repro.backends.provision.python_environment import PythonEnvironment, resolve_python_environment
from repro.backends.provision.recipes import load_recipe
from repro.backends.provision.uv import run_uv
from repro.backends.provision.virtualenv import HostInterpreter, find_interpreter
from repro.errors import InfrastructureError, UnavailableError
from repro.model.conditions import Conditions
from repro.model.config import SuiteConfig
from repro.model.versions import get_pinned_packages
from repro.project.files import list_files, list_source_files
from repro.project.requirements import describe_sources
from repro.store.cache import acquire_file_lock, compute_content_key, get_cache_directory

_ACTION = "creating the host's environment"


def ensure_host_environment(
    suite: SuiteConfig, conditions: Conditions, log_progress: Callable[[str], None]
) -> HostInterpreter:
    """Return the interpreter of an environment with pytest and the project's declared dependencies."""
    recipe = load_recipe(suite)
    if recipe and recipe.is_checkout and recipe.package not in get_pinned_packages(conditions):
        raise UnavailableError(
            "repro builds this checkout in containers only; for a host row, pass --python with an environment that has your build"
        )
    environment = resolve_python_environment(suite, conditions, "{}.{}.{}".format(*sys.version_info))
    paths = (suite.root / name for name in ("pyproject.toml", "setup.py", "setup.cfg"))
    project_inputs = [os.fsencode(suite.root), *(path.read_bytes() for path in paths if path.is_file())]
    installs_project = bool(environment.requirements.local_packages)
    key = compute_content_key(sys.version, repr(environment), *(project_inputs if installs_project else []))
    directory = get_cache_directory("environments").absolute() / key
    # The environment links to its base interpreter, which may have been moved or deleted.
    ensure_cache_entry(
        directory,
        lambda: _create_environment(directory, environment, suite.root, log_progress),
        find_interpreter,
    )
    if installs_project:
        _update_project(directory, environment, suite.root, log_progress)
    python = find_interpreter(directory)
    assert python is not None
    return HostInterpreter(python, package_sources=describe_sources(environment.requirements))


def _create_environment(
    directory: Path, environment: PythonEnvironment, root: Path, log_progress: Callable[[str], None]
) -> None:
    log_progress(f"host: creating an environment with the project's dependencies in {directory}")
    if environment.conda_request:
        conda.install_packages(environment.conda_request, directory)
    else:
        run_uv(directory.parent, _ACTION, "venv", "--no-project", "--python", sys.executable, str(directory))
    for name, content in environment.get_files(("pytest",)).items():
        (directory / name).write_text(content, encoding="utf-8")
    *preferred_argument_lists, last_arguments = environment.get_package_argument_lists(str(directory))
    for arguments in preferred_argument_lists:
        with contextlib.suppress(InfrastructureError, UnavailableError):
            _install_packages(directory, environment, root, *arguments)
            return
    _install_packages(directory, environment, root, *last_arguments)


def _install_packages(directory: Path, environment: PythonEnvironment, root: Path, *arguments: str) -> None:
    # A build without isolation runs the environment's own programs.
    scripts_directory = Path(find_interpreter(directory) or directory).parent
    variables = {
        **dict(environment.variables),
        "PATH": os.pathsep.join([str(scripts_directory), *os.get_exec_path()]),
    }
    try:
        run_uv(
            root,
            _ACTION,
            "pip",
            "install",
            "--compile-bytecode",
            "--python",
            str(directory),
            *arguments,
            variables=variables,
        )
    except (InfrastructureError, UnavailableError) as error:
        if remedy := find_build_remedy(str(error), is_host=True):
            raise UnavailableError(f"{error}\n{remedy}") from error
        raise


def _update_project(
    directory: Path, environment: PythonEnvironment, root: Path, log_progress: Callable[[str], None]
) -> None:
    """Install the project as editable. Reinstall if a build input changed or a built extension is missing."""
    build_record_path = directory / "project-build"
    checkout_key = compute_content_key("project-build", os.fsencode(root))
    # Extensions are built into the checkout, which all of its environments share.
    with acquire_file_lock(checkout_key):
        packages = environment.requirements.local_packages
        source_directories = [root, *(root / package.path for package in packages if package.is_external)]
        revision_path = get_cache_directory("environments") / f"{checkout_key}.revision"
        revision = _get_build_revision(source_directories, revision_path)
        build_record_lines = (
            build_record_path.read_text(encoding="utf-8").splitlines() if build_record_path.exists() else []
        )
        if build_record_lines[:1] == [revision] and all(
            (root / path).exists() for path in build_record_lines[1:]
        ):
            return
        if build_record_lines:
            log_progress("host: rebuilding the project, since its build inputs or outputs have changed")
        build_record_path.unlink(missing_ok=True)
        package_directories = [root / package.path for package in packages]
        with _restore_egg_info(package_directories):
            # uv always rebuilds a directory that is named on its command line.
            arguments = environment.get_local_arguments(str(directory), lambda package: package.path)
            _install_packages(directory, environment, root, *arguments)
        extension_paths = (path for path in list_files(root) if path.endswith((".so", ".pyd")))
        build_record_path.write_text("\n".join([revision, *extension_paths]), encoding="utf-8")


def _get_build_input_digests(directory: Path) -> Iterator[str]:
    files = set(list_source_files(directory))
    for path, existence_marker in sorted(get_editable_install_inputs(dict.fromkeys(files, "")).items()):
        is_cython_output = path.endswith((".c", ".cpp")) and f"{path.rpartition('.')[0]}.pyx" in files
        if not is_cython_output and (directory / path).is_file():
            yield compute_content_key(path, existence_marker or (directory / path).read_bytes())


def _get_build_revision(paths: list[Path], revision_path: Path) -> str:
    """Return an id that changes with every change of the build inputs in `paths`, even if an edit is reverted."""
    digest = compute_content_key(
        *(digest for path in paths if path.is_dir() for digest in _get_build_input_digests(path))
    )
    if not (revision_path.exists() and revision_path.read_text().startswith(digest)):
        revision_path.write_text(f"{digest}-{secrets.token_hex(8)}")
    return revision_path.read_text()


@contextlib.contextmanager
def _restore_egg_info(directories: list[Path]) -> Iterator[None]:
    """Undo setuptools' changes to .egg-info directories on exit. The environment has the installed metadata."""
    with tempfile.TemporaryDirectory() as backup_root:
        backup_paths = {
            path: shutil.copytree(path, Path(backup_root, str(index)), symlinks=True)
            for index, path in enumerate(_find_egg_info(directories))
        }
        try:
            yield
        finally:
            for path in _find_egg_info(directories) - backup_paths.keys():
                shutil.rmtree(path, ignore_errors=True)
            for path, backup_path in backup_paths.items():
                if _get_modification_times(path) != _get_modification_times(backup_path):
                    shutil.rmtree(path, ignore_errors=True)
                    shutil.copytree(backup_path, path, symlinks=True, dirs_exist_ok=True)


def _get_modification_times(directory: Path) -> dict[str, int]:
    return {path.name: path.lstat().st_mtime_ns for path in directory.glob("*")}


def _find_egg_info(directories: list[Path]) -> set[Path]:
    parents = ((directory / path).parent for directory in directories for path in list_files(directory))
    return {parent for parent in parents if parent.suffix == ".egg-info"}
