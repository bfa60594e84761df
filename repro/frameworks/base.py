"""The interface that a test framework implements, and the services that it can use."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from repro.errors import UnknownTestError
from repro.model.backend_info import BackendInfo
from repro.model.build import BuildContext, Toolchain
from repro.model.conditions import Conditions
from repro.model.config import WHOLE_SUITE, Neighbors, SuiteConfig
from repro.model.process import ProcessResult, ProcessSpec, ReportedResult
from repro.model.test_ids import ParsedTestId, parse_test_id
from repro.model.versions import selects_package_versions
from repro.project.files import list_files
from repro.project.test_paths import find_test_path


@dataclass(frozen=True)
class CollectedTests:
    """The tests that a fork server has loaded."""

    tests: list[str]
    # The subset of `tests` that the project's configuration deselects.
    deselected_tests: list[str]
    # Files and classes that failed or were skipped during collection.
    unloadable_paths: list[str]


@dataclass(frozen=True)
class FrameworkCapabilities:
    """The optional features of a framework."""

    # The `seed` and `import-seed` conditions.
    supports_seeding: bool = False
    # --collect, which imports other files before the test runs.
    supports_preloading: bool = False
    # The runner executes tests concurrently in one process, so a conflict between tests can occur in CI.
    runs_tests_concurrently: bool = False
    # A failure lists the running tests, so an empty list proves that no test had started.
    reports_test_start: bool = False
    # The id of a parametrized function runs all of its cases in one process.
    runs_cases_together: bool = False


class FrameworkContext(Protocol):
    """The prepared environment of one leg."""

    suite: SuiteConfig
    conditions: Conditions
    backend_info: BackendInfo
    # Whether tests run directly on this machine.
    is_host: bool

    @property
    def working_directory(self) -> str:
        """The suite's directory, as a path inside the backend."""

    @property
    def is_windows(self) -> bool:
        """Whether tests run on Windows or under Wine."""

    def find_files(self, patterns: list[str], content_pattern: str = "", /) -> list[str]:
        """Return the files that match a glob in `patterns`, and whose bytes match the regex `content_pattern`."""

    def run_process(self, spec: ProcessSpec, /) -> ProcessResult:
        """Run a process that is not an attempt, and return its result, which is cached by `spec`."""

    def load_tests(self, spec: ProcessSpec, /) -> CollectedTests | ProcessResult:
        """Start a fork server for `spec`. Return the collected tests, or the process result if the server exited."""


class SelectorQuery:
    """A selector whose framework is being detected, with cached properties of its project."""

    def __init__(self, selector: str, suite: SuiteConfig) -> None:
        self.selector, self.suite = selector, suite
        self.target, separator, self.name = selector.partition("::")
        self.is_whole_suite = selector == WHOLE_SUITE
        # Whether `selector` is a test name without a target, such as `Suite.Test`.
        self.is_bare_name = bool(selector) and not separator and not self.is_whole_suite
        # Whether `target` has the form of a program or build directory, which may exist only in a container.
        self.has_native_target = (
            bool(separator) and "." not in self.target.removesuffix(".exe").split("/")[-1]
        )

    @cached_property
    def path(self) -> Path | None:
        """The target's path, if it exists on this machine."""
        has_target = self.target and not self.is_whole_suite
        return find_test_path(self.selector, self.suite.local_directory) if has_target else None

    @cached_property
    def files(self) -> list[str]:
        """The files below the suite's directory."""
        return list_files(self.suite.local_directory)

    @property
    def has_python_tests(self) -> bool:
        """Whether the project appears to contain Python tests."""
        return any(path.endswith(".py") and "test" in path for path in self.files)

    @property
    def is_native_project(self) -> bool:
        """Whether the matrix lists test programs, or the project contains C++ or CMake files."""
        suffixes = (".cc", ".cpp", ".cxx", "CMakeLists.txt")
        return bool(self.suite.programs) or any(path.endswith(suffixes) for path in self.files)


