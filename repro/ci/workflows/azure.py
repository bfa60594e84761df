"""Imports Azure Pipelines files, in which a matrix lists each leg with its variables."""

import re
from collections.abc import Iterator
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
from repro.project.matrix.expansion import validate_leg_count

_EXPRESSION = re.compile(
    r"\$\([\w.-]+\)|\$\[(?:[^][]|\[[^][]*+\])*+\]?|\$\{\{(?:(?!\}\}).)*+(?:\}\})?", re.DOTALL
)
_VARIABLE = re.compile(
    r"\$\(([\w.-]+)\)|\$(?:\[|\{\{)\s*variables(?:\.([\w.-]+)|\['([^']*)'\])\s*(?:\]|\}\})"
)

# A pipeline, a stage or a job, and its key path in the file.
Scope = tuple[dict[str, Any], KeyPath]


def import_pipeline(pipeline: dict[str, Any], workflow_import: WorkflowImport) -> None:
    """Add the jobs of `pipeline` and their legs to `workflow_import`."""
    containers = to_list(to_mapping(pipeline.get("resources")).get("containers"))
    containers_by_alias = {str(to_mapping(container).get("container")): container for container in containers}
    for scopes in _find_jobs([(pipeline, ())], workflow_import):
        job, keys = scopes[-1]
        job_name = str(job.get("job") or job.get("deployment") or "Job")
        matrix = to_mapping(job.get("strategy")).get("matrix") or {"": {}}
        if not isinstance(matrix, dict) or any("${{" in leg_name for leg_name in matrix):
            job_name = workflow_import.add_job(job_name, [])
            workflow_import.record_unsupported_feature(
                job_name,
                (*keys, "strategy", "matrix"),
                "the matrix is computed at run time; add its legs manually",
            )
            continue
        with workflow_import.document.locate_errors(*keys, "strategy", "matrix"):
            validate_leg_count(len(matrix))
        job_name = workflow_import.add_job(
            job_name, [to_mapping(matrix_values) for matrix_values in matrix.values()]
        )
        variable_scopes = [
            (_parse_variables(scope, key_path, job_name, workflow_import), (*key_path, "variables"))
            for scope, key_path in scopes
        ]
        for leg_name, matrix_values in matrix.items():
            leg_variable_scopes = [
                *variable_scopes,
                (to_mapping(matrix_values), (*keys, "strategy", "matrix", leg_name)),
            ]
            variables = {
                key.lower(): value
                for scope_variables, _ in leg_variable_scopes
                for key, value in scope_variables.items()
            }
            _import_leg(
                LegBuilder(workflow_import, job_name, partial(_resolve_expressions, variables, 0)),
                scopes,
                leg_variable_scopes,
                containers_by_alias,
            )


def _find_jobs(scopes: list[Scope], workflow_import: WorkflowImport) -> Iterator[list[Scope]]:
    """Yield each job as the list of its enclosing scopes, ending with the job itself."""
    scope, keys = scopes[-1]
    children_key = next((key for key in ("stages", "jobs") if key in scope), None)
    if "template" in scope or "extends" in scope:
        workflow_import.record_unsupported_feature(
            "", keys or ("extends",), "repro does not read templates; import the template file separately"
        )
    elif any(key.startswith("${{") for key in scope) and not scope.keys() & {
        "job",
        "stage",
        "steps",
        "jobs",
        "stages",
    }:
        workflow_import.record_unsupported_feature(
            "", keys, "the job list depends on an expression; add its legs manually"
        )
    elif children_key is None:
        yield scopes
    else:
        for index, child in enumerate(to_list(scope[children_key])):
            yield from _find_jobs(
                [*scopes, (to_mapping(child), (*keys, children_key, index))], workflow_import
            )


def _parse_variables(
    scope: dict[str, Any], keys: KeyPath, job_name: str, workflow_import: WorkflowImport
) -> dict[str, Any]:
    raw_variables, variables = scope.get("variables"), {}
    entries = (
        [{"name": name, "value": value} for name, value in raw_variables.items()]
        if isinstance(raw_variables, dict)
        else to_list(raw_variables)
    )
    for entry in map(to_mapping, entries):
        if isinstance(entry.get("name"), str) and "${{" not in entry["name"]:
            variables[entry["name"]] = entry.get("value")
        else:
            workflow_import.record_unsupported_feature(
                job_name,
                (*keys, "variables"),
                "variables from a group, a template or an expression are not imported; add them to suite.env if the tests need them",
            )
    return variables


def _resolve_expressions(variables: dict[str, Any], depth: int, value: Any) -> Any:
    def resolve_variable(expression: str) -> Any:
        match = _VARIABLE.fullmatch(expression)
        name = "".join(match.groups("")).lower() if match else None
        if name is None or name not in variables or depth > MAX_VARIABLE_DEPTH:
            raise WorkflowImportError(f"{expression} is evaluated only at run time; set the value manually")
        return _resolve_expressions(variables, depth + 1, variables[name])

    return substitute_expressions(value, _EXPRESSION, resolve_variable)


def _import_leg(
    leg: LegBuilder, scopes: list[Scope], variable_scopes: list[Scope], containers_by_alias: dict[str, Any]
) -> None:
    job, keys = scopes[-1]
    pool, pool_keys = next(
        ((scope["pool"], key_path) for scope, key_path in reversed(scopes) if "pool" in scope), (None, keys)
    )

    def apply_runner() -> None:
        image = leg.resolve_text(to_mapping(pool).get("vmImage"))
        name = (
            image
            or f"the pool {leg.resolve_text(to_mapping(pool).get('name') if isinstance(pool, dict) else pool) or '(default)'}"
        )
        leg.set_runner(parse_runner_label(image, is_azure=True), name)

    def apply_container() -> None:
        container = leg.resolve_value(job.get("container"))
        leg.set_container(
            containers_by_alias.get(container, container) if isinstance(container, str) else container
        )

    if not leg.try_apply_setting((*pool_keys, "pool"), apply_runner, LEG_OMITTED_SUFFIX):
        return
    if not leg.try_apply_setting((*keys, "container"), apply_container, LEG_OMITTED_SUFFIX):
        return
    for variables, key_path in variable_scopes:
        # Azure exports variables to a step's environment in uppercase, with "_" for ".".
        leg.set_variables(
            {name.upper().replace(".", "_"): value for name, value in variables.items()}, key_path
        )
    for index, step in enumerate(map(to_mapping, to_list(job.get("steps")))):
        task, inputs = str(step.get("task")).lower(), to_mapping(step.get("inputs"))
        key_path = (*keys, "steps", index)
        if task.startswith("usepythonversion@"):
            leg.try_apply_setting(
                (*key_path, "inputs"), partial(leg.set_version, "python", inputs.get("versionSpec"))
            )
            leg.try_apply_setting(
                (*key_path, "inputs"), partial(leg.set_architecture, inputs.get("architecture"))
            )
        elif task.startswith("usedotnet@") and inputs.get("packageType") != "runtime":
            leg.try_apply_setting(
                (*key_path, "inputs"), partial(leg.set_version, "dotnet", inputs.get("version"))
            )
        elif "template" in step:
            leg.record_unsupported_feature(
                key_path, "repro does not read templates; import the template file separately"
            )
    leg.add_entry()
