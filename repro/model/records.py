"""The records of a run. A run directory stores one per line, and every summary is computed from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from repro.model.conditions import Conditions
from repro.model.known_issues import FailureText

FORMAT_VERSION = 1


class Outcome(StrEnum):
    """The result of one attempt."""

    PASSED = "passed"
    FAILED = "failed"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    SKIPPED = "skipped"
    NOT_RUN = "not_run"


FAILURE_OUTCOMES = (Outcome.FAILED, Outcome.CRASHED, Outcome.TIMED_OUT)


class AttemptRole(StrEnum):
    """Why an attempt was run. The values are stored."""

    # Counts toward the row's failure rate.
    MEASUREMENT = "count"
    # Serial and in a fresh process, to test whether forking or concurrency caused the failures.
    CONTROL = "check"
    # Forked or concurrent, at the highest density, to give the control check enough statistical power.
    STRESS = "probe"


@dataclass(frozen=True)
class HeaderRecord:
    """The first record of a run."""

    format_version: int
    start_time: str
    retry_count: int | None = None
    # The working directory of the rows' commands, relative to the project root.
    directory: str = "."
    # Distinguishes a copy of this run from another run.
    id: str | None = None
    # For part of a larger run: the shard, such as "2/3", and the leg's number in the matrix.
    shard: str | None = None
    leg_number: int | None = None
    # The options of a run that can be resumed.
    options: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Fingerprint:
    """The properties of an environment, as detected by a worker. Rows refer to fingerprints by index."""

    properties: Mapping[str, Any]


@dataclass(frozen=True)
class Row:
    """One test on one leg. Other records refer to rows by index."""

    test: str
    platform: str
    conditions: Conditions
    arch: str | None
    execution: str | None
    planned_count: int
    # The arguments of the command that runs only this row.
    command: list[str]
    fingerprint_index: int | None = None
    preceding_tests: Sequence[str] = ()
    concurrent_tests: Sequence[str] = ()
    collected_paths: Sequence[str] = ()
    # The row's role in a hunt. Search rows are selected and stopped based on their results, so their rates are biased.
    purpose: Literal["search", "with", "without", "rate"] | None = None
    # False if the test was selected as part of the whole suite.
    is_named: bool = True
    # linux, macos or windows. Set for `host` rows, because runs from different machines may be merged.
    system: str | None = None

    @property
    def request_key(self) -> tuple[object, ...]:
        """The test, leg and neighbors that were requested, independent of the actual environment."""
        neighbors = tuple(map(tuple, (self.preceding_tests, self.concurrent_tests, self.collected_paths)))
        return self.test, self.platform, frozenset(self.conditions.items()), neighbors, self.purpose

    @property
    def environment_key(self) -> tuple[str | None, ...]:
        """The actual environment. Rows that differ in this key are never pooled."""
        return self.arch, self.execution, self.system


@dataclass(frozen=True)
class RowEnvironmentRecord:
    """The environment of a row that was recorded before its environment was ready."""

    row_index: int
    arch: str | None
    execution: str | None
    fingerprint_index: int | None
    system: str | None = None


@dataclass(frozen=True, slots=True)
class Attempt:
    """The result of one execution of a test, or of `count` equal executions."""

    row_index: int
    outcome: Outcome
    duration: float = 0.0
    role: AttemptRole = AttemptRole.MEASUREMENT
    # More than 1 for attempts that could not be run, and for equal results in other tools' reports.
    count: int = 1
    # Shared by the attempts of one process start; None if the attempt had a dedicated process.
    start_id: int | None = None
    is_forked: bool = False
    # Whether the attempt included the interpreter's full exit. Each process start has one such attempt for each test.
    is_full_exit: bool = True
    # Whether no other attempt or build ran concurrently.
    is_serial: bool = False
    # The conditions that replay the attempt's random seeds.
    seeds: Conditions = field(default_factory=dict)
    signature: str | None = None
    # A failure's first lines, or why the attempt was skipped or not run.
    message: str = ""
    log_path: str | None = None
    # A core file or a minidump.
    dump_path: str | None = None
    # The tests that had started and not finished when the attempt crashed or hung.
    running_tests: Sequence[str] = ()
    # The signature and message of each additional sanitizer report.
    extra_failures: Sequence[Sequence[str]] = ()
    # For a row that runs several cases of a parametrized test together: the ids of the failed cases.
    failed_cases: Sequence[str] = ()
    # For a failure under pytest: the preceding tests and the subtests that did not run.
    skipped_parts: Sequence[str] = ()
    # For a failure of a parametrized pytest test: the number of cases of the test function.
    case_count: int = 0
    # The failure text from another tool's report, which has no log file. Not stored.
    texts: FailureText | None = None
    # The names of the Known Issue rules that match the failure. Not stored.
    known_issues: Sequence[str] = ()


@dataclass(frozen=True)
class Note:
    """An informational message about one row or about the run."""

    text: str
    row_index: int | None = None
    # Whether an input was invalid, such as a malformed report.
    is_error: bool = False
    # Whether results are missing, such as a shard, so that the absence of failures is inconclusive.
    is_incomplete: bool = False
    # Whether the note is dropped when the run is resumed.
    expires_on_resume: bool = False


@dataclass(frozen=True)
class ControlCheckRecord:
    """Marks a row whose failures have been compared with serial attempts in fresh processes."""

    row_index: int
    text: str


@dataclass(frozen=True)
class DiscardRecord:
    """Marks attempts as discarded, because the row's execution mode biased its failure rate.

    If `retained_attempts` is "whole", only full-exit attempts count, earlier and later. If it is "none", the row restarts.
    """

    row_index: int
    retained_attempts: Literal["whole", "none"]
    text: str


@dataclass(frozen=True)
class SourceDigestRecord:
    """A digest of the project's code, for `verify` and `--resume`. Other runs record a digest only after a failure."""

    digest: str


@dataclass(frozen=True)
class Conclusion:
    """The result of a hunt or a verification."""

    answer: str
    # Set only by a verification.
    verdict: str | None = None
    # The `cause` object of the JSON output.
    cause: Mapping[str, Any] | None = None
    # The rows that reproduce the failure, for `verify` to run again.
    row_indexes: Sequence[int] = ()
    # The failures that a hunt attributes to the test, and the subset that `--like` excluded.
    signatures: Sequence[str] = ()
    unmatched_signatures: Sequence[str] = ()
    completed_trials: Sequence[str] = ()
    # The planned trials that did not complete, each with a reason.
    incomplete_trials: Sequence[str] = ()
    # The duration until the cause was minimized, excluding its confirmation.
    search_seconds: float | None = None


@dataclass(frozen=True)
class ResumeRecord:
    """The run continues in a new process, which retries the attempts that could not be run."""

    timestamp: str


@dataclass(frozen=True)
class MergedRunRecord:
    """A merged run contains another run's directory, as parts/NUMBER."""

    part_number: int


@dataclass(frozen=True)
class EndRecord:
    """The last record of a run that was not killed."""

    reason: Literal["done", "interrupted"]
    duration: float


RowRecord = Attempt | RowEnvironmentRecord | ControlCheckRecord | DiscardRecord
Record = (
    HeaderRecord
    | Fingerprint
    | Row
    | RowRecord
    | Note
    | SourceDigestRecord
    | Conclusion
    | ResumeRecord
    | MergedRunRecord
    | EndRecord
)
