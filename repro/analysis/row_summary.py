"""Aggregates the records of one row."""

from dataclasses import replace
from functools import cached_property

from repro.analysis.counts import AttemptCounts
from repro.model.conditions import format_leg_label
from repro.model.records import (
    Attempt,
    AttemptRole,
    ControlCheckRecord,
    DiscardRecord,
    Note,
    Outcome,
    Row,
    RowEnvironmentRecord,
    RowRecord,
)


class RowSummary:
    """The counts and notes of one row."""

    def __init__(self, row: Row) -> None:
        self.row, self.leg_label = row, format_leg_label(row.platform, row.conditions)
        self.counts = AttemptCounts()
        # The attempts in `counts` that included a full exit: one for each process start.
        self.full_exit_counts = AttemptCounts()
        self.discarded_count = 0
        self.counts_only_full_exits = self.was_restarted = False
        self.is_checked = False
        # Each note's text, and whether resuming the run removes the note.
        self._notes: dict[str, bool] = {}

    @cached_property
    def control_counts(self) -> AttemptCounts:
        """The control check's serial attempts in fresh processes."""
        return AttemptCounts()

    @cached_property
    def stress_counts(self) -> AttemptCounts:
        """The control check's forked or concurrent attempts."""
        return AttemptCounts()

    def get_counts(self, role: AttemptRole) -> AttemptCounts:
        """Return the counts of the attempts that have `role`."""
        if role is AttemptRole.MEASUREMENT:
            return self.counts
        return self.control_counts if role is AttemptRole.CONTROL else self.stress_counts

    def add_record(self, record: RowRecord | Note) -> None:
        """Update the row with `record`."""
        if isinstance(record, Attempt):
            self._add_attempt(record)
            return
        if isinstance(record, RowEnvironmentRecord):
            self.row = replace(
                self.row, **{name: value for name, value in vars(record).items() if name != "row_index"}
            )
            return
        self._notes[record.text] = isinstance(record, Note) and record.expires_on_resume
        if isinstance(record, ControlCheckRecord):
            self.is_checked = True
        elif isinstance(record, DiscardRecord):
            self._discard_attempts(keeps_full_exits=record.retained_attempts == "whole")

    def _discard_attempts(self, keeps_full_exits: bool) -> None:
        self.counts_only_full_exits = keeps_full_exits
        self.was_restarted |= not keeps_full_exits
        remaining_counts = self.full_exit_counts if keeps_full_exits else AttemptCounts()
        self.discarded_count += self.counts.total_count - remaining_counts.total_count
        self.counts = remaining_counts
        self.full_exit_counts = remaining_counts if keeps_full_exits else AttemptCounts()
        self.stress_counts = AttemptCounts()

    def merge_row(self, source_row: "RowSummary") -> None:
        """Add the results of `source_row`. If either row counts only full-exit attempts, the merged row does too."""
        if source_row.counts_only_full_exits and not self.counts_only_full_exits:
            self._discard_attempts(keeps_full_exits=True)
        self.is_checked = not (self.needs_control_check or source_row.needs_control_check)
        self.full_exit_counts.merge_counts(source_row.full_exit_counts)
        if self.counts_only_full_exits:
            self.discarded_count += source_row.counts.total_count - source_row.full_exit_counts.total_count
        else:
            self.counts.merge_counts(source_row.counts)
        self.control_counts.merge_counts(source_row.control_counts)
        self.discarded_count += source_row.discarded_count
        self._notes |= source_row._notes
        self.row = replace(self.row, planned_count=self.row.planned_count + source_row.row.planned_count)

    def prepare_resume(self) -> None:
        """Remove the results and notes that resuming the run invalidates."""
        for counts in (self.counts, self.full_exit_counts, self.control_counts, self.stress_counts):
            counts.prepare_resume()
        self._notes = {
            text: expires_on_resume
            for text, expires_on_resume in self._notes.items()
            if not expires_on_resume
        }
        self.is_checked &= self.counts.total_count >= self.row.planned_count

    def _add_attempt(self, attempt: Attempt) -> None:
        if attempt.role is not AttemptRole.MEASUREMENT:
            self.get_counts(attempt.role).add_attempt(attempt)
            return
        if attempt.is_full_exit:
            self.full_exit_counts.add_attempt(attempt)
        if not self.counts_only_full_exits:
            self.counts.add_attempt(attempt)
        elif not attempt.is_full_exit:
            self.discarded_count += 1

    def filter_failures(self, signatures: set[str]) -> None:
        """Count only the failures with one of `signatures` in the rate, and add a note for excluded failures."""
        counts = self.counts
        failure_count = counts.count_failures(signatures)
        if excluded_count := counts.failure_count - failure_count:
            excluded_signatures = ", ".join(
                signature for signature in counts.signatures if signature not in signatures
            )
            self._notes[
                f"{excluded_count} more attempts failed with another signature and are excluded from the rate: {excluded_signatures}"
            ] = False
            counts.failure_count = failure_count

    def has_note(self, text: str) -> bool:
        """Return whether the row has a note with `text`."""
        return text in self._notes

    @property
    def needs_control_check(self) -> bool:
        """Whether the row has failures in forked or concurrent attempts and has had no control check."""
        may_be_biased = self.counts.has_forked_failure or self.counts.has_concurrent_failure
        # A hunt confirms its failures with separate trials.
        return may_be_biased and not self.is_checked and self.row.purpose in (None, "rate")

    @property
    def notes(self) -> list[str]:
        """All of the row's notes."""
        return self.get_notes()

    def get_notes(self, include_skipped: bool = True) -> list[str]:
        """Return the reasons for skipped and not-run attempts, followed by the recorded notes."""
        notes = [
            # pytest prefixes some skip reasons with the outcome.
            f"{self.counts.outcome_counts[outcome]} {outcome.replace('_', ' ')}: {reason.removeprefix('Skipped: ')}"
            for outcome, reason in self.counts.reasons.items()
            if include_skipped or outcome is not Outcome.SKIPPED
        ]
        if self.needs_control_check:
            notes.append(
                "The run ended before the control check, so forking or concurrency may have caused these failures. To rule out both causes, rerun with -j 1 --isolation fresh."
            )
        return [*notes, *self._notes]
