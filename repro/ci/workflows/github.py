"""Imports GitHub Actions workflows."""

import re
from functools import partial
from typing import Any

from repro.ci.workflows.leg_builder import (
    LEG_OMITTED_SUFFIX,
    MAX_VARIABLE_DEPTH,
    LegBuilder,
    WorkflowImport,
    WorkflowImportError,
    substitute_expressions,
    to_list,
    to_mapping,
)
from repro.model.ci_runners import parse_runner_label
from repro.parsers.yaml_document import KeyPath
from repro.project.matrix.expansion import expand_matrix

_EXPRESSION = re.compile(r"\$\{\{(?:(?!\}\}).)*+(?:\}\})?", re.DOTALL)
_PROPERTY_REFERENCE = re.compile(
    r"\$\{\{\s*(matrix|env)((?:\.[\w-]+|\[\d{1,6}\]|\['[^']*'\])+)\s*\}\}", re.IGNORECASE
)
# The inputs of the actions that install an interpreter or an SDK.
_CONDITIONS_BY_INPUT = {"python-version": "python", "dotnet-version": "dotnet"}


def import_workflow(workflow: dict[str, Any], workflow_import: WorkflowImport) -> None:
    """Add the jobs of `workflow` and their legs to `workflow_import`."""
    for job_name, raw_job in workflow["jobs"].items():
        job, keys = to_mapping(raw_job), ("jobs", job_name)
        try:
            with workflow_import.document.locate_errors(*keys, "strategy", "matrix"):
                legs = _expand_matrix(job.get("strategy"))
        except WorkflowImportError as error:
            legs = []
            workflow_import.record_unsupported_feature(job_name, (*keys, "strategy", "matrix"), error)
        workflow_import.add_job(job_name, legs)
        if "uses" in job:
            workflow_import.record_unsupported_feature(
                job_name, (*keys, "uses"), f"the job calls the workflow {job['uses']}; import that file"
            )
            continue
        for matrix_values in legs:
            variables = to_mapping(workflow.get("env")) | to_mapping(job.get("env"))
            leg = LegBuilder(
                workflow_import, job_name, partial(_resolve_expressions, matrix_values, variables, 0)
            )
            _import_leg(leg, workflow, job, keys)


def _expand_matrix(strategy: Any) -> list[dict[str, Any]]:
    matrix = strategy.get("matrix") if isinstance(strategy, dict) else strategy
    if not matrix:
        return [{}]
    for value in matrix.values() if isinstance(matrix, dict) else [matrix]:
        if not isinstance(value, list | None):
            raise WorkflowImportError(f"{value} is evaluated only at run time; add the job's legs manually")
    axes = [
        [{name: value} for value in to_list(values)]
        for name, values in matrix.items()
        if name not in ("include", "exclude")
    ]
    include, exclude = (to_list(matrix.get(key)) for key in ("include", "exclude"))
    for entry in (*include, *exclude):
        if not isinstance(entry, dict) or (entry in exclude and "${{" in str(entry)):
            raise WorkflowImportError(f"{entry} is evaluated only at run time; add the job's legs manually")
    return expand_matrix(axes, exclude, include, ignores_case=True)


def _resolve_expressions(
    matrix_values: dict[str, Any], variables: dict[str, Any], depth: int, value: Any
) -> Any:
    def resolve_variable(expression: str) -> Any:
        reference_match = _PROPERTY_REFERENCE.fullmatch(expression)
        if reference_match is None or depth > MAX_VARIABLE_DEPTH:
            raise WorkflowImportError(f"{expression} is evaluated only at run time; set the value manually")
        is_variable = reference_match[1].lower() == "env"
        resolved_value: Any = variables if is_variable else matrix_values
        for accessor in re.findall(r"\.([\w-]+)|\[(\d+)\]|\['([^']*)'\]", reference_match[2]):
            members = (
                dict(enumerate(resolved_value))
                if isinstance(resolved_value, list)
                else to_mapping(resolved_value)
            )
            resolved_value = {str(key).lower(): member for key, member in members.items()}.get(
                "".join(accessor).lower()
            )
        if is_variable and resolved_value is None:
            raise WorkflowImportError(f"{expression} is not set in the workflow file; set the value manually")
        return _resolve_expressions(matrix_values, variables, depth + 1, resolved_value)

    return substitute_expressions(value, _EXPRESSION, resolve_variable)


def _import_leg(leg: LegBuilder, workflow: dict[str, Any], job: dict[str, Any], keys: KeyPath) -> None:
    def apply_runner() -> None:
        runs_on = leg.resolve_value(job.get("runs-on"))
        labels = [
            leg.resolve_text(label)
            for label in to_list(runs_on.get("labels") if isinstance(runs_on, dict) else runs_on)
        ]
        is_hosted = len(labels) == 1 and "group" not in to_mapping(runs_on)
        leg.set_runner(
            parse_runner_label(labels[0]) if is_hosted else None, ", ".join(labels) or "an empty runs-on"
        )

    if not leg.try_apply_setting((*keys, "runs-on"), apply_runner, LEG_OMITTED_SUFFIX):
        return
    if not leg.try_apply_setting(
        (*keys, "container"), partial(leg.set_container, job.get("container")), LEG_OMITTED_SUFFIX
    ):
        return
    leg.set_variables(workflow.get("env"), ("env",))
    leg.set_variables(to_mapping(job.get("container")).get("env"), (*keys, "container", "env"))
    leg.set_variables(job.get("env"), (*keys, "env"))
    for index, step in enumerate(map(to_mapping, to_list(job.get("steps")))):
        inputs, step_keys = to_mapping(step.get("with")), (*keys, "steps", index)
        for name in inputs.keys() & _CONDITIONS_BY_INPUT.keys():
            leg.try_apply_setting(
                (*step_keys, "with", name), partial(leg.set_version, _CONDITIONS_BY_INPUT[name], inputs[name])
            )
        for name in inputs.keys() & {"python-version-file", "global-json-file"}:
            leg.record_unsupported_feature(
                (*step_keys, "with", name),
                f"repro does not read the version from {inputs[name]}; set the version manually",
            )
        if "python-version" in inputs:
            leg.try_apply_setting(
                (*step_keys, "with", "architecture"),
                partial(leg.set_architecture, inputs.get("architecture")),
            )
        if step.get("env") and "run" in step:
            leg.record_unsupported_feature(
                (*step_keys, "env"),
                "these variables apply to one step; copy them into the matrix if that step runs the tests",
            )
    if job.get("services"):
        leg.record_unsupported_feature(
            (*keys, "services"), "repro does not start service containers; start them yourself"
        )
    leg.add_entry()
