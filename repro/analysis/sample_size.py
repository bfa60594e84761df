"""The sample size of a control check, which tests whether forking or concurrency caused a row's failures."""

from typing import NamedTuple

from repro.analysis.statistics import compute_fisher_greater

ALPHA = 0.01
# For tests that are repeated many times, or that follow stopping at a failure.
STRICT_ALPHA = 0.001
_MIN_CONTROL_ATTEMPTS = 10


class ControlCheckPlan(NamedTuple):
    """The observed counts, and the number of serial, fresh attempts needed to detect a bias in those counts."""

    failure_count: int
    attempt_count: int
    control_attempt_count: int
    # The highest control failure count for which Fisher's test is still significant.
    max_control_failure_count: int

    def shows_bias(self, control_failure_count: int, control_attempt_count: int) -> bool:
        """Return whether the observed rate is significantly higher than the control rate."""
        return (
            compute_fisher_greater(
                self.failure_count, self.attempt_count, control_failure_count, control_attempt_count
            )
            <= ALPHA
        )

    def is_complete(self, control_failure_count: int, control_attempt_count: int) -> bool:
        """Return whether more control attempts cannot change the result."""
        return (
            control_failure_count > self.max_control_failure_count
            or control_attempt_count >= self.control_attempt_count
        )


def plan_control_check(
    failure_count: int, attempt_count: int, max_attempt_count: int
) -> ControlCheckPlan | None:
    """Return a plan of at most `max_attempt_count` that detects a control rate of a quarter of the observed rate.

    Return None if even `max_attempt_count` passing control attempts would not be significant.
    """

    def is_significant(control_failure_count: int, sample_size: int) -> bool:
        return (
            compute_fisher_greater(failure_count, attempt_count, control_failure_count, sample_size) <= ALPHA
        )

    if not failure_count or not is_significant(0, max_attempt_count):
        return None
    sample_size = min(_MIN_CONTROL_ATTEMPTS, max_attempt_count)
    while sample_size < max_attempt_count and not is_significant(
        round(sample_size * failure_count / attempt_count / 4), sample_size
    ):
        sample_size = min(max_attempt_count, sample_size + max(1, sample_size // 10))
    max_control_failure_count = 0
    while is_significant(max_control_failure_count + 1, sample_size):
        max_control_failure_count += 1
    return ControlCheckPlan(failure_count, attempt_count, sample_size, max_control_failure_count)
