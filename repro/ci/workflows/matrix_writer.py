"""Formats imported legs as a matrix file."""

import math

import yaml

from repro.errors import UsageError
from repro.project.matrix.expansion import MAX_LEGS
from repro.text import escape_control_characters

_MAX_COMMENTS = 100

MatrixEntry = dict[str, str]


def _format_entry(entry: MatrixEntry) -> str:
    return yaml.safe_dump(entry, default_flow_style=True, sort_keys=False, width=math.inf).strip()


def _format_comment(text: str) -> str:
    return "# " + " ".join(escape_control_characters(text).split())[:300]


def format_matrix_file(
    workflow_file_name: str, jobs: dict[str, list[MatrixEntry]], unsupported_features: list[str]
) -> str | None:
    """Return the YAML for the entries of `jobs`, with `unsupported_features` as comments, or None if there is no entry."""
    all_entries = [entry for entries in jobs.values() for entry in entries]
    if not all_entries:
        return None
    shared_variables = {
        key: value
        for key, value in all_entries[0].items()
        if key.startswith("env.") and all(entry.get(key) == value for entry in all_entries)
    }
    heading = (
        f"From {workflow_file_name}. Its steps are not translated: add `setup` and `build` under `suite`."
    )
    lines = [_format_comment(heading), "matrix:", "  include:"]
    written_lines: set[str] = set()
    for name, entries in jobs.items():
        entry_lines = (
            _format_entry({key: value for key, value in entry.items() if key not in shared_variables})
            for entry in entries
        )
        if new_lines := [line for line in dict.fromkeys(entry_lines) if line not in written_lines]:
            lines += [f"    {_format_comment(name)}", *(f"    - {line}" for line in new_lines)]
            written_lines.update(new_lines)
    if len(written_lines) > MAX_LEGS:
        raise UsageError(
            f"the jobs have {len(written_lines)} distinct legs in total, and the limit is {MAX_LEGS}; select fewer jobs with --job"
        )
    if shared_variables:
        lines += [
            "suite:",
            f"  env: {_format_entry({name.removeprefix('env.'): value for name, value in shared_variables.items()})}",
        ]
    if unsupported_features:
        lines += ["", "# Not translated:", *map(_format_comment, unsupported_features[:_MAX_COMMENTS])]
    return "\n".join(lines) + "\n"
