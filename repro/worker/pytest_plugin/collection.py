"""Collects one file, directory or module, and assigns repro's ids to its tests.

pytest's own ids are relative to its rootdir, which may differ from the working directory.
"""

from __future__ import annotations

import glob
import os
import re
import sys
from collections.abc import Generator
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

from ..file_snapshots import is_within
from .failures import describe_exception, is_standard_library

if TYPE_CHECKING:
    from ..messages import ResultEvent, TestListing

_MATH_RUNTIME = re.compile(r"lib(g?omp|iomp|mkl_rt|blis|(scipy_)?openblas|blas)[^/]*$")


class CollectionPlugin:
    """Records the collected tests, the deselected tests, and the collection errors."""

    def __init__(self, target: str, is_dotted: bool, paths: list[str]) -> None:
        """`paths` lists every path to collect, including `target`.

        An empty `target` represents pytest's default collection without path arguments, limited to `paths` if any.
        """
        self._paths = [path if is_dotted else os.path.join(".", path) for path in paths if path]
        self._target = target
        self._is_dotted = is_dotted
        self._directory = os.getcwd()
        self._module_ids: dict[os.PathLike[str], str] = {}
        self.items: dict[str, pytest.Item] = {}
        # The project's code may deselect a test for a reason such as the platform, so those tests are never run.
        self.deselected_by_project: set[str] = set()
        self.deselected_by_options: set[str] = set()
        # The result and the log of each file or class that failed or skipped itself during collection.
        self.problems: dict[str, tuple[ResultEvent, str]] = {}

    def get_arguments(self) -> list[str]:
        """Return the arguments that make pytest collect the paths."""
        # The leading dot of a path keeps a name that begins with - or @ from being read as an option.
        return ["--pyargs", *self._paths] if self._is_dotted else self._paths

    def _get_test_id(self, node: pytest.Item | pytest.Collector) -> str:
        if (module_id := self._module_ids.get(node.path)) is None:
            module_id = self._module_ids[node.path] = self._get_module_id(str(node.path))
        name_in_module = node.nodeid.partition("::")[2]
        return f"{module_id}::{name_in_module}" if name_in_module else module_id

    def _get_module_id(self, path: str) -> str:
        if self._is_dotted:
            top_package = sys.modules.get(self._target.partition(".")[0])
            package_parent = os.path.dirname(next(iter(getattr(top_package, "__path__", ())), path))
            return os.path.splitext(os.path.relpath(path, package_parent))[0].replace(os.sep, ".")
        return os.path.relpath(path, self._directory).replace(os.sep, "/")

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        """Restrict collection to the requested paths."""
        if self._target:
            # addopts may contain additional paths.
            session.config.args = self._paths
        elif self._paths:
            arguments = self._get_default_arguments(session.config)
            session.config.args = [argument for argument in arguments if self._overlaps_paths(argument)]

    def _get_default_arguments(self, config: pytest.Config) -> list[str]:
        """Return pytest's default collection paths, ignoring `_paths`, which only select the configuration file."""
        if configured_arguments := [argument for argument in config.args if argument not in self._paths]:
            return configured_arguments
        if not is_within(str(config.rootpath), self._directory):
            # testpaths applies only when pytest runs in its rootdir.
            return [self._directory]
        patterns = (
            os.path.join(glob.escape(str(config.rootpath)), path) for path in config.getini("testpaths")
        )
        matches = [path for pattern in patterns for path in sorted(glob.glob(pattern, recursive=True))]
        return matches or [str(config.rootpath)]

    def _overlaps_paths(self, argument: str) -> bool:
        path = os.path.abspath(argument.partition("::")[0])
        return any(
            is_within(path, requested_path) or is_within(requested_path, path)
            for requested_path in map(os.path.abspath, self._paths)
        )

    def pytest_ignore_collect(self, collection_path: os.PathLike[str]) -> bool | None:
        """Skip the parts of the default suite that are outside the requested paths."""
        is_limited = self._paths and not self._target
        return True if is_limited and not self._overlaps_paths(os.fspath(collection_path)) else None

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        """Record `item` under repro's id."""
        self.items[self._get_test_id(item)] = item

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        """Record the items that pytest's built-in options deselected."""
        caller_frame = sys._getframe(1)
        while caller_frame.f_back and caller_frame.f_globals["__name__"].startswith("pluggy"):
            caller_frame = caller_frame.f_back
        if caller_frame.f_globals["__name__"].startswith("_pytest."):
            # -m, -k or --deselect deselected `items`. An explicit test id overrides those options.
            self.deselected_by_options.update(map(self._get_test_id, items))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Record the items that the project's code deselected or added."""
        selected_items = {self._get_test_id(item): item for item in session.items}
        self.deselected_by_project = set(self.items) - set(selected_items) - self.deselected_by_options
        self.items.update(selected_items)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        """Record a collector that failed or skipped itself."""
        outcome = yield
        if outcome.excinfo is not None:
            return
        report = outcome.get_result()
        if report.passed:
            return
        # A problem in a parent directory's conftest.py, or in the session, affects the whole target.
        affects_target = isinstance(collector, pytest.Session) or (
            os.path.isdir(collector.path) and not self._is_unrelated_directory(collector)
        )
        name = self._target if affects_target else self._get_test_id(collector)
        if report.skipped:
            self.problems[name] = ({"status": "skipped", "reason": str(report.longrepr[2])}, "")
        else:
            failure = describe_exception(report.call.excinfo.value)
            self.problems[name] = ({"status": "failed", "failure": failure}, report.longreprtext)

    def _is_unrelated_directory(self, directory: pytest.Collector) -> bool:
        """Return whether the target can be collected without `directory`."""
        return not self._is_dotted and not (os.path.abspath(self._target) + os.sep).startswith(
            str(directory.path) + os.sep
        )

    def find_items(self, test: str) -> list[pytest.Item]:
        """Return the item with the id `test`, or else the selected items whose ids have `test` as a prefix."""
        if test in self.items:
            return [self.items[test]]
        # `test` could not be expanded earlier, because its module failed to import then.
        deselected_ids = self.deselected_by_project | self.deselected_by_options
        prefixes = (f"{test}::", f"{test}[", f"{test}/")
        return [
            item
            for name, item in self.items.items()
            if name.startswith(prefixes) and name not in deselected_ids
        ]

    def get_test_ids(self, items: list[pytest.Item]) -> list[str]:
        """Return repro's id for each of `items`."""
        return [self._get_test_id(item) for item in items]

    def get_problem(self, test: str) -> tuple[ResultEvent, str] | None:
        """Return the result and the log for a `test` that cannot run because of its collection, or None."""
        if test in self.deselected_by_project:
            return {"status": "skipped", "reason": "deselected by the project's own code"}, ""
        for name, problem in self.problems.items():
            if test == name or test.startswith((f"{name}::", f"{name}/")):
                return problem
        return None

    def has_collection_error(self, test: str) -> bool:
        """Return whether collecting the file or class of `test` raised."""
        problem = self.get_problem(test)
        return problem is not None and problem[0]["status"] == "failed"

    def build_listing(self) -> TestListing:
        """Return the collected tests and the libraries that they import."""
        return {
            "tests": list(self.items),
            "deselected_tests": sorted(self.deselected_by_options | self.deselected_by_project),
            "unloadable_paths": list(self.problems),
            "import_paths": sys.path,
            "libraries": self._list_libraries(),
        }

    def _list_libraries(self) -> dict[str, list[str]]:
        """Return the packages that the test modules import, with their loaded files, and the OpenMP and BLAS runtimes."""
        modules = {item.module for item in self.items.values() if isinstance(item, pytest.Function)}
        # Only types, modules and functions: accessing the attributes of other objects can run the project's code.
        package_names = {
            str(value.__name__ if issubclass(type(value), ModuleType) else value.__module__).partition(".")[0]
            for module in modules
            for value in vars(module).values()
            if type(value) in (ModuleType, type(describe_exception)) or issubclass(type(value), type)
        } - {"pytest", "_pytest"}
        files_by_package: dict[str, list[str]] = {}
        for name, module in sorted(sys.modules.copy().items()):
            path = vars(module).get("__file__") if type(module) is ModuleType else None
            if path and name.partition(".")[0] in package_names and not is_standard_library(path):
                files_by_package.setdefault(name.partition(".")[0], []).append(path)
        libraries = {
            re.sub(r"[/\\]__init__\.py$", "", paths[0]): paths for paths in files_by_package.values()
        }
        for path in _list_mapped_libraries():
            # For example lib_lightgbm.so, which ctypes loads.
            is_in_package = (
                path.startswith(tuple(root + os.sep for root in libraries)) and ".cpython-" not in path
            )
            if is_in_package or _MATH_RUNTIME.search(path):
                libraries[path] = [path]
        return libraries


def _list_mapped_libraries() -> set[str]:
    try:
        with open("/proc/self/maps", errors="replace") as maps_file:
            return set(re.findall(r" (/.*\.so[.\d]*)$", maps_file.read(), re.MULTILINE))
    except OSError:
        return set()
