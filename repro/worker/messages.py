"""The types of the messages that `protocol` carries. All durations are in seconds.

The worker imports this module only for type checking, because creating the classes would slow each start.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, Union

# Requests, from repro to the worker.


class TimeoutFields(TypedDict):
    """The fields of `model.process.Timeout`."""

    limit_seconds: float
    hang_check_seconds: float | None
    hang_stacks: Sequence[str]
    neighbor_limit_seconds: float | None


class ProcessSpecFields(TypedDict):
    """The fields of `model.process.ProcessSpec` that the worker uses."""

    argv: Sequence[str]
    cwd: str
    env: dict[str, str]
    unset_variables: Sequence[str]
    uses_shell: bool
    keeps_stdout: bool
    is_debugged: bool
    keeps_dump: bool
    core_directories: Sequence[str]
    preceding_commands: Sequence[Sequence[str]]
    concurrent_commands: Sequence[Sequence[str]]
    uses_fork_server: bool
    # The assembly, the test filter and the report's file name.
    vstest_arguments: Sequence[str] | None


class ConditionSettings(TypedDict):
    """A row's conditions, and the parameters that the worker needs to apply them."""

    conditions: Mapping[str, str]
    variables: Mapping[str, str]
    # The conditions that the backend has applied already.
    applied_conditions: Sequence[str]
    faketime_library: str | None
    working_directory: str
    hostname: str
    worker_index: int


class AttemptOptions(TypedDict):
    """One attempt that a fork server is to run."""

    test: str
    preceding_tests: Sequence[str]
    concurrent_tests: Sequence[str]
    seed: int
    uses_fork: bool
    is_full_exit: bool
    # Whether other attempts may be running at the same time.
    may_overlap: bool
    # A parametrized case's index, and its function's case count.
    case_index: Sequence[int] | None


class ConditionsRequest(TypedDict):
    """Apply conditions to all later attempts. The reply is a ConditionsReply."""

    kind: Literal["conditions"]
    settings: ConditionSettings


class IsolateRequest(TypedDict):
    """Run later attempts in a private workspace of `checkout`. The reply is an Acknowledgment."""

    kind: Literal["isolate"]
    checkout: str


class FingerprintRequest(TypedDict):
    """Describe the environment. The reply is a FingerprintReply."""

    kind: Literal["fingerprint"]
    import_paths: list[str]
    libraries: Mapping[str, list[str]]


class FindFilesRequest(TypedDict):
    """Search `directory` by name and content. The reply is a FilesReply."""

    kind: Literal["find_files"]
    directory: str
    patterns: list[str]
    content_pattern: str


class SpawnRequest(TypedDict):
    """Run `attempt_count` attempts, each in a new process. Each reply is a ResultReply."""

    kind: Literal["spawn"]
    spec: ProcessSpecFields
    attempt_count: int


class StartServerRequest(TypedDict):
    """Start a fork server. The reply is a ReadyReply, or a ResultReply if the process exits first."""

    kind: Literal["start_server"]
    spec: ProcessSpecFields


class RunAttemptsRequest(TypedDict):
    """Run attempts in the fork server. Each reply is a ResultReply or a ServerExitedReply."""

    kind: Literal["run_attempts"]
    attempts: list[AttemptOptions]


class StopServerRequest(TypedDict):
    """Stop the fork server or VSTest runner. The reply is an Acknowledgment."""

    kind: Literal["stop_server"]


Request = Union[
    ConditionsRequest,
    IsolateRequest,
    FingerprintRequest,
    FindFilesRequest,
    SpawnRequest,
    StartServerRequest,
    RunAttemptsRequest,
    StopServerRequest,
]


class Envelope(TypedDict):
    """A request with its timeout. If `request` is None, only the timeout of the request `request_id` is updated."""

    kind: Literal["envelope"]
    request_id: int
    timeout: TimeoutFields
    request: Request | None


# Between the worker and a fork server.


class RunRequest(TypedDict):
    """Run one attempt."""

    kind: Literal["run"]
    options: AttemptOptions


class ExitRequest(TypedDict):
    """End the session normally; or, during an attempt on Windows, print all stacks and exit."""

    kind: Literal["finish", "dump_stacks"]


ServerRequest = Union[RunRequest, ExitRequest]


class ForkedEvent(TypedDict):
    """The attempt's child process has started."""

    kind: Literal["forked"]
    pid: int


class ExitedEvent(TypedDict):
    """The attempt's child process has exited."""

    kind: Literal["exited"]
    exit_status: ResultReply


class PytestSettings(TypedDict):
    """The settings that a pytest process reads from `protocol.SETTINGS_VARIABLE`."""

    target: str
    is_dotted: bool
    paths: Sequence[str]
    lists_tests: bool
    import_seed: int
    has_generated_hash_seed: bool


class FailureFields(TypedDict, total=False):
    """The fields of `model.process.ReportedResult` that describe an exception."""

    type: str
    origin: str | None
    message: str
    is_out_of_memory: bool
    causes: str


