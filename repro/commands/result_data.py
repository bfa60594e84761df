"""The shape of the results that --json writes and the reporters format. Every key is public."""

from collections.abc import Mapping, Sequence
from typing import Any, Required, TypedDict

from repro.analysis.counts import get_verdict
from repro.analysis.statistics import compute_rate_interval
from repro.model.conditions import Conditions
from repro.model.records import FORMAT_VERSION


class CountData(TypedDict):
    """A number of failures in a number of attempts."""

    failures: int
    attempts: int


class TrendPointData(CountData):
    """The counts of one run in the history."""

    at: str


class RateData(CountData):
    """Counts with their failure rate, 95% interval and verdict."""

    rate: float | None
    interval: tuple[float, float] | None
    verdict: str


class RowData(RateData, total=False):
    """One test on one leg. Runs and the history each have their own optional keys."""

    test: Required[str]
    platform: Required[str]
    system: Required[str | None]
    arch: Required[str | None]
    execution: Required[str | None]
    conditions: Required[Conditions]
    before: Required[Sequence[str]]
    beside: Required[Sequence[str]]
    collect: Required[Sequence[str]]
    notes: Required[list[str]]
    purpose: str | None
    starts: int
    forked: int
    outcomes: dict[str, int]
    bound_per_start: float | None
    mean_seconds: float | None
    checks: CountData
    set_aside: int
    command: str
    fingerprint: int | None
    red_despite_retries: float | None
    trend: list[TrendPointData]
    last_run: str
    is_current: bool


class OccurrenceTimeData(TypedDict):
    """The time and commit of one occurrence of a failure."""

    at: str
    commit: str | None


class OccurrenceData(TypedDict, total=False):
    """How often a failure or a rule occurs in the history."""

    count: int
    first_seen: OccurrenceTimeData | None
    last_seen: OccurrenceTimeData | None
    hits: dict[str, int]
    quiet: bool


class RuleMatchData(TypedDict):
    """How many of a group's failures one Known Issue rule matches."""

    rule: str
    count: int
    build_retry: bool


class GroupData(OccurrenceData, total=False):
    """The failures that share a signature, in a run, a CI log or the history."""

    signature: Required[str]
    rows: Required[list[int]]
    message: Required[str]
    command: Required[str | None]
    counts: list[int]
    outcome: str
    running: Sequence[str]
    log: str | None
    dump: str | None
    in_log: int
    line: int
    by_row: list[OccurrenceData]
    rules: list[str]
    label: str
    known: list[RuleMatchData]
    new: int
    rule: Mapping[str, Any] | None
    issue: str


class MismatchData(TypedDict):
    """Why a rule does not match the most similar failure, and a rule that does."""

    failure: str
    is_near: bool
    reasons: Sequence[str]
    offer: Mapping[str, Any] | None


class RuleData(OccurrenceData, total=False):
    """A Known Issue rule, with its matches."""

    name: Required[str]
    rule: Required[Mapping[str, Any]]
    matches: int
    miss: MismatchData | None


class ChangeData(TypedDict):
    """A new failure or an increased rate, relative to the history."""

    flag: str
    row: int
    signature: str | None
    is_first_run: bool
    recent: CountData
    before: CountData
    changed: Mapping[str, tuple[Any, Any]]


class ResultData(TypedDict, total=False):
    """The result of a command that reports rows or failures."""

    format: Required[int]
    rows: Required[list[RowData]]
    groups: Required[list[GroupData]]
    notes: Required[list[str]]
    run: str | None
    started: str
    complete: bool
    retries: int | None
    fingerprints: list[Mapping[str, Any]]
    changes: list[ChangeData]
    rules: list[RuleData]
    architectures: list[dict[str, Any]]
    # hunt, verify and compare
    answer: str
    verdict: str
    cause: Mapping[str, Any] | None
    tried: Sequence[str]
    untried: Sequence[str]
    unlike: Sequence[str]
    search_seconds: float | None
    by: str
    comparisons: list[dict[str, Any]]
    unmatched: list[dict[str, Any]]
    # report and triage
    files: Sequence[Mapping[str, Any]]
    logs: list[dict[str, Any]]
    command: str | None


def build_empty_result(notes: list[str]) -> ResultData:
    """Return a result without rows."""
    return {"format": FORMAT_VERSION, "rows": [], "groups": [], "cause": None, "notes": notes}


def build_rate_data(failure_count: int, attempt_count: int) -> RateData:
    """Return the counts with their rate, interval and verdict."""
    return {
        "attempts": attempt_count,
        "failures": failure_count,
        "rate": failure_count / attempt_count if attempt_count else None,
        "interval": compute_rate_interval(failure_count, attempt_count) if attempt_count else None,
        "verdict": get_verdict(failure_count, attempt_count).value,
    }
