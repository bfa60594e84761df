"""GoogleTest. Each attempt is one process, whose XML report gives the result."""

import fnmatch
import functools
import re
from dataclasses import replace

from repro.errors import UnavailableError, UsageError
from repro.frameworks.base import (
    Framework,
    FrameworkContext,
    SelectorQuery,
    make_unknown_test_error,
    select_matching_tests,
)
from repro.frameworks.cmake import make_cmake_commands
from repro.model.build import BuildContext, Toolchain
from repro.model.config import WHOLE_SUITE, Neighbors
from repro.model.process import ProcessResult, ProcessSpec, ReportedResult, ReportedStatus
from repro.parsers.exit_status import MISSING_DLL, get_crash_name
from repro.parsers.gtest_output import find_seh_code, find_unfinished_tests
from repro.worker.protocol import REPORTS_PLACEHOLDER, STDOUT_REPORT_NAME

# Inherited variables with these prefixes would shard, repeat or filter the run.
GTEST_VARIABLE_PREFIXES = ("GTEST_", "TESTBRIDGE_", "XML_OUTPUT_FILE", "TEST_PREMATURE_EXIT_FILE")
_REPORT_NAME = "gtest.xml"
# Matches an executable, but not a library or an object file, that contains GoogleTest or links to it.
_PROGRAM_CONTENT = r"\A(\x7fELF.{0,4096}?/ld[-6]|\x7fELF.{12}\x02\x00|MZ|\xcf\xfa\xed\xfe.{8}\x02).*?(list_tests|_ZN7testing)"
_TEST_NAME = re.compile(r"(\w+/)?[\w*]+(/\w+)?\.[\w*/]+(, where .*)?")
_TIME_ATTRIBUTE = re.compile(rb' time(stamp)?="[^"]*"')


class GTestFramework(Framework):
    """Runs tests whose ids have the form PROGRAM::Suite.Test."""

    name = "gtest"
    toolchains = frozenset({Toolchain.COMPILER})

    def match_selector(self, query: SelectorQuery) -> bool:
        if query.path is None or query.path.is_dir():
            return False
        with query.path.open("rb") as file:
            return b"\0" in file.read(64)

    def match_project(self, query: SelectorQuery) -> bool:
        programs = query.suite.programs
        if query.is_whole_suite and programs:
            return not (query.suite.local_directory / programs[0]).is_dir()
        if query.is_whole_suite:
            return "CMakeLists.txt" in query.files
        if query.is_bare_name:
            is_test_name = bool(_TEST_NAME.fullmatch(query.selector)) and not query.selector.islower()
            return is_test_name and (query.is_native_project or not query.has_python_tests)
        return bool(
            query.has_native_target and _TEST_NAME.fullmatch(query.name) if query.selector else programs
        )

    def get_build_commands(self, context: BuildContext) -> list[str]:
        return make_cmake_commands(context, targets_are_directories=False)

    def collect_tests(self, selector: str, context: FrameworkContext) -> list[str]:
        target, separator, name = selector.partition("::")
        programs = [] if selector == WHOLE_SUITE else context.find_files([target])
        if separator or programs:
            name, description = name or "*", f"program {target}"
        else:
            patterns = list(context.suite.programs)
            paths = context.find_files(patterns) if patterns else context.find_files(["*"], _PROGRAM_CONTENT)
            programs = [path for path in paths if not re.search(r"\.(dll|so[.\d]*)$", path)]
            name, description = selector, " or ".join(patterns) or "GoogleTest program"
        if not programs:
            raise make_unknown_test_error(selector, [], f"there is no {description}; build the project first")
        # CI logs print a parameterized test's value after its name.
        name = name.partition(", where ")[0]
        known_tests, matches = [], {}
        for program in (path.removesuffix(".exe") for path in programs):
            test_names = _list_tests(program, context)
            if test_names is None and separator and "*" not in name:
                return [f"{program}::{name}"]
            known_tests += [f"{program}::{test_name}" for test_name in test_names or ()]
            matches[program] = _match_test_names(name, test_names or [])
        return select_matching_tests(selector, name, matches, known_tests)

    def get_parent_selectors(self, test: str, context: FrameworkContext) -> list[str]:
        return [f"{test.rpartition('.')[0]}.*", f"{self.parse_test_id(test).target}::*"]

    def build_process_spec(self, test: str, context: FrameworkContext, neighbors: Neighbors) -> ProcessSpec:
        program, name, _ = self.parse_test_id(test)
        if any(not neighbor.startswith(f"{program}::") for neighbor in neighbors.preceding_tests):
            raise UsageError(f"a test that runs before {name} must be in the same program, {program}")
        preceding_names = [self.parse_test_id(neighbor).name for neighbor in neighbors.preceding_tests]
        arguments = [
            f"--gtest_filter={':'.join([*preceding_names, name])}",
            f"--gtest_output=xml:{REPORTS_PLACEHOLDER}/{_REPORT_NAME}",
        ]
        test_names = (_list_tests(program, context) or []) if preceding_names else []
        if name in test_names and not set(preceding_names) <= set(test_names[: test_names.index(name)]):
            # GoogleTest ignores the filter's order. In the second iteration, which is the reported one, every neighbor has run.
            arguments.append("--gtest_repeat=2")
        concurrent_commands = tuple(
            _build_program_spec(
                parsed_neighbor.target, context, f"--gtest_filter={parsed_neighbor.name}", "--gtest_repeat=-1"
            ).argv
            for parsed_neighbor in map(self.parse_test_id, neighbors.concurrent_tests)
        )
        spec = _build_program_spec(program, context, *arguments)
        return replace(
            spec, concurrent_commands=concurrent_commands, runs_neighbors_in_process=bool(preceding_names)
        )

    def parse_result(self, test: str, spec: ProcessSpec, result: ProcessResult) -> ReportedResult:
        program, name, _ = self.parse_test_id(test)
        content = result.reports.get(_REPORT_NAME)
        running_tests = (
            find_unfinished_tests(result.output) if spec.runs_neighbors_in_process or not content else ()
        )
        if running_tests and name not in running_tests and spec.runs_neighbors_in_process:
            return ReportedResult(
                ReportedStatus.NEIGHBOR_ENDED, running_tests=(f"{program}::{running_tests[-1]}",)
            )
        if running_tests or not content:
            return ReportedResult(
                ReportedStatus.UNFINISHED if running_tests else ReportedStatus.NOT_STARTED,
                running_tests=running_tests,
            )
        # Without time attributes, the reports of passing attempts are identical, and so hit the cache.
        report = _parse_xml_report(name, _TIME_ATTRIBUTE.sub(b"", content))
        return replace(report, expected_exit_code=1) if spec.runs_neighbors_in_process else report


