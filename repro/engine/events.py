"""The events that a batch executor emits, and the row profile that is derived from them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from repro.engine.cpu_allocation import ALL_CPUS
from repro.engine.timeouts import AdaptiveTimeout
from repro.model.records import Attempt, AttemptRole, Outcome

_COMPLETED_OUTCOMES = (Outcome.PASSED, Outcome.FAILED, Outcome.CRASHED)
_SLOW_ATTEMPTS_FOR_CONTENTION = 3


@dataclass(slots=True)
class AttemptResult:
    """The record of a finished attempt, and the measurements that update the row's profile."""

    row_index: int
    attempt: Attempt
    # The log of a failure, or the output of any other attempt.
    output: str
    dump: str | None
    cpu_count: int
    # The test uses a fixed path or port, on which concurrent attempts would collide.
    uses_shared_resource: bool
    # The attempt was killed at the timeout, so `attempt.duration` is not the test's duration.
    was_killed: bool
    hang_stack: str | None
    has_broken_report: bool
    # The failure occurred before or after the test, in code that a forked attempt skips.
    is_outside_test: bool
    seed: int | None
    # The state of each global random generator that the attempt used.
    generator_states: Mapping[str, Any]
    is_hypothesis_seeded: bool
    # The state that the attempt changed and that a later attempt of the same fork server would inherit.
    changed_state: str | None
    # The test is a parametrized case whose id differs between processes.
    was_matched_by_index: bool
    executed_neighbors: tuple[str, ...]
    skipped_parts: tuple[str, ...]
    # The environment cannot run the test, so the remaining attempts are not run.
    is_environment_error: bool


class ForkServerStarted(NamedTuple):
    """A fork server has loaded the row's test."""

    row_index: int
    has_teardown: bool
    is_unsafe_to_fork: bool


class ForkServerFinished(NamedTuple):
    """A fork server has run its attempts of the row, which can now be tested for fork bias."""

    row_index: int


class AttemptCanceled(NamedTuple):
    """The batch was canceled during an unusually slow attempt."""

    row_index: int
    duration: float


class NoteEvent(NamedTuple):
    """A note to add to the row."""

    row_index: int
    text: str


Event = AttemptResult | ForkServerStarted | ForkServerFinished | AttemptCanceled | NoteEvent


class RowProfile(NamedTuple):
    """The execution parameters derived from a row's attempts. Immutable, and therefore thread-safe."""

    timeout: AdaptiveTimeout
    may_fork: bool = True
    # Whether other tests may be forked from the same fork server.
    may_share_start: bool = True
    has_passed: bool = False
    last_duration: float | None = None
    # The highest CPU usage of an attempt; None before the first attempt.
    cpu_count: int | None = None
    uses_shared_resource: bool = False
    # Attempts are much slower under concurrency, as with busy-waiting thread pools.
    has_cpu_contention: bool = False
    # For detecting contention: the minimum durations of forked and full-exit attempts, in that order.
    min_durations: tuple[float, float] = (math.inf, math.inf)
    consecutive_slow_count: int = 0

    @property
    def needs_all_cpus(self) -> bool:
        """Whether concurrent attempts are known to collide on a path or port, or to starve each other."""
        return self.uses_shared_resource or self.has_cpu_contention

    @property
    def requested_cpus(self) -> int | None:
        """The number of CPUs to acquire for an attempt; None before the first attempt."""
        return ALL_CPUS if self.needs_all_cpus else self.cpu_count

    def copy_cpu_usage(self, source_profile: "RowProfile") -> "RowProfile":
        """Return a copy with the CPU requirements of `source_profile`."""
        return self._replace(
            cpu_count=source_profile.cpu_count,
            uses_shared_resource=source_profile.uses_shared_resource,
            has_cpu_contention=source_profile.has_cpu_contention,
        )

    def apply_event(self, event: Event) -> "RowProfile":
        """Return the profile after `event`."""
        if isinstance(event, AttemptResult):
            return self._apply_result(event)
        if not isinstance(event, ForkServerStarted):
            return self
        return self._replace(
            may_fork=self.may_fork and not event.is_unsafe_to_fork,
            # Each test's last attempt runs the session's teardown, which no later attempt may observe.
            may_share_start=self.may_share_start and not event.has_teardown,
        )

    def _apply_result(self, result: AttemptResult) -> "RowProfile":
        attempt, (min_forked_duration, min_full_exit_duration) = result.attempt, self.min_durations
        duration = attempt.duration
        min_duration = min(duration, self.min_durations[attempt.is_full_exit])
        consecutive_slow_count = self.consecutive_slow_count + 1 if duration > 5 * min_duration + 0.1 else 0
        is_completed = attempt.outcome in _COMPLETED_OUTCOMES and not result.was_killed
        return RowProfile(
            self.timeout.add_sample(duration if is_completed else 0.0, result.hang_stack),
            self.may_fork,
            self.may_share_start,
            self.has_passed
            or (attempt.outcome is Outcome.PASSED and attempt.role is AttemptRole.MEASUREMENT),
            duration,
            max(self.cpu_count or 1, result.cpu_count),
            self.uses_shared_resource or result.uses_shared_resource,
            self.has_cpu_contention or consecutive_slow_count >= _SLOW_ATTEMPTS_FOR_CONTENTION,
            (min_forked_duration, min_duration)
            if attempt.is_full_exit
            else (min_duration, min_full_exit_duration),
            consecutive_slow_count,
        )