class Framework(ABC):
    """A stateless adapter for one test framework. Implements `model.build.BuildRequirements`."""

    name: str
    capabilities = FrameworkCapabilities()
    toolchains: frozenset[Toolchain] = frozenset()

    @property
    def uses_python(self) -> bool:
        """Whether tests run under the project's Python interpreter."""
        return Toolchain.PYTEST in self.toolchains

    def match_selector(self, query: SelectorQuery) -> bool:
        """Return whether the target of `query` belongs to this framework. A match overrides the matrix's `framework`."""
        return False

    def match_project(self, query: SelectorQuery) -> bool:
        """Return whether the project's files match this framework, for a `query` without an existing target."""
        return False

    def parse_test_id(self, test: str) -> ParsedTestId:
        """Split the id `test` into its components."""
        return parse_test_id(test)

    def get_build_commands(self, context: BuildContext) -> list[str]:
        """Return the shell commands that build the tests, run in the project's root if the matrix has no `build`."""
        return []

    @abstractmethod
    def collect_tests(self, selector: str, context: FrameworkContext) -> list[str]:
        """Return the ids of the individual tests that `selector` matches. Raise UnknownTestError if none does."""

    def collect_default_tests(self, selector: str, context: FrameworkContext) -> list[str]:
        """Return the tests within `selector` that the project's own test command runs."""
        return self.collect_tests(selector, context)

    def get_parent_selectors(self, test: str, context: FrameworkContext) -> list[str]:
        """Return selectors for the scopes that contain `test`, from the innermost to the outermost."""
        return [self.parse_test_id(test).target]

    @abstractmethod
    def build_process_spec(self, test: str, context: FrameworkContext, neighbors: Neighbors) -> ProcessSpec:
        """Return the process that runs one attempt of `test`. The ids in `neighbors` are individual tests."""

    @abstractmethod
    def parse_result(self, test: str, spec: ProcessSpec, result: ProcessResult) -> ReportedResult:
        """Return the runner's report for `test` in `result`, from which `analysis.classification` derives the outcome."""

    def is_usage_error(self, result: ProcessResult) -> bool:
        """Return whether a fork server rejected its arguments or environment, so that a retry cannot succeed."""
        return False

    def match_reported_tests(self, tests: list[str], names: tuple[str, ...]) -> list[str]:
        """Return the ids in `tests` that the runner reported as one of `names`, which may lack the target."""
        return [test for test in tests if test in names or self.parse_test_id(test).name in names]


def has_automatic_environment(context: FrameworkContext) -> bool:
    """Return whether repro, not the user, chose the packages that the tests run with."""
    return not (selects_package_versions(context.conditions) or context.backend_info.is_user_environment)


def make_unknown_test_error(selector: str, known_tests: list[str], reason: str = "") -> UnknownTestError:
    """Return the error for a `selector` that matches no test, with the most similar ids in `known_tests`."""
    import difflib

    # The common prefix of the ids in one file would inflate their similarity scores.
    prefix = parse_test_id(selector).target + "::"
    tests_by_name = {test.removeprefix(prefix): test for test in known_tests}
    requested_name = selector.removeprefix(prefix)
    similar_names = difflib.get_close_matches(requested_name, tests_by_name, n=5, cutoff=0.6)
    similar_names += (
        name for name in tests_by_name if requested_name.rpartition("::")[2].lower() in name.lower()
    )
    suggestions = [tests_by_name[name] for name in dict.fromkeys(similar_names)] or known_tests
    heading = "Similar tests" if similar_names else "Available tests include"
    details = f"\n{heading}:" + "".join(f"\n  {test}" for test in suggestions[:5]) if suggestions else ""
    return UnknownTestError(f"no test matches {selector}{reason and ': '}{reason}{details}")


def select_matching_tests(
    selector: str, name: str, matches: dict[str, list[str]], known_tests: list[str]
) -> list[str]:
    """Return the ids for `matches`, the names that `name` matches in each searched target.

    Raise UnknownTestError if no target matches, or if several match and `selector` is not WHOLE_SUITE.
    """
    id_lists = [[f"{target}::{match}" for match in names] for target, names in matches.items() if names]
    if not id_lists:
        test = f"{next(iter(matches))}::{name}" if len(matches) == 1 else selector
        raise make_unknown_test_error(test, known_tests)
    if len(id_lists) > 1 and selector != WHOLE_SUITE:
        raise make_ambiguous_test_error(selector, [tests[0] for tests in id_lists])
    return [test for tests in id_lists for test in tests]


def make_ambiguous_test_error(selector: str, matches: list[str]) -> UnknownTestError:
    """Return the error for a selector that matches tests in several targets or classes."""
    details = "".join(f"\n  {test}" for test in matches[:20])
    return UnknownTestError(f"{selector} matches {len(matches)} tests; specify one of these ids:{details}")