def _build_program_spec(program: str, context: FrameworkContext, *arguments: str) -> ProcessSpec:
    argv = (program if "/" in program else f"./{program}", *context.suite.runner_args, *arguments)
    return ProcessSpec(
        (*argv, "--gtest_color=no"), context.working_directory, unset_variables=GTEST_VARIABLE_PREFIXES
    )


def _list_tests(program: str, context: FrameworkContext) -> list[str] | None:
    """Return the test names in `program`, or None if `program` crashes during listing."""
    spec = _build_program_spec(program, context, "--gtest_filter=*", "--gtest_list_tests")
    result = context.run_process(replace(spec, keeps_stdout=True))
    if result.exit_code in (126, 127, MISSING_DLL):
        reason = result.output.strip()[-500:] or get_crash_name(result.exit_code)
        raise UnavailableError(f"{program} cannot start: {reason}")
    if result.exit_code != 0:
        return None
    text = result.reports[STDOUT_REPORT_NAME].decode(errors="replace")
    if "This program contains tests written using Google Test" in text:
        raise UsageError(
            f"{program} rejects one of these runner arguments: {' '.join(context.suite.runner_args)}"
        )
    names, suite_prefix = [], None
    for line in text.splitlines():
        name = line.partition("#")[0].strip()
        if not line.startswith("  "):
            suite_prefix = name if name.endswith(".") and " " not in name else None
        elif suite_prefix:
            names.append(suite_prefix + name)
    return names


def _match_test_names(pattern: str, test_names: list[str]) -> list[str]:
    if pattern in test_names:
        return [pattern]
    patterns = (pattern, f"{pattern}.*", f"{pattern}/*")
    return [
        name
        for name in test_names
        # Also match without the instance prefix of a parameterized test, and without the index of a typed test.
        for variants in [(name, re.sub(r"/\w+\.", ".", name), name.partition("/")[2])]
        if any(fnmatch.fnmatchcase(variant, glob) for variant in variants for glob in patterns)
    ]


@functools.lru_cache(maxsize=256)
def _parse_xml_report(name: str, content: bytes) -> ReportedResult:
    from repro.parsers.junit import parse_junit_cases
    from repro.parsers.report_model import combine_results
    from repro.parsers.xml_document import ReportParseError

    try:
        cases = parse_junit_cases(content)
    except ReportParseError as error:
        return ReportedResult(ReportedStatus.BROKEN, f"GoogleTest's report cannot be read: {error}")
    # A failure in SetUpTestSuite or in a global environment is reported as a case without a name.
    report = combine_results(
        [case for case in cases if not case.name or f"{case.classname}.{case.name}" == name]
    )
    failed_tests = (case.test for case in cases if case.name and case.report.status is ReportedStatus.FAILED)
    report = replace(report, failed_neighbors=tuple(test for test in failed_tests if test != name))
    if (seh_code := find_seh_code(report.message)) is not None:
        return ReportedResult(
            ReportedStatus.CRASHED, report.message, get_crash_name(seh_code), running_tests=(name,)
        )
    if report.message == "notrun":
        return replace(
            report, message="disabled; --runner-args --gtest_also_run_disabled_tests runs the test"
        )
    # GoogleTest adds this prefix to the message of an uncaught exception.
    return replace(report, message=report.message.removeprefix("unknown file\n"))
