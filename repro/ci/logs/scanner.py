"""Dispatches each line of a log to the handlers whose pattern matches the line."""

import functools
import re
from collections.abc import Callable

from repro.ci.logs.line_reader import LogLineReader
from repro.model.regex import Matcher, compile_matcher
from repro.parsers.input_files import InputFile

# Patterns are applied only to the start of a line, which bounds their running time.
_MAX_SCANNED_LENGTH = 4000
_BATCH_SIZE = 8
_QUOTATION = re.compile(r"(?P<reason>^(?:SKIPPED|XFAIL|XPASS) )|\.py::[^\s\[]{1,500}\[")
_GROUP_NAME = re.compile(r"\(\?P<\w+>")

Handler = Callable[[re.Match[str]], object]
# Called with each following line; returning False unregisters the consumer.
LineConsumer = Callable[[str], bool]


class LogScanner:
    """Reads a log once for all registered handlers."""

    def __init__(self) -> None:
        self.line_number = 0
        self.has_timestamps = self.is_xml = False
        self.rules: list[str] = []
        self.line = self.previous_line = ""
        self.ci_errors: list[tuple[int, str]] = []
        self._handlers: list[tuple[re.Pattern[str], Handler]] = []
        self._consumers: dict[str, LineConsumer] = {}

    def add_handler(self, pattern: str, handler: Handler) -> None:
        """Call `handler` for each line that matches `pattern`."""
        self._handlers.append((re.compile(pattern), handler))

    def set_consumer(self, topic: str, consumer: LineConsumer) -> None:
        """Pass the following lines to `consumer`, replacing the previous consumer for `topic`."""
        self._consumers[topic] = consumer

    def has_consumer(self, topic: str) -> bool:
        """Return whether a consumer for `topic` is still receiving lines."""
        return topic in self._consumers

    def scan_file(self, source: InputFile) -> None:
        """Read `source`, and call the consumers and then the handlers for each line."""
        # The linear-time engine returns no groups, so it only selects the patterns that `re` is run with.
        matches_any_pattern = _compile_union(self._handlers)
        batches = [
            (_compile_union(batch), [(_compile_union([entry]), *entry) for entry in batch])
            for batch in (
                self._handlers[index : index + _BATCH_SIZE]
                for index in range(0, len(self._handlers), _BATCH_SIZE)
            )
        ]
        line_reader, consumers = LogLineReader(source), self._consumers
        self.ci_errors = line_reader.ci_errors
        for line_number, text in line_reader:
            # A later chunk of a long line must not match a pattern that is anchored at the start of a line.
            line = (
                text[:_MAX_SCANNED_LENGTH]
                if line_number != self.line_number
                else f"(continued) {text[:_MAX_SCANNED_LENGTH]}"
            )
            self.line_number, self.previous_line, self.line = line_number, self.line, line
            for topic in (
                [topic for topic, consumer in consumers.items() if not consumer(line)] if consumers else ()
            ):
                del consumers[topic]
            if matches_any_pattern(line):
                for matches_batch, batch in batches:
                    for matches_pattern, pattern, handler in batch if matches_batch(line) else ():
                        if (
                            matches_pattern(line)
                            and (match := pattern.search(line))
                            and not _is_quoted(match)
                        ):
                            handler(match)
        self.has_timestamps, self.is_xml, self.rules = (
            line_reader.has_timestamps,
            line_reader.is_xml,
            line_reader.rules,
        )


def _is_quoted(match: re.Match[str]) -> bool:
    """Return whether `match` starts inside a pytest id's parameters, or the reason for a skip or an xfail."""
    line = match.string
    quotation = _QUOTATION.search(line) if ".py:" in line else None
    return quotation is not None and quotation.end() <= match.start() < (
        len(line) if quotation["reason"] else line.find("]", quotation.end())
    )


def _compile_union(handlers: list[tuple[re.Pattern[str], Handler]]) -> Matcher:
    return _compile_cached_matcher(
        "|".join(f"(?:{_GROUP_NAME.sub('(?:', pattern.pattern)})" for pattern, _ in handlers)
    )


@functools.cache
def _compile_cached_matcher(pattern: str) -> Matcher:
    return compile_matcher(pattern, is_ascii=True)
