"""The types that every command shares: its listener and its result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar

if TYPE_CHECKING:
    from repro.analysis.summary import RunSummary
    from repro.commands.result_data import GroupData, ResultData  # noqa: F401 - TableResult's base names it
    from repro.model.known_issues import FailureText
    from repro.store.masking import SecretMasker

DataT_co = TypeVar("DataT_co", bound=Mapping[str, Any], covariant=True)


class CommandListener(Protocol):
    """Receives the progress of a command."""

    def log_progress(self, text: str) -> None:
        """Report one step, such as a build. May be called from any thread."""

    def log_warning(self, text: str) -> None:
        """Report a problem that does not stop the command."""

    def update_progress(self, summary: "RunSummary") -> None:
        """Report the attempt counts of the run in progress."""

    def finish_progress(self) -> None:
        """Report that the run in progress has ended."""


class MaskingListener:
    """The engine's listener: forwards to `listener`, with secrets masked."""

    def __init__(self, listener: CommandListener, masker: "SecretMasker") -> None:
        self._listener = listener
        self._masker = masker

    def log_progress(self, text: str) -> None:
        self._listener.log_progress(self._masker.mask_text(text))

    def update_progress(self, summary: "RunSummary") -> None:
        # The run writer has already masked the summary's records.
        self._listener.update_progress(summary)


# Results are never compared or printed, and generating those methods would slow down every start.
@dataclass(frozen=True, eq=False, repr=False)
class CommandResult(Generic[DataT_co]):
    """A command's exit code, and the data that --json writes."""

    exit_code: int
    data: DataT_co


class IssueDraft(NamedTuple):
    """The content of one --issues file, and the evidence that its rule was checked against."""

    group: "GroupData"
    example: "FailureText"
    example_count: int
    passing_line_count: int


@dataclass(frozen=True, eq=False, repr=False)
class TableResult(CommandResult["ResultData"]):
    """A result with rows or failure groups, and what the reporters need beyond its data."""

    # Returns the example of the group with the given index.
    load_failure_text: Callable[[int], "FailureText"]
    # The row notes that only give the reason for skipped attempts.
    skip_notes: frozenset[str] = frozenset()
    issue_drafts: Sequence[IssueDraft] = ()
