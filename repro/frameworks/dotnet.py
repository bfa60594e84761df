""".NET. This module finds and builds a test's assembly, `dotnet_runners` runs it, and `dotnet_results` parses it."""

import json
import ntpath
import os
import posixpath
import re
from dataclasses import replace

from repro.errors import UnavailableError, UsageError
from repro.frameworks.base import (
    Framework,
    FrameworkCapabilities,
    FrameworkContext,
    SelectorQuery,
    make_ambiguous_test_error,
    make_unknown_test_error,
    select_matching_tests,
)
from repro.frameworks.dotnet_results import get_method_name, parse_runner_result
from repro.frameworks.dotnet_runners import Runner, XunitConsoleRunner, get_dotnet_program, select_runner
from repro.model.build import BuildContext, Toolchain
from repro.model.config import WHOLE_SUITE, Neighbors
from repro.model.process import ProcessResult, ProcessSpec, ReportedResult
from repro.project.dotnet import (
    ARCADE_TOOLS_SCRIPT,
    PROJECT_SUFFIXES,
    find_test_projects,
    make_build_arguments,
    make_property_query,
    make_test_build_commands,
    parse_class_and_method,
    remove_test_arguments,
    split_test_arguments,
)
from repro.worker.protocol import STDOUT_REPORT_NAME

_TARGET_SUFFIXES = (".dll", *PROJECT_SUFFIXES)
_PROPERTY_NAMES = (
    # The run settings of `dotnet test`.
    *("VSTestSetting", "RunSettingsFilePath", "MSBuildProjectDirectory"),
    # Arcade's runner.
    *("TestRunnerName", "NuGetPackageRoot", "XUnitRunnerConsoleVersion", "XUnitVersion"),
)


class DotnetFramework(Framework):
    """Runs tests whose ids have the form PROJECT::Namespace.Class.Method, or the same with an assembly."""

    name = "dotnet"
    capabilities = FrameworkCapabilities(runs_tests_concurrently=True)
    toolchains = frozenset({Toolchain.DOTNET})

    def match_selector(self, query: SelectorQuery) -> bool:
        return query.target.endswith(_TARGET_SUFFIXES)

    def match_project(self, query: SelectorQuery) -> bool:
        programs = query.suite.programs
        if query.is_whole_suite and programs:
            return programs[0].endswith(_TARGET_SUFFIXES)
        if query.is_whole_suite:
            return any(path.endswith(PROJECT_SUFFIXES) for path in query.files)
        is_qualified_name = query.is_bare_name and "." in query.selector
        return is_qualified_name and any(path.endswith(_TARGET_SUFFIXES) for path in programs or query.files)

    def get_build_commands(self, context: BuildContext) -> list[str]:
        return make_test_build_commands(context)

    def collect_tests(self, selector: str, context: FrameworkContext) -> list[str]:
        target, separator, name = selector.partition("::")
        if separator or target.endswith(_TARGET_SUFFIXES):
            targets = context.find_files([target])
            if not targets:
                raise make_unknown_test_error(selector, [], f"there is no file {target}")
        else:
            name = "" if selector == WHOLE_SUITE else selector
            targets = context.find_files(list(context.suite.programs))
            targets = targets or find_test_projects(selector, context.suite.local_directory)
        known_tests, matches = [], {}
        for target in targets:
            assembly = _build_assembly(target, context)
            test_names = _select_runner(target, context).list_tests(assembly, context)
            matches[target] = (
                _search_metadata(name, assembly, context)
                if test_names is None
                else _match_test_names(name, test_names)
            )
            known_tests += [f"{target}::{test_name}" for test_name in test_names or ()]
        return select_matching_tests(selector, name, matches, known_tests)

    def build_process_spec(self, test: str, context: FrameworkContext, neighbors: Neighbors) -> ProcessSpec:
        """Return one test host for `test` and its neighbors. The test framework decides order and concurrency."""
        target = self.parse_test_id(test).target
        tests = dict.fromkeys((*neighbors.preceding_tests, *neighbors.concurrent_tests, test))
        if any(not test_id.startswith(f"{target}::") for test_id in tests):
            raise UsageError(f"the neighbors of {test} must be in the same assembly")
        assembly = _build_assembly(target, context)
        names = [self.parse_test_id(test_id).name for test_id in tests]
        spec = _select_runner(target, context).build_process_spec(assembly, names, context)
        return replace(
            spec,
            runs_neighbors_in_process=bool(neighbors.preceding_tests or neighbors.concurrent_tests),
        )

    def parse_result(self, test: str, spec: ProcessSpec, result: ProcessResult) -> ReportedResult:
        return parse_runner_result(self.parse_test_id(test).name, spec, result)

    def match_reported_tests(self, tests: list[str], names: tuple[str, ...]) -> list[str]:
        # Runners report a theory with its arguments.
        return super().match_reported_tests(tests, (*names, *map(get_method_name, names)))


