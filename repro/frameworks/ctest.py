"""CTest. The real ctest runs each attempt, so that a test's fixtures and properties apply."""

import json
import posixpath
import re
from dataclasses import replace

from repro.errors import UsageError
from repro.frameworks.base import (
    Framework,
    FrameworkContext,
    SelectorQuery,
    make_ambiguous_test_error,
    make_unknown_test_error,
)
from repro.frameworks.cmake import make_cmake_commands
from repro.frameworks.gtest import GTEST_VARIABLE_PREFIXES
from repro.model.build import BuildContext, Toolchain
from repro.model.config import WHOLE_SUITE, Neighbors
from repro.model.process import ProcessResult, ProcessSpec, ReportedResult, ReportedStatus
from repro.parsers.gtest_output import find_unfinished_tests
from repro.worker.protocol import REPORTS_PLACEHOLDER, STDOUT_REPORT_NAME

_REPORT_NAME = "ctest.xml"
_NO_TESTS_EXIT_CODE = 8
_TEST_LIST_FILE = "CTestTestfile.cmake"
_SIGNALS_BY_STATUS_TEXT = {
    "SegFault": "SIGSEGV",
    "aborted": "SIGABRT",
    "Illegal": "SIGILL",
    "Numerical": "SIGFPE",
    "Bus error": "SIGBUS",
    "killed": "SIGKILL",
}


class CTestFramework(Framework):
    """Runs tests whose ids have the form BUILD_DIRECTORY::NAME."""

    name = "ctest"
    toolchains = frozenset({Toolchain.COMPILER, Toolchain.CTEST})

    def match_selector(self, query: SelectorQuery) -> bool:
        return query.path is not None and (query.path / _TEST_LIST_FILE).is_file()

    def match_project(self, query: SelectorQuery) -> bool:
        if query.is_whole_suite:
            return bool(query.suite.programs)
        if query.is_bare_name:
            return query.is_native_project and not query.has_python_tests
        return query.has_native_target and (query.suite.root / "CMakeLists.txt").is_file()

    def get_build_commands(self, context: BuildContext) -> list[str]:
        return make_cmake_commands(context, targets_are_directories=True)

    def collect_tests(self, selector: str, context: FrameworkContext) -> list[str]:
        target, name, _ = self.parse_test_id(selector)
        if selector != WHOLE_SUITE and context.find_files([f"{target}/{_TEST_LIST_FILE}"]):
            build_directories = [target]
        else:
            name = "" if selector == WHOLE_SUITE else selector
            build_directories = _find_build_directories(context)
        if not build_directories:
            raise make_unknown_test_error(
                selector, [], "no CMake build directory contains tests; run `cmake --build` first"
            )
        working_directories = {
            f"{build_directory}::{test_name}": directory
            for build_directory in build_directories
            for test_name, directory in _list_tests(build_directory, context).items()
        }
        matches = [test for test in working_directories if not name or self.parse_test_id(test).name == name]
        if not matches:
            raise make_unknown_test_error(selector, list(working_directories))
        if name and len(matches) > 1:
            raise make_ambiguous_test_error(selector, matches)
        if unbuilt_test := next((test for test in matches if working_directories[test] is None), None):
            raise UsageError(f"the program of {unbuilt_test} is not built; run `cmake --build` first")
        return matches

    def build_process_spec(self, test: str, context: FrameworkContext, neighbors: Neighbors) -> ProcessSpec:
        build_directory, name, _ = self.parse_test_id(test)

        def build_test_spec(test_id: str) -> ProcessSpec:
            # -R is an unanchored regular expression. Without -V, a hang would leave no output.
            pattern = "^" + re.sub(r"[][\\^$.*+?|()]", r"\\\g<0>", self.parse_test_id(test_id).name) + "$"
            report_options = ("--output-junit", f"{REPORTS_PLACEHOLDER}/{_REPORT_NAME}")
            return _build_ctest_spec(
                build_directory, context, "-R", pattern, "-V", "--no-tests=error", *report_options
            )

        if any(
            not neighbor_id.startswith(f"{build_directory}::")
            for neighbor_id in (*neighbors.preceding_tests, *neighbors.concurrent_tests)
        ):
            raise UsageError(
                f"the neighbors of {name} must be in the same build directory, {build_directory}"
            )
        directory = _list_tests(build_directory, context).get(name)
        return replace(
            build_test_spec(test),
            unset_variables=GTEST_VARIABLE_PREFIXES,
            core_directories=(directory,) if directory else (),
            preceding_commands=tuple(
                build_test_spec(neighbor).argv for neighbor in neighbors.preceding_tests
            ),
            concurrent_commands=tuple(
                build_test_spec(neighbor).argv for neighbor in neighbors.concurrent_tests
            ),
        )

    def parse_result(self, test: str, spec: ProcessSpec, result: ProcessResult) -> ReportedResult:
        from repro.parsers.junit import parse_junit_cases
        from repro.parsers.report_model import combine_results
        from repro.parsers.xml_document import ReportParseError

        name = self.parse_test_id(test).name
        output = re.sub(r"(?m)^\d+: ", "", result.output)
        running_tests = find_unfinished_tests(output)
        # The XML report omits how a test failed, and failures in earlier iterations of --repeat.
        status_text = " ".join(re.findall(rf"Test +#\d+: {re.escape(name)} \.*(.*)", output))
        if "***Timeout" in status_text:
            message = "The test exceeded its CTest TIMEOUT property."
            return ReportedResult(ReportedStatus.TIMED_OUT, message, running_tests=(name,))
        if "***Exception" in status_text:
            signal = next(
                (signal for text, signal in _SIGNALS_BY_STATUS_TEXT.items() if text in status_text), None
            )
            return ReportedResult(ReportedStatus.CRASHED, type=signal, running_tests=running_tests or (name,))
        if not result.reports.get(_REPORT_NAME):
            return ReportedResult(ReportedStatus.UNFINISHED, running_tests=running_tests or (name,))
        if running_tests:
            return ReportedResult(ReportedStatus.CRASHED, type="exit", running_tests=running_tests)
        try:
            cases = parse_junit_cases(result.reports[_REPORT_NAME])
        except ReportParseError as error:
            return ReportedResult(ReportedStatus.BROKEN, f"CTest's report cannot be read: {error}")
        report = combine_results([case for case in cases if case.name == name])
        if report.status is ReportedStatus.FAILED or "***Failed" in status_text:
            return ReportedResult(ReportedStatus.FAILED, _extract_test_output(output), is_only_output=True)
        # CTest reports a pass for a GoogleTest filter that matches nothing, and for a GoogleTest skip.
        if report.status is ReportedStatus.ABSENT or "Running 0 tests from 0 test" in output:
            return ReportedResult(ReportedStatus.ABSENT, expected_exit_code=_NO_TESTS_EXIT_CODE)
        if "[  PASSED  ] 0 tests" in output and "[  SKIPPED ]" in output:
            return ReportedResult(ReportedStatus.SKIPPED, "GoogleTest skipped the test")
        exit_code = _NO_TESTS_EXIT_CODE if "(Disabled)" in status_text else 0
        return ReportedResult(report.status, report.message, expected_exit_code=exit_code)


