"""Strategies that add conditions. Compatible conditions share a trial, since each trial costs a process start."""

import datetime
import random
from collections.abc import Iterable, Iterator
from dataclasses import replace

from repro.hunt import messages
from repro.hunt.state import HuntState
from repro.hunt.strategies.base import get_repetition_size
from repro.hunt.trial import PlannedTrial, Trial, TrialGroup
from repro.model.conditions import (
    STRESS_CONDITION_SETS,
    Conditions,
    get_combinable_hunt_values,
    get_hunt_condition_sets,
)
from repro.model.host import get_host_architecture
from repro.model.platform import HOST, Platform, parse_system

_INITIAL_ATTEMPTS = 3


def _plan_condition_sets(
    state: HuntState, attempt_count: int, condition_sets: Iterable[Conditions]
) -> list[PlannedTrial]:
    return [
        planned_trial
        for condition_set in condition_sets
        for planned_trial in state.plan_trials(attempt_count, condition_set)
    ]


def generate_random_condition_sets(state: HuntState) -> list[dict[str, str]]:
    """Return two random condition sets. The result is constant within an iteration, so strategies share environments."""
    generator = random.Random(state.random_seed + state.repetition_count)
    values_by_name = get_combinable_hunt_values(datetime.date.today())
    return [
        {
            name: generator.choice(values)
            for name, values in values_by_name.items()
            if generator.random() < 0.5
        }
        for _ in range(2)
    ]


def generate_condition_trials(state: HuntState) -> Iterator[TrialGroup]:
    """Yield the hunt values of all registered conditions."""
    trials = _plan_condition_sets(state, _INITIAL_ATTEMPTS, get_hunt_condition_sets(datetime.date.today()))
    yield TrialGroup("time zones, locales, dates, CPU counts and other conditions", trials)


def generate_load_trials(state: HuntState) -> Iterator[TrialGroup]:
    """Yield attempts that compete for one CPU."""
    yield TrialGroup("CPU load", state.plan_trials(_INITIAL_ATTEMPTS, STRESS_CONDITION_SETS[0]))


def generate_quota_trials(state: HuntState) -> Iterator[TrialGroup]:
    """Yield attempts that the kernel throttles."""
    yield TrialGroup("a CPU quota", state.plan_trials(_INITIAL_ATTEMPTS, STRESS_CONDITION_SETS[1]))


def generate_stress_trials(state: HuntState) -> Iterator[TrialGroup]:
    """Yield all kinds of CPU load and quota."""
    yield TrialGroup(
        "CPU load and quotas", _plan_condition_sets(state, get_repetition_size(state), STRESS_CONDITION_SETS)
    )


def generate_combined_trials(state: HuntState) -> Iterator[TrialGroup]:
    """Yield the standard condition sets and random condition sets."""
    condition_sets = [*get_hunt_condition_sets(datetime.date.today()), *generate_random_condition_sets(state)]
    yield TrialGroup(
        "combinations of conditions", _plan_condition_sets(state, get_repetition_size(state), condition_sets)
    )


def generate_container_trials(state: HuntState) -> Iterator[TrialGroup]:
    """Yield the conditions that the host cannot provide, in a Linux container if the baseline passes in the container."""
    host_leg = next((leg for leg in state.legs if leg.platform == HOST), None)
    condition_sets = state.coverage.missing_host_conditions
    if host_leg is None or not condition_sets or any(leg.platform.is_linux for leg in state.legs):
        return
    linux_platform = Platform(parse_system("linux"), get_host_architecture())
    baseline = Trial(replace(host_leg, platform=linux_platform))
    title = f"the conditions that the host lacks, in {baseline.base_leg}"
    (result,) = state.runner.add_trials([baseline])
    state.runner.run_trials([(result, _INITIAL_ATTEMPTS)])
    if result.counts.failure_count or not result.counts.attempt_count:
        state.incomplete_trials.append(
            f"{title}: {str(result.error or messages.FAILS_IN_CONTAINER).splitlines()[0]}"
        )
    else:
        yield TrialGroup(
            title,
            [
                PlannedTrial(baseline.add_conditions(condition_set), _INITIAL_ATTEMPTS)
                for condition_set in condition_sets
            ],
        )
