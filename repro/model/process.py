"""The process that runs one attempt: its specification, its result, and its parsed test report."""

import binascii
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Literal, Self

if TYPE_CHECKING:
    from repro.worker.messages import AttemptEvents, ProcessSpecFields, ResultReply, TimeoutFields


@dataclass(frozen=True)
class ForkServerLaunch:
    """A fork server that collects `paths` once, then runs attempts on request. Tests with equal specs share a server."""

    target: str
    is_dotted: bool
    paths: tuple[str, ...]


@dataclass(frozen=True)
class VSTestLaunch:
    """The arguments for a persistent VSTest runner that are equivalent to `ProcessSpec.argv`."""

    assembly: str
    test_filter: str
    report_name: str


@dataclass(frozen=True)
class ProcessSpec:
    """A command to run. `worker.protocol.REPORTS_PLACEHOLDER` expands to a directory whose files the worker returns."""

    argv: tuple[str, ...]
    cwd: str
    env: tuple[tuple[str, str], ...] = ()
    # Inherited variables with these prefixes are removed.
    unset_variables: tuple[str, ...] = ()
    # Whether the only item of `argv` is a command line for the system's shell.
    uses_shell: bool = False
    # Whether standard output is returned untruncated, as the report `worker.protocol.STDOUT_REPORT_NAME`.
    keeps_stdout: bool = False
    # Whether gdb, if installed, reads the stacks of crashes and hangs.
    is_debugged: bool = True
    # Whether the worker returns the core dump, in addition to the stacks.
    keeps_dump: bool = False
    # The directories, other than `cwd`, in which child processes may write core dumps.
    core_directories: tuple[str, ...] = ()
    # The `argv` of each neighbor process that runs before the command, or concurrently with the command.
    preceding_commands: tuple[tuple[str, ...], ...] = ()
    concurrent_commands: tuple[tuple[str, ...], ...] = ()
    runs_neighbors_in_process: bool = False
    # None spawns a new process for each attempt.
    launch_mode: ForkServerLaunch | VSTestLaunch | None = None

    @property
    def uses_fork_server(self) -> bool:
        """Whether attempts are requested from a process that has already collected the tests."""
        return isinstance(self.launch_mode, ForkServerLaunch)

    @property
    def uses_persistent_process(self) -> bool:
        """Whether attempts can share a process, which `--isolation fresh` disables."""
        return self.launch_mode is not None

    def to_message(self) -> "ProcessSpecFields":
        """Return the fields that are sent to the worker."""
        return {
            "argv": self.argv,
            "cwd": self.cwd,
            "env": dict(self.env),
            "unset_variables": self.unset_variables,
            "uses_shell": self.uses_shell,
            "keeps_stdout": self.keeps_stdout,
            "is_debugged": self.is_debugged,
            "keeps_dump": self.keeps_dump,
            "core_directories": self.core_directories,
            "preceding_commands": self.preceding_commands,
            "concurrent_commands": self.concurrent_commands,
            "uses_fork_server": self.uses_fork_server,
            "vstest_arguments": astuple(self.launch_mode)
            if isinstance(self.launch_mode, VSTestLaunch)
            else None,
        }


@dataclass(frozen=True)
class Timeout:
    """The durations, in seconds, after which the worker kills an attempt."""

    limit_seconds: float
    # After this duration, an attempt is killed if provably blocked, or if its stack digest is in `hang_stacks`.
    hang_check_seconds: float | None = None
    hang_stacks: tuple[str, ...] = ()
    # Replaces `limit_seconds` for each test that runs before the target.
    neighbor_limit_seconds: float | None = None

    def to_message(self) -> "TimeoutFields":
        """Return the fields that are sent to the worker."""
        return {
            "limit_seconds": self.limit_seconds,
            "hang_check_seconds": self.hang_check_seconds,
            "hang_stacks": self.hang_stacks,
            "neighbor_limit_seconds": self.neighbor_limit_seconds,
        }


@dataclass(frozen=True, slots=True)
class ProcessResult:
    """A process's exit status, output and report files."""

    duration: float
    output: str
    exit_code: int | None = None
    signal: str | None = None
    timeout_seconds: float | None = None
    # A digest of the process's stacks at the timeout, if sampling succeeded.
    hang_stack: str | None = None
    is_out_of_memory: bool = False
    is_disk_full: bool = False
    # The location of a sanitizer runtime: "program" is the started process (ASan, TSan or MSan only), and
    # "environment" is any other file that the test may run or load. None if the worker did not search.
    sanitizer_runtime: Literal["program", "environment", "absent"] | None = None
    cpu_seconds: float = 0.0
    # The content of each file in the reports directory, by relative path.
    reports: Mapping[str, bytes] = field(default_factory=dict)
    # gdb's backtraces of a crash or a hang.
    stacks: str = ""
    # A core file or a minidump, deflated and then in Base64.
    dump: str | None = None
    events: "AttemptEvents" = field(default_factory=dict)  # type: ignore[assignment]

    @classmethod
    def from_message(cls, reply: "ResultReply") -> Self:
        """Return the result that a worker's `reply` describes."""
        fields: dict[str, Any] = dict(reply)
        del fields["kind"]
        if "reports" in reply:
            fields["reports"] = {name: binascii.a2b_base64(text) for name, text in reply["reports"].items()}
        return cls(**fields)


class ReportedStatus(Enum):
    """The target's status according to the test framework."""

    PASSED = auto()
    FAILED = auto()
    SKIPPED = auto()
    # The test's process terminated, and the runner reported the cause.
    CRASHED = auto()
    TIMED_OUT = auto()
    # The report exists and does not contain the test.
    ABSENT = auto()
    # The report exists and cannot be parsed.
    BROKEN = auto()
    # No result was written: the process exited before the test started, or while it ran.
    NOT_STARTED = auto()
    UNFINISHED = auto()
    # The process exited in a test that ran before the target.
    NEIGHBOR_ENDED = auto()
    # No report was requested, so the exit status determines the outcome.
    UNREPORTED = auto()
    # The runner could not start or rejected its options, or repro's plugin raised. `message` has the cause.
    RUNNER_ERROR = auto()


@dataclass(frozen=True, slots=True)
class ReportedResult:
    """The target's result according to the test framework."""

    status: ReportedStatus
    message: str = ""
    # A failure's exception type and source location.
    type: str | None = None
    origin: str | None = None
    is_out_of_memory: bool = False
    # A summary of the failure's exception and of each of its causes.
    causes: str = ""
    # Whether the failure occurred during import, and so applies to every attempt of the process start.
    is_import_failure: bool = False
    # Whether `message` is the test's output, not a description of the failure.
    is_only_output: bool = False
    # The non-zero code with which the runner normally exits for this status.
    expected_exit_code: int = 0
    # The tests that had started and not finished, and their stacks as the runner reported them.
    running_tests: tuple[str, ...] = ()
    stacks: str = ""
    # The other tests in the same process that failed.
    failed_neighbors: tuple[str, ...] = ()
