"""Exit codes and expected errors. The CLI prints each of these errors as a message, without a traceback."""

from collections.abc import Iterable
from enum import IntEnum


class ExitCode(IntEnum):
    """The exit codes that all commands share."""

    OK = 0
    TESTS_FAILED = 1
    USAGE_ERROR = 2
    INCONCLUSIVE = 3
    INTERRUPTED = 130


class ReproError(Exception):
    """The base class of the errors that repro reports to the user."""

    exit_code = ExitCode.INCONCLUSIVE


class UsageError(ReproError):
    """The command line, the matrix or another input is invalid."""

    exit_code = ExitCode.USAGE_ERROR


class UnknownTestError(UsageError):
    """A test id matches no test in one environment. Another environment may have the test."""


class UnavailableError(ReproError):
    """A platform or condition is unavailable on this machine, and retrying will not change that."""


class ConditionUnavailableError(UnavailableError):
    """The condition named `condition` cannot be applied in an environment."""

    def __init__(self, condition: str, reason: str) -> None:
        super().__init__(f"the condition {condition} is unavailable here: {reason}")
        self.condition = condition


class InfrastructureError(ReproError):
    """The Docker daemon, an image pull, a build or a worker failed. Retrying may succeed."""


def format_suggestion(value: str, choices: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the item of `choices` closest to `value`, or "" if none is close."""
    import difflib

    choices_by_lowercase = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(value.lower(), choices_by_lowercase, n=1)
    return f" Did you mean {choices_by_lowercase[matches[0]]!r}?" if matches else ""
