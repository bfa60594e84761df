"""The options that several commands share."""

from functools import partial
from pathlib import Path

from repro.commands.option_spec import CommandOptions, declare_option
from repro.model import value_parsers

declare_platform_option = partial(declare_option, group="platforms and conditions")
declare_test_option = partial(declare_option, group="test selection")
declare_sampling_option = partial(declare_option, group="attempts")
declare_output_option = partial(declare_option, group="output")
declare_rule_option = partial(declare_option, group="Known Issue rules", parser=Path)
declare_history_option = partial(declare_option, group="history")
_declare_format_option = partial(
    declare_option, group="report formats (to standard output if FILE is omitted)", nargs="?", const="-"
)
_declare_distribution_option = partial(declare_option, group="distributed runs")
_HISTORY_HELP = "the history database (default: .repro/history.sqlite in the project root)"


class PlatformOptions(CommandOptions):
    """Selects the legs of the matrix."""

    platforms: tuple[str, ...] = declare_platform_option(
        "--platform",
        "PLATFORM",
        "host, or OS/ARCH such as debian-12/arm64; repeatable",
        short_name="-p",
        is_repeatable=True,
    )
    matrix: str | None = declare_platform_option(
        "--matrix",
        "MATRIX",
        "a matrix file, or the name of a built-in matrix (default: the project's repro.yaml)",
        short_name="-m",
    )
    conditions: tuple[str, ...] = declare_platform_option(
        "--condition",
        "NAME=VALUE",
        "set a condition or a version, such as tz=UTC; repeat a NAME to run each of its values",
        short_name="-c",
        is_repeatable=True,
    )
    python: str | None = declare_platform_option(
        "--python", "PATH", "the Python interpreter or virtual environment for the host platform"
    )


class MeasurementOptions(PlatformOptions):
    """Selects the tests, and configures their attempts. None takes the matrix's default."""

    tests: tuple[str, ...] = declare_option(
        "tests", "TEST", "a test id, a test file or a directory of tests", nargs="*"
    )
    command: str | None = declare_test_option(
        "--command",
        "CMD",
        "run this shell command as the test; {test} is replaced by each TEST, and {junit} by a report path",
    )
    preceding_tests: tuple[str, ...] = declare_test_option(
        "--before", "TEST", "run this test first, in the same process; repeatable", is_repeatable=True
    )
    concurrent_tests: tuple[str, ...] = declare_test_option(
        "--beside", "TEST", "run this test concurrently; repeatable", is_repeatable=True
    )
    collected_paths: tuple[str, ...] = declare_test_option(
        "--collect",
        "PATH",
        "import the tests in PATH first, without running them; repeatable",
        is_repeatable=True,
    )
    runner_args: str | None = declare_test_option(
        "--runner-args", "ARGS", "additional arguments for the test runner"
    )
    attempt_count: int | None = declare_sampling_option(
        "--attempts",
        "N",
        "how many times to run each test on each platform (default: 100)",
        short_name="-n",
        parser=value_parsers.parse_positive_integer,
    )
    job_count: int | None = declare_sampling_option(
        "--jobs",
        "N",
        "the number of concurrent attempts (default: based on the CPU count)",
        short_name="-j",
        parser=value_parsers.parse_job_count,
    )
    timeout: float | None = declare_sampling_option(
        "--timeout",
        "DURATION",
        "the timeout of one attempt, such as 90 or 10m (default: based on the test's measured durations)",
        parser=value_parsers.parse_duration,
    )
    budget: float | None = declare_sampling_option(
        "--budget",
        "DURATION",
        "stop running attempts after this time, not counting builds",
        parser=value_parsers.parse_duration,
    )
    stops_on_failure: bool = declare_sampling_option(
        "--until-fail", None, "stop each test at its first failure on each platform", nargs=0
    )
    retry_count: int | None = declare_sampling_option(
        "--retries",
        "K",
        "also show the probability that a test still fails in a CI job that retries it K times",
        parser=value_parsers.parse_integer,
    )
    isolation: str | None = declare_sampling_option(
        "--isolation",
        None,
        "whether each pytest or VSTest attempt starts a fresh process or reuses a loaded one (default: auto)",
        choices=("auto", "fresh", "fork"),
    )
    output_directory: Path | None = declare_output_option(
        "--out", "DIR", "the run directory (default: a new one in .repro/)", parser=Path, output_format="run"
    )
    keeps_dumps: bool = declare_output_option(
        "--keep-dumps",
        None,
        "store core dumps and minidumps in the run directory; secrets in them are not masked",
        nargs=0,
    )


class JsonOptions(CommandOptions):
    """The target of the JSON result."""

    json: str | None = declare_output_option(
        "--json", "FILE", "write the result as JSON; - for standard output", output_format="json"
    )


class FormatOptions(JsonOptions):
    """The targets of the report formats. Each `output_format` is a module of `repro.reporters`."""

    markdown: str | None = _declare_format_option(
        "--markdown", "FILE", "write Markdown for a job summary or an issue", output_format="markdown"
    )
    html: str | None = _declare_format_option(
        "--html", "FILE", "write one web page with a heat map, trends and every failure", output_format="html"
    )
    junit: str | None = _declare_format_option(
        "--junit", "FILE", "write JUnit XML, with a test case per test and platform", output_format="junit"
    )
    csv: str | None = _declare_format_option("--csv", "FILE", "write the table as CSV", output_format="csv")


class RuleOptions(CommandOptions):
    """The Known Issue rules to match."""

    rule_paths: tuple[Path, ...] = declare_rule_option(
        "--known", "FILE", "label the failures that match the rules in FILE; repeatable", is_repeatable=True
    )


class IssueOptions(RuleOptions):
    """The Known Issue rules to match, and the directory for generated ones."""

    issues_directory: Path | None = declare_rule_option(
        "--issues", "DIR", "write a rule and an issue draft for each failure to DIR", output_format="issues"
    )


class HistoryOptions(CommandOptions):
    """The history to read, and the failures that set exit code 1."""

    history_path: Path | None = declare_history_option("--history", "FILE", _HISTORY_HELP, parser=Path)
    fail_on: str | None = declare_history_option(
        "--fail-on",
        None,
        "exit with 1 only for a new failure (new), also for an increased rate (worse), or for any failure",
        choices=("new", "worse", "any"),
    )


class ResultOptions(HistoryOptions, IssueOptions, FormatOptions):
    """The options of a command whose results are added to the history."""

    history_path: Path | None = declare_history_option(
        "--history", "FILE", _HISTORY_HELP, parser=Path, output_format="history"
    )
    no_history: bool = declare_history_option(
        "--no-history", None, "do not add the results to the history", nargs=0
    )


class DistributedRunOptions(ResultOptions, MeasurementOptions):
    """The options that `run` and `matrix` share."""

    shard: str | None = _declare_distribution_option(
        "--shard", "I/N", "run only the Ith of N parts of the attempts", parser=value_parsers.parse_shard
    )
    leg_number: int | None = _declare_distribution_option(
        "--leg",
        "K",
        "run only the Kth leg (matrix entry), as numbered by `repro plan`",
        parser=value_parsers.parse_positive_integer,
    )
    scheduler_address: str | None = _declare_distribution_option(
        "--scheduler", "ADDRESS", "run the attempts on the workers of this Dask scheduler"
    )
