"""Aggregates a run's records into rates and failure groups, in memory that does not grow with the attempts."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from repro.analysis.row_summary import RowSummary
from repro.model.records import (
    Attempt,
    Conclusion,
    EndRecord,
    Fingerprint,
    HeaderRecord,
    Note,
    Outcome,
    Record,
    ResumeRecord,
    Row,
    RowRecord,
    SourceDigestRecord,
)


@dataclass
class FailureGroup:
    """The failed attempts that have one signature."""

    signature: str
    example: Attempt
    # The failure count for each row index.
    counts_by_row: dict[int, int] = field(default_factory=dict)
    # How many of the failures each Known Issue rule matches. The key None counts the failures that no rule matches.
    known_issues: Counter[str | None] = field(default_factory=Counter)
    # A bounded sample of failures with distinct messages.
    samples: list[Attempt] = field(default_factory=list)

    @property
    def first_row_index(self) -> int:
        """The index of the row that `example` belongs to."""
        return next(iter(self.counts_by_row))

    @property
    def count(self) -> int:
        """The number of failures in all rows."""
        return sum(self.counts_by_row.values())


@dataclass
class LegTotals:
    """The sums over the rows of one leg."""

    planned_count: int = 0
    completed_count: int = 0
    failure_count: int = 0


class RunSummary:
    """The rows, notes and conclusion of a run."""

    def __init__(self, header: HeaderRecord) -> None:
        self.header = header
        self.rows: list[RowSummary] = []
        self.fingerprints: list[Fingerprint] = []
        self.notes: list[str] = []
        self.end_record: EndRecord | None = None
        self.source_digest: SourceDigestRecord | None = None
        self.conclusion: Conclusion | None = None
        # The ids of this run and of the merged runs.
        self.run_ids = {header.id} if header.id else set()
        self.has_input_error = self.has_missing_results = False
        # `add_record` maintains the next two fields, so that a run in progress is queried without scanning its rows.
        self.totals_by_leg = defaultdict[str, LegTotals](LegTotals)
        # The rows with `needs_control_check`.
        self.unchecked_row_indexes: set[int] = set()

    def add_record(self, record: Record) -> None:
        """Update the summary with `record`."""
        if isinstance(record, RowRecord):
            self._update_totals(record.row_index, sign=-1)
            self.rows[record.row_index].add_record(record)
            self._update_totals(record.row_index)
        elif isinstance(record, Note):
            self.has_input_error |= record.is_error
            self.has_missing_results |= record.is_incomplete
            if record.row_index is None:
                self.notes.append(record.text)
            else:
                self.rows[record.row_index].add_record(record)
        elif isinstance(record, Row):
            self.rows.append(RowSummary(record))
            self._update_totals(len(self.rows) - 1)
        elif isinstance(record, Fingerprint):
            self.fingerprints.append(record)
        elif isinstance(record, SourceDigestRecord):
            self.source_digest = record
        elif isinstance(record, Conclusion):
            self.conclusion = record
            for row in (row for row in self.rows if row.row.purpose not in (None, "search")):
                matched_signatures = row.counts.signatures.keys() - record.unmatched_signatures
                row.filter_failures({record.cause["signature"]} if record.cause else matched_signatures)
        elif isinstance(record, EndRecord):
            self.end_record = record
        elif isinstance(record, ResumeRecord):
            self.end_record, self.has_missing_results = None, False
            for index, row in enumerate(self.rows):
                self._update_totals(index, sign=-1)
                row.prepare_resume()
                self._update_totals(index)

    def _update_totals(self, row_index: int, sign: int = 1) -> None:
        """Add the row to the totals, or with a `sign` of -1 subtract it."""
        row = self.rows[row_index]
        totals = self.totals_by_leg[row.leg_label]
        totals.planned_count += sign * row.row.planned_count
        totals.completed_count += sign * row.counts.total_count
        totals.failure_count += sign * row.counts.failure_count
        if sign > 0 and row.needs_control_check:
            self.unchecked_row_indexes.add(row_index)
        else:
            self.unchecked_row_indexes.discard(row_index)

    def merge_run(self, source_run: "RunSummary", run_name: str) -> None:
        """Add the results of `source_run`, pooling equal rows. `source_run` must not be used afterward."""
        row_indexes = {
            (row_summary.row.request_key, row_summary.row.environment_key): i
            for i, row_summary in enumerate(self.rows)
        }
        for row_summary in source_run.rows:
            row = row_summary.row
            index = row_indexes.get((row.request_key, row.environment_key), len(self.rows))
            if index == len(self.rows):
                fingerprint_index = (
                    None if row.fingerprint_index is None else row.fingerprint_index + len(self.fingerprints)
                )
                self.rows.append(
                    RowSummary(replace(row, planned_count=0, fingerprint_index=fingerprint_index))
                )
            self.rows[index].merge_row(row_summary)
        self.fingerprints += source_run.fingerprints
        self.notes += [note for note in source_run.notes if note not in self.notes]
        self.run_ids |= source_run.run_ids
        self.source_digest = self.source_digest or source_run.source_digest
        self.has_input_error |= source_run.has_input_error
        self.has_missing_results |= source_run.has_missing_results
        if not source_run.has_ended:
            self.add_record(Note(f"{run_name} did not finish.", is_incomplete=True))

    @property
    def has_ended(self) -> bool:
        """Whether the run finished normally."""
        return self.end_record is not None and self.end_record.reason == "done"

    @property
    def was_interrupted(self) -> bool:
        """Whether the user interrupted the run."""
        return self.end_record is not None and self.end_record.reason == "interrupted"

    @property
    def is_complete(self) -> bool:
        """Whether the run finished and no results are missing."""
        return self.has_ended and not self.has_missing_results

    @property
    def is_hunt(self) -> bool:
        """Whether the rows were selected by a hunt."""
        return any(row_summary.row.purpose for row_summary in self.rows)

    def get_failure_groups(self) -> list[FailureGroup]:
        """Return the failures grouped by signature, the most frequent first."""
        groups: dict[str, FailureGroup] = {}
        conclusion = self.conclusion if self.is_hunt else None
        # A hunt's examples come from the rows that confirm its cause.
        for row_index in dict.fromkeys(
            (*(conclusion.row_indexes if conclusion else ()), *range(len(self.rows)))
        ):
            row_summary = self.rows[row_index]
            for signature, count in row_summary.counts.signatures.items():
                if conclusion and signature not in conclusion.signatures:
                    continue
                group = groups.setdefault(
                    signature, FailureGroup(signature, row_summary.counts.examples[signature])
                )
                group.counts_by_row[row_index] = count
                group.known_issues.update(row_summary.counts.known_issues[signature])
                group.samples += row_summary.counts.samples[signature].values()
        return sorted(groups.values(), key=lambda group: -group.count)

    @property
    def lacks_evidence(self) -> bool:
        """Whether the run is too incomplete to show that the requested tests pass."""
        # A shard may have no attempts of a row.
        planned_rows = [
            row_summary
            for row_summary in self.rows
            if row_summary.row.planned_count or row_summary.counts.total_count
        ]
        if not self.is_complete or any(
            row_summary.counts.outcome_counts[Outcome.NOT_RUN] for row_summary in planned_rows
        ):
            return True
        if not planned_rows:
            return not self.rows
        has_attempts_by_request: dict[object, bool] = {}
        for row_summary in planned_rows:
            # A whole suite may skip some tests, but a test that was requested by name must run.
            request_key = (
                row_summary.row.request_key[1:],
                row_summary.row.test
                if row_summary.row.is_named or not row_summary.counts.total_count
                else None,
            )
            has_attempts_by_request[request_key] = (
                has_attempts_by_request.get(request_key, False) or row_summary.counts.attempt_count > 0
            )
        return not all(has_attempts_by_request.values())
