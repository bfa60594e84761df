"""Validates and writes the files that a command's output options name."""

import json
import os
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from repro.commands.base import CommandResult, TableResult
from repro.commands.option_spec import CommandOptions, get_option_values
from repro.commands.options import IssueOptions, JsonOptions
from repro.errors import UsageError
from repro.reporters.output_files import (
    can_overwrite,
    is_same_file,
    is_stream,
    validate_output_file,
    validate_overwrite,
    validate_writable,
    write_output,
)
from repro.text import pluralize

_REPORT_FORMATS = ("json", "markdown", "html", "junit", "csv")
_ISSUE_FILE_NAME = re.compile(r"[a-z0-9-]*-[0-9a-f]{6}\.(md|json)")
# With an indent, Python before 3.14 encodes five times as slowly.
_MAX_INDENTED_ROWS = 199


def get_stdout_options(options: CommandOptions) -> list[str]:
    """Return the names of the options that write to standard output."""
    values = get_option_values(options)
    return [
        spec.name
        for spec, target in values.items()
        if spec.output_format in _REPORT_FORMATS and target == "-"
    ]


def validate_outputs(options: CommandOptions) -> None:
    """Raise UsageError if an output option would overwrite an input or a user's file. Call before running the command."""
    if len(option_names := get_stdout_options(options)) > 1:
        raise UsageError(
            f"{' and '.join(option_names)} cannot share standard output; specify a file path for all but one"
        )
    input_paths = list(_find_input_files(options))
    outputs = [
        (spec, Path(target))
        for spec, target in get_option_values(options).items()
        if spec.output_format and target not in (None, "-") and not is_stream(Path(target))
    ]
    for index, (spec, path) in enumerate(outputs):
        for previous_spec, previous_path in outputs[:index]:
            if is_same_file(path, previous_path) and {spec.output_format, previous_spec.output_format} != {
                "run",
                "issues",
            }:
                raise UsageError(
                    f"{previous_spec.name} and {spec.name} both name {path}; specify a different path for each option"
                )
        if any(is_same_file(path, input_path) for input_path in input_paths):
            raise UsageError(
                f"{spec.name} would overwrite {path}, which is an input of this command; specify another path"
            )
        if spec.output_format in (*_REPORT_FORMATS, "matrix"):
            validate_output_file(path, spec.output_format)
        # During another process's first transaction the database header is not written yet.
        elif spec.output_format == "history" and not Path(f"{path}-journal").exists():
            validate_overwrite(path, "history")
    if isinstance(options, IssueOptions) and options.issues_directory:
        _validate_issues_directory(options.issues_directory, options.rule_paths)


def write_formats(result: CommandResult[Any], options: CommandOptions, uses_stdout: bool = True) -> None:
    """Write each requested report format. Write errors are raised after all formats have been attempted."""
    errors = []
    for spec, target in get_option_values(options).items():
        if spec.output_format not in _REPORT_FORMATS or target is None:
            continue
        if not uses_stdout and target in ("-", "/dev/stdout"):
            continue
        try:
            if spec.output_format == "json":
                indent = 1 if len(result.data.get("rows", ())) <= _MAX_INDENTED_ROWS else None
                write_output(target, json.dumps(result.data, indent=indent) + "\n", "json")
            elif isinstance(result, TableResult):
                text = import_module(f"repro.reporters.{spec.output_format}").render_result(result)
                write_output(target, text, spec.output_format)
        except UsageError as error:
            errors.append(str(error))
    if errors:
        raise UsageError("\n".join(errors))


def write_issues(result: CommandResult[Any], options: CommandOptions) -> str | None:
    """Write the files of --issues, and return a status message, or None without --issues."""
    if (
        not isinstance(result, TableResult)
        or not isinstance(options, IssueOptions)
        or not options.issues_directory
    ):
        return None
    from repro.reporters.markdown import render_issue

    edited_paths: list[Path] = []
    for draft in result.issue_drafts:
        issue_path = Path(draft.group["issue"])
        rule_path = issue_path.with_suffix(".json")
        formats_by_path = {issue_path: "issue", rule_path: "rule"}
        if protected_paths := [
            path for path in formats_by_path if not can_overwrite(path, formats_by_path[path])
        ]:
            edited_paths += protected_paths
            continue
        # The existing rule file is recognized through the existing issue file, so the rule is replaced first.
        if draft.group["rule"]:
            write_output(rule_path, json.dumps(draft.group["rule"], indent=2) + "\n", "rule")
        write_output(issue_path, render_issue(draft, result.data), "issue")
    return "\n".join(
        [
            f"Issue drafts and rules for {pluralize(len(result.issue_drafts), 'failure')} are in {options.issues_directory}",
            *(f"{path} was not overwritten: its content is not repro's output." for path in edited_paths),
        ]
    )


def print_plan(result: CommandResult[Any], options: JsonOptions) -> None:
    """Print the jobs of `repro plan` on one line, as $GITHUB_OUTPUT and fromJSON require."""
    if options.json != "-":
        print(json.dumps(result.data))


def _find_input_files(options: CommandOptions) -> Iterator[Path]:
    """Yield each existing file that an argument names, alone or as the first part of a test id."""
    for spec, values in get_option_values(options).items():
        for value in values if spec.is_sequence else [values]:
            if not spec.output_format and isinstance(value, str | Path):
                file_name = str(value).partition("::")[0]
                # Path.is_file raises for a value that is too long for a file name.
                if os.path.isfile(file_name):  # noqa: PTH113
                    yield Path(file_name)


def _validate_issues_directory(directory: Path, rule_paths: tuple[Path, ...]) -> None:
    validate_writable(directory / "issue.md")
    for rule_path in rule_paths:
        for rule_file in rule_path.iterdir() if rule_path.is_dir() else [rule_path]:
            if _ISSUE_FILE_NAME.fullmatch(rule_file.name) and is_same_file(rule_file.parent, directory):
                raise UsageError(
                    f"--issues could overwrite {rule_file}, which --known reads; specify another directory"
                )
