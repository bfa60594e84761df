"""Trials: the sets of conditions and neighbors under which a hunt runs its test."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from repro.model.conditions import SEED_CONDITIONS
from repro.model.config import Isolation, Leg, Neighbors

# The fields of a trial, in shrinking order: fields that need no new process start come first.
TRIAL_FIELDS = ("preceding_tests", "concurrent_tests", "conditions", "collected_paths")


@dataclass(frozen=True)
class Trial:
    """The user's `base_leg`, and the conditions and neighbors that the hunt adds to `base_leg`."""

    base_leg: Leg
    conditions: tuple[tuple[str, str], ...] = ()
    preceding_tests: tuple[str, ...] = ()
    concurrent_tests: tuple[str, ...] = ()
    collected_paths: tuple[str, ...] = ()

    @property
    def leg(self) -> Leg:
        """The base leg with the added conditions."""
        return replace(self.base_leg, conditions={**self.base_leg.conditions, **dict(self.conditions)})

    @property
    def neighbors(self) -> Neighbors:
        """The added neighbors."""
        return Neighbors(self.preceding_tests, self.concurrent_tests, self.collected_paths)

    @property
    def baseline(self) -> "Trial":
        """The trial of `base_leg` without added conditions or neighbors."""
        return Trial(self.base_leg)

    @property
    def size(self) -> int:
        """The number of added conditions and neighbors."""
        return (
            len(self.conditions)
            + len(self.preceding_tests)
            + len(self.concurrent_tests)
            + len(self.collected_paths)
        )

    @property
    def adds_only_seeds(self) -> bool:
        """Whether the trial adds at least one seed, and nothing else."""
        return 0 < self.size == sum(name in SEED_CONDITIONS for name, _ in self.conditions)

    def replace_field(self, name: str, items: Sequence[Any]) -> "Trial":
        """Return a copy in which the field `name`, one of TRIAL_FIELDS, is `items`."""
        changes: dict[str, Any] = {name: tuple(items)}
        return replace(self, **changes)

    def add_conditions(self, conditions: Mapping[str, str]) -> "Trial":
        """Return a copy with `conditions` added or overridden."""
        return replace(self, conditions=tuple({**dict(self.conditions), **conditions}.items()))

    def remove_conditions(self, *names: str) -> "Trial":
        """Return a copy without the conditions `names`."""
        return replace(
            self, conditions=tuple(condition for condition in self.conditions if condition[0] not in names)
        )


class PlannedTrial(NamedTuple):
    """A trial and the number of attempts to run."""

    trial: Trial
    attempt_count: int


@dataclass(frozen=True)
class TrialGroup:
    """Trials that run concurrently under one time limit."""

    # Completes "trying ..." in the progress output, and names the group in the list of incomplete trials.
    title: str
    trials: Sequence[PlannedTrial]
    # None forks the attempts from any process that has loaded the tests.
    isolation: Isolation | None = None
    # The fraction of the budget that the group may use for each leg. Copied from the group's strategy.
    budget_fraction: float = 0
    # Replaces the standard steps of running, shrinking and confirming.
    custom_search: Callable[["TrialGroup"], None] | None = None
