"""The description of one condition. `conditions.register_condition` makes it available."""

import datetime
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

Conditions = Mapping[str, str]


class ResourceLimit(Enum):
    """A limit that a backend enforces on the worker and its child processes."""

    MEMORY_BYTES = auto()
    # CPU time in microseconds per `CPU_PERIOD_MICROSECONDS`.
    CPU_QUOTA = auto()


CPU_PERIOD_MICROSECONDS = 100_000


@dataclass(frozen=True)
class FailureContext:
    """A failure under conditions that a hunt added."""

    signature: str
    message: str
    is_host: bool
    # Whether the process is known to have ended before any test started.
    is_before_test: bool


@dataclass(frozen=True)
class ConditionSpec:
    """A condition's values and effects. An effect without a field here needs a function in `worker/conditions.py`."""

    name: str
    # Returns the value's canonical form, or raises ValueError with a description of the valid values.
    parse_value: Callable[[str], str]
    # Returns the environment variables that a value sets for attempts.
    get_variables: Callable[[str], Mapping[str, str]] = lambda value: {}
    # Returns the Debian packages that a container needs for a value.
    get_packages: Callable[[str], tuple[str, ...]] = lambda value: ()
    # The limit that the condition sets, and a function that converts a value to that limit's unit.
    resource_limit: tuple[ResourceLimit, Callable[[str], int]] | None = None
    # Whether attempts under the condition must not overlap attempts of other rows.
    is_exclusive: bool = False
    # Whether the condition needs a framework with `supports_seeding`.
    requires_seeding: bool = False
    # Whether the condition also applies to the control attempts that check for an incomplete environment.
    is_environment: bool = False
    # Whether the condition can enable tests, or parts of tests, that are otherwise skipped.
    can_enable_tests: bool = False
    # Values that a hunt tries in separate trials.
    hunt_values: tuple[str, ...] = ()
    # Values that a hunt tries together with other conditions, by condition set index: a trial costs one process start,
    # regardless of its condition count. {next_year}, {leap_year} and {distant_year} are substituted.
    combined_hunt_values: Mapping[int, str] = field(default_factory=dict)
    # Returns whether the condition slows attempts enough to cause timeouts, given all the conditions that a hunt added.
    slows_execution: Callable[[Conditions], bool] = lambda conditions: False
    # Returns whether the condition would cause this failure in any test.
    is_induced_failure: Callable[[FailureContext], bool] = lambda failure: False
    # Returns a control value for today's date. A failure with that value is caused by the injection mechanism.
    get_neutral_value: Callable[[datetime.date], str] | None = None
