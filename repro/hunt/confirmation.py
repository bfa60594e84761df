"""Tests a suspected cause with new attempts in fresh processes, in a treatment row and a control row."""

import datetime
import math
from dataclasses import dataclass

from repro.analysis.sample_size import STRICT_ALPHA
from repro.analysis.statistics import compute_fisher_greater
from repro.hunt.trial import Trial
from repro.hunt.trial_runner import TrialResult, TrialRunner
from repro.model.conditions import SEED, SEED_CONDITIONS, Conditions, get_neutral_conditions
from repro.model.config import Isolation

# Just above the p-value of 5 failures in 5 attempts against 0 in 5.
_FIRST_SAMPLE_ALPHA = 0.004
_MIN_SAMPLE_SIZE = 5
_MAX_SAMPLE_SIZE = 320
_MAX_SEEDED_ATTEMPTS = 40


@dataclass(frozen=True)
class Confirmation:
    """The rows with and without a cause, in which `signature` has significantly different rates."""

    signature: str
    treatment: TrialResult
    control: TrialResult


def confirm_cause(
    runner: TrialRunner,
    signature: str,
    cause: Trial,
    control_trial: Trial,
    expected_attempt_count: int,
    is_strict: bool = False,
) -> tuple[Confirmation | None, TrialResult]:
    """Return the confirmation, or None if `cause` is not confirmed, and the control row.

    `expected_attempt_count` is the number of attempts in which one failure is expected.
    """
    (treatment_result,) = runner.add_trials([cause], "with")
    (control_result,) = runner.add_trials([control_trial], "without")
    # The first attempts are serial, because concurrent attempts might only collide with each other.
    runner.run_trials(
        [(treatment_result, max(_MIN_SAMPLE_SIZE, expected_attempt_count))],
        Isolation.FRESH,
        stop_condition=lambda result: result.count_failures(signature) > 0,
        is_serial=True,
    )
    sample_size = max(_MIN_SAMPLE_SIZE, treatment_result.counts.total_count)
    while (
        treatment_result.count_failures(signature)
        and sample_size <= _MAX_SAMPLE_SIZE
        and runner.budget.remaining_seconds > 0
    ):
        runner.run_trials([(treatment_result, sample_size), (control_result, sample_size)], Isolation.FRESH)
        p_value = compute_fisher_greater(
            *treatment_result.get_sample(signature), *control_result.get_sample(signature)
        )
        if p_value <= (
            _FIRST_SAMPLE_ALPHA if sample_size == _MIN_SAMPLE_SIZE and not is_strict else STRICT_ALPHA
        ):
            return Confirmation(signature, treatment_result, control_result), control_result
        if not control_result.counts.attempt_count or (
            sample_size >= 4 * _MIN_SAMPLE_SIZE and p_value > 0.25
        ):
            break
        sample_size *= 2
    return None, control_result


def find_failing_neutral_conditions(
    runner: TrialRunner, signature: str, cause: Trial, attempt_count: int
) -> Conditions:
    """Return the neutral values for the conditions of `cause` if the test also fails with those values; otherwise {}.

    For example, a test that compares file times with the clock fails with any fake date, even a recent date.
    """
    if not (neutral_conditions := get_neutral_conditions(dict(cause.conditions), datetime.date.today())):
        return {}
    (result,) = runner.add_trials([cause.add_conditions(neutral_conditions)])
    runner.run_trials([(result, attempt_count)])
    return neutral_conditions if result.count_failures(signature) else {}


def confirm_seeds(
    runner: TrialRunner, signature: str, baseline: Trial, seeds: Conditions
) -> Confirmation | None:
    """Return a confirmation if every fresh attempt fails with one of `seeds`, or with all `seeds`; otherwise None."""

    def has_passed(result: TrialResult) -> bool:
        return result.count_failures(signature) < result.counts.total_count

    all_seeds = {name: seeds[name] for name in SEED_CONDITIONS if name in seeds}
    single_seeds = [{name: value} for name, value in all_seeds.items()]
    for selected_seeds in [*single_seeds, all_seeds] if len(single_seeds) > 1 else single_seeds:
        (treatment_result,) = runner.add_trials([baseline.add_conditions(selected_seeds)], "with")
        runner.run_trials([(treatment_result, _MIN_SAMPLE_SIZE)], Isolation.FRESH, stop_condition=has_passed)
        if has_passed(treatment_result) or not treatment_result.counts.attempt_count:
            continue
        (control_result,) = runner.add_trials([baseline], "without")
        # A forked attempt generates a new `seed`, but inherits the other seeds.
        control_attempt_count, isolation = (
            (200, None) if selected_seeds.keys() == {SEED} else (20, Isolation.FRESH)
        )
        runner.run_trials(
            [(control_result, control_attempt_count)], isolation, runner.budget.total_seconds / 10
        )
        control_failure_rate = (control_result.count_failures(signature) + 1) / (
            control_result.counts.attempt_count + 2
        )
        required_count = min(
            _MAX_SEEDED_ATTEMPTS, math.ceil(math.log(STRICT_ALPHA) / math.log(control_failure_rate))
        )
        runner.run_trials([(treatment_result, required_count)], Isolation.FRESH, stop_condition=has_passed)
        if not has_passed(treatment_result) and treatment_result.counts.attempt_count >= required_count:
            return Confirmation(signature, treatment_result, control_result)
    return None
