"""Declares options as dataclass fields. The command line, `repro.api` and stored commands share them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import FrozenInstanceError, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, dataclass_transform

from repro.errors import UsageError, format_suggestion


class OptionSpec(NamedTuple):
    """The public name, syntax and help text of one option or positional argument."""

    # A long option such as "--until-fail", or the stored name of a positional argument.
    name: str
    metavar: str | None
    help: str
    # The heading in --help.
    group: str | None = None
    short_name: str | None = None
    # Raises ValueError with a description of the expected value.
    parser: Callable[[str], Any] = str
    choices: tuple[str, ...] | None = None
    # As in argparse: 0 is a flag, and "?" takes `const` if no value follows.
    nargs: Literal[0, "?", "*", "+"] | None = None
    const: Any = None
    is_repeatable: bool = False
    # Set if the value is a path that the command writes.
    output_format: str | None = None

    @property
    def keyword(self) -> str:
        """The name in `repro.api` and in a run's stored options."""
        return self.name.removeprefix("--").replace("-", "_")

    @property
    def is_positional(self) -> bool:
        """Whether this is a positional argument."""
        return not self.name.startswith("-")

    @property
    def is_sequence(self) -> bool:
        """Whether the field holds a tuple."""
        return self.is_repeatable or self.nargs in ("*", "+")

    def parse_value(self, text: str) -> Any:
        """Return the value that `text` denotes. Raise ValueError if it is invalid."""
        try:
            if self.choices and text not in self.choices:
                raise ValueError(f"one of {', '.join(self.choices)}")
            return self.parser(text)
        except ValueError as error:
            raise ValueError(f"must be {error}, not {text!r}") from None


def declare_option(*arguments: Any, **settings: Any) -> Any:
    """Return a dataclass field with an OptionSpec. Its default is (), False or None."""
    spec = OptionSpec(*arguments, **settings)
    default = () if spec.is_sequence else False if spec.nargs == 0 else None
    return field(default=default, metadata={"spec": spec})


@dataclass_transform(frozen_default=True, kw_only_default=True, eq_default=False)
class _FrozenDataclass:
    """Makes each subclass a frozen, keyword-only dataclass."""

    def __init_subclass__(cls) -> None:
        # The methods below are shared, because generating them takes a millisecond for each options class.
        dataclass(init=False, eq=False, repr=False)(cls)

    def __init__(self, **values: Any) -> None:
        vars(self).update(values)

    def __setattr__(self, name: str, value: Any) -> None:
        raise FrozenInstanceError(f"cannot assign to field {name!r}")


class CommandOptions(_FrozenDataclass):
    """The base of every command's options. Each subclass is a frozen dataclass."""

    # Determines the project, and is the base of test ids, --matrix and --python.
    # Other paths are opened, and shown, as they are given.
    cwd: Path


OptionsT = TypeVar("OptionsT", bound=CommandOptions)


def get_option_specs(options_class: type[CommandOptions]) -> dict[str, OptionSpec]:
    """Return the spec of each option, by field name."""
    return {member.name: member.metadata["spec"] for member in fields(options_class) if member.metadata}


def get_option_values(options: CommandOptions) -> dict[OptionSpec, Any]:
    """Return the value of each option, by spec."""
    return {spec: getattr(options, name) for name, spec in get_option_specs(type(options)).items()}


def create_options(options_class: type[OptionsT], cwd: Path, values: Mapping[str, Any]) -> OptionsT:
    """Return options from parsed `values`, by keyword. A missing or None value takes the default."""
    field_values: dict[str, Any] = {
        name: tuple(value) if spec.is_sequence else value
        for name, spec in get_option_specs(options_class).items()
        if (value := values.get(spec.keyword)) is not None
    }
    return options_class(cwd=cwd, **field_values)


def parse_options(
    options_class: type[OptionsT],
    cwd: Path,
    positional_values: Iterable[object],
    named_values: Iterable[tuple[str, object]],
) -> OptionsT:
    """Return validated options. `named_values` pairs option names with values; True means "no value"."""
    specs = get_option_specs(options_class).values()
    specs_by_name = {name: spec for spec in specs for name in (spec.name, spec.short_name) if name}
    positional_spec = next(spec for spec in specs if spec.is_positional)
    pairs = [(positional_spec.name, str(value)) for value in positional_values]
    if not pairs and positional_spec.nargs in (None, "+"):
        raise UsageError(f"the argument {positional_spec.metavar} is required")
    values: dict[str, Any] = {}
    for name, raw_value in (*pairs, *named_values):
        if name not in specs_by_name:
            raise UsageError(f"unknown option {name}.{format_suggestion(name, specs_by_name)}")
        spec = specs_by_name[name]
        value = _parse_named_value(spec, raw_value)
        values[spec.keyword] = [*values.get(spec.keyword, ()), value] if spec.is_sequence else value
    return create_options(options_class, cwd, values)


def _parse_named_value(spec: OptionSpec, raw_value: object) -> Any:
    if raw_value is True and spec.nargs in (0, "?"):
        return True if spec.nargs == 0 else spec.const
    if raw_value is True or spec.nargs == 0:
        raise UsageError(f"argument {spec.name}: {'requires a' if raw_value is True else 'takes no'} value")
    try:
        return spec.parse_value(str(raw_value))
    except ValueError as error:
        raise UsageError(f"argument {spec.name}: {error}") from None
