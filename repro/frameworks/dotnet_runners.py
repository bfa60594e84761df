"""Command lines for the .NET test runners: VSTest, Microsoft.Testing.Platform, xunit.console and xunit v3."""

import os
import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace

from repro.errors import UnavailableError
from repro.frameworks.base import FrameworkContext
from repro.frameworks.dotnet_results import (
    PLATFORM_SUMMARY,
    STARTUP_ERROR,
    TRX_REPORT,
    XUNIT_REPORT,
    XUNIT_REPORT_PATH,
    find_runner_error,
    get_method_name,
    summarize_error,
)
from repro.model.process import ProcessSpec, VSTestLaunch
from repro.project.dotnet import find_local_sdk, selects_testing_platform
from repro.worker.protocol import DUMP_SUFFIX, REPORTS_PLACEHOLDER

_TEST_LIST = "tests.txt"
# The options that turn off color and progress differ by version. Neither is needed to parse the output.
_PLATFORM_OUTPUT_OPTIONS = (("--ansi", "off", "--progress", "off"), ("--no-ansi", "--no-progress"), ())
# xunit.v3 uses the second option from package version 4.
_XUNIT_REPORT_OPTIONS = ("-xml", "-result-xml")
# A filter for this name shows whether a runner accepts its options, and runs no test.
_PROBE_NAME = "Repro.OptionProbe.MatchesNoTest"
# On a crash, and on the abort that terminates a hang, the runtime writes a minidump and every thread's stack.
_CRASH_REPORT_VARIABLES = (
    ("DOTNET_DbgEnableMiniDump", "1"),
    ("DOTNET_DbgMiniDumpType", "1"),
    ("DOTNET_DbgMiniDumpName", f"{REPORTS_PLACEHOLDER}/%p{DUMP_SUFFIX}"),
    ("DOTNET_EnableCrashReport", "1"),
)


def get_dotnet_program(context: FrameworkContext) -> str:
    """Return the `dotnet` to run. In a container, the checkout's own SDK is first on the PATH."""
    return str((context.is_host and find_local_sdk(context.suite.root)) or "dotnet")


def _build_dotnet_spec(arguments: Iterable[str], context: FrameworkContext, **variables: str) -> ProcessSpec:
    env, unset_variables = (
        (*_CRASH_REPORT_VARIABLES, *variables.items()),
        ("TESTINGPLATFORM_EXITCODE_IGNORE",),
    )
    return ProcessSpec(
        (get_dotnet_program(context), *arguments),
        context.working_directory,
        env,
        unset_variables,
        is_debugged=False,
    )


def _build_filter(names: Iterable[str]) -> str:
    """Return a VSTest filter for exactly `names`. A name without an operator would match substrings."""
    return "|".join("FullyQualifiedName=" + re.sub(r"[\\()&|=!~]", r"\\\g<0>", name) for name in names)


def _build_xunit_arguments(names: list[str], report_option: str) -> list[str]:
    filters = (argument for name in names for argument in ("-method", get_method_name(name)))
    return [*filters, "-nocolor", report_option, XUNIT_REPORT_PATH]


class Runner(ABC):
    """The executable that runs the tests of an assembly."""

    def list_tests(self, assembly: str, context: FrameworkContext) -> list[str] | None:
        """Return the fully qualified test names in `assembly`, or None if the runner does not support listing."""
        return None

    @abstractmethod
    def build_process_spec(self, assembly: str, names: list[str], context: FrameworkContext) -> ProcessSpec:
        """Return the process that runs the tests `names` in `assembly`."""


@dataclass(frozen=True)
class VSTestRunner(Runner):
    """`dotnet test` or `dotnet vstest`."""

    settings_path: str | None
    can_use_dotnet_test: bool

    def list_tests(self, assembly: str, context: FrameworkContext) -> list[str] | None:
        arguments = ["vstest", assembly, "--ListFullyQualifiedTests"]
        arguments.append(f"--ListTestsTargetPath:{REPORTS_PLACEHOLDER}/{_TEST_LIST}")
        arguments += [f"--Settings:{self.settings_path}"] if self.settings_path else []
        result = context.run_process(_build_dotnet_spec(arguments, context, DOTNET_CLI_UI_LANGUAGE="en-US"))
        tests = result.reports.get(_TEST_LIST, b"").decode("utf-8-sig").splitlines()
        # VSTest exits 0, with an empty list, if the test host cannot start or an adapter throws.
        has_error = "Exception" in result.output or STARTUP_ERROR.search(result.output)
        if result.exit_code != 0 or _TEST_LIST not in result.reports or (has_error and not tests):
            raise UnavailableError(
                f"VSTest cannot list the tests of {assembly}: {summarize_error(result.output)}"
            )
        return tests

    def build_process_spec(self, assembly: str, names: list[str], context: FrameworkContext) -> ProcessSpec:
        listed_names = set(self.list_tests(assembly, context) or ())
        test_filter = _build_filter(name if name in listed_names else get_method_name(name) for name in names)
        logger, settings_path = f"trx;LogFileName={TRX_REPORT}", self.settings_path
        if self.can_use_dotnet_test:
            arguments = ["test", assembly, "--filter", test_filter, "--logger", logger]
            arguments += ["--results-directory", REPORTS_PLACEHOLDER, "--blame"]
            arguments += ["--settings", settings_path] if settings_path else []
        else:
            arguments = ["vstest", assembly, f"--TestCaseFilter:{test_filter}", f"--logger:{logger}"]
            arguments += [f"--ResultsDirectory:{REPORTS_PLACEHOLDER}", "--Blame"]
            arguments += [f"--Settings:{settings_path}"] if settings_path else []
        arguments += context.suite.runner_args
        # By default VSTest kills the host 100 ms after the last test, which would hide a crash during its exit.
        spec = _build_dotnet_spec(arguments, context, VSTEST_TESTHOST_SHUTDOWN_TIMEOUT="5000")
        # With several tests, only --blame identifies the crashed test. A VSTest server has its own settings.
        can_use_server = len(names) == 1 and not context.suite.runner_args and not settings_path
        return (
            replace(spec, launch_mode=VSTestLaunch(assembly, test_filter, TRX_REPORT))
            if can_use_server
            else spec
        )


