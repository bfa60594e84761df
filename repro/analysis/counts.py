"""Aggregated counts of attempts, in memory that does not grow with their number."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from enum import StrEnum
from functools import cached_property

from repro.model.records import FAILURE_OUTCOMES, Attempt, Outcome

MAX_SAMPLES = 50


class Verdict(StrEnum):
    """The classification of a row by its failure and attempt counts."""

    FLAKY = "flaky"
    FAILED_EVERY_TIME = "failed-every-time"
    NOT_REPRODUCED = "not-reproduced"
    NO_EVIDENCE = "no-evidence"


def get_verdict(failure_count: int, attempt_count: int) -> Verdict:
    """Return the verdict for `failure_count` failures in `attempt_count` attempts."""
    if not attempt_count:
        return Verdict.NO_EVIDENCE
    if not failure_count:
        return Verdict.NOT_REPRODUCED
    return Verdict.FAILED_EVERY_TIME if failure_count == attempt_count else Verdict.FLAKY


class AttemptCounts:
    """The outcomes, failure signatures and process starts of a set of attempts."""

    def __init__(self) -> None:
        self.outcome_counts: Counter[Outcome] = Counter()
        # `total_count` counts all outcomes. `attempt_count` and `failure_count` are the rate's denominator and numerator.
        self.total_count = self.attempt_count = self.failure_count = 0
        self.duration = 0.0
        # The first message for each of the outcomes SKIPPED and NOT_RUN.
        self.reasons: dict[Outcome, str] = {}
        self.counts_by_start: dict[int, tuple[int, int]] = {}
        self.forked_count = 0
        # Whether a failure occurred in a forked attempt, and whether a failure occurred in a concurrent attempt.
        self.has_forked_failure = self.has_concurrent_failure = False
        self._single_attempt_start_count = 0

    # Most rows have no failure, so the containers that describe failures are created on first use.
    @cached_property
    def signatures(self) -> Counter[str]:
        """The failure count of each signature."""
        return Counter()

    @cached_property
    def examples(self) -> dict[str, Attempt]:
        """The first failure of each signature."""
        return {}

    @cached_property
    def samples(self) -> defaultdict[str, dict[object, Attempt]]:
        """For each signature, failures with distinct messages."""
        return defaultdict(dict)

    @cached_property
    def known_issues(self) -> defaultdict[str, Counter[str | None]]:
        """For each signature, how many failures each rule matches."""
        return defaultdict(Counter)

    @cached_property
    def failed_cases(self) -> set[str]:
        """The parametrized cases that failed."""
        return set()

    @cached_property
    def blocking_neighbors(self) -> set[str]:
        """The neighbors in which the process exited before the test started."""
        return set()

    def add_attempt(self, attempt: Attempt) -> None:
        """Add `attempt` to the counts."""
        self.outcome_counts[attempt.outcome] += attempt.count
        self.total_count += attempt.count
        is_failure = attempt.outcome in FAILURE_OUTCOMES
        if not is_failure and attempt.outcome is not Outcome.PASSED:
            self.reasons.setdefault(attempt.outcome, attempt.message)
            self.blocking_neighbors.update(attempt.running_tests)
            return
        self.attempt_count += attempt.count
        self.duration += attempt.duration
        self.forked_count += attempt.is_forked
        if attempt.start_id is None:
            self._single_attempt_start_count += attempt.count
        else:
            failure_count, attempt_count = self.counts_by_start.get(attempt.start_id, (0, 0))
            self.counts_by_start[attempt.start_id] = (failure_count + is_failure, attempt_count + 1)
        if is_failure:
            self._add_failure(attempt)

    def _add_failure(self, attempt: Attempt) -> None:
        self.failure_count += attempt.count
        self.failed_cases.update(attempt.failed_cases)
        self._add_signature(attempt.signature or attempt.outcome, attempt)
        for signature, message in attempt.extra_failures:
            self._add_signature(
                signature,
                replace(attempt, outcome=Outcome.FAILED, message=message, dump_path=None, running_tests=()),
            )
        # The last attempt of a process start is not forked, but runs after the forked attempts.
        self.has_forked_failure |= attempt.is_forked or attempt.start_id is not None
        self.has_concurrent_failure |= not attempt.is_serial

    def _add_signature(self, signature: str, attempt: Attempt) -> None:
        self.signatures[signature] += attempt.count
        self.examples.setdefault(signature, attempt)
        self._add_sample(signature, attempt)
        for rule_name in attempt.known_issues or (None,):
            self.known_issues[signature][rule_name] += attempt.count

    def _add_sample(self, signature: str, attempt: Attempt) -> None:
        if len(samples := self.samples[signature]) < MAX_SAMPLES:
            samples.setdefault((attempt.message, attempt.log_path), attempt)

    def merge_counts(self, source_counts: "AttemptCounts") -> None:
        """Add `source_counts`, which come from another run."""
        self.total_count += source_counts.total_count
        self.attempt_count += source_counts.attempt_count
        self.failure_count += source_counts.failure_count
        self.duration += source_counts.duration
        self.forked_count += source_counts.forked_count
        self._single_attempt_start_count += source_counts._single_attempt_start_count
        self.outcome_counts.update(source_counts.outcome_counts)
        self.signatures.update(source_counts.signatures)
        for signature, example in source_counts.examples.items():
            self.examples.setdefault(signature, example)
            self.known_issues[signature].update(source_counts.known_issues[signature])
            for sample in source_counts.samples[signature].values():
                self._add_sample(signature, sample)
        self.reasons = source_counts.reasons | self.reasons
        self.blocking_neighbors |= source_counts.blocking_neighbors
        self.failed_cases |= source_counts.failed_cases
        self.has_forked_failure |= source_counts.has_forked_failure
        self.has_concurrent_failure |= source_counts.has_concurrent_failure
        self._renumber_starts(*source_counts.counts_by_start.values())

    def prepare_resume(self) -> None:
        """Remove the attempts that could not be run, which a resumed run must retry."""
        self.total_count -= self.outcome_counts.pop(Outcome.NOT_RUN, 0)
        self.reasons.pop(Outcome.NOT_RUN, None)
        self._renumber_starts()

    def _renumber_starts(self, *additional_start_counts: tuple[int, int]) -> None:
        """Assign negative ids to the process starts, because each repro process assigns start ids from 1."""
        self.counts_by_start = {
            -index: counts
            for index, counts in enumerate((*self.counts_by_start.values(), *additional_start_counts), 1)
        }

    @property
    def start_count(self) -> int:
        """The number of process starts."""
        return self._single_attempt_start_count + len(self.counts_by_start)

    @property
    def mean_duration(self) -> float | None:
        """The mean duration of an attempt in seconds, or None without attempts."""
        return self.duration / self.attempt_count if self.attempt_count else None

    def count_failures(self, signatures: Collection[str]) -> int:
        """Return how many attempts failed with one of `signatures`. An attempt can have multiple signatures."""
        return min(self.failure_count, sum(self.signatures[signature] for signature in signatures))

    def get_counts_by_start(self) -> list[tuple[int, int]]:
        """Return (failure_count, attempt_count) for every process start, including single-attempt starts."""
        single_attempt_failure_count = self.failure_count - sum(
            failure_count for failure_count, _ in self.counts_by_start.values()
        )
        single_attempt_pass_count = self._single_attempt_start_count - single_attempt_failure_count
        return [
            *self.counts_by_start.values(),
            *[(1, 1)] * single_attempt_failure_count,
            *[(0, 1)] * single_attempt_pass_count,
        ]

    @property
    def verdict(self) -> Verdict:
        """The verdict for `failure_count` and `attempt_count`."""
        return get_verdict(self.failure_count, self.attempt_count)
