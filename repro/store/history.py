"""Writes the history: one SQLite file, which supports concurrent writer processes."""

import contextlib
import json
import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from repro.errors import UsageError
from repro.model.history import SECONDS_PER_DAY, HistoryEntry, get_platform_key
from repro.model.known_issues import FailureText
from repro.model.records import Row
from repro.model.regex import replace_surrogates
from repro.store.history_format import APPLICATION_ID, INCOMPLETE_RUNS_TABLE, TABLES, VERSION
from repro.text import truncate_middle

LOG_RETENTION_DAYS = 30
_MAX_MESSAGE_LENGTH = 2000
_LOCK_TIMEOUT_SECONDS = 300


class HistoryError(UsageError):
    """The history is missing, unreadable, or not in a supported format."""


@contextlib.contextmanager
def open_transaction(path: Path, is_writable: bool) -> Iterator[sqlite3.Connection]:
    """Yield a connection whose changes are committed atomically. If `is_writable`, a missing file is created."""
    if not is_writable and not path.is_file():
        raise HistoryError(f"there is no history at {path}; `repro run` or `repro report` creates it")
    try:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(
            sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None)
        ) as database:
            database.execute("BEGIN IMMEDIATE" if is_writable else "BEGIN")
            _check_format(database, path)
            yield database
            database.execute("COMMIT" if is_writable else "ROLLBACK")
    except sqlite3.Error as error:
        raise HistoryError(f"cannot use the history {path}: {error}") from error


def _check_format(database: sqlite3.Connection, path: Path) -> None:
    ((application_id, version, table_count),) = database.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    )
    if not table_count and not version:
        for statement in (
            *TABLES,
            f"PRAGMA application_id = {APPLICATION_ID}",
            f"PRAGMA user_version = {VERSION}",
        ):
            database.execute(statement)
    elif version > VERSION:
        raise HistoryError(
            f"{path} has format {version}, and this version of repro reads up to {VERSION}; upgrade repro"
        )
    elif application_id != APPLICATION_ID:
        raise HistoryError(
            f"{path} is another program's database, not a history; pass another path to --history"
        )


def _truncate_texts(texts: FailureText) -> Iterator[str]:
    yield replace_surrogates(truncate_middle(texts.message, _MAX_MESSAGE_LENGTH))
    yield replace_surrogates(truncate_middle(texts.stack))
    yield replace_surrogates(truncate_middle(texts.console))


