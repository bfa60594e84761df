"""`repro import`: converts the matrix of a CI workflow to a repro matrix."""

from typing import Any

from repro.ci.workflows.matrix_writer import format_matrix_file
from repro.ci.workflows.reader import read_workflow
from repro.commands.base import CommandListener, CommandResult
from repro.commands.declarations import ImportOptions
from repro.errors import ExitCode, UsageError, format_suggestion


def import_workflow(options: ImportOptions, listener: CommandListener) -> CommandResult[dict[str, Any]]:
    """Return the workflow's jobs as the text of a matrix file, with the settings that were not translated."""
    workflow = read_workflow(options.workflow_path)
    for name in options.job_ids:
        if name not in workflow.jobs:
            raise UsageError(
                f"the workflow has no job {name}; its jobs are {', '.join(workflow.jobs)}.{format_suggestion(name, workflow.jobs)}"
            )
    jobs = {
        name: legs for name, legs in workflow.jobs.items() if name in options.job_ids or not options.job_ids
    }
    entries = {name: workflow.entries[name] for name in jobs}
    unsupported_features = list(
        dict.fromkeys(text for name in ("", *jobs) for text in workflow.unsupported_features.get(name, ()))
    )
    matrix_text = format_matrix_file(options.workflow_path.name, entries, unsupported_features)
    data = {"jobs": jobs, "legs": entries, "untranslated": unsupported_features, "matrix": matrix_text}
    return CommandResult(ExitCode.OK if matrix_text else ExitCode.INCONCLUSIVE, data)
