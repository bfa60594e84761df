"""Reads the history. The time taken depends on the number of tests and failures, not of attempts."""

import contextlib
import json
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from repro.analysis.known_issues.matching import KnownIssueMatcher
from repro.model.conditions import Conditions
from repro.model.config import Leg
from repro.model.history import PERIODS, HistoryPoint, OccurrenceCounts, RowHistory
from repro.model.known_issues import FailureText, KnownIssueRule
from repro.model.records import Row
from repro.store.history import HistoryError, open_transaction
from repro.store.history_selection import matches_selector

MAX_POINTS = 96
_OCCURRENCES_QUERY = f"""
    SELECT signature, sum(count), min(at), max(at), {", ".join("total(count) FILTER (WHERE at >= ?)" for _ in PERIODS)}
    FROM failures WHERE series = ? GROUP BY signature"""


class HistoryReader:
    """Queries the history within one transaction. Periods are counted back from the timestamp `current_time`."""

    def __init__(self, database: sqlite3.Connection, current_time: float) -> None:
        self._execute = database.execute
        self.current_time = current_time

    def read_row_histories(
        self, is_selected: Callable[[RowHistory], bool], rules: Sequence[KnownIssueRule] = ()
    ) -> list[RowHistory]:
        """Return the rows for which `is_selected` is true, with their failures and the matching `rules`."""
        platform_keys = {
            key: json.loads(value) for key, value in self._execute("SELECT id, value FROM places")
        }
        all_histories = (
            RowHistory(key, test, platform_keys[platform_id], json.loads(command), *columns)
            for key, test, platform_id, command, *columns in self._execute(
                "SELECT * FROM series WHERE attempts ORDER BY test, id"
            )
        )
        histories = list(filter(is_selected, all_histories))
        for history in (history for history in histories if history.failure_count):
            points = self._execute(
                """SELECT at, occasion, attempts, failures, fingerprint FROM counts WHERE series = ?
                    ORDER BY at DESC, occasion DESC LIMIT ?""",
                (history.id, MAX_POINTS),
            )
            history.points = list(map(HistoryPoint._make, points))
            self._load_signatures(history)
            if rules:
                self._load_rule_matches(history, rules)
        return histories

    def _load_signatures(self, history: RowHistory) -> None:
        period_start_times = [self.current_time - duration for duration in PERIODS.values()]
        for signature, failure_count, first_timestamp, last_timestamp, *period_counts in self._execute(
            _OCCURRENCES_QUERY, (*period_start_times, history.id)
        ).fetchall():
            # Several runs may have the same timestamp.
            ((first_run_id, last_run_id),) = self._execute(
                """SELECT min(occasion) FILTER (WHERE at = :first), max(occasion) FILTER (WHERE at = :last) FROM failures
                    WHERE series = :series AND signature = :signature AND at IN (:first, :last)""",
                {
                    "first": first_timestamp,
                    "last": last_timestamp,
                    "series": history.id,
                    "signature": signature,
                },
            )
            counts_by_period = dict(zip(PERIODS, map(int, period_counts), strict=True))
            history.signatures[signature] = OccurrenceCounts(
                failure_count,
                (first_timestamp, first_run_id),
                (last_timestamp, last_run_id),
                counts_by_period,
            )

    def _load_rule_matches(self, history: RowHistory, rules: Sequence[KnownIssueRule]) -> None:
        matcher = KnownIssueMatcher(rules)
        for signature, timestamp, run_id, failure_count, message, stack, console in self._execute(
            """SELECT signature, at, occasion, count, message, stack, console FROM failures WHERE series = ?
                ORDER BY at DESC, occasion DESC""",
            (history.id,),
        ):
            rule_names = matcher.match_failure(
                signature, message, None if console is None else FailureText(message, stack, console)
            )
            history.known_issues.setdefault(signature, rule_names)
            period_counts = {
                period: failure_count * (timestamp >= self.current_time - duration)
                for period, duration in PERIODS.items()
            }
            for rule_name in rule_names:
                history.rules.setdefault(rule_name, OccurrenceCounts()).merge_counts(
                    OccurrenceCounts(failure_count, (timestamp, run_id), (timestamp, run_id), period_counts)
                )

    def get_latest_failure_text(self, history: RowHistory, signature: str) -> FailureText:
        """Return the text of the newest failure of `history` with `signature`."""
        ((message, stack, console),) = self._execute(
            "SELECT message, stack, console FROM failures WHERE series = ? AND signature = ? ORDER BY at DESC, occasion DESC LIMIT 1",
            (history.id, signature),
        )
        return FailureText(message, stack or "", console or "", test=history.test)

    def get_revision(self, run_id: int) -> str | None:
        """Return the source revision of the run `run_id`, or None if no revision was recorded."""
        ((revision,),) = self._execute("SELECT revision FROM occasions WHERE id = ?", (run_id,))
        return str(revision) if revision else None

    def get_fingerprint(self, fingerprint_id: int | None) -> dict[str, Any]:
        """Return the stored fingerprint with the id `fingerprint_id`, or an empty dictionary."""
        result = self._execute("SELECT value FROM fingerprints WHERE id = ?", (fingerprint_id,)).fetchone()
        return dict(json.loads(result[0])) if result else {}

    def is_first_run(self, point: HistoryPoint) -> bool:
        """Return whether no run with attempts is older than the run of `point`."""
        older_run_cursor = self._execute(
            "SELECT 1 FROM occasions WHERE (at, id) < (?, ?) AND attempts LIMIT 1",
            (point.timestamp, point.run_id),
        )
        return older_run_cursor.fetchone() is None

    def get_latest_run(self) -> tuple[float, bool]:
        """Return the timestamp of the latest run, and whether that run has a result for every row."""
        latest_run = self._execute(
            "SELECT id, at, attempts FROM occasions ORDER BY at DESC, id DESC LIMIT 1"
        ).fetchone()
        run_id, timestamp, attempt_count = latest_run or (0, 0.0, 0)
        is_incomplete = (
            self._execute("SELECT 1 FROM sqlite_master WHERE name = 'incomplete_runs'").fetchone()
            and self._execute("SELECT 1 FROM incomplete_runs WHERE occasion = ?", (run_id,)).fetchone()
        )
        return timestamp, attempt_count > 0 and not is_incomplete

    def get_first_timestamp(self) -> float:
        """Return the timestamp of the oldest run, or 0 if the history is empty."""
        return float(self._execute("SELECT min(at) FROM occasions").fetchone()[0] or 0)


