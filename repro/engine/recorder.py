"""Applies an executor's events to the row state and the run directory."""

from repro.engine import fork_bias, messages
from repro.engine.events import AttemptCanceled, AttemptResult, Event, ForkServerFinished, NoteEvent
from repro.engine.row_state import RowState, record_not_run
from repro.engine.work_items import WorkItem
from repro.model.records import AttemptRole

# The first start may only have created a log or a cache that later processes reuse.
_MAX_CHANGED_STARTS = 2


def record_event(item: WorkItem, event: Event) -> None:
    """Write the records for `event`, and update the state of the item's row."""
    state = item.state
    state.profile = state.profile.apply_event(event)
    if isinstance(event, AttemptResult):
        _record_attempt(item, event)
    elif isinstance(event, NoteEvent):
        state.add_note(event.text)
    elif isinstance(event, AttemptCanceled):
        state.max_canceled_duration = max(state.max_canceled_duration, event.duration)
        cause = messages.format_canceled_attempt(event.duration)
        record_not_run(state.writer, state.index, 1, cause, item.spec.role)
    elif isinstance(event, ForkServerFinished) and _is_forked_measurement(item):
        fork_bias.check_fork_bias_after_start(state)


def _is_forked_measurement(item: WorkItem) -> bool:
    return item.spec.role is AttemptRole.MEASUREMENT and item.can_fork


def _record_attempt(item: WorkItem, result: AttemptResult) -> None:
    state = item.state
    item.claimed_count -= 1
    state.writer.add_attempt(result.attempt, result.output, result.dump)
    state.executed_neighbors.update(result.executed_neighbors)
    state.skipped_parts.update(result.skipped_parts)
    if result.is_environment_error:
        record_not_run(
            state.writer, state.index, item.unclaimed_count, result.attempt.message, item.spec.role
        )
    if result.has_broken_report:
        state.add_note(messages.BROKEN_REPORT, is_error=True)
    if result.seed is not None and not state.neighbors:
        _record_generator_states(state, result.seed, result)
    if result.was_matched_by_index:
        state.add_note(messages.MATCHED_BY_INDEX)
    if result.changed_state is not None:
        state.changed_start_count += 1
        if state.changed_start_count >= _MAX_CHANGED_STARTS and item.can_fork:
            state.disable_forking()
            state.add_note(messages.format_changed_state(result.changed_state))
    if result.is_outside_test and _is_forked_measurement(item):
        fork_bias.discard_forked_attempts(state, messages.FAILS_OUTSIDE_TEST)


def _record_generator_states(state: RowState, seed: int, result: AttemptResult) -> None:
    if result.is_hypothesis_seeded:
        state.add_note(messages.HYPOTHESIS_SEEDED)
    for generator, end_state in result.generator_states.items():
        first_state, first_seed = state.first_generator_states.setdefault(generator, (end_state, seed))
        state.uses_random_numbers |= end_state != first_state
        if end_state == first_state and seed != first_seed:
            state.add_note(messages.format_project_seed(generator))
