"""Measures rows within the budget, and then runs the control check on those that failed."""

import math
import time
from collections.abc import Callable, Sequence

from repro.engine import fork_bias, messages
from repro.engine.collection import iterate_ready_collections
from repro.engine.control_check import ControlCheck
from repro.engine.environment import RunEnvironment
from repro.engine.priority import HistoryLookup, create_priority_key
from repro.engine.row_registry import RowTable
from repro.engine.row_state import RowState
from repro.engine.scheduler import BatchScheduler
from repro.engine.session import RunSession
from repro.engine.work_items import WorkItem
from repro.model.config import Isolation, RunConfig, SamplingConfig
from repro.model.records import AttemptRole
from repro.store.format_v1 import create_budget_note

# The fraction of the budget that is reserved for the control check, once a row needs one.
_CONTROL_BUDGET_FRACTION = 0.4
_MIN_CONTROL_SECONDS = 60


class RunCoordinator:
    """Measures rows as `sampling` specifies. The budget starts when the coordinator is created."""

    def __init__(
        self,
        sampling: SamplingConfig,
        log_progress: Callable[[str], None],
        on_tick: Callable[[], None] = lambda: None,
        history_lookup: HistoryLookup | None = None,
    ) -> None:
        self._sampling, self._log_progress, self._on_tick = sampling, log_progress, on_tick
        self._priority_key = (
            create_priority_key(history_lookup) if history_lookup and sampling.budget else None
        )
        self._states: list[RowState] = []
        self._start_time = time.monotonic()
        self._deadline = self._start_time + (sampling.budget or math.inf)

    def measure_rows(self, states: Sequence[RowState], has_concurrent_builds: bool = False) -> None:
        """Run the measurement attempts of `states`."""
        if not states:
            return
        sampling, on_tick = self._sampling, self._on_tick
        self._states += states
        row_indexes = {state.index for state in states}
        unchecked_row_indexes = states[0].writer.summary.unchecked_row_indexes

        def get_deadline() -> float:
            if sampling.budget and not row_indexes.isdisjoint(unchecked_row_indexes):
                return self._deadline - _CONTROL_BUDGET_FRACTION * sampling.budget
            return self._deadline

        def create_items(isolation: Isolation, was_restarted: bool) -> list[WorkItem]:
            role, attempt_count = AttemptRole.MEASUREMENT, sampling.attempt_count
            return [
                WorkItem(state, role, attempt_count, isolation, stops_at_failure=sampling.stops_on_failure)
                for state in states
                if state.summary.was_restarted == was_restarted
            ]

        items = create_items(sampling.isolation, was_restarted=False)
        # In a resumed run, the control check has already detected bias in the restarted rows.
        restarted_items = create_items(Isolation.FRESH, was_restarted=True)
        for item_group, job_count in ((items, sampling.job_count), (restarted_items, 1)):
            scheduler = BatchScheduler(
                item_group, job_count, get_deadline, self._priority_key, has_concurrent_builds
            )
            scheduler.run_batches(on_tick)
        if sampling.isolation is Isolation.AUTO and not sampling.stops_on_failure:
            incomplete_items = [item for item in items if fork_bias.check_fork_bias_after_row(item.state)]
            BatchScheduler(incomplete_items, sampling.job_count, get_deadline).run_batches(on_tick)
        for environment in {state.environment for state in states}:
            environment.stop_fork_servers()

    def finish_rows(self) -> None:
        """Run the control check on the measured rows with `needs_control_check`, and add a note to each incomplete row."""
        unchecked_states = [state for state in self._states if state.summary.needs_control_check]
        elapsed_seconds = time.monotonic() - self._start_time
        max_duration = max(_MIN_CONTROL_SECONDS, 2 * elapsed_seconds / max(1, len(unchecked_states)))
        for index, state in enumerate(unchecked_states):
            now = time.monotonic()
            deadline = now + (self._deadline - now) / (len(unchecked_states) - index)
            ControlCheck(state, self._sampling, self._on_tick).check_row(
                max_duration, deadline, self._log_progress
            )
        attempt_count = self._sampling.attempt_count
        for state in self._states:
            if state.summary.counts.total_count >= attempt_count:
                continue
            if self._sampling.stops_on_failure and state.summary.counts.failure_count:
                state.add_note(messages.STOPPED_AT_FAILURE)
            else:
                state.writer.add_record(create_budget_note(state.index, attempt_count))


def measure_tests(session: RunSession, history_lookup: HistoryLookup | None = None) -> None:
    """Measure the session's tests on all its legs.

    With `history_lookup` and a budget, rows with failures or with the fewest attempts are scheduled first.
    """
    measure_in_environments(session, session.config, session.create_environments(), history_lookup)


def measure_in_environments(
    session: RunSession,
    config: RunConfig,
    environments: Sequence[RunEnvironment],
    history_lookup: HistoryLookup | None = None,
) -> None:
    """Measure the tests of `config` in each of `environments`, starting as soon as an environment is ready."""
    table, coordinator = RowTable(config, session.writer, environments), None
    # Builds do not count toward a budget, and -j 1 requests attempts with nothing running concurrently.
    wait_for_all = bool(config.sampling.budget) or config.sampling.job_count == 1
    for collections in iterate_ready_collections(config, environments, wait_for_all, session.report_progress):
        states = table.add_collections(collections)
        coordinator = coordinator or RunCoordinator(
            config.sampling, session.listener.log_progress, session.report_progress, history_lookup
        )
        coordinator.measure_rows(states, table.has_pending_environments)
    assert coordinator is not None
    coordinator.finish_rows()