def _read_all_row_histories(path: Path) -> list[RowHistory]:
    """Return every row, or an empty list if there is no readable history."""
    with contextlib.suppress(HistoryError), open_transaction(path, is_writable=False) as database:
        return HistoryReader(database, time.time()).read_row_histories(lambda _: True)
    return []


def _get_leg_key(platform: str, conditions: Conditions) -> object:
    return platform, frozenset(conditions.items())


def load_recent_counts(path: Path) -> Callable[[Row], tuple[int, int]]:
    """Return a function that maps a row to its failure count in the last 30 days and its total attempt count."""
    counts = {
        (history.test, _get_leg_key(history.platform_key["platform"], history.platform_key["conditions"])): (
            sum(occurrences.counts_by_period["month"] for occurrences in history.signatures.values()),
            history.attempt_count,
        )
        for history in _read_all_row_histories(path)
    }
    return lambda row: counts.get((row.test, _get_leg_key(row.platform, row.conditions)), (0, 0))


def load_round_durations(path: Path, selectors: Sequence[str]) -> Callable[[Leg], float | None]:
    """Return a function that maps a leg to the total duration of one attempt of each test matching `selectors`."""
    durations_by_leg: dict[object, dict[str, float]] = {}
    for history in sorted(_read_all_row_histories(path), key=lambda history: history.last_timestamp):
        if history.attempt_duration and any(
            matches_selector(selector, history.test) for selector in selectors
        ):
            durations_by_leg.setdefault(
                _get_leg_key(history.platform_key["platform"], history.platform_key["conditions"]), {}
            )[history.test] = history.attempt_duration
    return lambda leg: (
        sum(durations_by_leg.get(_get_leg_key(str(leg.platform), leg.conditions), {}).values()) or None
    )
