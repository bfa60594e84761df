"""pytest. It runs as a fork server: the plugins in `worker/pytest_plugin` collect tests, then wait for requests."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from repro.errors import UnavailableError, UsageError
from repro.frameworks.base import (
    CollectedTests,
    Framework,
    FrameworkCapabilities,
    FrameworkContext,
    SelectorQuery,
    has_automatic_environment,
    make_ambiguous_test_error,
    make_unknown_test_error,
)
from repro.model.build import Toolchain
from repro.model.config import NO_NEIGHBORS, WHOLE_SUITE, Neighbors
from repro.model.process import ForkServerLaunch, ProcessResult, ProcessSpec, ReportedResult, ReportedStatus
from repro.model.test_ids import parse_test_id
from repro.project.files import list_files

if TYPE_CHECKING:
    from repro.worker.messages import AttemptEvents

_USAGE_EXIT_CODE = 4
_STATUSES = {
    "passed": ReportedStatus.PASSED,
    "skipped": ReportedStatus.SKIPPED,
    "absent": ReportedStatus.ABSENT,
}
# The files that pytest collects by default.
_DEFAULT_TEST_FILE = re.compile(r"(^|[/.])test_\w*(\.py)?$|_test(\.py)?$")
_MISSING_PLUGIN = re.compile(
    r"(unrecognized arguments: |Unknown config option: |Missing required plugins: |'minversion' requires"
    r"|No module named |Error importing plugin ).*"
)
_DOTTED_NAME = re.compile(r"\w+(\.\w+)*")
_TEST_FUNCTION = re.compile(r"([\w.]+\.)?test\w*(\[.*\])?")


class PytestFramework(Framework):
    """Runs tests whose ids are pytest node ids, with a path or a module name."""

    name = "pytest"
    capabilities = FrameworkCapabilities(
        supports_seeding=True, supports_preloading=True, reports_test_start=True, runs_cases_together=True
    )
    toolchains = frozenset({Toolchain.PYTHON_PACKAGES, Toolchain.PYTEST})

    def match_selector(self, query: SelectorQuery) -> bool:
        return query.target.endswith(".py")

    def match_project(self, query: SelectorQuery) -> bool:
        if query.is_whole_suite:
            return not query.suite.programs and query.has_python_tests
        return (
            query.is_bare_name and bool(_TEST_FUNCTION.fullmatch(query.selector)) and query.has_python_tests
        )

    def collect_tests(self, selector: str, context: FrameworkContext) -> list[str]:
        directory = context.suite.local_directory
        target, separator, name = selector.partition("::")
        if not selector:
            return _get_selected_tests(_load_selector("", context) or CollectedTests([], [], []))
        if selector == WHOLE_SUITE:
            return _collect_whole_suite(context)
        if (directory / target).exists():
            return _collect_node_id(selector, context)
        if "/" in target.partition("[")[0] or target.endswith(".py"):
            paths = (path for path in list_files(directory) if path.endswith(".py") and "test" in path)
            alternatives = [path + separator + name for path in paths]
            raise make_unknown_test_error(selector, alternatives, f"there is no file {target}")
        if node_id := _convert_junit_name(selector, directory):
            return _collect_node_id(node_id, context)
        is_function_name = "." not in target and not separator and target.startswith("test")
        if _is_module_name(target) and not is_function_name and target[0].islower():
            return _collect_node_id(selector, context)
        return _collect_bare_name(selector, context)

    def collect_default_tests(self, selector: str, context: FrameworkContext) -> list[str]:
        """Return the tests in the file or directory `selector` that pytest runs without a path argument.

        Passing a path would override `testpaths`, `--ignore`, `collect_ignore`, `norecursedirs` and `python_files`.
        """
        directory = context.suite.local_directory
        is_project_path = selector and not selector.startswith("..") and (directory / selector).exists()
        if not is_project_path or directory.name.endswith("-packages"):
            return self.collect_tests(selector, context)
        collection = _load_default_tests(selector, context)
        if collection is None:
            raise UnavailableError(f"pytest exited while it collected {selector}")
        return [test for test in _get_selected_tests(collection) if _is_within_selector(test, selector)]

    def get_parent_selectors(self, test: str, context: FrameworkContext) -> list[str]:
        target, directory = parse_test_id(test).target, context.suite.local_directory
        if not (directory / target).exists():
            return list(
                dict.fromkeys((target, target.rpartition(".")[0] or target, target.partition(".")[0]))
            )
        parents = [path.as_posix() for path in Path(target).parents if path.name != ".."]
        # The outermost scope of an installed package is the package, not all of site-packages.
        is_installed = directory.name.endswith("-packages") and len(parents) > 1
        return list(dict.fromkeys((target, *parents[:1], *(parents[-2:-1] if is_installed else [""]))))

    def build_process_spec(self, test: str, context: FrameworkContext, neighbors: Neighbors) -> ProcessSpec:
        return _build_server_spec(test, context, neighbors)

    def parse_result(self, test: str, spec: ProcessSpec, result: ProcessResult) -> ReportedResult:
        report, event = _parse_events(result.events), result.events.get("neighbors")
        return replace(report, failed_neighbors=tuple(event["failed_tests"])) if event else report

    def is_usage_error(self, result: ProcessResult) -> bool:
        return "runner_error" in result.events or _has_usage_exit_code(result)


def _has_usage_exit_code(result: ProcessResult) -> bool:
    # pytest uses the same exit code when conftest.py fails to import.
    return result.exit_code == _USAGE_EXIT_CODE and "load_error" not in result.events


def _build_server_spec(
    test: str, context: FrameworkContext, neighbors: Neighbors = NO_NEIGHBORS
) -> ProcessSpec:
    target = parse_test_id(test).target
    is_module = _is_module_name(target) and not (context.suite.local_directory / target).exists()
    files = (
        parse_test_id(test_id).target
        for test_id in (*neighbors.preceding_tests, test, *neighbors.concurrent_tests)
    )
    # Given a directory and a file in it, pytest 8 collects only the file.
    other_paths = (path for path in files if not _is_collected_path(path, neighbors))
    paths = dict.fromkeys((*neighbors.collected_paths, *other_paths)) if neighbors else [target]
    info = context.backend_info
    argv = (info.test_python or info.python, info.worker_script, "pytest", *context.suite.runner_args)
    return ProcessSpec(
        argv, context.working_directory, launch_mode=ForkServerLaunch(target, is_module, tuple(paths))
    )


def _is_collected_path(path: str, neighbors: Neighbors) -> bool:
    """Return whether pytest finds the file `path` by collecting the directories in `neighbors.collected_paths`."""
    return any(
        _is_within_selector(path, collected_path) for collected_path in neighbors.collected_paths
    ) and bool(_DEFAULT_TEST_FILE.search(path))


def _is_module_name(target: str) -> bool:
    return not target.endswith(".py") and bool(_DOTTED_NAME.fullmatch(target))


def _is_within_selector(test: str, selector: str) -> bool:
    """Return whether `test` is `selector` or a descendant of `selector`."""
    if selector in (test, "."):
        return True
    if "[" in parse_test_id(selector).name:
        return False
    separators = ("::", "[", "/", *(() if "::" in selector else (".",)))
    return test.startswith(selector) and test[len(selector) :].startswith(separators)


def _get_selected_tests(collection: CollectedTests) -> list[str]:
    deselected_tests = set(collection.deselected_tests)
    return [test for test in collection.tests if test not in deselected_tests]


def _load_default_tests(path: str, context: FrameworkContext) -> CollectedTests | None:
    result = context.load_tests(_build_server_spec("", context, Neighbors(collected_paths=(path,))))
    return result if isinstance(result, CollectedTests) else None


def _load_selector(selector: str, context: FrameworkContext) -> CollectedTests | None:
    """Return the tests collected for `selector`, or None if the process crashed during collection."""
    result = context.load_tests(_build_server_spec(selector, context))
    if isinstance(result, CollectedTests):
        return result
    if runner_error := _get_runner_error(result.events):
        is_pytest_missing = result.events["runner_error"]["error"] == "missing"
        is_user_error = is_pytest_missing and context.backend_info.is_user_environment
        raise (UsageError if is_user_error else UnavailableError)(runner_error)
    if not _has_usage_exit_code(result):
        return None
    message = result.output[max(0, result.output.find("ERROR: ")) :].strip()
    if "not found" in (first_line := message.partition("\n")[0]):
        raise make_unknown_test_error(selector, [], first_line.removeprefix("ERROR: "))
    if has_automatic_environment(context) and (match := _MISSING_PLUGIN.search(message)):
        from repro.project.requirements import format_dependency_remedy

        raise UnavailableError(
            f"the environment that repro chose lacks a plugin or a version of pytest: {match[0].strip()}. "
            + format_dependency_remedy(context.is_host)
        )
    raise UsageError(f"pytest rejected its arguments or configuration:\n{message}")


def _collect_whole_suite(context: FrameworkContext) -> list[str]:
    """Return every selected test. The id of a file that fails to load represents that file's tests."""
    directory = context.suite.local_directory
    collection = _load_selector("", context)
    if collection is not None and "" not in collection.unloadable_paths:
        collections = [collection]
    else:
        # One file may have terminated the process, so load each file separately.
        paths = (
            path for path in list_files(directory) if path.endswith(".py") and _DEFAULT_TEST_FILE.search(path)
        )
        collections = [_load_default_tests(path, context) or CollectedTests([], [], [path]) for path in paths]
    tests = [
        test
        for collection in collections
        for test in _get_selected_tests(collection) + collection.unloadable_paths
    ]
    if not tests:
        raise UsageError(f"pytest finds no test in {directory}; specify a test id, or use --command")
    return tests


