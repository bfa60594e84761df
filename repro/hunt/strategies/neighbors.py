"""Strategies that run other tests before the hunted test, or concurrently with it."""

import datetime
import random
from collections.abc import Iterator, Sequence

from repro.hunt import messages
from repro.hunt.state import HuntState
from repro.hunt.strategies.base import get_repetition_size
from repro.hunt.strategies.conditions import generate_random_condition_sets
from repro.hunt.trial import PlannedTrial, Trial, TrialGroup
from repro.model.conditions import Conditions, get_hunt_condition_sets, omit_test_enabling_conditions

# Small enough that one group runs several lists, and that a list fits on a command line.
_MAX_PRECEDING_TESTS = 400
_MAX_CONCURRENT_TESTS = 3
_MAX_INDIVIDUAL_NEIGHBORS = 150


def _split_into_chunks(tests: list[str], chunk_size: int) -> list[list[str]]:
    return [tests[start_index : start_index + chunk_size] for start_index in range(0, len(tests), chunk_size)]


def _plan_orders(
    state: HuntState, tests: list[str], collected_paths: Sequence[str] = ()
) -> list[PlannedTrial]:
    """Return trials with `tests`, which are in suite order and include the hunted test, as preceding tests."""
    target_test = state.runner.test
    other_tests = [test for test in tests if test != target_test]
    earlier_tests = tests[: tests.index(target_test)] if target_test in tests else []
    # A later test may undo the pollution of an earlier test, so both directions are tried.
    orders = [
        earlier_tests[-_MAX_PRECEDING_TESTS:],
        *_split_into_chunks(other_tests[::-1], _MAX_PRECEDING_TESTS),
        *_split_into_chunks(other_tests, _MAX_PRECEDING_TESTS),
    ]
    unique_orders = dict.fromkeys(tuple(order) for order in orders if order)
    return [
        planned_trial
        for order in unique_orders
        for planned_trial in state.plan_trials(1, preceding_tests=order, collected_paths=collected_paths)
    ]


def supports_neighbors(state: HuntState) -> bool:
    """Return whether the framework has other tests, which a plain command does not."""
    return bool(state.parent_selectors)


def generate_file_orders(state: HuntState) -> Iterator[TrialGroup]:
    """Yield the other tests of the hunted test's file as preceding tests, in forward and reverse order."""
    yield TrialGroup("the other tests of its file", _plan_orders(state, state.file_tests))


def generate_suite_orders(state: HuntState) -> Iterator[TrialGroup]:
    """Yield a group for each outer parent selector, with trials for the imports, all tests, and each file's tests."""
    framework, target_test = state.runner.framework, state.runner.test
    planned_tests = {target_test, *state.file_tests}
    for selector in state.parent_selectors[1:]:
        tests = state.collect_tests(selector, 0.12)
        if planned_tests.issuperset(tests):
            continue
        planned_tests.update(tests)
        tests_by_file: dict[str, list[str]] = {}
        for test in tests if framework.capabilities.supports_preloading else ():
            tests_by_file.setdefault(framework.parse_test_id(test).target, []).append(test)
        # All trials import the same files, so that the trials can share a fork server.
        file_paths = list(tests_by_file)
        trials = state.plan_trials(1, collected_paths=file_paths) + _plan_orders(state, tests, file_paths)
        for file_tests in tests_by_file.values():
            if target_test not in file_tests:
                trials += state.plan_trials(
                    1, preceding_tests=file_tests[:_MAX_PRECEDING_TESTS], collected_paths=file_paths
                )
        yield TrialGroup(messages.format_selector(selector), trials)


def generate_concurrent_trials(state: HuntState) -> Iterator[TrialGroup]:
    """Yield the other tests of the hunted test's file as concurrent tests, in chunks of `_MAX_CONCURRENT_TESTS`."""
    chunks = _split_into_chunks(state.file_neighbors[:_MAX_INDIVIDUAL_NEIGHBORS], _MAX_CONCURRENT_TESTS)
    trials = [
        planned_trial for chunk in chunks for planned_trial in state.plan_trials(2, concurrent_tests=chunk)
    ]
    yield TrialGroup("concurrent tests", trials)


def generate_single_neighbors(state: HuntState) -> Iterator[TrialGroup]:
    """Yield the file's orders again, and then each test of the file as the only preceding test."""
    trials = _plan_orders(state, state.file_tests)
    for test in state.file_neighbors[:_MAX_INDIVIDUAL_NEIGHBORS]:
        trials += state.plan_trials(1, preceding_tests=[test])
    yield TrialGroup("the tests of its file one at a time", trials)


def generate_second_run(state: HuntState) -> Iterator[TrialGroup]:
    """Yield trials in which the hunted test is also the preceding test."""
    yield TrialGroup(
        "a second run of the test in one process", state.plan_trials(2, preceding_tests=[state.runner.test])
    )


def generate_shuffled_trials(state: HuntState) -> Iterator[TrialGroup]:
    """Yield the file's tests in a random order, with and without conditions, and as concurrent tests."""
    neighbors, attempt_count = state.file_neighbors, get_repetition_size(state) // 5
    order = random.sample(neighbors, min(len(neighbors), _MAX_PRECEDING_TESTS))
    trials = state.plan_trials(attempt_count, preceding_tests=order)
    for condition_set in (
        *get_hunt_condition_sets(datetime.date.today())[:2],
        *generate_random_condition_sets(state),
    ):
        safe_order, safe_conditions = _restrict_to_enabled_tests(state, order, condition_set)
        if safe_order and safe_conditions:
            trials += state.plan_trials(attempt_count, safe_conditions, safe_order)
    for test in order[:_MAX_CONCURRENT_TESTS]:
        trials += state.plan_trials(attempt_count, concurrent_tests=[test])
    yield TrialGroup("other tests combined with conditions", trials)


def _restrict_to_enabled_tests(
    state: HuntState, tests: list[str], condition_set: Conditions
) -> tuple[list[str], Conditions]:
    """Return the part of `tests` and `condition_set` that is safe to combine on the host.

    A condition can enable a test that is otherwise skipped, or the part of a test that is meant only for CI.
    """
    if not state.uses_checkout:
        return tests, condition_set
    baseline = Trial(state.collection_leg)
    executed_tests = {
        test
        for result in state.runner.results
        if result.state and result.trial.baseline == baseline and not result.trial.conditions
        for test in result.state.executed_neighbors
    }
    return [test for test in tests if test in executed_tests], omit_test_enabling_conditions(condition_set)