class ResultEvent(TypedDict, total=False):
    """The target's result. Only `kind` and `status` are always present."""

    kind: Literal["result"]
    status: Literal["passed", "failed", "skipped", "absent"]
    failure: FailureFields
    reason: str
    is_import_failure: bool
    # A digest of the state of each random generator that the test used.
    generators: dict[str, str]
    hypothesis_seed_status: Literal["pinned", "seeded"] | None
    busy_cpu_count: float
    failed_cases: list[str]
    skipped_subtests: list[str]


class StartedEvent(TypedDict):
    """The target, or a neighbor, has started."""

    kind: Literal["started"]
    running_tests: list[str]
    is_neighbor: bool


class CaseEvent(TypedDict):
    """One case of a parametrized target has started."""

    kind: Literal["case"]
    name: str


class NeighborsEvent(TypedDict):
    """The preceding tests have finished."""

    kind: Literal["neighbors"]
    failed_tests: list[str]
    executed_tests: list[str]


class RunnerErrorEvent(TypedDict):
    """pytest cannot be imported, is too old, or repro's plugin raised."""

    kind: Literal["runner_error"]
    error: Literal["missing", "unsupported", "plugin"]
    cause: str


class LoadErrorEvent(TypedDict):
    """An initial conftest.py raised."""

    kind: Literal["load_error"]
    failure: FailureFields


class MarkerEvent(TypedDict):
    """Collection has finished; or the target was found by its index, under another id."""

    kind: Literal["collected", "renamed"]


class SideEffectEvent(TypedDict, total=False):
    """An effect outside the process. Only the type "file" has `path`, its earlier `signature`, and `is_append`."""

    kind: Literal["effect"]
    type: Literal["file", "port", "delegated"]
    path: str
    signature: list[int]
    is_append: bool


class SideEffectSummary(TypedDict):
    """The worker's summary of an attempt's side effects."""

    uses_shared_resource: bool
    leaves_shared_file: bool
    # A description of the modified state that a later attempt of the same fork server would inherit.
    changed_state: str | None


class AttemptEvents(TypedDict, total=False):
    """The last event of each type in one attempt."""

    collected: MarkerEvent
    started: StartedEvent
    case: CaseEvent
    renamed: MarkerEvent
    neighbors: NeighborsEvent
    result: ResultEvent
    runner_error: RunnerErrorEvent
    load_error: LoadErrorEvent
    # The worker adds the following fields.
    effects: SideEffectSummary
    hung_neighbor_index: int
    # Present only if a persistent VSTest runner ran the attempt.
    is_vstest_run_aborted: bool


# Replies, from the worker to repro.


class TestListing(TypedDict):
    """The tests and libraries that a pytest process has collected."""

    tests: list[str]
    deselected_tests: list[str]
    unloadable_paths: list[str]
    import_paths: list[str]
    libraries: dict[str, list[str]]


class ReadyReply(TypedDict, total=False):
    """A fork server has collected its tests. `listing` is present only if `PytestSettings.lists_tests` is true."""

    kind: Literal["ready"]
    used_generators_at_import: bool
    pinned_generators: list[str]
    fork_hazard: str | None
    open_descriptors: list[int]
    has_teardown_hooks: bool
    listing: TestListing
    # The worker adds the following fields.
    duration: float
    is_exclusive: bool
    has_teardown: bool


class ResultReply(TypedDict, total=False):
    """The fields of `model.process.ProcessResult`, with `reports` in Base64."""

    kind: Literal["result"]
    duration: float
    output: str
    exit_code: int
    signal: str
    timeout_seconds: float
    hang_stack: str | None
    is_out_of_memory: bool
    is_disk_full: bool
    sanitizer_runtime: Literal["program", "environment", "absent"] | None
    cpu_seconds: float
    reports: dict[str, str]
    stacks: str
    dump: str | None
    events: AttemptEvents


class ServerExitedReply(TypedDict):
    """The attempt was not run, because an earlier attempt terminated the fork server."""

    kind: Literal["server_exited"]


class ConditionsReply(TypedDict):
    """`error` has the name of a condition that is unavailable, and the reason."""

    kind: Literal["conditions"]
    error: Sequence[str] | None


class FingerprintReply(TypedDict):
    """The properties of the environment."""

    kind: Literal["fingerprint"]
    properties: dict[str, Any]


class FilesReply(TypedDict):
    """The matching paths, relative to the searched directory."""

    kind: Literal["files"]
    paths: list[str]


class Acknowledgment(TypedDict):
    """The request is complete and has no result."""

    kind: Literal["done"]


class ErrorReply(TypedDict):
    """The request failed for a reason other than the test. This reply replaces the remaining replies."""

    kind: Literal["error"]
    cause: str


ServerEvent = Union[
    ReadyReply,
    ForkedEvent,
    ExitedEvent,
    MarkerEvent,
    StartedEvent,
    CaseEvent,
    NeighborsEvent,
    ResultEvent,
    RunnerErrorEvent,
    LoadErrorEvent,
    SideEffectEvent,
]
Reply = Union[
    ReadyReply,
    ResultReply,
    ServerExitedReply,
    ConditionsReply,
    FingerprintReply,
    FilesReply,
    Acknowledgment,
    ErrorReply,
]
