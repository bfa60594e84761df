"""Known Issue rules in the format of the .NET repositories, and the texts that they are matched against."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


@dataclass(frozen=True)
class KnownIssueRule:
    """A rule that recognizes a failure by its text."""

    # Strings, or regular expressions, that must occur in this order on different lines of one text.
    entries: tuple[str, ...]
    is_pattern: bool = False
    build_retry: bool = False
    exclude_console_log: bool = False
    name: str = field(default="", compare=False)

    def to_json(self) -> dict[str, Any]:
        """Return the rule as the JSON object that users write."""
        entries = self.entries[0] if len(self.entries) == 1 else list(self.entries)
        return {
            "ErrorMessage": "" if self.is_pattern else entries,
            "ErrorPattern": entries if self.is_pattern else "",
            "BuildRetry": self.build_retry,
            "ExcludeConsoleLog": self.exclude_console_log,
        }


class FailureText(NamedTuple):
    """The texts of one failure. Each text is searched separately."""

    message: str = ""
    stack: str = ""
    console: str = ""
    # The log of a CI step, which ExcludeConsoleLog does not exclude.
    steps: str = ""
    # The test's name, which rules are not matched against.
    test: str = ""
    # If a log is an excerpt: the original line number of each of its lines.
    line_numbers: tuple[int, ...] = ()