class HistoryWriter:
    """Adds runs to the history, within one transaction."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute(INCOMPLETE_RUNS_TABLE)
        self._ids: dict[tuple[str, str], int] = {}
        # Keyed by id(row). Holding a reference to the row prevents that id from being reused.
        self._rows: dict[int, tuple[int, Row]] = {}

    def find_run_id(self, key: str) -> int | None:
        """Return the id of the stored run that contains the run or report `key`, or None."""
        result = self._database.execute("SELECT occasion FROM sources WHERE key = ?", (key,)).fetchone()
        return int(result[0]) if result else None

    def add_run(
        self, keys: Collection[str], timestamp: float, revision: str | None, entries: Iterable[HistoryEntry]
    ) -> int:
        """Store the results of the runs or reports named by `keys` as one run, and return its id."""
        execute = self._database.execute
        entries = list(entries)
        attempt_count = sum(entry.attempt_count for entry in entries)
        existing_run_ids = set(filter(None, map(self.find_run_id, keys)))
        for run_id in existing_run_ids:
            stored_keys = {key for (key,) in execute("SELECT key FROM sources WHERE occasion = ?", (run_id,))}
            ((stored_attempt_count,),) = execute("SELECT attempts FROM occasions WHERE id = ?", (run_id,))
            if stored_keys > set(keys) or (
                stored_keys == set(keys) and stored_attempt_count >= attempt_count
            ):
                return run_id
            if not stored_keys <= set(keys):
                raise HistoryError(
                    "some of these runs are already in the history as parts of another merged run; merge all of them together, or use another --history"
                )
        # A resumed run replaces its earlier version, and a merged run replaces its parts.
        for run_id in existing_run_ids:
            self._delete_run(run_id)
        run_id = (
            execute(
                "INSERT INTO occasions VALUES (NULL, ?, ?, ?)", (timestamp, revision, attempt_count)
            ).lastrowid
            or 0
        )
        self._database.executemany("INSERT INTO sources VALUES (?, ?)", ((key, run_id) for key in keys))
        self._add_entries(entries, timestamp, run_id)
        return run_id

    def _intern_value(self, table: str, value: Any) -> int:
        key = (table, repr(value))
        if key not in self._ids:
            ((self._ids[key],),) = self._database.execute(
                f"INSERT INTO {table} VALUES (NULL, ?) ON CONFLICT DO UPDATE SET value = value RETURNING id",
                (json.dumps(value, sort_keys=True),),
            )
        return self._ids[key]

    def _get_series_id(self, row: Row) -> int:
        # Reports from different days contain the same rows.
        if id(row) not in self._rows:
            ((series_id,),) = self._database.execute(
                """INSERT INTO series VALUES (NULL, ?, ?, ?, 0, 0, 0, NULL)
                    ON CONFLICT DO UPDATE SET command = excluded.command RETURNING id""",
                (
                    replace_surrogates(row.test),
                    self._intern_value("places", get_platform_key(row)),
                    json.dumps(row.command),
                ),
            )
            self._rows[id(row)] = (series_id, row)
        return self._rows[id(row)][0]

    def _add_entries(self, entries: list[HistoryEntry], timestamp: float, run_id: int) -> None:
        execute_many = self._database.executemany
        series_entries = [(self._get_series_id(entry.row), entry) for entry in entries]
        execute_many(
            """UPDATE series SET attempts = attempts + ?, failures = failures + ?, last_at = max(last_at, ?),
                seconds = ? WHERE id = ?""",
            [
                (entry.attempt_count, entry.failure_count, timestamp, entry.attempt_duration, series_id)
                for series_id, entry in series_entries
            ],
        )
        # Rows of one run can share a series, so their counts are added.
        execute_many(
            """INSERT INTO counts VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
                attempts = attempts + excluded.attempts, failures = failures + excluded.failures""",
            [
                (
                    series_id,
                    timestamp,
                    run_id,
                    entry.attempt_count,
                    entry.failure_count,
                    self._intern_value("fingerprints", entry.fingerprint) if entry.fingerprint else None,
                )
                for series_id, entry in series_entries
            ],
        )
        execute_many(
            "INSERT INTO failures VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                (
                    series_id,
                    replace_surrogates(signature),
                    timestamp,
                    run_id,
                    failure_count,
                    *_truncate_texts(texts),
                )
                for series_id, entry in series_entries
                for signature, (failure_count, texts) in entry.signatures.items()
            ),
        )

    def _delete_run(self, run_id: int) -> None:
        execute = self._database.execute
        ((timestamp,),) = execute("DELETE FROM occasions WHERE id = ? RETURNING at", (run_id,))
        condition = "series IN (SELECT id FROM series) AND at = ? AND occasion = ?"
        deleted_counts = execute(
            f"DELETE FROM counts WHERE {condition} RETURNING attempts, failures, series", (timestamp, run_id)
        ).fetchall()
        self._database.executemany(
            "UPDATE series SET attempts = attempts - ?, failures = failures - ? WHERE id = ?", deleted_counts
        )
        execute(f"DELETE FROM failures WHERE {condition}", (timestamp, run_id))
        execute("DELETE FROM sources WHERE occasion = ?", (run_id,))
        execute("DELETE FROM incomplete_runs WHERE occasion = ?", (run_id,))

    def mark_incomplete(self, run_ids: Iterable[int]) -> None:
        """Mark the runs `run_ids` as incomplete: at least one row has no result."""
        self._database.executemany(
            "INSERT OR IGNORE INTO incomplete_runs VALUES (?)", ((run_id,) for run_id in run_ids)
        )

    def prune_logs(self) -> None:
        """Delete expired logs, except the newest log of each signature. Counts and messages are kept."""
        self._database.execute(
            """UPDATE failures SET stack = NULL, console = NULL WHERE console IS NOT NULL AND at < ? AND EXISTS (
                SELECT 1 FROM failures AS newer WHERE newer.series = failures.series
                AND newer.signature = failures.signature AND newer.at > failures.at)""",
            (time.time() - LOG_RETENTION_DAYS * SECONDS_PER_DAY,),
        )
