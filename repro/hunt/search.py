"""The hunt's main loop: runs each strategy's trials, and investigates their failures until a cause is confirmed."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from repro.errors import ConditionUnavailableError
from repro.hunt import messages
from repro.hunt.budget import BudgetExhaustedError
from repro.hunt.investigation import Investigation
from repro.hunt.state import HuntState
from repro.hunt.strategies import Phase, generate_groups
from repro.hunt.trial import PlannedTrial, TrialGroup
from repro.hunt.trial_runner import TrialResult
from repro.model.records import Outcome

_MIN_ATTEMPTS_WITH_FAILING_BASELINE = 20
# At this baseline failure rate the test is easy to rerun as it is, so the search ends after its first phase.
_SUFFICIENT_BASELINE_RATE = 0.05
# The fraction of the budget that is reserved for shrinking and confirming.
_RESERVED_BUDGET_FRACTION = 0.1


class Search:
    """Runs the registered strategies, and records the results in `state`."""

    def __init__(self, state: HuntState) -> None:
        self._state, self._runner, self._findings = state, state.runner, state.findings
        self._budget, self._trial_coverage = state.runner.budget, state.coverage
        # Whether the first phase was not completed, which makes a result without failures inconclusive.
        self.is_incomplete = False

    def run_strategies(self) -> None:
        """Search until a cause is confirmed or the budget expires. Without a cause, record the incomplete trials."""
        state, stop_reason = self._state, None
        # `tee` buffers the groups that have run, and generates the remaining groups for the report.
        initial_groups, groups_to_retry, initial_groups_to_report = itertools.tee(
            generate_groups(state, Phase.INITIAL), 3
        )
        extended_groups, extended_groups_to_report = itertools.tee(generate_groups(state, Phase.EXTENDED))
        with contextlib.suppress(BudgetExhaustedError):
            for group in generate_groups(state, Phase.PRELIMINARY):
                self._run_group(group)
            stop_reason = self._run_initial_phase(initial_groups) or self._run_later_phases(
                itertools.chain(
                    self._generate_retries(groups_to_retry), extended_groups, self._generate_repetitions()
                )
            )
        if not self._findings.confirmation:
            state.has_ended = True
            self._record_incomplete_trials(
                list(initial_groups_to_report),
                extended_groups_to_report,
                stop_reason or messages.BUDGET_EXPIRED,
            )

    def _run_initial_phase(self, groups: Iterator[TrialGroup]) -> str | None:
        """Run `groups`. Return the stop reason, or None if a cause is confirmed or `groups` is exhausted."""
        while not self._findings.confirmation and (group := next(groups, None)):
            self._run_group(group)
            if stop_reason := self._get_stop_reason(min_baseline_rate=1):
                return stop_reason
        return None

    def _run_later_phases(self, groups: Iterator[TrialGroup]) -> str | None:
        """Run `groups`. Return the stop reason, or None if a cause is confirmed or the budget expires."""
        reserved_seconds = _RESERVED_BUDGET_FRACTION * self._budget.total_seconds
        while not self._findings.confirmation and self._budget.remaining_seconds >= reserved_seconds:
            if stop_reason := self._get_stop_reason(_SUFFICIENT_BASELINE_RATE):
                return stop_reason
            self._run_group(next(groups))
        return None

    def _get_stop_reason(self, min_baseline_rate: float) -> str | None:
        if not self._runner.has_attempts:
            return messages.BASELINE_NOT_RUN
        baseline_counts = (result.counts for result in self._findings.failing_baselines.values())
        if any(
            counts.failure_count >= min_baseline_rate * counts.attempt_count for counts in baseline_counts
        ):
            return messages.BASELINE_FAILS
        return None

    def _generate_retries(self, groups: Iterable[TrialGroup]) -> Iterator[TrialGroup]:
        """Yield the unfinished trials of each of `groups`, with half of the remaining budget per group."""
        for group in groups:
            if trials := self._trial_coverage.get_unfinished_trials(group):
                budget_fraction = (
                    self._budget.remaining_seconds / self._budget.total_seconds / len(self._state.legs) / 2
                )
                yield replace(
                    group, title=f"{group.title} again", trials=trials, budget_fraction=budget_fraction
                )

    def _generate_repetitions(self) -> Iterator[TrialGroup]:
        while True:
            yield from generate_groups(self._state, Phase.REPEATED)
            self._state.repetition_count += 1

    def _record_incomplete_trials(
        self, initial_groups: list[TrialGroup], extended_groups: Iterable[TrialGroup], reason: str
    ) -> None:
        state, test = self._state, self._runner.test
        groups = [*initial_groups, *extended_groups, *generate_groups(state, Phase.REPEATED)]
        hanging_trials = [result.trial for result in self._runner.results if result.may_hang]
        state.incomplete_trials += self._trial_coverage.list_incomplete_trials(groups, reason)
        state.incomplete_trials += [
            f"{messages.format_selector(selector)}: {messages.COLLECTION_FAILED if has_failed else reason}"
            for selector, has_failed in state.uncollected_selectors.items()
        ]
        state.incomplete_trials += dict.fromkeys(
            messages.format_possible_hang(trial, test) for trial in hanging_trials
        )
        self.is_incomplete = (
            bool(hanging_trials)
            or any(selector in state.uncollected_selectors for selector in state.parent_selectors[:1])
            or any(map(self._trial_coverage.get_unfinished_trials, initial_groups))
        )

    def _run_group(self, group: TrialGroup) -> None:
        if group.custom_search:
            group.custom_search(group)
            return
        runner, pending_trials, first_index = self._runner, list(group.trials), len(self._runner.results)
        if pending_trials:
            runner.log_progress(f"trying {group.title}")
        remaining_seconds = group.budget_fraction * self._budget.total_seconds * len(self._state.legs)
        while pending_trials and remaining_seconds > 0 and not self._findings.confirmation:
            attempt_counts = self._add_available_trials(pending_trials)
            results = [result for result, _ in attempt_counts]
            start_seconds = self._budget.elapsed_seconds
            # The first attempt of a hunt runs to completion, regardless of the group's time limit.
            if not any(result.counts.total_count for result in runner.results):
                runner.run_trials([(result, 1) for result in results], group.isolation)
            runner.run_trials(
                attempt_counts, group.isolation, remaining_seconds, self._has_candidate, cancels_on_stop=True
            )
            remaining_seconds -= self._budget.elapsed_seconds - start_seconds
            self._investigate_failures(results, is_import_failure=False)
            pending_trials = [
                planned_trial
                for result, attempt_count in attempt_counts
                for planned_trial in self._plan_replacement_trials(result, attempt_count)
            ]
        results = sorted(runner.results[first_index:], key=lambda result: result.trial.size)
        self._investigate_failures(results, is_import_failure=True)

    def _has_candidate(self, result: TrialResult) -> bool:
        candidate = self._findings.find_candidate(result) if result.counts.failure_count else None
        return candidate is not None and not candidate.is_import_failure

    def _investigate_failures(self, results: list[TrialResult], is_import_failure: bool) -> None:
        for result in results:
            candidate = None if self._findings.confirmation else self._findings.find_candidate(result)
            if candidate is not None and candidate.is_import_failure == is_import_failure:
                Investigation(self._runner, self._findings, self._state.legs, candidate).find_cause()

    def _add_available_trials(self, pending_trials: list[PlannedTrial]) -> list[tuple[TrialResult, int]]:
        """Add a row for each of `pending_trials`, omitting unavailable conditions. Return (result, attempt count) pairs."""
        attempt_counts = []
        while pending_trials:
            available_trials = [
                PlannedTrial(reduced_trial, attempt_count)
                for trial, attempt_count in pending_trials
                if (reduced_trial := self._trial_coverage.remove_unavailable(trial)).size or not trial.size
            ]
            results, pending_trials = self._runner.add_trials([trial for trial, _ in available_trials]), []
            for result, (trial, attempt_count) in zip(results, available_trials, strict=True):
                error, leg_name = result.error, str(trial.base_leg)
                if isinstance(error, ConditionUnavailableError) and error.condition in dict(trial.conditions):
                    self._trial_coverage.unavailable_conditions[leg_name, error.condition] = str(
                        error
                    ).splitlines()[0]
                    pending_trials.append(PlannedTrial(trial, attempt_count))
                elif error is None:
                    has_failing_baseline = any(
                        name == leg_name for name, _ in self._findings.failing_baselines
                    )
                    min_count = _MIN_ATTEMPTS_WITH_FAILING_BASELINE if has_failing_baseline else 0
                    attempt_counts.append((result, max(attempt_count, min_count)))
        return attempt_counts

    def _plan_replacement_trials(self, result: TrialResult, attempt_count: int) -> list[PlannedTrial]:
        """Return replacements for `result.trial` if that trial did not run, or if one condition masked the other conditions."""
        trial, counts = result.trial, result.counts
        blocking_neighbors = counts.blocking_neighbors & set(trial.preceding_tests)
        self._trial_coverage.blocking_neighbors |= blocking_neighbors
        if blocking_neighbors or not counts.total_count:
            return [PlannedTrial(trial, attempt_count)]
        failures = self._findings.list_failures(result)
        is_masked = counts.outcome_counts[Outcome.SKIPPED] == counts.total_count or (
            0 < counts.failure_count == counts.attempt_count
            and all(failure.is_import_failure for failure in failures)
        )
        if not is_masked or len(trial.conditions) <= 1:
            return []
        return [
            PlannedTrial(replace(trial, conditions=(condition,)), attempt_count)
            for condition in trial.conditions
        ]
