"""The control check, which tests whether forking or concurrency caused or hid a row's failures.

It compares the row's measurement with control attempts: serial attempts in fresh processes.
"""

import time
from collections.abc import Callable

from repro.analysis.counts import AttemptCounts
from repro.analysis.sample_size import STRICT_ALPHA, ControlCheckPlan, plan_control_check
from repro.analysis.statistics import compute_fisher_greater
from repro.engine import messages
from repro.engine.cpu_allocation import is_overlap_forced
from repro.engine.row_state import RowState
from repro.engine.scheduler import BatchScheduler
from repro.engine.work_items import WorkItem
from repro.model.config import Isolation, SamplingConfig
from repro.model.records import AttemptRole, ControlCheckRecord

_MIN_CONTROL_ATTEMPTS = 5
# The limit on control attempts for a row with fewer attempts than this.
_SMALL_ROW_ATTEMPTS = 30
_MAX_FORKED_STRESS_ATTEMPTS = 200
_SUFFICIENT_STRESS_FAILURES = 10
_MAX_CHECKED_SIGNATURES = 5

# By signature. The key None represents any failure.
_Plans = dict[str | None, ControlCheckPlan]


def _count_failures(counts: AttemptCounts, signature: str | None) -> int:
    return counts.failure_count if signature is None else counts.signatures[signature]


class ControlCheck:
    """Checks one row's failure rate for bias, and remeasures a biased row with serial or fresh attempts."""

    def __init__(self, state: RowState, sampling: SamplingConfig, on_tick: Callable[[], None]) -> None:
        self._state, self._sampling, self._on_tick = state, sampling, on_tick
        self._summary, self._job_count = state.summary, sampling.job_count

    def check_row(self, max_duration: float, deadline: float, log_progress: Callable[[str], None]) -> None:
        """Run the control check until `deadline`, with at most `max_duration` seconds per comparison."""
        state = self._state
        log_progress(messages.format_control_check_progress(state))
        while self._summary.needs_control_check:
            now = time.monotonic()
            check_deadline = min(now + max_duration, (now + deadline) / 2)
            bias = (
                self._find_bias(self._plan_comparisons(check_deadline), check_deadline)
                or self._find_collision()
            )
            if bias is None:
                state.writer.add_record(ControlCheckRecord(state.index, messages.format_control_check(state)))
                return
            # If the failures occurred in concurrent attempts, retry with job_count=1 before disabling forking.
            isolation = (
                self._sampling.isolation if self._summary.counts.has_concurrent_failure else Isolation.FRESH
            )
            self._job_count = 1
            is_fresh = isolation is Isolation.FRESH and state.process_spec.uses_persistent_process
            state.discard_attempts("none", messages.format_remeasurement(bias, is_fresh))
            log_progress(messages.format_remeasurement_progress(state, is_fresh))
            attempt_count, stops_at_failure = self._sampling.attempt_count, self._sampling.stops_on_failure
            item = WorkItem(
                state, AttemptRole.MEASUREMENT, attempt_count, isolation, stops_at_failure=stops_at_failure
            )
            BatchScheduler([item], 1, lambda: deadline).run_batches(self._on_tick)

    def _run_attempts(
        self,
        role: AttemptRole,
        attempt_count: int,
        isolation: Isolation,
        should_stop: Callable[[], bool],
        deadline: float,
    ) -> None:
        item = WorkItem(self._state, role, attempt_count, isolation, should_stop)
        job_count = 1 if role is AttemptRole.CONTROL else self._job_count
        BatchScheduler([item], job_count, lambda: deadline).run_batches(self._on_tick)

    def _plan_comparisons(self, deadline: float) -> _Plans:
        """Return a plan for each signature with a sufficient failure count, running stress attempts if necessary."""
        summary = self._summary
        signatures = [None, *dict(summary.counts.signatures.most_common(_MAX_CHECKED_SIGNATURES))]
        max_attempt_count = max(_SMALL_ROW_ATTEMPTS, summary.counts.attempt_count)

        def create_plans(counts: AttemptCounts) -> _Plans:
            return {
                signature: plan
                for signature in signatures
                if (
                    plan := plan_control_check(
                        _count_failures(counts, signature), counts.attempt_count, max_attempt_count
                    )
                )
            }

        plans = create_plans(summary.counts)
        rare_signatures = [signature for signature in signatures if signature not in plans]
        if not rare_signatures or not summary.counts.has_concurrent_failure:
            return plans

        def has_enough_failures() -> bool:
            failure_counts = (
                _count_failures(summary.stress_counts, signature) for signature in rare_signatures
            )
            return min(failure_counts) >= _SUFFICIENT_STRESS_FAILURES

        # Measurement attempts overlap only occasionally. Consecutive forked attempts overlap continuously.
        isolation = Isolation.FRESH if self._sampling.isolation is Isolation.FRESH else Isolation.FORK
        can_fork = self._state.profile.may_fork and isolation is Isolation.FORK
        attempt_count = _MAX_FORKED_STRESS_ATTEMPTS if can_fork else _SMALL_ROW_ATTEMPTS
        now = time.monotonic()
        self._run_attempts(
            AttemptRole.STRESS, attempt_count, isolation, has_enough_failures, now + (deadline - now) / 4
        )
        return create_plans(summary.stress_counts) | plans

    def _find_bias(self, plans: _Plans, deadline: float) -> str | None:
        """Run control attempts. Return the evidence that the execution mode changed the rate, or None."""
        if not plans:
            return None
        measurement_counts, control_counts = self._summary.counts, self._summary.control_counts
        # The minimum detects a higher control rate, which is impossible if every measurement attempt failed.
        has_passes = measurement_counts.failure_count < measurement_counts.attempt_count
        min_attempt_count = _MIN_CONTROL_ATTEMPTS if has_passes else 0

        def is_complete() -> bool:
            return control_counts.attempt_count >= min_attempt_count and all(
                plan.is_complete(_count_failures(control_counts, signature), control_counts.attempt_count)
                for signature, plan in plans.items()
            )

        attempt_count = max(plan.control_attempt_count for plan in plans.values())
        self._run_attempts(AttemptRole.CONTROL, attempt_count, Isolation.FRESH, is_complete, deadline)
        for signature, plan in reversed(plans.items()):
            if plan.shows_bias(
                control_failure_count := _count_failures(control_counts, signature),
                control_counts.attempt_count,
            ):
                return messages.format_induced_failures(self._state, signature, plan, control_failure_count)
        p_value = compute_fisher_greater(
            control_counts.failure_count,
            control_counts.attempt_count,
            measurement_counts.failure_count,
            measurement_counts.attempt_count,
        )
        return messages.format_hidden_failures(self._state) if p_value <= STRICT_ALPHA else None

    def _find_collision(self) -> str | None:
        """Return a note if `-j` overlapped attempts that need all CPUs, and no control attempt failed."""
        may_collide = is_overlap_forced(self._job_count) and self._state.profile.needs_all_cpus
        has_only_concurrent_failures = (
            self._summary.counts.has_concurrent_failure and not self._summary.control_counts.failure_count
        )
        return messages.CONCURRENT_COLLISION if may_collide and has_only_concurrent_failures else None
