"""Any command line. Its exit code gives the outcome, unless its output or `{junit}` report shows that no test ran."""

import re
import shlex
import subprocess

from repro.errors import UsageError
from repro.frameworks.base import Framework, FrameworkContext
from repro.model.build import Toolchain
from repro.model.config import Neighbors
from repro.model.process import ProcessResult, ProcessSpec, ReportedResult, ReportedStatus
from repro.parsers.empty_run import detect_empty_run
from repro.worker.protocol import REPORTS_PLACEHOLDER

_JUNIT_PATH = f"{REPORTS_PLACEHOLDER}/junit.xml"
_NO_SHELL_SYNTAX = re.compile(r"[\w@%+=:,./ -]+")
# A shell treats a no-break space as part of the program name.
_PROGRAM = re.compile(r"\s*((?:[\w./+-]|[^\x00-\x7f])+)(\s|$)", re.ASCII)
_PLACEHOLDER = re.compile(r"""(['"]?)\{(test|junit)\}\1""")
_SHELL_BUILTIN = re.compile(r"cd|exit|exec|export|kill|set|ulimit|umask|eval|command|type|\.|:")


class CommandFramework(Framework):
    """Runs the --command line. Test listing is not supported."""

    name = "command"
    toolchains = frozenset({Toolchain.PYTHON_PACKAGES})

    def collect_tests(self, selector: str, context: FrameworkContext) -> list[str]:
        match = _PROGRAM.match(context.suite.command or "")
        if match and not context.is_windows:
            # A mistyped program would otherwise be reported as a test that always fails.
            check_command = f"command -v {match[1]} && case {match[1]} in */*) test -x {match[1]};; esac"
            if (
                context.run_process(
                    ProcessSpec((check_command,), context.working_directory, uses_shell=True)
                ).exit_code
                != 0
            ):
                raise UsageError(f"the command's program, {match[1]!r}, is missing or not executable")
        return [selector]

    def get_parent_selectors(self, test: str, context: FrameworkContext) -> list[str]:
        return []

    def build_process_spec(self, test: str, context: FrameworkContext, neighbors: Neighbors) -> ProcessSpec:
        command_line = _format_command(test, context)
        if neighbors:
            # Without {test} in the command, each neighbor is itself a command.
            has_placeholder = "{test}" in (context.suite.command or "")
            preceding_commands, concurrent_commands = (
                tuple(
                    (_format_command(neighbor, context) if has_placeholder else neighbor,)
                    for neighbor in tests
                )
                for tests in (neighbors.preceding_tests, neighbors.concurrent_tests)
            )
            return ProcessSpec(
                (command_line,),
                context.working_directory,
                uses_shell=True,
                preceding_commands=preceding_commands,
                concurrent_commands=concurrent_commands,
            )
        argv = tuple(command_line.split())
        # A shell takes as long to start as a small test, and converts a signal to an exit code.
        is_simple_command = (
            _NO_SHELL_SYNTAX.fullmatch(command_line)
            and "=" not in argv[0]
            and not _SHELL_BUILTIN.fullmatch(argv[0])
        )
        if is_simple_command and not context.is_windows and not _lacks_shebang(argv[0], context):
            return ProcessSpec(argv, context.working_directory)
        return ProcessSpec((command_line,), context.working_directory, uses_shell=True)

    def parse_result(self, test: str, spec: ProcessSpec, result: ProcessResult) -> ReportedResult:
        has_junit = any(_JUNIT_PATH in argument for argument in spec.argv)
        report = (
            _parse_junit_reports(test, result) if has_junit else ReportedResult(ReportedStatus.UNREPORTED)
        )
        has_no_result = report.status in (
            ReportedStatus.UNREPORTED,
            ReportedStatus.UNFINISHED,
            ReportedStatus.ABSENT,
        )
        if has_no_result and result.timeout_seconds is None:
            return detect_empty_run(result.output, result.exit_code) or report
        return report


def _format_command(test: str, context: FrameworkContext) -> str:
    """Return the shell line for `test`, with the placeholders substituted and the runner arguments appended."""

    def quote_argument(argument: str) -> str:
        return subprocess.list2cmdline([argument]) if context.is_windows else shlex.quote(argument)

    command_line = _PLACEHOLDER.sub(
        lambda match: quote_argument(test) if match[2] == "test" else _JUNIT_PATH, context.suite.command or ""
    )
    return " ".join([command_line, *map(quote_argument, context.suite.runner_args)])


def _lacks_shebang(program: str, context: FrameworkContext) -> bool:
    """Return whether `program` is a text file without a #! line, which only a shell can run."""
    path = context.suite.local_directory / program
    if "/" not in program or not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.read(64)
    return b"\0" not in header and not header.startswith(b"#!")


def _parse_junit_reports(test: str, result: ProcessResult) -> ReportedResult:
    from repro.parsers.junit import parse_junit_cases
    from repro.parsers.report_model import combine_results
    from repro.parsers.xml_document import ReportParseError

    # Some runners treat the path as a directory, and write one file per class.
    contents = [content for name, content in result.reports.items() if name.endswith(".xml")]
    if not contents:
        return ReportedResult(ReportedStatus.UNFINISHED)
    try:
        cases = [case for content in contents for case in parse_junit_cases(content)]
    except ReportParseError as error:
        return ReportedResult(ReportedStatus.BROKEN, f"{{junit}} is not a JUnit report: {error}")
    matches = [case for case in cases if test in (case.name, case.test, f"{case.classname}::{case.name}")]
    return combine_results(matches or cases)
