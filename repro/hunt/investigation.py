"""Determines the cause of a candidate failure: a condition, a neighbor, a seed, the platform, or chance."""

import contextlib
from collections.abc import Sequence

from repro.hunt import messages
from repro.hunt.confirmation import confirm_cause, confirm_seeds, find_failing_neutral_conditions
from repro.hunt.findings import CandidateFailure, Findings
from repro.hunt.shrinking import NotReproducedError, Shrinker
from repro.hunt.trial import Trial
from repro.hunt.trial_runner import TrialResult, TrialRunner
from repro.model.conditions import SEED
from repro.model.config import Isolation, Leg
from repro.model.records import Attempt

# A failure is deterministic if this many consecutive fresh attempts have it.
_DETERMINISTIC_ATTEMPTS = 30
_MAX_FRESH_ATTEMPTS = 40
_COLLISION_ATTEMPTS = 20
_RATE_ATTEMPTS = 100


class Investigation:
    """Investigates one `candidate`, and records the result in `findings`."""

    def __init__(
        self, runner: TrialRunner, findings: Findings, legs: Sequence[Leg], candidate: CandidateFailure
    ) -> None:
        self._runner, self._findings, self._legs, self._candidate = runner, findings, legs, candidate
        self._signature, self._trial = candidate.signature, candidate.result.trial
        self._baseline = self._trial.baseline
        self._baseline_key = (str(self._trial.base_leg), self._signature)

    def find_cause(self) -> None:
        """Shrink and confirm the candidate's trial; or, if the baseline also fails, diagnose the baseline's failure."""
        self._findings.record_investigation(self._candidate)
        self._runner.log_progress(f"investigating a failure: {self._signature}")
        failing_baseline = self._findings.failing_baselines.get(self._baseline_key)
        if failing_baseline is None and (not self._trial.size or self._replay_seeds_in_baseline()):
            self._diagnose_baseline_failure(self._candidate.attempt)
            return
        with contextlib.suppress(NotReproducedError):
            if self._shrink_and_confirm_cause(failing_baseline):
                return
        if failing_baseline is None and (failure := self._reproduce_baseline_failure()):
            self._diagnose_baseline_failure(failure)

    def _replay_seeds_in_baseline(self) -> bool:
        """Return whether the failure recurs in the baseline with the candidate's seeds."""
        seeds = self._candidate.attempt.seeds
        # A trial without conditions shares the baseline's fork servers, and a new server takes seconds.
        seeds = {name: value for name, value in seeds.items() if self._trial.conditions or name == SEED}
        (result,) = self._runner.add_trials([self._baseline.add_conditions(seeds)])
        self._runner.run_trials([(result, 2)])
        return result.count_failures(self._signature) > 0

    def _shrink_and_confirm_cause(self, failing_baseline: TrialResult | None) -> bool:
        """Return whether a cause was confirmed, the signature was excluded, or the baseline failed. Raises NotReproducedError."""
        runner, findings, signature = self._runner, self._findings, self._signature
        baseline_rate = failing_baseline.get_rate(signature) if failing_baseline else 0
        shrinker = Shrinker(runner, signature, self._candidate.result.get_rate(signature), baseline_rate)
        cause = shrinker.shrink_trial(self._trial)
        findings.search_seconds = round(runner.budget.elapsed_seconds, 2)
        if neutral_conditions := find_failing_neutral_conditions(
            runner, signature, cause, shrinker.attempt_count
        ):
            findings.exclude_signature(
                signature, messages.format_value_independent_failure(signature, neutral_conditions)
            )
            return True
        runner.log_progress(f"confirming that the test fails {messages.format_trial(cause, runner.test)}")
        with runner.budget.allow_extension():
            findings.confirmation, control_result = confirm_cause(
                runner, signature, cause, self._baseline, shrinker.attempt_count, failing_baseline is not None
            )
        control_failure = control_result.counts.examples.get(signature)
        if findings.confirmation is None and failing_baseline is None and control_failure:
            self._diagnose_baseline_failure(control_failure)
            return True
        return findings.confirmation is not None

    def _reproduce_baseline_failure(self) -> Attempt | None:
        """Return a baseline attempt that fails with the candidate's signature, or None."""
        # The failure may depend on the process start, which few trials vary.
        failure = self._run_baseline_rows(1, _MAX_FRESH_ATTEMPTS, Isolation.FRESH, budget_fraction=0.2)
        if failure is None and not self._candidate.attempt.is_serial:
            # The failure may also be caused by a collision between concurrent attempts.
            failure = self._run_baseline_rows(2, _COLLISION_ATTEMPTS, None, budget_fraction=0.1)
        return failure

    def _run_baseline_rows(
        self, row_count: int, attempt_count: int, isolation: Isolation | None, budget_fraction: float
    ) -> Attempt | None:
        results = self._runner.add_trials([self._baseline] * row_count)
        self._runner.run_trials(
            [(result, attempt_count) for result in results],
            isolation,
            self._runner.budget.total_seconds * budget_fraction,
            lambda result: result.count_failures(self._signature) > 0,
        )
        return next(filter(None, (result.counts.examples.get(self._signature) for result in results)), None)

    def _diagnose_baseline_failure(self, failure: Attempt) -> None:
        """Search for seeds that reproduce `failure`. Otherwise measure the failure rate, and compare the platforms."""
        runner, findings, signature = self._runner, self._findings, self._signature
        (result,) = runner.add_trials([self._baseline], "without")
        runner.run_trials(
            [(result, _DETERMINISTIC_ATTEMPTS)],
            Isolation.FRESH,
            runner.budget.total_seconds / 4,
            lambda result: result.count_failures(signature) < result.counts.total_count,
        )
        if not 0 < result.count_failures(signature) == result.counts.attempt_count:
            findings.confirmation = confirm_seeds(runner, signature, self._baseline, failure.seeds)
            if findings.confirmation:
                return
            result = runner.measure_rate(self._baseline, _RATE_ATTEMPTS, runner.budget.remaining_seconds / 3)
        if result.count_failures(signature):
            findings.failing_baselines[self._baseline_key] = result
            self._compare_platforms(3 * result.counts.attempt_count // result.count_failures(signature))
        elif result.state and result.state.summary.discarded_count:
            runner.job_count = 1
            findings.exclude_signature(signature, messages.format_execution_mode_failure(signature))

    def _compare_platforms(self, expected_attempt_count: int) -> None:
        findings, signature = self._findings, self._signature
        for leg in self._legs:
            if findings.confirmation is None and (str(leg), signature) not in findings.failing_baselines:
                findings.confirmation, _ = confirm_cause(
                    self._runner, signature, self._baseline, Trial(leg), expected_attempt_count
                )
