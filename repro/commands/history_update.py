"""Adds a command's results to the history."""

import contextlib
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from repro.analysis.summary import RunSummary
from repro.commands.base import CommandListener
from repro.commands.options import ResultOptions
from repro.errors import UsageError
from repro.model.history import HistoryEntry
from repro.store.history import HistoryError, HistoryWriter, open_transaction
from repro.store.run_reader import read_failure_text
from repro.store.state_directory import create_state_directory, get_history_path


class HistoryUpdater:
    """Writes to the history. A write error is a warning, so that the command's result is not lost."""

    def __init__(self, options: ResultOptions, root: Path, listener: CommandListener) -> None:
        self._options = options
        self._root = root
        self._listener = listener
        self.path = get_history_path(options.history_path, root)
        self.is_required = bool(options.history_path or options.fail_on)
        self.has_failed = False
        # The history's ids of the runs and reports that the result consists of.
        self.run_ids: set[int] = set()
        if self.is_required and options.no_history:
            raise UsageError("--no-history cannot be combined with --history or --fail-on")

    @contextlib.contextmanager
    def open_writer(self) -> Iterator[HistoryWriter | None]:
        """Yield a writer inside a transaction, or None if the history is disabled or cannot be opened."""
        with self._warn_on_error(), contextlib.ExitStack() as stack:
            writer = None
            if not self._options.no_history:
                with self._warn_on_error():
                    if self._options.history_path is None:
                        with contextlib.suppress(OSError):
                            create_state_directory(self._root)
                    writer = HistoryWriter(stack.enter_context(open_transaction(self.path, is_writable=True)))
            yield writer
            if writer:
                writer.prune_logs()

    def add_run(self, summary: RunSummary, directory: Path) -> None:
        """Add the rows of the run in `directory`. Hunts and verifications are left out: their rates are biased."""
        if summary.is_hunt or summary.conclusion or not summary.rows:
            return
        with self.open_writer() as writer:
            if writer is not None:
                keys = summary.run_ids or {f"{summary.header.start_time} {summary.rows[0].row.command}"}
                timestamp = datetime.fromisoformat(summary.header.start_time).timestamp()
                commit = next((record.properties.get("commit") for record in summary.fingerprints), None)
                if run_id := writer.add_run(keys, timestamp, commit, _generate_entries(summary, directory)):
                    self.run_ids.add(run_id)

    def mark_incomplete(self) -> None:
        """Record that the added runs lack evidence for a row, so that `history --fail-on` does not pass."""
        if self.run_ids and not self.has_failed:
            with self.open_writer() as writer:
                if writer is not None:
                    writer.mark_incomplete(self.run_ids)

    @contextlib.contextmanager
    def _warn_on_error(self) -> Iterator[None]:
        try:
            yield
        except HistoryError as error:
            self.has_failed = True
            self._listener.log_warning(f"the results were not added to the history: {error}")


def _generate_entries(summary: RunSummary, directory: Path) -> Iterator[HistoryEntry]:
    for row_summary in summary.rows:
        row, counts = row_summary.row, row_summary.counts
        if counts.attempt_count:
            signatures = {
                signature: (count, read_failure_text(counts.examples[signature], directory))
                for signature, count in counts.signatures.items()
            }
            fingerprint = (
                None
                if row.fingerprint_index is None
                else summary.fingerprints[row.fingerprint_index].properties
            )
            yield HistoryEntry(
                row, counts.attempt_count, counts.failure_count, signatures, fingerprint, counts.mean_duration
            )