def _collect_node_id(selector: str, context: FrameworkContext) -> list[str]:
    collection = _load_selector(selector, context)
    if collection is None or any(
        _is_within_selector(selector, unloadable_path) for unloadable_path in collection.unloadable_paths
    ):
        return [selector]
    # pytest escapes non-ASCII parameters in ids, but `selector` may be unescaped.
    name, bracket, parameters = selector.partition("[")
    variants = (selector, name + bracket + parameters.encode("unicode_escape").decode())
    # A matrix may name every test of a large file, so a cheap comparison comes first.
    candidates = (test for test in collection.tests if test.startswith(variants) or selector == ".")
    matches = [test for test in candidates if any(_is_within_selector(test, variant) for variant in variants)]
    selected_tests = _get_selected_tests(replace(collection, tests=matches))
    selected_tests += [
        unloadable_path
        for unloadable_path in collection.unloadable_paths
        if _is_within_selector(unloadable_path, selector)
    ]
    if selected_tests or (matches and "::" in selector):
        return selected_tests or matches
    reason = "the project's settings deselect all of its tests" if matches else ""
    raise make_unknown_test_error(selector, collection.tests, reason)


def _convert_junit_name(selector: str, directory: Path) -> str | None:
    """Return the node id for a name such as `tests.test_a.TestC.test_m`, or None if no file matches `selector`."""
    name, bracket, parameters = selector.partition("[")
    parts = name.replace("::", ".").split(".")
    for length in range(len(parts), 0, -1):
        path = "/".join(parts[:length]) + ".py"
        if _DOTTED_NAME.fullmatch(".".join(parts[:length])) and (directory / path).is_file():
            return "::".join([path, *parts[length:]]) + bracket + parameters
    return None


