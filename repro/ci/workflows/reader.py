"""Imports the matrices of CI workflow files as legs. Nothing in a file is executed, and no value is guessed."""

from pathlib import Path

from repro.ci.workflows import azure, github
from repro.ci.workflows.leg_builder import WorkflowImport
from repro.errors import UsageError
from repro.parsers.yaml_document import read_yaml_document


def read_workflow(path: Path) -> WorkflowImport:
    """Return the jobs and legs of the GitHub Actions or Azure Pipelines file at `path`."""
    document = read_yaml_document(path)
    root = document.data if isinstance(document.data, dict) else {}
    workflow_import = WorkflowImport(document)
    if isinstance(root.get("jobs"), dict):
        github.import_workflow(root, workflow_import)
    elif root.keys() & {"jobs", "stages", "steps", "extends"}:
        azure.import_pipeline(root, workflow_import)
    else:
        raise UsageError(
            f"{document.name} is not a GitHub Actions or Azure Pipelines file: it has no jobs, stages or steps"
        )
    return workflow_import
