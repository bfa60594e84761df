"""The text of the engine's notes, progress lines and longer error messages."""

from repro.analysis.sample_size import ControlCheckPlan
from repro.engine.row_state import RowState
from repro.model.config import Leg
from repro.model.records import Row
from repro.text import format_truncated_list, pluralize

BROKEN_REPORT = "An attempt wrote a test report that could not be read. Check the runner's report options."
INVALID_ROW_INPUT = "The test id or an option is invalid for this row. Correct it and run again."
HASH_SEED_PINNED = (
    "PYTHONHASHSEED is set, so every attempt has the same hash seed. Unset it to vary the seed."
)
HYPOTHESIS_SEEDED = "Hypothesis is derandomized or seeded (its default when CI is set), so every attempt uses the same examples."
MATCHED_BY_INDEX = (
    "The id of this case differs in each process, so it was matched by its index. "
    "To rerun it, omit the parameters in brackets."
)
STOPPED_AT_FAILURE = "Stopping at the first failure overstates the rate. To measure the rate, use `repro run` without --until-fail."
CONCURRENT_COLLISION = "The test failed only in concurrent attempts, which share a path, a port or the CPUs."
# The reasons for `format_fork_bias`.
CLUSTERED_BY_START = "Failures cluster by process start (hash seed or import-time state)"
POSSIBLY_CLUSTERED = "Failures may cluster by process start, because no start had both a failure and a pass"
RARER_WHEN_FORKED = "Forked attempts failed less often than attempts that ran until process exit"
FAILS_OUTSIDE_TEST = "The test fails during import or process exit, which forked attempts skip"

_CONTROL_MODE = "serial attempts in fresh processes"


def format_fork_bias(reason: str) -> str:
    """Return the note for a row whose forked attempts were discarded."""
    return f"{reason}. The rate counts one attempt per process start; the remaining attempts used fresh processes."


def format_unsafe_fork(reason: str) -> str:
    """Return the note for a test whose process cannot be forked."""
    return f"Every attempt ran in a fresh process, because forking is unsafe: {reason}."


def format_changed_state(changed_state: str) -> str:
    """Return the note for a test that changes state which forked attempts share."""
    return (
        f"The remaining attempts ran in fresh processes: the test changes {changed_state}, "
        "which forked attempts would share."
    )


def format_import_seed(generator: str) -> str:
    """Return the note for a random generator that the project seeds on import."""
    return f"The project seeds {generator} on import, so repro did not reseed it between attempts."


def format_project_seed(generator: str) -> str:
    """Return the note for a random generator that ends every attempt in the same state."""
    return f"The project seeds {generator} itself, so every attempt draws the same numbers."


def format_lost_attempt(error: Exception) -> str:
    """Return the note for an attempt during which the worker failed."""
    cause = str(error).partition("\n")[0]
    return (
        f"An attempt was lost ({cause}) and is not counted. The test may have killed repro's worker process."
    )


def format_canceled_attempt(duration: float) -> str:
    """Return the reason why a slow attempt has no outcome."""
    return f"still running after {duration:.0f} s when the budget expired; it may hang (set --timeout to count that as a failure)"


def format_environment_error(cause: str, remedy: str) -> str:
    """Return the reason why attempts in an incomplete environment are not counted."""
    return f"the environment that repro chose cannot run the test: {cause.rstrip('.')}. {remedy}"


def format_write_error(error: Exception) -> str:
    """Return the note for a run whose directory became unwritable."""
    return f"The run stopped early: {error}"


def format_resume_mismatch(index: int, recorded_row: Row, current_row: Row) -> str:
    """Return the error for resuming a row in a different environment."""
    recorded_text, current_text = (
        f"{row.platform} ({', '.join(filter(None, row.environment_key))})"
        for row in (recorded_row, current_row)
    )
    return (
        f"cannot resume: row {index + 1} was recorded on {recorded_text}, but the current environment is "
        f"{current_text}. Resume on the original machine, or start a new run"
    )


