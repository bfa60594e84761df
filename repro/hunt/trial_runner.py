"""Runs a hunt's trials. Each trial is a row, which is scheduled and recorded as in any other run."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from repro.analysis.counts import AttemptCounts
from repro.engine.coordinator import RunCoordinator
from repro.engine.row_registry import RowRegistry
from repro.engine.row_state import RowState
from repro.engine.scheduler import BatchScheduler
from repro.engine.session import RunSession
from repro.engine.threads import TaskGroup
from repro.engine.timeouts import AdaptiveTimeout
from repro.engine.work_items import WorkItem
from repro.errors import InfrastructureError, UnavailableError, UnknownTestError, UsageError
from repro.frameworks.base import Framework
from repro.hunt.budget import Budget
from repro.hunt.environments import TrialEnvironments
from repro.hunt.induced_failures import is_timeout_induced
from repro.hunt.trial import Trial
from repro.model.conditions import SEED
from repro.model.config import Isolation, Leg, Neighbors
from repro.model.records import AttemptRole
from repro.model.versions import selects_python_environment

_MIN_TIMEOUT_SECONDS = 10
_BASELINE_DURATION_MULTIPLIER = 10
# The time to capture the stacks of an attempt that crashes or times out as its group ends.
_STACK_CAPTURE_SECONDS = 5
# These fingerprint properties require loaded tests, so a trial copies them from its baseline.
_INHERITED_PROPERTIES = ("libraries", "packages", "commit")


@dataclass(eq=False)
class TrialResult:
    """The row of `trial`, updated as attempts run. If `trial` cannot run, `state` is None and `error` is set."""

    trial: Trial
    state: RowState | None
    error: Exception | None = None

    @property
    def row_index(self) -> int:
        """The index of the row in the run, or -1 if the trial has no row."""
        return self.state.index if self.state else -1

    @property
    def counts(self) -> AttemptCounts:
        """The counts of the row's measurement attempts."""
        return self.state.summary.counts if self.state else AttemptCounts()

    def count_failures(self, signature: str) -> int:
        """Return the number of attempts that failed with `signature`."""
        return self.counts.signatures[signature]

    def get_sample(self, signature: str) -> tuple[int, int]:
        """Return the number of failures with `signature`, and the number of attempts."""
        return self.counts.signatures[signature], self.counts.attempt_count

    def get_rate(self, signature: str) -> float:
        """Return the fraction of attempts that failed with `signature`."""
        return self.counts.signatures[signature] / self.counts.attempt_count

    @property
    def may_hang(self) -> bool:
        """Whether an attempt was canceled after exceeding the hang check threshold."""
        if self.state is None or not (
            hang_check_seconds := self.state.profile.timeout.current_timeout.hang_check_seconds
        ):
            return False
        # The duration includes the neighbors that ran first.
        return self.state.max_canceled_duration > hang_check_seconds * (1 + len(self.trial.preceding_tests))


