"""Finds a project's root directory and its default matrix file."""

from pathlib import Path

from repro.project.checkouts import detect_checkout

MATRIX_NAMES = ("repro.yaml", "repro.yml")
_ROOT_MARKERS = (*MATRIX_NAMES, "pyproject.toml", "setup.py", ".git")
_PACKAGE_DIRECTORIES = ("site-packages", "dist-packages")
# These also occur in a project's tests/ directory, so they count only if there is no other marker.
_FALLBACK_MARKERS = ("setup.cfg", "tox.ini", "pytest.ini", "noxfile.py", "requirements.txt")


def find_project_root(start_directory: Path, invocation_directory: Path) -> Path:
    """Return the root of the project that contains `start_directory`."""
    if checkout_root := _find_checkout_root(start_directory):
        return checkout_root
    candidates = []
    for directory in (start_directory, *start_directory.parents):
        if directory.name in _PACKAGE_DIRECTORIES:
            return directory
        # A repository of dotfiles is not the project, and must not be copied into containers.
        if directory in (Path.home(), directory.parent):
            break
        # Some wheels include a pyproject.toml inside the package.
        is_package = (directory / "__init__.py").exists() and not (directory / ".git").exists()
        if not is_package and any((directory / marker).exists() for marker in _ROOT_MARKERS):
            return directory
        candidates.append(directory)
    if (
        start_directory.is_relative_to(invocation_directory)
        and start_directory != invocation_directory
        and invocation_directory in candidates
    ):
        return invocation_directory
    fallback_directories = (
        directory
        for directory in candidates
        if any((directory / marker).exists() for marker in _FALLBACK_MARKERS)
    )
    return next(fallback_directories, start_directory)


def _find_checkout_root(start_directory: Path) -> Path | None:
    """Return the root of the enclosing checkout that has a recipe, whose python-package/ is not a project by itself."""
    for directory in (start_directory, *start_directory.parents):
        if directory.name in _PACKAGE_DIRECTORIES:
            break
        if detect_checkout(directory):
            return directory
        if any((directory / marker).exists() for marker in (*MATRIX_NAMES, ".git")):
            break
    return None


def find_default_matrix(root: Path) -> Path | None:
    """Return the matrix file in `root`, or None."""
    return next((root / name for name in MATRIX_NAMES if (root / name).is_file()), None)
