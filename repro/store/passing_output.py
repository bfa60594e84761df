"""The distinct lines that passing attempts printed, which a rule for a failure must not match."""

MAX_LINE_COUNT = 10_000
_MAX_LINE_LENGTH = 500


class PassingOutput:
    """A bounded set of output lines, in their original order."""

    def __init__(self) -> None:
        self._lines: dict[str, None] = {}
        self._last_output = ""

    def add_output(self, output: str) -> None:
        """Add the lines of `output`, unless the set is full."""
        if output != self._last_output and len(self._lines) < MAX_LINE_COUNT:
            self._last_output = output
            self._lines |= dict.fromkeys(line[:_MAX_LINE_LENGTH] for line in output.splitlines())

    def __str__(self) -> str:
        return "\n".join(self._lines)