class TrialRunner:
    """Runs trials of `test`, with the user's `neighbors` added to each, within the session's budget."""

    def __init__(
        self,
        session: RunSession,
        environments: TrialEnvironments,
        test: str,
        framework: Framework,
        neighbors: Neighbors,
    ) -> None:
        self.config, self.log_progress = session.config, session.listener.log_progress
        self.environments, self.test, self.framework = environments, test, framework
        self.budget = Budget(self.config.sampling.budget)
        self.job_count = self.config.sampling.job_count
        self.results: list[TrialResult] = []
        self._neighbors = neighbors
        self._registry = RowRegistry(self.config, session.writer)

    @property
    def has_attempts(self) -> bool:
        """Whether any attempt has passed or failed, as opposed to being skipped or not run."""
        return any(result.counts.attempt_count for result in self.results)

    def collect_neighbors(self, selector: str, leg: Leg, timeout: float) -> list[str] | None:
        """Return the tests of `selector` that the project's own test command runs; None on an error or timeout."""
        # Collection uses a separate environment, so that closing the environment kills a hung collection.
        environment, tests = self.environments.create_environment(leg, is_quiet=True), []
        try:
            # The project's settings may deselect every test of the selector.
            with contextlib.closing(environment), contextlib.suppress(UnknownTestError):
                with self.budget.pause_clock():
                    environment.prepare_environment()
                deadline = time.monotonic() + min(timeout, self.budget.remaining_seconds)
                tasks = TaskGroup(
                    [lambda: tests.extend(self.framework.collect_default_tests(selector, environment))]
                )
                if not tasks.wait_until(lambda: time.monotonic() > deadline):
                    return None
        except (InfrastructureError, UnavailableError, UsageError):
            return None
        return tests

    def add_trials(self, trials: Sequence[Trial], purpose: str = "search") -> list[TrialResult]:
        """Prepare `trials` and add a row with `purpose` for each. Raises BudgetExhaustedError."""
        self.budget.raise_if_exhausted()
        # A search row is seeded per attempt, so that a seed needs no new environment or process start.
        legs = [(trial.remove_conditions(SEED) if purpose == "search" else trial).leg for trial in trials]
        with self.budget.pause_clock():
            self.environments.prepare_legs(legs)
        results = [self._create_result(trial, leg, purpose) for trial, leg in zip(trials, legs, strict=True)]
        self.results += results
        return results

    def _create_result(self, trial: Trial, leg: Leg, purpose: str) -> TrialResult:
        base_neighbors = self._neighbors
        neighbors = Neighbors(
            base_neighbors.preceding_tests + trial.preceding_tests,
            base_neighbors.concurrent_tests + trial.concurrent_tests,
            base_neighbors.collected_paths + trial.collected_paths,
        )
        try:
            environment = self.environments.get_environment(leg)
            # This rejects neighbors that the framework does not support, before a row is recorded.
            self.framework.build_process_spec(self.test, environment, neighbors)
        except (InfrastructureError, UnavailableError, UsageError) as error:
            return TrialResult(trial, None, error)
        baseline_state = next(
            (
                result.state
                for result in self.results
                if result.trial == trial.baseline and result.counts.attempt_count
            ),
            None,
        )
        if baseline_state is not None and not selects_python_environment(dict(trial.conditions)):
            properties = baseline_state.environment.fingerprint
            environment.fingerprint.update(
                {key: properties[key] for key in _INHERITED_PROPERTIES if key in properties}
            )
        index = self._registry.add_row(environment, trial.leg, self.test, neighbors, purpose=purpose)
        state = self._registry.create_row_state(index, environment, self.test, self.framework, neighbors)
        if self.config.sampling.timeout is None:
            state.profile = state.profile._replace(timeout=self._create_timeout(trial, baseline_state))
        if baseline_state is not None:
            state.profile = state.profile.copy_cpu_usage(baseline_state.profile)
        return TrialResult(trial, state)

    def _create_timeout(self, trial: Trial, baseline_state: RowState | None) -> AdaptiveTimeout:
        if baseline_state is None:
            return AdaptiveTimeout(None, _MIN_TIMEOUT_SECONDS)
        counts = baseline_state.summary.counts
        duration = max(baseline_state.profile.last_duration or 0, counts.duration / counts.attempt_count)
        timeout_seconds = max(_MIN_TIMEOUT_SECONDS, _BASELINE_DURATION_MULTIPLIER * duration)
        # A short fixed timeout is safe only if a timeout is never counted as the test's failure.
        if is_timeout_induced(trial, self.framework):
            return AdaptiveTimeout(timeout_seconds)
        return AdaptiveTimeout(None, timeout_seconds, timeout_seconds)

    def run_trials(
        self,
        attempt_counts: Sequence[tuple[TrialResult, int]],
        isolation: Isolation | None = None,
        max_duration: float = math.inf,
        stop_condition: Callable[[TrialResult], bool] = lambda _: False,
        cancels_on_stop: bool = False,
        is_serial: bool = False,
    ) -> None:
        """Run each row of `attempt_counts` up to its count. Stop all rows once any row meets `stop_condition`.

        Without `isolation`, attempts are forked from any process that has loaded the tests. With
        `cancels_on_stop`, the attempts that are running at the stop are killed. Raises BudgetExhaustedError.
        """
        self.budget.raise_if_exhausted()
        results = [result for result, _ in attempt_counts]
        now, remaining_seconds = time.monotonic(), self.budget.remaining_seconds
        stop_time = now + min(max_duration, remaining_seconds)
        # Running attempts may finish after `stop_time`, because attempts that crash or hang are the slowest.
        timeouts = [result.state.profile.timeout.current_timeout for result in results if result.state]
        grace_seconds = max(
            (timeout.hang_check_seconds or timeout.limit_seconds for timeout in timeouts), default=0
        )
        if all(result.trial.concurrent_tests and not result.trial.preceding_tests for result in results):
            # A crash among threads may leave a deadlock, which is detected only at the attempt's timeout.
            grace_seconds = math.inf
        deadline = now + min(max_duration + grace_seconds + _STACK_CAPTURE_SECONDS, remaining_seconds)

        def should_stop() -> bool:
            return any(map(stop_condition, results)) or time.monotonic() > stop_time

        def get_deadline() -> float:
            return 0 if cancels_on_stop and any(map(stop_condition, results)) else deadline

        isolation = Isolation.FRESH if self.config.sampling.isolation is Isolation.FRESH else isolation
        role, is_exploratory = AttemptRole.MEASUREMENT, isolation is None
        items = [
            WorkItem(
                result.state,
                role,
                attempt_count,
                isolation or Isolation.FORK,
                should_stop,
                is_exploratory=is_exploratory,
            )
            for result, attempt_count in attempt_counts
            if result.state is not None
        ]
        self.environments.activate_legs((item.state.environment.leg for item in items), is_exploratory)
        BatchScheduler(items, 1 if is_serial else self.job_count, get_deadline).run_batches()

    def measure_rate(self, trial: Trial, attempt_count: int, max_duration: float) -> TrialResult:
        """Measure `trial` as `repro run` does, including the control check, and return the TrialResult."""
        (result,) = self.add_trials([trial], "rate")
        assert result.state is not None
        self.environments.activate_legs([result.state.environment.leg], keeps_fork_servers=False)
        sampling = replace(
            self.config.sampling,
            attempt_count=attempt_count,
            budget=max(1, max_duration),
            stops_on_failure=False,
            job_count=self.job_count,
        )
        coordinator = RunCoordinator(sampling, self.log_progress)
        coordinator.measure_rows([result.state])
        coordinator.finish_rows()
        return result
