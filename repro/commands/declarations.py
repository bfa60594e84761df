"""Each command's options and function. A command line is parsed without importing the command's module."""

from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from repro.commands.option_spec import CommandOptions, declare_option
from repro.commands.options import (
    DistributedRunOptions,
    FormatOptions,
    HistoryOptions,
    IssueOptions,
    JsonOptions,
    MeasurementOptions,
    PlatformOptions,
    ResultOptions,
    RuleOptions,
    declare_history_option,
    declare_output_option,
    declare_sampling_option,
    declare_test_option,
)
from repro.model.value_parsers import (
    parse_confidence,
    parse_duration,
    parse_percentage_points,
    parse_positive_integer,
)

if TYPE_CHECKING:
    from repro.commands.base import CommandListener, CommandResult

_declare_hint_option = partial(declare_option, group="what is known about the failure")
_declare_comparison_option = partial(declare_option, group="comparison")


def _parse_pattern(text: str) -> str:
    from repro.model.regex import compile_pattern

    try:
        compile_pattern(text)
    except ValueError as error:
        raise ValueError(f"a regular expression ({error})") from None
    return text


class RunOptions(DistributedRunOptions):
    """The options of `repro run`."""

    # None stands for --failed without a report.
    failed_reports: tuple[str | None, ...] = declare_test_option(
        "--failed",
        "REPORT",
        "rerun the tests that failed in this report, directory or zip file; "
        "without REPORT, run the suite once and rerun its failures",
        nargs="?",
        is_repeatable=True,
    )


class HuntCommandOptions(FormatOptions, MeasurementOptions):
    """The options of `repro hunt`."""

    attempt_count: int | None = declare_sampling_option(
        "--attempts",
        "N",
        "the -n of the printed commands; the hunt chooses each trial's attempt count",
        short_name="-n",
        parser=parse_positive_integer,
    )
    budget: float | None = declare_sampling_option(
        "--budget", "DURATION", "the time limit of the search, not counting builds", parser=parse_duration
    )
    stops_on_failure: bool = declare_sampling_option("--until-fail", None, "has no effect on a hunt", nargs=0)
    reference_failure: str | None = _declare_hint_option(
        "--like",
        "TEXT|LOG|REPORT",
        "search only for the failure that matches this text, CI log or test report",
    )
    good_versions: str | None = _declare_hint_option(
        "--good",
        "ENV",
        "the package versions with which the test passes: a run directory, a CI log, a date, "
        "`pip freeze` output, or a list such as a==1,b==2 (default: the current versions)",
    )
    bad_versions: str | None = _declare_hint_option(
        "--bad", "ENV", "the package versions with which the test fails, in the same forms as --good"
    )


class VerifyOptions(JsonOptions):
    """The options of `repro verify`."""

    run_directory: Path = declare_option(
        "run", "RUN", "the directory of a run or a hunt that recorded the failure", parser=Path
    )
    confidence: float | None = declare_option(
        "--confidence",
        "PERCENT",
        "the confidence that the verdict `fixed` requires (default: 99)",
        parser=parse_confidence,
    )
    old_revision: str | None = declare_option(
        "--against", "REV", "first check that this git revision still fails on this machine"
    )
    is_bisecting: bool = declare_option(
        "--bisect",
        None,
        "use the exit codes of `git bisect run`: 0 good, 1 bad, 125 skip, 128 abort",
        nargs=0,
    )
    python: str | None = declare_option(
        "--python", "PATH", "the Python interpreter for the host platform (default: the recorded one)"
    )
    output_directory: Path | None = declare_output_option(
        "--out",
        "DIR",
        "the new run directory (default: a new one in .repro/)",
        parser=Path,
        output_format="run",
    )


class CompareOptions(JsonOptions, MeasurementOptions):
    """The options of `repro compare`. `tests` may instead be one or two run directories."""

    axis: str | None = _declare_comparison_option(
        "--by",
        "AXIS",
        "arch, os, platform, or a condition name (default: the condition given twice with -c, or else arch)",
    )
    margin: float | None = _declare_comparison_option(
        "--margin",
        "POINTS",
        "the largest difference, in percentage points, that counts as the same rate (default: 10)",
        parser=parse_percentage_points,
    )


class ReportOptions(ResultOptions):
    """The options of `repro report`."""

    paths: tuple[str, ...] = declare_option(
        "paths",
        "PATH",
        "a run directory; a JUnit, TRX, xUnit or NUnit report; or a directory, glob or zip file of them",
        nargs="+",
    )
    platform_pattern: str | None = declare_option(
        "--platform-from",
        "PATTERN",
        "a regular expression whose groups extract the platform from a report's path, such as 'results-([^/]+)'",
        parser=_parse_pattern,
    )
    commit: str | None = declare_history_option("--commit", "SHA", "the commit that the reports tested")


class TriageOptions(IssueOptions, JsonOptions):
    """The options of `repro triage`."""

    log_paths: tuple[str, ...] = declare_option(
        "logs", "LOG", "a CI log or the text of an issue; or a directory, glob or zip file of them", nargs="+"
    )


