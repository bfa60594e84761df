"""repro's commands as functions. Each returns what the command's --json writes, plus `exit_code`.

A keyword is an option's long name: `attempts=20` for `--attempts 20`, a list to repeat an option, and True for a
flag. Invalid input raises `repro.errors.UsageError`. The functions may be called from several threads at once.
They write progress to standard error, and nothing to standard output.
"""

import json
from pathlib import Path
from typing import Any

from repro.commands.declarations import COMMANDS_BY_NAME
from repro.commands.option_spec import parse_options
from repro.reporters.outputs import validate_outputs, write_formats, write_issues
from repro.reporters.progress import ProgressReporter

__all__ = ["compare", "history", "hunt", "report", "run", "triage", "verify"]


def run(*tests: str | Path, **options: Any) -> dict[str, Any]:
    """Run `tests` repeatedly on each platform, and return their failure rates."""
    return _call_command("run", tests, options)


def hunt(test: str | Path, **options: Any) -> dict[str, Any]:
    """Search for the minimal conditions under which `test` fails, and return them as `cause`."""
    return _call_command("hunt", (test,), options)


def verify(run: str | Path, **options: Any) -> dict[str, Any]:
    """Rerun the failure recorded in the directory `run`, and return the `verdict`."""
    return _call_command("verify", (run,), options)


def compare(*tests_or_runs: str | Path, **options: Any) -> dict[str, Any]:
    """Compare failure rates along an axis or between two runs, and return the `verdict`."""
    return _call_command("compare", tests_or_runs, options)


def report(*paths: str | Path, **options: Any) -> dict[str, Any]:
    """Return the failure rates of the run directories and test reports in `paths`."""
    return _call_command("report", paths, options)


def triage(*logs: str | Path, **options: Any) -> dict[str, Any]:
    """Return the failures in the CI logs `logs`, with the commands that reproduce them."""
    return _call_command("triage", logs, options)


def history(*tests: str, **options: Any) -> dict[str, Any]:
    """Return the stored rates and changes of `tests`, or of every test."""
    return _call_command("history", tests, options)


def _call_command(name: str, arguments: tuple[str | Path, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    named_values = [
        (f"--{keyword.replace('_', '-')}", value)
        for keyword, values in keywords.items()
        for value in (values if isinstance(values, list | tuple) else [values])
        if value is not None and value is not False
    ]
    command = COMMANDS_BY_NAME[name]
    options = parse_options(command.options_class, Path.cwd(), arguments, named_values)
    validate_outputs(options)
    result = command.execute_command(options, ProgressReporter(allows_animation=False))
    write_issues(result, options)
    write_formats(result, options, uses_stdout=False)
    # The round trip converts tuples and enums to the types that a reader of --json gets.
    return {**json.loads(json.dumps(result.data)), "exit_code": int(result.exit_code)}
