"""Validates the keys of a matrix file. docs/matrix.md describes each key."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from repro.errors import UsageError, format_suggestion
from repro.model import value_parsers
from repro.model.config import Isolation, SamplingConfig, SuiteConfig, split_arguments
from repro.model.platform import parse_architecture, parse_platform
from repro.parsers.yaml_document import YamlDocument
from repro.project.matrix import Matrix
from repro.project.matrix.axes import has_platform_keys, parse_legs
from repro.resources import list_recipe_names

_TYPE_ERROR_MESSAGES = {
    "string_type": "must be a single value; quote the value if it has a colon or begins with a bracket",
    "tuple_type": "must be a value or a list",
    "dict_type": "must be a mapping of keys to values",
    "model_type": "must be a mapping of keys to values",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
}


def _create_validator(parser: Callable[[str], Any]) -> BeforeValidator:
    def validate_value(value: Any) -> Any:
        try:
            return parser(value if isinstance(value, str) else "")
        except ValueError as error:
            raise ValueError(f"must be {error}, not {value!r}.") from None

    return BeforeValidator(validate_value)


def _create_choice_validator(get_choices: Callable[[ValidationInfo], Any]) -> BeforeValidator:
    def validate_choice(value: Any, info: ValidationInfo) -> Any:
        if value not in (choices := get_choices(info)):
            raise ValueError(
                f"must be one of {', '.join(choices)}, not {value!r}.{format_suggestion(str(value), choices)}"
            )
        return value

    return BeforeValidator(validate_choice)


def _parse_variable_name(text: str) -> str:
    if not re.fullmatch(r"[^=\s]+", text):
        raise ValueError("an environment variable name")
    return text


def _parse_package_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.+:=~/-]*", text):
        raise ValueError("a single package name")
    return text


_ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_SPLIT_ARGUMENTS = BeforeValidator(lambda value: split_arguments(value) if isinstance(value, str) else value)
_StringList = Annotated[tuple[str, ...], _ONE_OR_MANY]
_VariableName = Annotated[str, _create_validator(_parse_variable_name)]
_VariableValue = Annotated[str, BeforeValidator(lambda value: "" if value is None else value)]
_PackageName = Annotated[str, _create_validator(_parse_package_name)]
_Duration = Annotated[float | None, _create_validator(value_parsers.parse_duration)]


class _Section(BaseModel):
    """A mapping in the file. Each field's alias is its public key."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _remove_empty_keys(cls, data: Any) -> Any:
        """Treat a valid key without a value, such as a section whose lines are commented out, as absent."""
        if not isinstance(data, dict):
            return data
        return {
            key: value for key, value in data.items() if value is not None or key not in cls.get_key_names()
        }

    @classmethod
    def get_key_names(cls) -> list[str]:
        """Return the section's keys."""
        return [str(field.alias) for field in cls.model_fields.values()]


class _SuiteSection(_Section):
    # The validation context is the list of framework names.
    framework: Annotated[str | None, _create_choice_validator(lambda info: info.context)] = Field(
        None, alias="framework"
    )
    command: str | None = Field(None, alias="command")
    working_directory: str = Field(".", alias="folder")
    runner_args: Annotated[tuple[str, ...], _SPLIT_ARGUMENTS] = Field((), alias="runner-args")
    programs: _StringList = Field((), alias="programs")
    env: dict[_VariableName, _VariableValue] = Field({}, alias="env")
    pass_env: Annotated[tuple[_VariableName, ...], _SPLIT_ARGUMENTS] = Field((), alias="pass-env")
    image: str | None = Field(None, alias="image")
    dockerfile: str | None = Field(None, alias="dockerfile")
    recipe: Annotated[str | None, _create_choice_validator(lambda _: list_recipe_names())] = Field(
        None, alias="recipe"
    )
    system_packages: Annotated[tuple[_PackageName, ...], _SPLIT_ARGUMENTS] = Field(
        (), alias="system-packages"
    )
    requirements: Annotated[tuple[str, ...] | None, _ONE_OR_MANY] = Field(None, alias="requirements")
    extra_requirements: _StringList = Field((), alias="extra-requirements")
    setup: _StringList = Field((), alias="setup")
    setup_files: _StringList = Field((), alias="setup-files")
    build: Annotated[tuple[str, ...] | None, _ONE_OR_MANY] = Field(None, alias="build")
    build_options: Annotated[tuple[str, ...], _SPLIT_ARGUMENTS] = Field((), alias="build-options")


