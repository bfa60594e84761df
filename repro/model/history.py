"""The data that is written to the history and read from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from repro.model.known_issues import FailureText
from repro.model.records import Row

SECONDS_PER_DAY = 24 * 3600
# The periods over which occurrences are counted, in seconds.
PERIODS = {"day": SECONDS_PER_DAY, "week": 7 * SECONDS_PER_DAY, "month": 30 * SECONDS_PER_DAY}


def get_platform_key(row: Row) -> dict[str, Any]:
    """Return the stored key that, together with the test id, identifies the history of `row`."""
    conditions = dict(sorted(row.conditions.items()))
    return {
        "platform": row.platform,
        "system": row.system,
        "arch": row.arch,
        "execution": row.execution,
        "conditions": conditions,
        "before": list(row.preceding_tests),
        "beside": list(row.concurrent_tests),
        "collect": list(row.collected_paths),
    }


@dataclass
class HistoryEntry:
    """One row's results in one run."""

    row: Row
    attempt_count: int
    failure_count: int
    # Each signature's count, and an example.
    signatures: Mapping[str, tuple[int, FailureText]]
    fingerprint: Mapping[str, Any] | None = None
    # The mean duration of an attempt, in seconds.
    attempt_duration: float | None = None


class HistoryPoint(NamedTuple):
    """One row's counts in one run."""

    timestamp: float
    run_id: int
    attempt_count: int
    failure_count: int
    fingerprint_id: int | None


@dataclass
class OccurrenceCounts:
    """The occurrence counts and timestamps of one failure signature or rule."""

    count: int = 0
    # A timestamp and a run id.
    first_occurrence: tuple[float, int] = (float("inf"), 0)
    last_occurrence: tuple[float, int] = (0.0, 0)
    counts_by_period: dict[str, int] = field(default_factory=lambda: dict.fromkeys(PERIODS, 0))

    def merge_counts(self, other_counts: "OccurrenceCounts") -> None:
        """Add the occurrences in `other_counts` to this object."""
        self.count += other_counts.count
        self.first_occurrence, self.last_occurrence = (
            min(self.first_occurrence, other_counts.first_occurrence),
            max(self.last_occurrence, other_counts.last_occurrence),
        )
        for period, count in other_counts.counts_by_period.items():
            self.counts_by_period[period] += count


@dataclass(eq=False)
class RowHistory:
    """The recorded results of one test on one platform, across runs."""

    id: int
    test: str
    platform_key: dict[str, Any]
    command: list[str]
    attempt_count: int
    failure_count: int
    last_timestamp: float
    attempt_duration: float | None
    # `points`, `signatures` and `rules` are loaded only for a row that has failed. `points` is sorted newest first.
    points: list[HistoryPoint] = field(default_factory=list)
    signatures: dict[str, OccurrenceCounts] = field(default_factory=dict)
    rules: dict[str, OccurrenceCounts] = field(default_factory=dict)
    # The rules that match each signature's latest occurrence.
    known_issues: dict[str, tuple[str, ...]] = field(default_factory=dict)
