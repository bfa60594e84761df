"""The interface between the scheduler and the executors of batches.

A batch is the attempts that one worker runs consecutively: several spawned processes, or the attempts of
one fork server.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from repro.engine.events import Event, RowProfile
from repro.model.config import Isolation, Neighbors
from repro.model.process import ProcessSpec
from repro.model.records import AttemptRole

# Long enough to amortize the round trip to the worker, short enough that rows advance together.
_REQUEST_SECONDS = 0.25
_MAX_REQUEST_SIZE = 500


class StopRule(Enum):
    """The criterion that stops a work item before its attempt count is reached."""

    NEVER = auto()
    FIRST_FAILURE = auto()
    # The scheduler evaluates a predicate after every attempt.
    PREDICATE = auto()


@dataclass(frozen=True, eq=False)
class WorkItemSpec:
    """The immutable description of a work item, which is also sent to Dask nodes."""

    row_index: int
    test: str
    framework_name: str
    neighbors: Neighbors
    # Seeds the global generators in every attempt. None generates a new seed for each attempt.
    seed: int | None
    role: AttemptRole
    # Whether the test has a fork server and the isolation mode allows forking.
    allows_forking: bool
    isolation: Isolation
    stop_rule: StopRule
    # For a hunt: forks from any fork server that has loaded the tests, and leaves that server running.
    is_exploratory: bool

    def get_request_size(self, profile: RowProfile) -> int:
        """Return the number of attempts to send to a worker in one request."""
        if profile.last_duration is None or self.stop_rule is not StopRule.NEVER:
            return 1
        return max(1, min(_MAX_REQUEST_SIZE, int(_REQUEST_SECONDS / max(profile.last_duration, 1e-4))))


@dataclass(frozen=True)
class BatchSpec:
    """The attempts of one batch. Its work items have the same environment and `process_spec`."""

    process_spec: ProcessSpec
    attempt_counts: Mapping[WorkItemSpec, int]


class BatchChannel(Protocol):
    """An executor's connection to the thread that owns the run's state."""

    @property
    def is_serial(self) -> bool:
        """Whether no other batch or build has run concurrently with this batch so far."""

    def emit_event(self, event: Event) -> None:
        """Queue `event` for recording. Non-blocking and thread-safe."""

    def get_profile(self, item: WorkItemSpec) -> RowProfile:
        """Return the profile of the item's row, after the emitted events have been applied."""

    def is_stopped(self, item: WorkItemSpec) -> bool:
        """Return whether the item's stop rule is met, after the emitted events have been applied."""

    def steal_attempts(self, item: WorkItemSpec) -> int:
        """Move attempts of `item` from a slower batch to this batch, and return their number."""


class BatchExecutor(Protocol):
    """Runs one batch, on this machine or on a Dask node."""

    def execute_batch(self) -> None:
        """Run the attempts and emit their events. After an InfrastructureError, a new call runs the remaining attempts."""

    def update_timeouts(self, profiles: Mapping[int, RowProfile]) -> None:
        """Apply the current timeout in `profiles`, keyed by row index, to the running attempt. Called from another thread."""

    def release_attempts(self, item: WorkItemSpec) -> int:
        """Remove some unstarted attempts of `item` from the batch, and return their number. Called from another thread."""

    def cancel_batch(self) -> None:
        """Kill the running attempt and skip the remaining attempts. Called from another thread."""
