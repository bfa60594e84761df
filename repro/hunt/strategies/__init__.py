"""The ordered registry of hunt strategies. To add a strategy, call `register_strategy` before the hunt starts."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from repro.backends import get_backend_capabilities
from repro.hunt.state import HuntState
from repro.hunt.strategies import baseline, bisection, conditions, neighbors
from repro.hunt.strategies.base import Phase, Strategy
from repro.hunt.trial import TrialGroup

__all__ = ["HuntState", "Phase", "Strategy", "TrialGroup", "generate_groups", "register_strategy"]


def _has_slow_startup(state: HuntState) -> bool:
    """Return whether a leg's backend starts slowly, so that concurrent neighbors cost less than new conditions."""
    return any(get_backend_capabilities(leg.platform).has_slow_startup for leg in state.legs)


def _is_hunt_running(state: HuntState) -> bool:
    """Return whether the hunt is running. Strategies with this predicate are omitted from `incomplete_trials`."""
    return not state.has_ended


# Within each phase, strategies are ordered by probability and cost.
_strategies = [
    Strategy(
        "versions", Phase.PRELIMINARY, 0.25, bisection.generate_version_trials, bisection.has_version_options
    ),
    Strategy("baseline", Phase.INITIAL, 0.03, baseline.generate_initial_trials),
    Strategy("file-order", Phase.INITIAL, 0.25, neighbors.generate_file_orders),
    Strategy("seeds", Phase.INITIAL, 0.2, baseline.generate_seed_trials, baseline.uses_random_numbers),
    Strategy(
        "early-concurrency", Phase.INITIAL, 0.08, neighbors.generate_concurrent_trials, _has_slow_startup
    ),
    Strategy("conditions", Phase.INITIAL, 0.25, conditions.generate_condition_trials),
    Strategy("load", Phase.INITIAL, 0.1, conditions.generate_load_trials),
    Strategy("cpu-quota", Phase.INITIAL, 0.05, conditions.generate_quota_trials),
    Strategy("suite-order", Phase.EXTENDED, 0.15, neighbors.generate_suite_orders),
    Strategy(
        "concurrency",
        Phase.EXTENDED,
        0.08,
        neighbors.generate_concurrent_trials,
        lambda state: not _has_slow_startup(state),
    ),
    Strategy("fresh-baseline", Phase.EXTENDED, 0.05, baseline.generate_fresh_trials),
    Strategy("single-neighbors", Phase.EXTENDED, 0.1, neighbors.generate_single_neighbors),
    Strategy("long-baseline", Phase.EXTENDED, 0.08, baseline.generate_long_trials),
    # Runs late, because many tests that a neighbor pollutes also pollute themselves, which does not occur in CI.
    Strategy(
        "self-pollution", Phase.EXTENDED, 0.05, neighbors.generate_second_run, neighbors.supports_neighbors
    ),
    Strategy("container", Phase.EXTENDED, 0.25, conditions.generate_container_trials, _is_hunt_running),
    Strategy("repeated-load", Phase.REPEATED, 0.12, conditions.generate_stress_trials),
    Strategy(
        "repeated-conditions", Phase.REPEATED, 0.15, conditions.generate_combined_trials, _is_hunt_running
    ),
    Strategy("repeated-baseline", Phase.REPEATED, 0.12, baseline.generate_repeated_trials, _is_hunt_running),
    Strategy(
        "repeated-neighbors", Phase.REPEATED, 0.12, neighbors.generate_shuffled_trials, _is_hunt_running
    ),
]


def register_strategy(strategy: Strategy, successor_name: str | None = None) -> None:
    """Insert `strategy` before the strategy named `successor_name`, or by default last in `strategy.phase`.

    Raises ValueError if `strategy.name` is already registered, or if `successor_name` is not.
    """
    names = [registered_strategy.name for registered_strategy in _strategies]
    if strategy.name in names:
        raise ValueError(f"a hunt strategy named {strategy.name!r} is already registered")
    if successor_name is not None and successor_name not in names:
        raise ValueError(
            f"successor_name={successor_name!r} is not a hunt strategy; the strategies are {', '.join(names)}"
        )
    _strategies.insert(len(names) if successor_name is None else names.index(successor_name), strategy)


def generate_groups(state: HuntState, phase: Phase) -> Iterator[TrialGroup]:
    """Return a lazy iterator over the groups of `phase`, so that each strategy can use the earlier results."""

    def apply_strategy(strategy: Strategy) -> Iterator[TrialGroup]:
        for group in strategy.generate_trials(state) if strategy.is_applicable(state) else ():
            yield replace(group, budget_fraction=strategy.budget_fraction)

    strategies = [strategy for strategy in _strategies if strategy.phase is phase]
    # Unlike a generator, a chain continues with the next strategy after one raises BudgetExhaustedError.
    return itertools.chain.from_iterable(map(apply_strategy, strategies))