@dataclass(frozen=True)
class TestingPlatformRunner(Runner):
    """Microsoft.Testing.Platform, whose --list-tests prints display names, which cannot be used in a filter."""

    sibling_files: list[str]
    output_options: tuple[str, ...]

    def build_process_spec(self, assembly: str, names: list[str], context: FrameworkContext) -> ProcessSpec:
        arguments = ["exec", assembly, *self._build_filter_options([get_method_name(name) for name in names])]
        # Console output is the only report that needs no extension. The parser requires English.
        arguments += [
            "--output",
            "detailed",
            *self.output_options,
            "--results-directory",
            REPORTS_PLACEHOLDER,
        ]
        arguments += context.suite.runner_args
        return _build_dotnet_spec(arguments, context, TESTINGPLATFORM_UI_LANGUAGE="en-US")

    def _build_filter_options(self, methods: list[str]) -> list[str]:
        if "xunit.v3.core.dll" in self.sibling_files:
            return ["--filter-method", *methods]
        if "TUnit.Engine.dll" not in self.sibling_files:
            return ["--filter", _build_filter(methods)]
        # Alternatives are allowed only within one segment of the path.
        segment_alternatives = map(
            dict.fromkeys, zip(*(method.rsplit(".", 2) for method in methods), strict=False)
        )
        segments = (
            "|".join(f"({name})" if len(alternatives) > 1 else name for name in alternatives)
            for alternatives in segment_alternatives
        )
        return ["--treenode-filter", "/*/" + "/".join(segments)]


@dataclass(frozen=True)
class XunitConsoleRunner(Runner):
    """xunit.console.dll, the runner of xunit v2."""

    console_path: str

    def build_process_spec(self, assembly: str, names: list[str], context: FrameworkContext) -> ProcessSpec:
        arguments, stem = ["exec"], assembly.removesuffix(".dll")
        for option, path in (
            ("--runtimeconfig", f"{stem}.runtimeconfig.json"),
            ("--depsfile", f"{stem}.deps.json"),
        ):
            arguments += [option, path] if context.find_files([path]) else []
        arguments += [self.console_path, assembly, *_build_xunit_arguments(names, "-xml")]
        return _build_dotnet_spec([*arguments, *context.suite.runner_args], context)


@dataclass(frozen=True)
class XunitV3Runner(Runner):
    """The entry point of an xunit v3 assembly that is built without UseMicrosoftTestingPlatformRunner."""

    report_option: str

    def build_process_spec(self, assembly: str, names: list[str], context: FrameworkContext) -> ProcessSpec:
        arguments = ["exec", assembly, *_build_xunit_arguments(names, self.report_option)]
        return _build_dotnet_spec([*arguments, *context.suite.runner_args], context)


def select_runner(assembly: str, settings_path: str | None, context: FrameworkContext) -> Runner:
    """Return the runner for `assembly`, based on its sibling files, global.json and the accepted options."""
    directory = posixpath.dirname(assembly) or "."
    runtime_config = posixpath.basename(assembly).removesuffix(".dll") + ".runtimeconfig.json"
    libraries = ("xunit.console", "testhost", "Microsoft.Testing.Platform", "xunit.v3.core", "TUnit.Engine")
    patterns = [*(f"{directory}/{library}.dll" for library in libraries), f"{directory}/{runtime_config}"]
    sibling_files = [posixpath.basename(path) for path in context.find_files(patterns)]
    if console_path := context.suite.env.get("XUNIT_CONSOLE") or (
        context.is_host and os.environ.get("XUNIT_CONSOLE")
    ):
        return XunitConsoleRunner(console_path)
    if "xunit.console.dll" in sibling_files:
        return XunitConsoleRunner(f"{directory}/xunit.console.dll")
    is_platform_selected = selects_testing_platform(context.suite.local_directory)
    vstest_runner = VSTestRunner(settings_path, can_use_dotnet_test=not is_platform_selected)
    candidates: list[Runner] = []
    if "Microsoft.Testing.Platform.dll" in sibling_files:
        candidates += (TestingPlatformRunner(sibling_files, options) for options in _PLATFORM_OUTPUT_OPTIONS)
    if "xunit.v3.core.dll" in sibling_files:
        candidates += map(XunitV3Runner, _XUNIT_REPORT_OPTIONS)
    # MSTest and NUnit include the platform's library even if VSTest is the runner. A .NET Framework assembly
    # has neither a test host nor a runtime configuration, and cannot be loaded by `dotnet exec`.
    has_test_host = "testhost.dll" in sibling_files
    if not candidates or runtime_config not in sibling_files or (has_test_host and not is_platform_selected):
        return vstest_runner
    errors = []
    for runner in candidates:
        probe_spec = runner.build_process_spec(assembly, [_PROBE_NAME], context)
        result = context.run_process(probe_spec)
        if error := find_runner_error(probe_spec, result, is_probe=True):
            errors.append(error)
        elif has_test_host and PLATFORM_SUMMARY not in result.output and XUNIT_REPORT not in result.reports:
            # The entry point of a VSTest project does nothing.
            return vstest_runner
        else:
            return runner
    raise UnavailableError("\n".join(dict.fromkeys(errors)))
