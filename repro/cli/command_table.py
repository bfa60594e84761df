"""Each command's help text and terminal printer. Reading this table imports no command."""

import textwrap
from typing import NamedTuple

_EXIT_CODES = """\
exit codes:
  0 no failure, 1 a test failed, 2 invalid input, 3 insufficient evidence,
  130 interrupted"""


class CommandEntry(NamedTuple):
    """How the command line describes a command, and prints its result."""

    summary: str
    # The arguments of an example.
    example: str
    # "module:function" in `repro.reporters`; called with the result and the options.
    printer: str | None = "terminal:print_table_result"
    details: str = ""

    def format_description(self) -> str:
        """Return the paragraph at the top of the command's --help."""
        return textwrap.fill(f"{self.summary[0].upper()}{self.summary[1:]}. {self.details}", 78)


_MATRIX_DETAILS = "The first TEST may name a matrix instead. Without tests, the whole suite runs. The default budget is 1 hour."
COMMANDS = {
    "run": CommandEntry(
        "rerun tests on each platform and print their flake rates",
        "tests/test_io.py::test_read -n 200 -p host -p debian-12/arm64",
    ),
    "hunt": CommandEntry(
        "find the minimal conditions under which a test fails",
        "tests/test_io.py::test_read --like ci.log --budget 10m",
        details="The default budget is 2 minutes, plus up to 2 minutes to confirm a cause.",
    ),
    "verify": CommandEntry("check whether a recorded failure is fixed", "failing-run --against main"),
    "compare": CommandEntry(
        "compare failure rates between Intel and ARM, conditions or runs",
        "tests/test_io.py::test_read -c tz=UTC -c tz=Asia/Tokyo",
        "comparison:print_comparison_result",
        "Instead of tests, specify one run directory to compare its rows, or two to compare the runs.",
    ),
    "report": CommandEntry(
        "print the flake rates of stored runs or of test reports", "test-results.zip --html report.html"
    ),
    "triage": CommandEntry(
        "list the failures in a CI log, and a command to reproduce them",
        "ci.log --known known-issues.json",
        "triage:print_triage_result",
    ),
    "import": CommandEntry(
        "convert a GitHub Actions or Azure Pipelines matrix to repro's",
        ".github/workflows/ci.yml --job test --out repro.yaml",
        "status:print_imported_matrix",
    ),
    "matrix": CommandEntry(
        "run a matrix's tests on all its platforms within a time budget",
        "--budget 30m --fail-on worse --html report.html",
        details=_MATRIX_DETAILS,
    ),
    "history": CommandEntry(
        "show new failures, increased rates and each failure's frequency",
        "tests/test_io.py -p arm64",
        "history:print_history_result",
    ),
    "plan": CommandEntry(
        "print the GitHub Actions jobs that run a matrix, as JSON",
        "-n 1000 --budget 30m",
        "outputs:print_plan",
        _MATRIX_DETAILS,
    ),
    "merge": CommandEntry(
        "merge the run directories of shards into one", "'shards/*' --plan plan.json --out merged"
    ),
    "build": CommandEntry(
        "build the environments of a matrix without running tests",
        "default -p debian-12/arm64",
        "status:print_environments",
    ),
    "shell": CommandEntry("open a shell in the environment of one platform", "-p debian-12/arm64", None),
    "doctor": CommandEntry(
        "check which platforms this machine can run, and what is missing", "--fix", "status:print_diagnostics"
    ),
    "init": CommandEntry(
        "add a matrix, nox sessions and a nightly workflow to the project",
        "--github",
        "status:print_initialized_files",
        "No existing file is overwritten.",
    ),
    "clean": CommandEntry(
        "remove repro's images, containers and cached environments",
        "--daemon arm-builder",
        "status:print_removed_counts",
        "Run directories and the history are kept.",
    ),
}


def format_epilog(name: str) -> str:
    """Return the end of the --help of the command `name`: its example and the exit codes."""
    return f"example:\n  repro {name} {COMMANDS[name].example}\n\n{_EXIT_CODES}"


def format_overview() -> str:
    """Return the text of `repro --help`."""
    command_lines = "".join(f"  {name:9}{entry.summary}\n" for name, entry in COMMANDS.items())
    return (
        "usage: repro COMMAND [ARGS]\n       repro TEST... [ARGS]    (the same as `repro run`)\n\n"
        f"commands:\n{command_lines}\n`repro COMMAND --help` lists a command's options.\n\n{format_epilog('run')}"
    )
