"""A request for attempts of one row, and its division into batches."""

import math
import random
from collections.abc import Callable

from repro.engine.batch import StopRule, WorkItemSpec
from repro.engine.row_state import RowState
from repro.model.config import Isolation
from repro.model.records import AttemptRole


class WorkItem:
    """A request to run a row until the row has `attempt_count` attempts in `role`.

    The item stops early at the first failure if `stops_at_failure`, or once `should_stop` returns true.
    """

    def __init__(
        self,
        state: RowState,
        role: AttemptRole,
        attempt_count: int,
        isolation: Isolation,
        should_stop: Callable[[], bool] | None = None,
        stops_at_failure: bool = False,
        is_exploratory: bool = False,
    ) -> None:
        self.state, self._attempt_count, self._should_stop = state, attempt_count, should_stop
        stop_rule = StopRule.FIRST_FAILURE if stops_at_failure else StopRule.NEVER
        self.spec = WorkItemSpec(
            state.index,
            state.test,
            state.framework.name,
            state.neighbors,
            state.seed,
            role,
            state.process_spec.uses_fork_server and isolation is not Isolation.FRESH,
            isolation,
            StopRule.PREDICATE if should_stop else stop_rule,
            is_exploratory,
        )
        # The number of attempts that are assigned to a batch and not yet recorded.
        self.claimed_count = 0
        self.start_count = 0

    @property
    def is_stopped(self) -> bool:
        """Whether the stop rule is met."""
        if self.spec.stop_rule is StopRule.FIRST_FAILURE:
            return self.state.summary.get_counts(self.spec.role).failure_count > 0
        return self._should_stop is not None and self._should_stop()

    @property
    def unclaimed_count(self) -> int:
        """The number of attempts that are neither recorded nor assigned to a batch."""
        if self.is_stopped:
            return 0
        return (
            self._attempt_count
            - self.state.summary.get_counts(self.spec.role).total_count
            - self.claimed_count
        )

    @property
    def can_fork(self) -> bool:
        """Whether the next attempts may be forked."""
        return self.spec.allows_forking and self.state.profile.may_fork

    def claim_attempts(self, worker_count: int) -> int:
        """Assign unclaimed attempts to a new batch, and return the batch size."""
        remaining_count = self.unclaimed_count
        if not self.state.process_spec.uses_fork_server:
            batch_size = min(
                self.spec.get_request_size(self.state.profile), math.ceil(remaining_count / worker_count)
            )
        elif not self.can_fork:
            batch_size = 1
        elif self.spec.is_exploratory:
            batch_size = remaining_count
        elif self.spec.isolation is Isolation.FORK:
            batch_size = math.ceil(remaining_count / max(1, worker_count - self.start_count))
        else:
            # Batch sizes of 1, 3, 5, ... keep the start count at the square root of the attempt count whenever
            # the run stops, and show early whether failures cluster by start.
            remaining_start_count = max(self.state.min_start_count, worker_count) - self.start_count
            batch_size = min(
                2 * self.start_count + 1, _generate_batch_size(remaining_count, remaining_start_count)
            )
        self.start_count += 1
        self.claimed_count += batch_size
        return batch_size


def _generate_batch_size(attempt_count: int, start_count: int) -> int:
    """Return a random batch size. Equal sizes could align with a periodic failure and be misclassified as clustering."""
    if start_count <= 1:
        return attempt_count
    size = round(random.uniform(0.6, 1.4) * attempt_count / start_count)
    return max(1, min(size, attempt_count - (start_count - 1)))
