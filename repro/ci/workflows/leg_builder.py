"""Converts one leg of a CI job into a matrix entry, for both GitHub Actions and Azure Pipelines."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from repro.errors import UsageError
from repro.model.conditions import parse_condition
from repro.model.platform import Platform, parse_architecture, parse_system
from repro.parsers.yaml_document import KeyPath, YamlDocument
from repro.store.secret_patterns import is_secret_name

# Variables that refer to each other would otherwise grow without bound.
_MAX_VALUE_LENGTH, _MAX_EXPRESSIONS = 2000, 8
MAX_VARIABLE_DEPTH = 3
LEG_OMITTED_SUFFIX = "; the leg is omitted"
_UNSUPPORTED_INTERPRETER = re.compile(r"(pypy|graalpy)\S*|3\.\S*\dt(-dev)?")


class WorkflowImportError(Exception):
    """A value in a workflow has no equivalent in a repro matrix."""


def to_mapping(value: Any) -> dict[str, Any]:
    """Return `value` if it is a dictionary, else an empty dictionary."""
    return value if isinstance(value, dict) else {}


def to_list(value: Any) -> list[Any]:
    """Return `value` as a list: empty for None, and with one item for any other non-list."""
    return value if isinstance(value, list) else [] if value is None else [value]


def substitute_expressions(
    value: Any, pattern: re.Pattern[str], resolve_expression: Callable[[str], Any]
) -> Any:
    """Return `value` with each match of `pattern` resolved. A single expression may yield a collection."""
    if not isinstance(value, str):
        return value
    if full_match := pattern.fullmatch(value.strip()):
        return resolve_expression(full_match[0])
    if len(pattern.findall(value)) > _MAX_EXPRESSIONS:
        raise WorkflowImportError(
            f"the value has {len(pattern.findall(value))} expressions, and the limit is {_MAX_EXPRESSIONS}; set the value manually"
        )

    def resolve_match(match: re.Match[str]) -> str:
        replacement = resolve_expression(match[0]) or ""
        if not isinstance(replacement, str) or len(replacement) > _MAX_VALUE_LENGTH:
            raise WorkflowImportError(
                f"{match[0]} is not a string of at most {_MAX_VALUE_LENGTH} characters; set the value manually"
            )
        return replacement

    return pattern.sub(resolve_match, value)


@dataclass
class WorkflowImport:
    """The result of importing one workflow file."""

    document: YamlDocument
    # Each job's legs: in the CI system's form, and as entries of a repro matrix.
    jobs: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    entries: dict[str, list[dict[str, str]]] = field(default_factory=dict)
    # For each job, the reasons why values were not imported, each with its file, line and key.
    unsupported_features: dict[str, dict[str, None]] = field(default_factory=dict)

    def add_job(self, name: str, legs: list[dict[str, Any]]) -> str:
        """Add a job and return its name, which is numbered if another stage has a job called `name`."""
        candidate_names = (
            name if suffix_number == 1 else f"{name} ({suffix_number})"
            for suffix_number in range(1, len(self.jobs) + 2)
        )
        name = next(candidate_name for candidate_name in candidate_names if candidate_name not in self.jobs)
        self.jobs[name], self.entries[name] = legs, []
        return name

    def record_unsupported_feature(self, job_name: str, keys: KeyPath, reason: object) -> None:
        """Record that the value at `keys` in `job_name` was not imported, and the `reason`."""
        self.unsupported_features.setdefault(job_name, {})[
            str(self.document.make_error(keys, str(reason)))
        ] = None


class LegBuilder:
    """Builds the matrix entry of one leg. `resolve_value` substitutes the leg's values into expressions."""

    def __init__(
        self, workflow_import: WorkflowImport, job_name: str, resolve_value: Callable[[Any], Any]
    ) -> None:
        self._workflow_import, self._job_name, self.resolve_value = workflow_import, job_name, resolve_value
        self._conditions: dict[str, str] = {}
        self._platform: Platform | None = None
        self._is_omitted = False

    def record_unsupported_feature(self, keys: KeyPath, reason: str) -> None:
        """Record that the value at `keys` was not imported, and the `reason`."""
        self._workflow_import.record_unsupported_feature(self._job_name, keys, reason)

    def try_apply_setting(
        self, keys: KeyPath, apply_setting: Callable[[], object], error_suffix: str = ""
    ) -> bool:
        """Call `apply_setting` and return True on success. Record an error at `keys`, followed by `error_suffix`."""
        try:
            apply_setting()
        except (WorkflowImportError, UsageError) as error:
            self.record_unsupported_feature(keys, f"{error}{error_suffix}")
            return False
        return True

    def resolve_text(self, value: Any) -> str:
        """Return `value` as a string, with its expressions resolved."""
        value = self.resolve_value(value)
        if not isinstance(value, str | None):
            raise WorkflowImportError(
                f"expected a string, not a {'list' if isinstance(value, list) else 'mapping'}"
            )
        return (value or "").strip()

    def set_runner(self, platform: Platform | None, label: object) -> None:
        """Set the leg's `platform`. Raise WorkflowImportError if the CI runner `label` has no known platform."""
        if platform is None:
            raise WorkflowImportError(
                f"{label} is not a hosted runner, so its system and architecture are unknown"
            )
        self._platform = platform

    def set_container(self, container: Any) -> None:
        """Set the leg's platform or `image` condition from the job's `container`, which may be None."""
        container = self.resolve_value(container)
        image = self.resolve_text(container.get("image") if isinstance(container, dict) else container)
        if not image or self._platform is None:
            return
        if not self._platform.is_linux:
            raise WorkflowImportError(f"{image} is not a Linux container")
        try:
            # A distribution's official image corresponds to a platform.
            system = parse_system(
                image.removeprefix("docker.io/").removeprefix("library/") if ":" in image else ""
            )
            self._platform = Platform(system, self._platform.arch)
        except UsageError:
            self._conditions |= [parse_condition("image", image)]

    def set_version(self, name: str, value: Any) -> None:
        """Set the version axis `name` to `value`, without trailing wildcards."""
        if version := re.sub(r"(\.[x*])+$", "", self.resolve_text(value)):
            if name == "python" and _UNSUPPORTED_INTERPRETER.fullmatch(version):
                # Without the condition, the leg would run on the default CPython.
                self._is_omitted = True
                raise WorkflowImportError(
                    f"{version}: PyPy, GraalPy and free-threaded builds are not supported as a `python` condition{LEG_OMITTED_SUFFIX}"
                )
            self._conditions |= [parse_condition(name, version)]

    def set_architecture(self, value: Any) -> None:
        """Set the interpreter's architecture, which may differ from the runner's."""
        if (raw_value := self.resolve_text(value)) and self._platform:
            self._platform = Platform(self._platform.os, parse_architecture(raw_value))

    def set_variables(self, variables: Any, keys: KeyPath) -> None:
        """Add an `env.` condition for each of `variables` that can be resolved and is not a secret."""

        def set_variable(name: str, value: Any) -> None:
            if is_secret_name(name):
                raise WorkflowImportError(
                    f"{name} may be a secret; list it under pass-env if the tests need it"
                )
            self._conditions |= [parse_condition(f"env.{name}", self.resolve_text(value))]

        def set_all_variables() -> None:
            for name, value in to_mapping(self.resolve_value(variables)).items():
                # If the inner scope's value cannot be resolved, the outer scope's value must not be used instead.
                self._conditions.pop(f"env.{name}", None)
                self.try_apply_setting((*keys, name), partial(set_variable, name, value))

        self.try_apply_setting(keys, set_all_variables)

    def add_entry(self) -> None:
        """Add the completed leg to its job's entries, unless its interpreter is unsupported."""
        if not self._is_omitted:
            self._workflow_import.entries[self._job_name].append(
                {"platform": str(self._platform), **self._conditions}
            )
