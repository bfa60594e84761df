"""The registry of conditions, which `-c` and a matrix's axes accept, and queries on a set of them."""

import calendar
import datetime
import itertools
import re
from collections.abc import Iterator

from repro.errors import ConditionUnavailableError, UsageError, format_suggestion
from repro.model.builtin_conditions import HASH_SEED as HASH_SEED
from repro.model.builtin_conditions import IMPORT_SEED as IMPORT_SEED
from repro.model.builtin_conditions import RUNTIME_CONDITIONS, make_variable_spec
from repro.model.builtin_conditions import SEED as SEED
from repro.model.condition_spec import Conditions as Conditions
from repro.model.condition_spec import ConditionSpec, ResourceLimit
from repro.model.condition_spec import FailureContext as FailureContext
from repro.model.versions import PACKAGE_PREFIX, VERSION_CONDITIONS, parse_package_version

# These conditions get random values for each attempt or process start, unless the row sets them.
SEED_CONDITIONS = (SEED, IMPORT_SEED, HASH_SEED)
# The combinations with which a hunt slows a test down.
STRESS_CONDITION_SETS = (
    {"load": "cpu", "cpus": "1"},
    {"cpu-quota": "0.5"},
    {"load": "cpu"},
    {"cpu-quota": "0.2"},
)
UNRESOLVABLE_HOSTNAME = "repro-host.invalid"

_specs = {spec.name: spec for spec in (*RUNTIME_CONDITIONS, *VERSION_CONDITIONS)}


def register_condition(spec: ConditionSpec) -> None:
    """Add `spec` to the registry. Must be called before any command runs."""
    _specs[spec.name] = spec


def get_condition_spec(name: str) -> ConditionSpec:
    """Return the spec of a registered condition, of env.VARIABLE or of package.NAME."""
    if name in _specs:
        return _specs[name]
    return make_variable_spec(name) if name.startswith("env.") else ConditionSpec(name, parse_package_version)


def parse_condition_name(name: str, extra_names: tuple[str, ...] = ()) -> str:
    """Return the canonical form of `name`, or raise a UsageError that may suggest one of `extra_names`."""
    if re.fullmatch(r"package\.[A-Za-z0-9][\w.-]*", name, re.ASCII):
        from packaging.utils import canonicalize_name

        return PACKAGE_PREFIX + canonicalize_name(name.removeprefix(PACKAGE_PREFIX))
    if name not in _specs and not re.fullmatch(r"env\.[^=\0]+", name):
        hint = format_suggestion(name, [*_specs, *extra_names])
        hint = hint or f" The conditions are {', '.join(_specs)}. To set a variable, write env.{name}."
        raise UsageError(f"unknown condition {name!r}.{hint}")
    return name


def parse_condition(raw_name: str, value: str) -> tuple[str, str]:
    """Return a condition's canonical name and value, or raise UsageError."""
    name = parse_condition_name(raw_name)
    try:
        return name, get_condition_spec(name).parse_value(value if name.startswith("env.") else value.strip())
    except ValueError as error:
        raise UsageError(f"{name} must be {error}, not {value!r}") from None


def validate_seeding(conditions: Conditions, supports_seeding: bool) -> None:
    """Raise ConditionUnavailableError if a condition needs seeding, and `supports_seeding` is false."""
    for name in conditions:
        if get_condition_spec(name).requires_seeding and not supports_seeding:
            raise ConditionUnavailableError(
                name, "seeding Python's random generators is supported only in pytest tests"
            )


def get_condition_variables(conditions: Conditions) -> dict[str, str]:
    """Return the environment variables that `conditions` set. Other conditions override env.VARIABLE."""
    explicit_variables, implied_variables = dict[str, str](), dict[str, str]()
    for name, value in sorted(conditions.items()):
        variables = explicit_variables if name.startswith("env.") else implied_variables
        for variable, variable_value in get_condition_spec(name).get_variables(value).items():
            is_appended_to_list = variable == "GLIBC_TUNABLES" and variable in variables
            variables[variable] = (
                f"{variables[variable]}:{variable_value}" if is_appended_to_list else variable_value
            )
    return explicit_variables | implied_variables