def _build_ctest_spec(build_directory: str, context: FrameworkContext, *arguments: str) -> ProcessSpec:
    directory = posixpath.join(context.working_directory, build_directory)
    return ProcessSpec(("ctest", *context.suite.runner_args, *arguments), directory)


def _find_build_directories(context: FrameworkContext) -> list[str]:
    """Return the outermost directories with a test list, among `suite.programs` or else at depth 0 or 1."""
    patterns = [f"{directory}/{_TEST_LIST_FILE}" for directory in context.suite.programs]
    paths = context.find_files(patterns or [_TEST_LIST_FILE, f"*/{_TEST_LIST_FILE}"])
    directories = [posixpath.dirname(path) or "." for path in paths]
    prefixes = tuple(f"{directory}/" for directory in directories)
    return ["."] if "." in directories else [path for path in directories if not path.startswith(prefixes)]


def _list_tests(build_directory: str, context: FrameworkContext) -> dict[str, str | None]:
    """Return each test's working directory by test name, or None for a test whose program is missing."""
    spec = _build_ctest_spec(build_directory, context, "--show-only=json-v1")
    result = context.run_process(replace(spec, keeps_stdout=True))
    if result.exit_code != 0:
        raise UsageError(
            f"ctest cannot list the tests of {build_directory}:\n{result.output.strip()[-1000:]}"
        )
    tests = {}
    for test in json.loads(result.reports[STDOUT_REPORT_NAME])["tests"]:
        properties = {entry["name"]: entry["value"] for entry in test.get("properties", ())}
        tests[test["name"]] = properties.get("WORKING_DIRECTORY", ".") if "command" in test else None
    return tests


def _extract_test_output(output: str) -> str:
    """Return the output of `ctest -V` without CTest's own header and summary."""
    header = re.search(r"Test timeout computed to be.*\n", output)
    return re.split(r"(?m)^.*Test +#\d+: ", output[header.end() if header else 0 :])[0]