class _DefaultsSection(_Section):
    attempt_count: Annotated[int | None, _create_validator(value_parsers.parse_positive_integer)] = Field(
        None, alias="attempts"
    )
    job_count: Annotated[int | None, _create_validator(value_parsers.parse_job_count)] = Field(
        None, alias="jobs"
    )
    timeout: _Duration = Field(None, alias="timeout")
    budget: _Duration = Field(None, alias="budget")
    stops_on_failure: bool | None = Field(None, alias="until-fail")
    retry_count: Annotated[int | None, _create_validator(value_parsers.parse_integer)] = Field(
        None, alias="retries"
    )
    isolation: Annotated[Isolation | None, _create_choice_validator(lambda _: tuple(Isolation))] = Field(
        None, alias="isolation"
    )


class _MatrixFile(_Section):
    matrix: dict[str, Any] = Field({}, alias="matrix")
    suite: _SuiteSection = Field(_SuiteSection.model_construct(), alias="suite")
    tests: _StringList = Field((), alias="tests")
    defaults: _DefaultsSection = Field(_DefaultsSection.model_construct(), alias="defaults")
    daemons: dict[str, str] = Field({}, alias="daemons")


_SECTIONS: dict[tuple[str | int, ...], type[_Section]] = {
    (): _MatrixFile,
    ("suite",): _SuiteSection,
    ("defaults",): _DefaultsSection,
}


def parse_matrix(document: YamlDocument, root: Path, framework_names: Sequence[str]) -> Matrix:
    """Return the matrix in `document`. Raise UsageError with the file and line of each invalid key."""
    if document.data is None:
        raise UsageError(f"{document.name} is empty; `repro init` writes a matrix to start from")
    try:
        matrix_file = _MatrixFile.model_validate(document.data, context=tuple(framework_names))
    except ValidationError as validation_error:
        raise UsageError(
            "\n".join(
                str(_convert_validation_error(document, error)) for error in validation_error.errors()[:10]
            )
        ) from None
    return Matrix(
        _create_suite_config(document, matrix_file.suite, root),
        parse_legs(document, matrix_file.matrix),
        matrix_file.tests,
        SamplingConfig(**matrix_file.defaults.model_dump(exclude_none=True)),
        {_parse_daemon_key(document, key): address for key, address in matrix_file.daemons.items()},
        has_platform_keys(matrix_file.matrix),
    )


def _convert_validation_error(document: YamlDocument, error: Any) -> UsageError:
    keys = tuple(key for key in error["loc"] if key != "[key]")
    if error["type"] != "extra_forbidden":
        return document.make_error(
            keys, _TYPE_ERROR_MESSAGES.get(error["type"], error["msg"].removeprefix("Value error, "))
        )
    valid_keys = _SECTIONS[keys[:-1]].get_key_names()
    hint = format_suggestion(keys[-1], valid_keys) or f" The valid keys here are {', '.join(valid_keys)}."
    for path, section in _SECTIONS.items():
        if keys[-1] in section.get_key_names():
            hint = f" The key belongs under {path[0]}:" if path else " The key belongs at the top level."
    return document.make_error(keys, f"unknown key.{hint}")


def _create_suite_config(document: YamlDocument, suite: _SuiteSection, root: Path) -> SuiteConfig:
    directory = (root / suite.working_directory.replace("\\", "/")).resolve()
    if not directory.is_dir() or not directory.is_relative_to(root.resolve()):
        raise document.make_error(
            ("suite", "folder"), f"{suite.working_directory} is not a directory inside {root}"
        )
    dockerfile = root / suite.dockerfile if suite.dockerfile else None
    if dockerfile and not dockerfile.is_file():
        raise document.make_error(("suite", "dockerfile"), f"there is no file {dockerfile}")
    if suite.image and suite.dockerfile:
        raise document.make_error(("suite", "dockerfile"), "specify either image or dockerfile")
    if suite.framework and suite.command:
        raise document.make_error(("suite", "command"), "specify either framework or command")
    if suite.build is not None and suite.build_options:
        raise document.make_error(
            ("suite", "build-options"), "has no effect with build; add the options to its commands"
        )
    working_directory = directory.relative_to(root.resolve()).as_posix()
    return replace(
        SuiteConfig(root, **suite.model_dump()), working_directory=working_directory, dockerfile=dockerfile
    )


def _parse_daemon_key(document: YamlDocument, key: str) -> str:
    with document.locate_errors("daemons", key):
        return str(parse_platform(key)) if "/" in key else parse_architecture(key)
