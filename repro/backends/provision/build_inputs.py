"""Selects the project files that a build depends on. Other files are copied without a rebuild."""

import re
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

_PYTHON_TEST = re.compile(r"test_.*\.py|.*_test\.py|conftest\.py")
_TEST_DIRECTORIES = ("test", "tests", "testing")
_PACKAGING_FILE = re.compile(
    r"setup\.py|.*build.*\.py|CMakeLists\.txt|Makefile.*|meson[._].*|Cargo\.lock|.*requirements.*\.txt"
)
_BUILD_INPUT_SUFFIX = re.compile(
    r"\.(toml|cfg|in|tp|cmake|c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hxx|inc|ipp|inl|tpp|tcc|def|l|y|swg|map|ld|src|i|pyx|pxd|pxi|rs|f|f90|f95|pyf|proto|go|zig|s|m|mm)",
    re.IGNORECASE,
)


def exclude_python_tests(manifest: Mapping[str, str]) -> dict[str, str]:
    """Return the inputs of arbitrary build commands: `manifest` without the tests that are outside a package."""
    return {
        path: digest
        for path, digest in manifest.items()
        if not _is_unpackaged_test(PurePosixPath(path), manifest)
    }


def _is_unpackaged_test(path: PurePosixPath, manifest: Mapping[str, str]) -> bool:
    package_directories = [parent for parent in path.parents[:-1] if f"{parent}/__init__.py" in manifest]
    if package_directories and package_directories[-1].name not in _TEST_DIRECTORIES:
        return False
    return bool(_PYTHON_TEST.fullmatch(path.name))


def get_editable_install_inputs(manifest: Mapping[str, str]) -> dict[str, str]:
    """Return the entries of `manifest` that an editable install depends on. Python modules count by path only."""
    inputs = {}
    for name, digest in manifest.items():
        path = PurePosixPath(name)
        if _PYTHON_TEST.fullmatch(path.name):
            continue
        if _PACKAGING_FILE.fullmatch(path.name) or _BUILD_INPUT_SUFFIX.fullmatch(path.suffix):
            inputs[name] = digest
        elif path.suffix == ".py" and path.parts[0] not in _TEST_DIRECTORIES:
            inputs[name] = "exists"
    return inputs


def has_native_sources(paths: Iterable[str]) -> bool:
    """Return whether any of `paths` is a C, C++ or Cython source file."""
    return any(path.endswith((".c", ".cc", ".cpp", ".cxx", ".pyx")) for path in paths)