def get_required_packages(conditions: Conditions) -> list[str]:
    """Return the Debian packages that `conditions` need in a container."""
    package_lists = (get_condition_spec(name).get_packages(value) for name, value in conditions.items())
    return sorted(set(itertools.chain.from_iterable(package_lists)))


def get_resource_limits(conditions: Conditions) -> dict[ResourceLimit, tuple[str, int]]:
    """Return the limits that `conditions` set, each with its condition's name and its value."""
    return {
        limit[0]: (name, limit[1](value))
        for name, value in conditions.items()
        if (limit := get_condition_spec(name).resource_limit)
    }


def is_exclusive(conditions: Conditions) -> bool:
    """Return whether attempts under `conditions` must not overlap attempts of other rows."""
    return any(get_condition_spec(name).is_exclusive for name in conditions)


def get_environment_conditions(conditions: Conditions) -> dict[str, str]:
    """Return the conditions that also apply to the control attempts that check for an incomplete environment."""
    return {name: value for name, value in conditions.items() if get_condition_spec(name).is_environment}


def omit_test_enabling_conditions(conditions: Conditions) -> dict[str, str]:
    """Return the entries of `conditions` whose spec does not have `can_enable_tests`."""
    return {
        name: value for name, value in conditions.items() if not get_condition_spec(name).can_enable_tests
    }


def slows_execution(conditions: Conditions) -> bool:
    """Return whether `conditions` can slow a correct test enough to cause a timeout."""
    return any(get_condition_spec(name).slows_execution(conditions) for name in conditions)


def is_induced_failure(conditions: Conditions, failure: FailureContext) -> bool:
    """Return whether one of `conditions` would cause `failure` in any test."""
    return any(get_condition_spec(name).is_induced_failure(failure) for name in conditions)


def get_neutral_conditions(conditions: Conditions, today: datetime.date) -> dict[str, str]:
    """Return a control value for each of `conditions` whose injection mechanism can cause a test failure."""
    getters = {name: get_condition_spec(name).get_neutral_value for name in conditions}
    return {name: get_value(today) for name, get_value in getters.items() if get_value}


def _iterate_combined_hunt_values(today: datetime.date) -> Iterator[tuple[int, str, str]]:
    """Yield (condition set index, condition name, value) for each entry of every spec's `combined_hunt_values`."""
    year = today.year + 1
    leap_year = next(filter(calendar.isleap, itertools.count(year)))
    for name, spec in _specs.items():
        for index, template in spec.combined_hunt_values.items():
            yield index, name, template.format(next_year=year, leap_year=leap_year, distant_year=year + 14)


def get_hunt_condition_sets(today: datetime.date) -> list[dict[str, str]]:
    """Return the sets of conditions that a hunt tries, one set in each trial."""
    condition_sets: dict[int, dict[str, str]] = {}
    for index, name, value in _iterate_combined_hunt_values(today):
        condition_sets.setdefault(index, {})[name] = value
    single_conditions = ({name: value} for name, spec in _specs.items() for value in spec.hunt_values)
    return [*(condition_sets[index] for index in sorted(condition_sets)), *single_conditions]


def get_combinable_hunt_values(today: datetime.date) -> dict[str, list[str]]:
    """Return, by condition name, the hunt values that may be combined at random."""
    values: dict[str, list[str]] = {}
    for _, name, value in _iterate_combined_hunt_values(today):
        values.setdefault(name, []).append(value)
    return values


def format_leg_label(platform: str, conditions: Conditions) -> str:
    """Return a label such as `host tz=UTC`."""
    return " ".join([platform, *(f"{name}={value}" for name, value in conditions.items())])
