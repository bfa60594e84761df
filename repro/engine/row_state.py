"""The mutable state of a row that is being measured. Only the thread that owns the run uses it."""

from dataclasses import dataclass, field
from typing import Literal

from repro.analysis.row_summary import RowSummary
from repro.engine.environment import RunEnvironment
from repro.engine.events import RowProfile
from repro.frameworks.base import Framework
from repro.model.config import Neighbors
from repro.model.process import ProcessSpec
from repro.model.records import Attempt, AttemptRole, DiscardRecord, Note, Outcome
from repro.store.run_writer import RunWriter

MIN_START_COUNT = 20


def record_not_run(
    writer: RunWriter,
    row_index: int,
    attempt_count: int,
    cause: str,
    role: AttemptRole = AttemptRole.MEASUREMENT,
) -> None:
    """Record that `attempt_count` attempts of `row_index` could not be run because of `cause`."""
    if attempt_count > 0:
        writer.add_attempt(Attempt(row_index, Outcome.NOT_RUN, role=role, count=attempt_count, message=cause))


@dataclass(eq=False, slots=True)
class RowState:
    """The execution parameters and the accumulated results of one row."""

    index: int
    summary: RowSummary
    writer: RunWriter
    test: str
    framework: Framework
    environment: RunEnvironment
    process_spec: ProcessSpec
    neighbors: Neighbors
    # Seeds the global generators in every attempt.
    seed: int | None
    profile: RowProfile
    min_start_count: int = MIN_START_COUNT
    # The number of process starts that ended early because an attempt changed state that the next attempt would inherit.
    changed_start_count: int = 0
    # The maximum duration of a canceled attempt.
    max_canceled_duration: float = 0.0
    # The preceding tests that ran and were not skipped.
    executed_neighbors: set[str] = field(default_factory=set)
    # The preceding tests and the subtests that did not run in some attempt.
    skipped_parts: set[str] = field(default_factory=set)
    # For each global random generator: the state at the end of the first attempt, and that attempt's seed.
    first_generator_states: dict[str, tuple[str, int]] = field(default_factory=dict)
    # Two attempts have generated different numbers with a global generator.
    uses_random_numbers: bool = False

    def add_note(self, text: str, is_error: bool = False) -> None:
        """Add a note to the row, unless the row already has a note with `text`."""
        if not self.summary.has_note(text):
            self.writer.add_record(Note(text, self.index, is_error))

    def disable_forking(self) -> None:
        """Run the row's remaining attempts in fresh processes."""
        self.profile = self.profile._replace(may_fork=False)

    def discard_attempts(self, retained_attempts: Literal["whole", "none"], note: str) -> None:
        """Exclude attempts from the rate: all attempts, or with `retained_attempts="whole"` all but the full-exit attempts."""
        self.writer.add_record(DiscardRecord(self.index, retained_attempts, note))
        self.profile = self.profile._replace(
            has_passed=self.summary.counts.outcome_counts[Outcome.PASSED] > 0
        )
