"""Reduces a failing trial to a minimal one that fails with the same signature."""

import math
from collections.abc import Callable, Sequence

from repro.hunt.trial import TRIAL_FIELDS, Trial
from repro.hunt.trial_runner import TrialResult, TrialRunner

_MAX_ATTEMPTS = 100
_ATTEMPTS_WITH_FAILING_BASELINE = 24


class NotReproducedError(Exception):
    """The failure that is being shrunk does not recur."""


class Shrinker:
    """Shrinks a trial that fails with `signature` at `rate`, where its baseline fails at `baseline_rate`."""

    def __init__(
        self, runner: TrialRunner, signature: str, failure_rate: float, baseline_rate: float = 0
    ) -> None:
        self._runner, self._signature = runner, signature
        # A failure that stops recurring may use half of the remaining budget.
        self._min_remaining_seconds = runner.budget.remaining_seconds / 2
        self.attempt_count = 1 if failure_rate == 1 else min(_MAX_ATTEMPTS, math.ceil(3 / failure_rate))
        self._required_failure_count = 1
        if baseline_rate:
            self.attempt_count = _ATTEMPTS_WITH_FAILING_BASELINE
            self._required_failure_count = math.ceil(self.attempt_count * (failure_rate + baseline_rate) / 2)

    def _has_failed(self, result: TrialResult) -> bool:
        return result.count_failures(self._signature) >= self._required_failure_count

    def find_failing_index(self, trials: Sequence[Trial]) -> int | None:
        """Run `trials` concurrently, and return the index of the first failing trial, or None."""
        results = self._runner.add_trials(trials)
        self._runner.run_trials(
            [(result, self.attempt_count) for result in results], stop_condition=self._has_failed
        )
        return next((index for index, result in enumerate(results) if self._has_failed(result)), None)

    def is_failing(self, trial: Trial) -> bool:
        """Run `trial`, and return whether the failure recurs."""
        return self.find_failing_index([trial]) is not None

    def shrink_trial(self, trial: Trial) -> Trial:
        """Return a failing trial from which no item can be removed. Raises NotReproducedError."""
        for field_name in TRIAL_FIELDS:
            if getattr(trial, field_name):
                trial = self._shrink_field(trial, field_name)
        # One attempt can miss an intermittent failure, which keeps an item that is not needed.
        if self._required_failure_count == 1:
            self._increase_attempt_count()
        while trial.size > 1:
            smaller_trials = [
                trial.replace_field(field_name, items[:index] + items[index + 1 :])
                for field_name in TRIAL_FIELDS
                for items in [getattr(trial, field_name)]
                for index in range(len(items))
            ]
            if (failing_index := self.find_failing_index(smaller_trials)) is None:
                break
            trial = smaller_trials[failing_index]
        return trial

    def _increase_attempt_count(self) -> None:
        self.attempt_count = min(_MAX_ATTEMPTS, self.attempt_count * 3)

    def _shrink_field(self, trial: Trial, field_name: str) -> Trial:
        items = getattr(trial, field_name)

        def select_items(indexes: list[int]) -> Trial:
            return trial.replace_field(field_name, [items[index] for index in sorted(indexes)])

        if trial.size > len(items) and self.is_failing(select_items([])):
            return select_items([])
        return select_items(self._find_required_indexes(list(range(len(items))), [], select_items))

    def _find_required_indexes(
        self,
        candidate_indexes: list[int],
        fixed_indexes: list[int],
        select_items: Callable[[list[int]], Trial],
    ) -> list[int]:
        """Return the `candidate_indexes` that the failure needs in addition to `fixed_indexes`, by delta debugging."""
        while len(candidate_indexes) > 1:
            partitions = (
                candidate_indexes[len(candidate_indexes) // 2 :],
                candidate_indexes[: len(candidate_indexes) // 2],
            )
            failing_index = self.find_failing_index(
                [select_items(fixed_indexes + index_partition) for index_partition in partitions]
            )
            if failing_index is not None:
                candidate_indexes = partitions[failing_index]
            elif self.is_failing(select_items(fixed_indexes + candidate_indexes)):
                # Each partition contains part of the cause.
                required_indexes = self._find_required_indexes(
                    partitions[0], fixed_indexes + partitions[1], select_items
                )
                return required_indexes + self._find_required_indexes(
                    partitions[1], fixed_indexes + required_indexes, select_items
                )
            elif (
                self.attempt_count >= _MAX_ATTEMPTS
                or self._required_failure_count > 1
                or self._runner.budget.remaining_seconds < self._min_remaining_seconds
            ):
                raise NotReproducedError
            else:
                self._increase_attempt_count()
        return candidate_indexes