class ImportOptions(JsonOptions):
    """The options of `repro import`."""

    workflow_path: Path = declare_option(
        "workflow", "WORKFLOW", "a GitHub Actions or Azure Pipelines file", parser=Path
    )
    job_ids: tuple[str, ...] = declare_option(
        "--job", "ID", "import only this job; repeatable", is_repeatable=True
    )
    # Users edit the imported matrix, so no existing file is recognized as the "matrix" format.
    output_path: Path | None = declare_output_option(
        "--out",
        "FILE",
        "a new file for the matrix, such as repro.yaml (default: standard output)",
        parser=Path,
        output_format="matrix",
    )


class MatrixOptions(DistributedRunOptions):
    """The options of `repro matrix`."""

    # Empty for --resume without a value.
    resume_directory: str | None = declare_output_option(
        "--resume",
        "RUN",
        "continue the run in the directory RUN (default: --out, or else the latest matrix run)",
        nargs="?",
        const="",
    )


class HistoryQueryOptions(HistoryOptions, RuleOptions, FormatOptions):
    """The options of `repro history`."""

    tests: tuple[str, ...] = declare_option("tests", "TEST", "a test id, or a part of one", nargs="*")
    platforms: tuple[str, ...] = declare_option(
        "--platform",
        "TEXT",
        "show only the platforms whose names contain TEXT; repeatable",
        short_name="-p",
        is_repeatable=True,
    )


class PlanOptions(JsonOptions, MeasurementOptions):
    """The options of `repro plan`."""

    shard_count: int | None = declare_option(
        "--shards",
        "N",
        "the number of jobs per leg (default: as many as the budget requires)",
        parser=parse_positive_integer,
    )
    history_path: Path | None = declare_option(
        "--history", "FILE", "the history database that provides the tests' durations", parser=Path
    )


class MergeOptions(ResultOptions):
    """The options of `repro merge`."""

    run_paths: tuple[str, ...] = declare_option(
        "runs", "RUN", "a run directory, or a directory or glob of run directories", nargs="+"
    )
    plan_path: Path | None = declare_option(
        "--plan",
        "FILE",
        "the output of `repro plan`, to report the jobs whose results are missing",
        parser=Path,
    )
    output_directory: Path | None = declare_output_option(
        "--out",
        "DIR",
        "the merged run directory (default: a new one in .repro/)",
        parser=Path,
        output_format="run",
    )


class BuildOptions(JsonOptions, PlatformOptions):
    """The options of `repro build`."""

    matrix_name: str | None = declare_option("name", "MATRIX", "the same as --matrix", nargs="?")


class ShellOptions(PlatformOptions):
    """The options of `repro shell`."""

    tests: tuple[str, ...] = declare_option(
        "tests", "TEST", "a test that determines the project and the framework", nargs="*"
    )


class DoctorOptions(JsonOptions):
    """The options of `repro doctor`."""

    applies_fixes: bool = declare_option(
        "--fix", None, "install and register the missing components; requires root or sudo", nargs=0
    )


class InitOptions(JsonOptions):
    """The options of `repro init`."""

    adds_workflow: bool = declare_option(
        "--github", None, "also write a nightly GitHub Actions workflow", nargs=0
    )


class CleanOptions(JsonOptions):
    """The options of `repro clean`."""

    daemon: str | None = declare_option(
        "--daemon", "DAEMON", "a Docker context or daemon address (default: the current context)"
    )


class Command(NamedTuple):
    """A command's options class, and the function that executes it."""

    options_class: type[CommandOptions]
    # "module:function" in `repro.commands`.
    function_path: str

    def execute_command(self, options: CommandOptions, listener: "CommandListener") -> "CommandResult[Any]":
        """Import the command's function, call it, and return its result."""
        module_name, function_name = self.function_path.split(":")
        function = getattr(import_module(f"repro.commands.{module_name}"), function_name)
        result: CommandResult[Any] = function(options, listener)
        return result


COMMANDS_BY_NAME = {
    "run": Command(RunOptions, "run:run_tests"),
    "hunt": Command(HuntCommandOptions, "hunt:hunt_failure"),
    "verify": Command(VerifyOptions, "verify:verify_fix"),
    "compare": Command(CompareOptions, "compare:compare_rates"),
    "report": Command(ReportOptions, "report:report_results"),
    "triage": Command(TriageOptions, "triage:triage_logs"),
    "import": Command(ImportOptions, "import_workflow:import_workflow"),
    "matrix": Command(MatrixOptions, "matrix:run_matrix"),
    "history": Command(HistoryQueryOptions, "history:query_history"),
    "plan": Command(PlanOptions, "plan:plan_jobs"),
    "merge": Command(MergeOptions, "merge:merge_shards"),
    "build": Command(BuildOptions, "build:build_environments"),
    "shell": Command(ShellOptions, "shell:open_shell"),
    "doctor": Command(DoctorOptions, "doctor:diagnose_machine"),
    "init": Command(InitOptions, "init:initialize_project"),
    "clean": Command(CleanOptions, "clean:clean_caches"),
}
