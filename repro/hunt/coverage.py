"""Tracks which of a hunt's planned trials were completed, and why the others were not."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from repro.hunt import messages
from repro.hunt.trial import PlannedTrial, Trial, TrialGroup
from repro.hunt.trial_runner import TrialResult
from repro.model.platform import HOST
from repro.model.records import Outcome


class TrialCoverage:
    """Compares planned trials with `results`, which grows as the hunt runs."""

    def __init__(self, results: Sequence[TrialResult]) -> None:
        self._results = results
        # The reason for each (leg, condition name) that this machine cannot provide.
        self.unavailable_conditions: dict[tuple[str, str], str] = {}
        # The sets of conditions that were removed from trials on the host, which a container may provide.
        self.missing_host_conditions: list[dict[str, str]] = []
        # The neighbors that crash or time out before the test starts.
        self.blocking_neighbors: set[str] = set()

    def remove_unavailable(self, trial: Trial) -> Trial:
        """Return `trial` without unavailable conditions and blocking neighbors, and update `missing_host_conditions`."""
        missing_conditions = {
            name: value for name, value in trial.conditions if self._is_unavailable(trial, name)
        }
        if (
            missing_conditions
            and trial.base_leg.platform == HOST
            and missing_conditions not in self.missing_host_conditions
        ):
            self.missing_host_conditions.append(missing_conditions)
        return self._remove_blocking_neighbors(trial.remove_conditions(*missing_conditions))

    def _is_unavailable(self, trial: Trial, condition_name: str) -> bool:
        return (str(trial.base_leg), condition_name) in self.unavailable_conditions

    def _remove_blocking_neighbors(self, trial: Trial) -> Trial:
        return replace(
            trial,
            preceding_tests=tuple(
                test for test in trial.preceding_tests if test not in self.blocking_neighbors
            ),
        )

    def get_unfinished_trials(self, group: TrialGroup) -> list[PlannedTrial]:
        """Return the part of each trial in `group` that can run and is not part of a completed trial."""
        completed_trials = [result.trial for result in self._results if _is_completed(result)]
        return [
            PlannedTrial(remaining_trial, attempt_count)
            for trial, attempt_count in group.trials
            if (remaining_trial := self._get_remaining_trial(trial, completed_trials))
        ]

    def _get_remaining_trial(self, trial: Trial, completed_trials: list[Trial]) -> Trial | None:
        completed_trials = [
            completed_trial
            for completed_trial in completed_trials
            if completed_trial.base_leg == trial.base_leg
        ]
        if not trial.size:
            return None if trial in completed_trials else trial
        if trial.neighbors:
            runnable_trial = self._remove_blocking_neighbors(trial)
            is_completed = not runnable_trial.size or runnable_trial in map(
                self._remove_blocking_neighbors, completed_trials
            )
            return None if is_completed else runnable_trial
        completed_conditions = {
            condition for completed_trial in completed_trials for condition in completed_trial.conditions
        }
        remaining_conditions = [
            condition
            for condition in trial.conditions
            if condition not in completed_conditions and not self._is_unavailable(trial, condition[0])
        ]
        return trial.replace_field("conditions", remaining_conditions) if remaining_conditions else None

    def list_incomplete_trials(self, groups: Iterable[TrialGroup], default_reason: str) -> list[str]:
        """Return a line for each incomplete trial in `groups`, with the reason."""
        names_by_reason: dict[tuple[str, str], dict[str, None]] = {}

        def add_entry(name: str, leg: object, reason: str) -> None:
            names_by_reason.setdefault((str(leg), reason), {})[name] = None

        for group in groups:
            for trial, _ in self.get_unfinished_trials(group):
                for condition in trial.conditions if trial.conditions and not trial.neighbors else (None,):
                    name = group.title if condition is None else "=".join(condition)
                    add_entry(name, trial.base_leg, self._find_error(trial, condition) or default_reason)
        for (leg, name), reason in self.unavailable_conditions.items():
            add_entry(name, leg, reason)
        for result in filter(_is_completed, self._results):
            if not result.counts.attempt_count and result.trial.conditions:
                add_entry("=".join(result.trial.conditions[0]), result.trial.base_leg, messages.TEST_SKIPPED)
        lines = [f"{'; '.join(names)} on {leg}: {reason}" for (leg, reason), names in names_by_reason.items()]
        if self.blocking_neighbors:
            lines.append(messages.format_blocking_neighbors(sorted(self.blocking_neighbors)))
        return lines

    def _find_error(self, trial: Trial, condition: tuple[str, str] | None) -> str | None:
        """Return the error that prevented the latest row for `trial` or `condition` from running, or None."""
        for result in reversed(self._results):
            is_match = result.trial == trial or (
                result.trial.base_leg == trial.base_leg and condition in result.trial.conditions
            )
            if is_match and (error := result.error or result.counts.reasons.get(Outcome.NOT_RUN)):
                return str(error).splitlines()[0]
        return None


def _is_completed(result: TrialResult) -> bool:
    counts = result.counts
    if counts.outcome_counts[Outcome.NOT_RUN] or not counts.total_count:
        return False
    # Without a pass, one of several conditions may have masked the effect of the other conditions.
    return bool(counts.outcome_counts[Outcome.PASSED]) or len(result.trial.conditions) <= 1
