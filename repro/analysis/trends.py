"""Detects statistically significant changes in a test's history. docs/history.md has the method."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from repro.analysis.signature import extract_first_lines, normalize_line, strip_line_numbers
from repro.analysis.statistics import compute_fisher_greater
from repro.model.history import PERIODS, HistoryPoint, OccurrenceCounts, RowHistory
from repro.model.known_issues import FailureText

# The probability of any false positive among all the tests that are examined together.
ALPHA = 0.01
# The numbers of latest runs that are compared with the preceding runs.
WINDOWS = (1, 2, 8, 32)
_MIN_BASELINE_RUNS = 32
# A failure with at least this rate is classified as new, not as a rare failure that earlier runs missed.
_MIN_NEW_FAILURE_RATE = 0.1
SAME_NIGHT_SECONDS = 12 * 3600

# Returns the newest example of a signature in a row's history.
TextsLookup = Callable[[RowHistory, str], FailureText]


@dataclass(frozen=True)
class TrendChange:
    """A new failure or an increased rate, with the history points that were compared."""

    # "new", "worse", or "first-seen" for a failure that may be old but rare.
    flag: str
    recent_points: Sequence[HistoryPoint]
    earlier_points: Sequence[HistoryPoint]
    signature: str | None = None


def sum_counts(points: Iterable[HistoryPoint]) -> tuple[int, int]:
    """Return the total failures and attempts of `points`."""
    failure_count = attempt_count = 0
    for point in points:
        failure_count, attempt_count = (
            failure_count + point.failure_count,
            attempt_count + point.attempt_count,
        )
    return failure_count, attempt_count


def select_latest_rows(histories: Sequence[RowHistory]) -> list[RowHistory]:
    """Return the rows that ran in the latest nightly run."""
    latest_timestamp = max((history.last_timestamp for history in histories), default=0)
    return [
        history for history in histories if history.last_timestamp >= latest_timestamp - SAME_NIGHT_SECONDS
    ]


def count_candidates(histories: Iterable[RowHistory]) -> int:
    """Return the number of rows for the Bonferroni correction.

    Fisher's test cannot be significant for a row without a failure, so such rows are not counted (Tarone).
    """
    return max(1, sum(history.failure_count > 0 for history in histories))


def detect_changes(
    history: RowHistory, candidate_count: int, get_texts: TextsLookup | None = None
) -> list[TrendChange]:
    """Return the changes in `history`. `candidate_count` rows share the significance level.

    Without `get_texts`, no failure is recognized as an existing failure that moved to another line.
    """
    if not history.points or not history.points[0].failure_count:
        return []
    # One comparison for each window, one for a new failure and one for consecutive failures.
    significance_level = ALPHA / (candidate_count * (len(WINDOWS) + 2))
    latest_point, earlier_points = history.points[0], history.points[1:]
    changes = []
    for signature in _find_new_signatures(history, latest_point, get_texts):
        occurrence_count, earlier_attempt_count = (
            history.signatures[signature].count,
            history.attempt_count - latest_point.attempt_count,
        )
        is_new = (
            not earlier_attempt_count
            or occurrence_count >= _MIN_NEW_FAILURE_RATE * latest_point.attempt_count
            or _is_rate_higher(
                (occurrence_count, latest_point.attempt_count), (0, earlier_attempt_count), significance_level
            )
        )
        changes.append(
            TrendChange("new" if is_new else "first-seen", [latest_point], earlier_points, signature)
        )
    increases = (
        _find_rate_increase(history.points, window_size, significance_level)
        for window_size in WINDOWS
        if window_size < len(history.points)
    )
    increase = next(filter(None, increases), None) or _find_consecutive_failures(
        history, significance_level, get_texts
    )
    return [*changes, increase] if increase else changes


def _get_assertion_key(texts: FailureText) -> str:
    """Return a key for the failed assertion in `texts` that does not depend on line numbers."""
    # pytest marks the failing statement of each frame with `>`; a Python traceback prints the statement below the frame.
    statements = re.findall(r"(?m)^> +(.*)", texts.stack) or re.findall(
        r'(?m)^ *File ".*", line \d+, in .*\n +(?!File ")(\S.*)', texts.stack
    )
    if statements:
        return "\n".join(" ".join(statement.split()) for statement in statements)
    return "\n".join(map(normalize_line, extract_first_lines(texts.message).splitlines()))


def _find_new_signatures(
    history: RowHistory, point: HistoryPoint, get_texts: TextsLookup | None
) -> list[str]:
    """Return the signatures first seen at `point` that match no rule and are not an old failure on a new line."""
    occurrence = (point.timestamp, point.run_id)

    def is_relocated_failure(signature: str) -> bool:
        return get_texts is not None and any(
            _get_assertion_key(get_texts(history, old_signature))
            == _get_assertion_key(get_texts(history, signature))
            for old_signature, occurrences in history.signatures.items()
            if occurrences.last_occurrence < occurrence
            and strip_line_numbers(old_signature) == strip_line_numbers(signature)
        )

    return [
        signature
        for signature, occurrences in history.signatures.items()
        if occurrences.first_occurrence == occurrence
        and not history.known_issues.get(signature)
        and not is_relocated_failure(signature)
    ]


def _find_consecutive_failures(
    history: RowHistory, significance_level: float, get_texts: TextsLookup | None
) -> TrendChange | None:
    """Return a change for the latest runs with no passing attempt, if the failure is new or significant."""
    failing_points = list(takewhile(lambda point: point.failure_count == point.attempt_count, history.points))
    earlier_points = history.points[len(failing_points) :]
    if len(failing_points) < 2 or not earlier_points:
        return None
    if _find_new_signatures(history, failing_points[-1], get_texts) or _is_rate_higher(
        sum_counts(failing_points), sum_counts(earlier_points), significance_level
    ):
        return TrendChange("worse", failing_points, earlier_points)
    return None


def _find_rate_increase(
    points: list[HistoryPoint], window_size: int, significance_level: float
) -> TrendChange | None:
    recent_points, earlier_points = (
        points[:window_size],
        points[window_size : window_size + max(_MIN_BASELINE_RUNS, 2 * window_size)],
    )
    # An increase that has since been fixed is still in the longer windows.
    has_recovered = window_size > 1 and _is_rate_higher(
        sum_counts(recent_points[1:]), sum_counts(recent_points[:1]), 0.05
    )
    return (
        TrendChange("worse", recent_points, earlier_points)
        if not has_recovered
        and _is_rate_higher(sum_counts(recent_points), sum_counts(earlier_points), significance_level)
        else None
    )


def _is_rate_higher(
    first_counts: tuple[int, int], second_counts: tuple[int, int], significance_level: float
) -> bool:
    if not first_counts[1] or not second_counts[1]:
        return False
    pooled_rate = (first_counts[0] + second_counts[0]) / (first_counts[1] + second_counts[1])
    standard_error = math.sqrt(pooled_rate * (1 - pooled_rate) * (1 / first_counts[1] + 1 / second_counts[1]))
    # The exact test is slow for large counts, and cannot be significant for a difference below 1.2 or 2 standard errors.
    is_large_difference = first_counts[0] / first_counts[1] - second_counts[0] / second_counts[
        1
    ] > standard_error * (1.2 if significance_level > ALPHA else 2)
    return is_large_difference and compute_fisher_greater(*first_counts, *second_counts) <= significance_level


def has_stopped_occurring(
    occurrences: OccurrenceCounts, histories: Sequence[RowHistory], current_time: float
) -> bool:
    """Return whether the failure has not occurred for a week, in enough attempts to exclude its earlier rate."""
    week_start_time = current_time - PERIODS["week"]
    recent_attempt_count = sum(
        point.attempt_count
        for history in histories
        for point in history.points
        if point.timestamp >= week_start_time
    )
    earlier_attempt_count = sum(history.attempt_count for history in histories) - recent_attempt_count
    return not occurrences.counts_by_period["week"] and _is_rate_higher(
        (min(occurrences.count, earlier_attempt_count), earlier_attempt_count),
        (0, recent_attempt_count),
        0.05,
    )
