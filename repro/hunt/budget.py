"""The time budget of a hunt."""

import contextlib
import time
from collections.abc import Iterator

DEFAULT_BUDGET_SECONDS = 120


class BudgetExhaustedError(Exception):
    """The hunt's time budget is exhausted."""


class Budget:
    """A time budget of `requested_seconds`, or of DEFAULT_BUDGET_SECONDS if `requested_seconds` is None."""

    def __init__(self, requested_seconds: float | None) -> None:
        self.total_seconds = requested_seconds or DEFAULT_BUDGET_SECONDS
        self._max_extension_seconds = 0 if requested_seconds else self.total_seconds
        self._extension_seconds = 0.0
        self._start_time = time.monotonic()

    @property
    def elapsed_seconds(self) -> float:
        """The elapsed time, excluding the paused intervals."""
        return time.monotonic() - self._start_time

    @property
    def remaining_seconds(self) -> float:
        """The remaining time; negative once the budget is exceeded."""
        return self.total_seconds + self._extension_seconds - self.elapsed_seconds

    def raise_if_exhausted(self) -> None:
        """Raise BudgetExhaustedError if `remaining_seconds` is not positive."""
        if self.remaining_seconds <= 0:
            raise BudgetExhaustedError

    @contextlib.contextmanager
    def allow_extension(self) -> Iterator[None]:
        """Double a default budget, to finish confirming a cause. A requested budget is never extended."""
        self._extension_seconds = self._max_extension_seconds
        try:
            yield
        finally:
            self._extension_seconds = 0.0

    @contextlib.contextmanager
    def pause_clock(self) -> Iterator[None]:
        """Exclude the block, such as an install or a build, from the elapsed time once the block exits."""
        pause_time = time.monotonic()
        try:
            yield
        finally:
            self._start_time += time.monotonic() - pause_time
