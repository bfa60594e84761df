"""Finds the packages without which a project's test modules cannot be imported."""

import re
from pathlib import Path

from repro.project.files import list_files

_TEST_MODULE = re.compile(r"(^|/)(test_[^/]*|[^/]*_test|conftest)\.py$")
_NON_TEST_DIRECTORY = re.compile(r"(^|/)(examples?|docs?|docs_src|benchmarks?|_?vendor(ed)?|third_party)/")
# An indented import is conditional or local, and its package may be absent from CI.
_UNCONDITIONAL_IMPORT = re.compile(rb"^(?:import|from) +(\w+)", re.MULTILINE)
_DISTRIBUTION_AFFIXES = re.compile(r"^(python|py)-?|-?(python|py)$")
_MODULE_NAMES = {
    "attrs": "attr",
    "beautifulsoup4": "bs4",
    "pillow": "pil",
    "scikit-image": "skimage",
    "scikit-learn": "sklearn",
}


def read_test_modules(root: Path) -> list[bytes]:
    """Return the sources of the test modules and conftest.py files below `root`."""
    paths = (path for path in list_files(root) if _TEST_MODULE.search(path))
    return [
        (root / path).read_bytes()
        for path in paths
        if not _NON_TEST_DIRECTORY.search(path) and (root / path).is_file()
    ]


def find_imported_packages(root: Path, package_names: set[str]) -> set[str]:
    """Return those of the canonical `package_names` that a test module below `root` imports unconditionally."""
    modules = {
        module.decode().lower().replace("_", "-")
        for source in read_test_modules(root)
        for module in _UNCONDITIONAL_IMPORT.findall(source)
    }
    return {
        name
        for name in package_names
        if modules & {name, _MODULE_NAMES.get(name), _DISTRIBUTION_AFFIXES.sub("", name)}
    }