def _match_test_names(name: str, test_names: list[str]) -> list[str]:
    if name in test_names:
        return [name]
    # xunit and MSTest list a parameterized test once, and NUnit lists each of its cases.
    method, arguments = split_test_arguments(name)
    suffix_matches = {test for test in test_names if f".{test}".endswith(f".{method}")}
    if len(suffix_matches) > 1:
        raise make_ambiguous_test_error(name, sorted(suffix_matches))
    if suffix_matches:
        return [suffix_matches.pop() + arguments]
    prefixes = (f"{name}(", f"{name}.", f"{name}+")
    return [
        test
        for test in test_names
        if not name or test.startswith(prefixes) or remove_test_arguments(test) == name
    ]


def _search_metadata(name: str, assembly: str, context: FrameworkContext) -> list[str]:
    """Return `[name]` if its class and method occur in the assembly's metadata, as NUL-terminated strings."""
    identifiers = parse_class_and_method(name)
    if not all(identifiers):
        raise UsageError(
            f"the runner of {assembly} cannot list its tests; specify one as Namespace.Class.Method"
        )
    patterns = (re.escape(identifier).encode().decode("latin-1") + r"\x00" for identifier in identifiers)
    return [name] if all(context.find_files([assembly], pattern) for pattern in patterns) else []


def _select_runner(target: str, context: FrameworkContext) -> Runner:
    assembly = _build_assembly(target, context)
    if console_path := _find_arcade_runner(target, context):
        return XunitConsoleRunner(console_path)
    return select_runner(assembly, _get_run_settings_path(target, context), context)


def _run_msbuild(arguments: list[str], context: FrameworkContext) -> ProcessResult:
    argv = (get_dotnet_program(context), *arguments)
    return context.run_process(
        ProcessSpec(argv, context.working_directory, keeps_stdout=True, is_debugged=False)
    )


def _read_properties(project: str, context: FrameworkContext) -> dict[str, str] | None:
    """Return the values of _PROPERTY_NAMES in `project`, or None for an SDK before 8.0, which has no -getProperty."""
    query = make_property_query(_to_path_argument(project), _PROPERTY_NAMES, context.conditions)
    try:
        return dict(json.loads(_run_msbuild(query, context).reports[STDOUT_REPORT_NAME])["Properties"])
    except (ValueError, LookupError):
        return None


def _find_arcade_runner(target: str, context: FrameworkContext) -> str | None:
    """Return the xunit.console.dll with which Arcade runs the project `target`, or None."""
    if target.endswith(".dll") or not (context.suite.root / ARCADE_TOOLS_SCRIPT).is_file():
        return None
    properties = _read_properties(target, context) or {}
    if properties.get("TestRunnerName") != "XUnit":
        return None
    version = properties["XUnitRunnerConsoleVersion"] or properties["XUnitVersion"]
    tools_directory = f"{properties['NuGetPackageRoot']}xunit.runner.console/{version}/tools"
    paths = [f"{tools_directory}/{name}/xunit.console.dll" for name in ("net6.0", "netcoreapp2.0")]
    return next(iter(context.find_files(paths)), None)


def _get_run_settings_path(target: str, context: FrameworkContext) -> str | None:
    """Return the file that `dotnet test PROJECT` would pass to VSTest, or None if `runner_args` has --settings."""
    has_settings = any(
        re.match(r"(?i)(-s|--settings)($|[:=])", argument) for argument in context.suite.runner_args
    )
    if target.endswith(".dll") or has_settings:
        return None
    properties = _read_properties(target, context)
    if properties is None:
        if context.find_files([target, "Directory.Build.props"], "RunSettingsFilePath"):
            raise UnavailableError(
                f"this SDK cannot evaluate the RunSettingsFilePath of {target}; add --runner-args='--settings FILE'"
            )
        return None
    path = properties["VSTestSetting"] or properties["RunSettingsFilePath"]
    if not path:
        return None
    join_paths = ntpath.join if context.is_windows else posixpath.join
    return join_paths(properties["MSBuildProjectDirectory"], path.replace("\\", "/"))


def _to_path_argument(project: str) -> str:
    return project if os.path.isabs(project) else f"./{project}"  # noqa: PTH117


def _build_assembly(target: str, context: FrameworkContext) -> str:
    """Return the path of the assembly of `target`. A project is built once per run."""
    if target.endswith(".dll"):
        return target
    result = _run_msbuild(
        make_build_arguments(_to_path_argument(target), context.suite, context.conditions), context
    )
    output = result.reports[STDOUT_REPORT_NAME].decode(errors="replace") + result.output
    if result.exit_code != 0:
        error_lines = dict.fromkeys(line.strip() for line in output.splitlines() if "error" in line)
        raise UnavailableError(
            f"building {target} failed:\n" + ("\n".join(list(error_lines)[:10]) or output[-1000:])
        )
    stem = re.escape(posixpath.splitext(posixpath.basename(target))[0])
    assemblies = sorted(set(re.findall(rf"(?m)^\s*{stem} -> (.+\.dll)\s*$", output)))
    if len(assemblies) > 1:
        framework_names = ", ".join(re.split(r"[/\\]", path)[-2] for path in assemblies)
        raise UsageError(f"{target} is built for {framework_names}; choose one with -c target-framework=NAME")
    if not assemblies:
        raise UnavailableError(f"building {target} produced no assembly:\n{output[-1000:]}")
    return str(assemblies[0]).replace("\\", "/")
