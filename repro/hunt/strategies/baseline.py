"""Strategies that run the test without added conditions or neighbors. A trial that is planned twice uses two fork servers."""

from collections.abc import Iterator

from repro.hunt.state import HuntState
from repro.hunt.strategies.base import get_repetition_size
from repro.hunt.trial import TrialGroup
from repro.model.config import Isolation

_TITLE = "the test alone"


def generate_initial_trials(state: HuntState) -> Iterator[TrialGroup]:
    """Yield 10 baseline attempts, which also measure the test's duration and CPU usage."""
    yield TrialGroup(_TITLE, state.plan_baseline(10))


def uses_random_numbers(state: HuntState) -> bool:
    """Return whether two attempts have generated different numbers with a global generator."""
    return any(result.state and result.state.uses_random_numbers for result in state.runner.results)


def generate_seed_trials(state: HuntState) -> Iterator[TrialGroup]:
    """Yield forked attempts, each of which gets a new seed."""
    yield TrialGroup("other random seeds", state.plan_baseline(50) * 2)


def generate_fresh_trials(state: HuntState) -> Iterator[TrialGroup]:
    """Yield attempts in fresh processes, which vary the hash seed and import-time state."""
    yield TrialGroup(f"{_TITLE} in fresh processes", state.plan_baseline(8), Isolation.FRESH)


def generate_long_trials(state: HuntState) -> Iterator[TrialGroup]:
    """Yield enough forked attempts to find a rare failure."""
    yield TrialGroup(_TITLE, state.plan_baseline(100) * 2)


def generate_repeated_trials(state: HuntState) -> Iterator[TrialGroup]:
    """Yield baseline attempts across multiple process starts. The attempt count doubles per iteration."""
    yield TrialGroup(_TITLE, state.plan_baseline(10 * get_repetition_size(state)), Isolation.AUTO)