def _collect_bare_name(selector: str, context: FrameworkContext) -> list[str]:
    """Return the tests of a selector without a file, such as `test_m` or `TestC.test_m`."""
    collection = _load_selector("", context)
    if collection is None:
        raise UnavailableError(
            f"cannot find {selector}, because the suite fails to load; use FILE::{selector}"
        )
    name, bracket, parameters = selector.partition("[")
    suffix = "::" + name.replace(".", "::")
    function_ids = (parse_test_id(test).function_id for test in collection.tests)
    matches = {function_id for function_id in function_ids if function_id.endswith(suffix)}
    if len(matches) > 1:
        raise make_ambiguous_test_error(selector, sorted(matches))
    if not matches:
        raise make_unknown_test_error(selector, collection.tests)
    return _collect_node_id(matches.pop() + bracket + parameters, context)


def _get_runner_error(events: "AttemptEvents") -> str | None:
    """Return the cause and remedy if pytest is missing or unsupported, or if repro's plugin raised."""
    if "runner_error" not in events:
        return None
    event = events["runner_error"]
    if event["error"] == "plugin":
        return (
            f"repro's pytest plugin raised {event['cause']}. "
            "--command 'python -m pytest {test}' runs the test without the plugin."
        )
    remedy = (
        "Choose a version with -c package.pytest=VERSION, or use --command 'python -m pytest {test}'."
        if event["error"] == "unsupported"
        else "Install pytest in that environment, or choose another interpreter with --python."
    )
    return f"{event['cause']}. {remedy}"


def _parse_events(events: "AttemptEvents") -> ReportedResult:
    if runner_error := _get_runner_error(events):
        return ReportedResult(ReportedStatus.RUNNER_ERROR, runner_error)
    if "load_error" in events:
        return ReportedResult(
            ReportedStatus.FAILED, **events["load_error"]["failure"], is_import_failure=True
        )
    if "started" not in events and "result" not in events:
        return ReportedResult(ReportedStatus.NOT_STARTED)
    if "result" not in events:
        status = (
            ReportedStatus.NEIGHBOR_ENDED if events["started"]["is_neighbor"] else ReportedStatus.UNFINISHED
        )
        return ReportedResult(status, running_tests=tuple(events["started"]["running_tests"]))
    result = events["result"]
    if result["status"] == "failed":
        return ReportedResult(
            ReportedStatus.FAILED,
            **result["failure"],
            is_import_failure=result.get("is_import_failure", False),
        )
    return ReportedResult(_STATUSES[result["status"]], result.get("reason", ""))