def format_suite_result(leg: Leg, failure_count: int, skip_count: int, test_count: int) -> str:
    """Return the note for the initial suite run of `--failed`."""
    skip_text = f", and at least {skip_count} did not run or had an expected failure" if skip_count else ""
    return f"On {leg}, the suite ran once first: {failure_count} of {pluralize(test_count, 'test')} failed{skip_text}."


def format_suite_only_failures(tests: list[str]) -> str:
    """Return the note for tests that failed in the suite and passed in isolation."""
    return (
        "These tests failed in the suite but not alone; run `repro hunt TEST` to find the test that must run "
        f"first: {format_truncated_list(tests, 20)}"
    )


def format_control_check_progress(state: RowState) -> str:
    """Return the progress line for the start of a row's control check."""
    return f"{state.summary.row.test} on {state.environment.leg}: checking the failures with {_CONTROL_MODE}"


def format_control_check(state: RowState) -> str:
    """Return the note for a control check that found no bias."""
    control_counts = state.summary.control_counts
    if control_counts.failure_count:
        neighbors = ", with the same neighbors" if state.neighbors else ""
        return (
            f"Control check: the test also failed in {control_counts.failure_count} of {control_counts.attempt_count} "
            f"{_CONTROL_MODE}{neighbors}. These attempts are not included in the rate."
        )
    evidence = (
        f"0 of {control_counts.attempt_count} {_CONTROL_MODE} failed"
        if control_counts.attempt_count
        else "there are too few failures to compare"
    )
    has_fork_mode = state.process_spec.uses_persistent_process
    remedy = (
        "forking and concurrency, rerun with -j 1 --isolation fresh"
        if has_fork_mode
        else "concurrency, rerun with -j 1"
    )
    return (
        f"Control check inconclusive: {evidence}. The original failures are included in the rate. "
        f"To rule out {remedy}."
    )


def _describe_execution_mode(state: RowState) -> str:
    if state.summary.counts.has_concurrent_failure:
        return "concurrent attempts"
    return "forked attempts" if state.process_spec.uses_fork_server else "attempts in a persistent runner"


def format_induced_failures(
    state: RowState, signature: str | None, plan: ControlCheckPlan, control_failure_count: int
) -> str:
    """Return the evidence that the execution mode caused the failures with `signature`."""
    return (
        f"{signature or 'A failure'} occurred in {plan.failure_count} of {plan.attempt_count} {_describe_execution_mode(state)}, "
        f"but in {control_failure_count} of {state.summary.control_counts.attempt_count} {_CONTROL_MODE}, "
        "so repro's execution mode caused it."
    )


def format_hidden_failures(state: RowState) -> str:
    """Return the evidence that the execution mode hid failures."""
    measured_counts, control_counts = state.summary.counts, state.summary.control_counts
    return (
        f"The test failed in {measured_counts.failure_count} of {measured_counts.attempt_count} {_describe_execution_mode(state)}, but in "
        f"{control_counts.failure_count} of {control_counts.attempt_count} {_CONTROL_MODE}, so repro's execution mode hid failures."
    )


def format_remeasurement(bias: str, is_fresh: bool) -> str:
    """Return the note for a row whose attempts were all discarded because of `bias`."""
    return f"{bias} The row was measured again with {_CONTROL_MODE if is_fresh else 'serial attempts'}."


def format_remeasurement_progress(state: RowState, is_fresh: bool) -> str:
    """Return the progress line for measuring a row again."""
    mode = _CONTROL_MODE if is_fresh else "serial attempts"
    return f"{state.summary.row.test} on {state.environment.leg}: measuring again with {mode}"


def format_unused_node(address: str, reason: object) -> str:
    """Return the note for a Dask worker that runs none of a leg's attempts."""
    return f"The Dask worker {address} was not used: {reason}"


def format_lost_node(address: str) -> str:
    """Return the note for a Dask worker that left the cluster during the run."""
    return (
        f"The Dask worker {address} was lost, and its unfinished attempts were run again. "
        "The test may have killed it; check that worker's log."
    )


def format_node_differences(properties: list[str]) -> str:
    """Return the note for Dask workers whose fingerprints differ in `properties`."""
    return (
        f"The row's Dask workers differ in {format_truncated_list(properties, 10)}. "
        "The recorded fingerprint is that of the first worker."
    )
