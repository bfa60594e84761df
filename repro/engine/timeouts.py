"""Timeouts for attempts and for process startup.

Without `--timeout`, an attempt is killed before the default timeout only if it is shown to hang.
"""

from dataclasses import dataclass, replace

from repro.model.process import Timeout

DEFAULT_TIMEOUT_SECONDS = 600.0
MIN_HANG_CHECK_SECONDS = 30.0
DURATION_MULTIPLIER = 10
# Imports take about ten times as long under emulation.
_MIN_EMULATED_HANG_CHECK_SECONDS = 300.0


@dataclass(frozen=True)
class AdaptiveTimeout:
    """A timeout that grows with the longest recorded duration, unless `fixed_seconds` is set."""

    fixed_seconds: float | None
    min_hang_check_seconds: float | None = None
    neighbor_seconds: float | None = None
    max_duration: float = 0.0
    # The stack digests of confirmed hangs.
    hang_stacks: frozenset[str] = frozenset()

    def add_sample(self, duration: float = 0.0, hang_stack: str | None = None) -> "AdaptiveTimeout":
        """Return a copy updated with a process that completed in `duration`, or hung in `hang_stack`."""
        if hang_stack is not None:
            return replace(self, hang_stacks=self.hang_stacks | {hang_stack})
        return replace(self, max_duration=duration) if duration > self.max_duration else self

    @property
    def current_timeout(self) -> Timeout:
        """The timeout to send to a worker."""
        if self.fixed_seconds is not None:
            return Timeout(self.fixed_seconds)
        scaled_duration = round(DURATION_MULTIPLIER * self.max_duration)
        return Timeout(
            max(DEFAULT_TIMEOUT_SECONDS, scaled_duration),
            max(self.min_hang_check_seconds or MIN_HANG_CHECK_SECONDS, scaled_duration),
            tuple(sorted(self.hang_stacks)),
            self.neighbor_seconds,
        )


def create_startup_timeout(attempt_timeout: float | None, is_emulated: bool) -> AdaptiveTimeout:
    """Return the timeout for starting Python and importing the test. A short `attempt_timeout` is ignored."""
    if attempt_timeout is not None and attempt_timeout > DEFAULT_TIMEOUT_SECONDS:
        return AdaptiveTimeout(attempt_timeout)
    return AdaptiveTimeout(None, _MIN_EMULATED_HANG_CHECK_SECONDS if is_emulated else None)
