"""Yields a log's lines as the programs printed them, without the text that the CI system added."""

import io
import json
import re
from collections.abc import Iterator

from repro.parsers.input_files import InputFile
from repro.text import strip_ansi

MAX_LINE_LENGTH = 20_000
# `gh run view --log` puts the job and the step before the timestamp. Concatenated logs contain a BOM.
_TIMESTAMP = re.compile(
    r"(?:[^\t]{0,200}\t[^\t]{0,200}\t)?\ufeff?\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?Z ?"
)
_COMMAND = re.compile(r"##\[\w+\]")
_CI_ERROR = re.compile(r"##\[error\]|##vso\[task\.(?:logissue type=error|complete result=Failed)[^\]]*\]")
_MAX_CI_ERRORS, _MAX_CI_ERROR_LENGTH = 20, 300
# In an issue thread, these lines repeat a rule's strings, which would then match the rule itself.
_RULE_START = re.compile(r'[\s>]*\[?\{?\s*"(ErrorMessage|ErrorPattern|BuildRetry|ExcludeConsoleLog)"\s*:')
_VALIDATION_MESSAGE = "Error message validated"
_MAX_RULE_LINES, _MAX_RULES = 50, 20
_XML_START = re.compile(r"\s*<(\?xml|testsuites?|TestRun|assembl(y|ies)|test-(results|run|suite))\b")


class LogLineReader:
    """An iterable of the line numbers and cleaned lines of `source`."""

    def __init__(self, source: InputFile) -> None:
        self._source = source
        # A CI step's log has a timestamp on every line; a test's console log and an issue thread have none.
        self.has_timestamps = False
        self.is_xml = False
        # The text of each Known Issue rule in the log.
        self.rules: list[str] = []
        # The number and text of each line that the CI system marked as an error.
        self.ci_errors: list[tuple[int, str]] = []

    def __iter__(self) -> Iterator[tuple[int, str]]:
        is_script, rule_lines = False, list[str]()
        for line_number, line in self._decode_lines():
            if timestamp_match := _TIMESTAMP.match(line):
                self.has_timestamps, line = True, line[timestamp_match.end() :]
            if "[" in line or "\x1b" in line:
                line = strip_ansi(line)
                error_match = _CI_ERROR.match(line) if is_script else _CI_ERROR.search(line)
                if error_match and len(self.ci_errors) < _MAX_CI_ERRORS:
                    self.ci_errors.append((line_number, line[error_match.end() :][:_MAX_CI_ERROR_LENGTH]))
                if line.startswith("##["):
                    # GitHub prints a step's script and variables before running the step.
                    is_script = line.startswith("##[group]Run ")
                    line = _COMMAND.sub("", line, 1)
            if timestamp_match and (line == "Script contents:" or "= Starting Command Output =" in line):
                # Azure Pipelines also prints the script.
                is_script = line == "Script contents:"
            if not timestamp_match and (rule_lines or ('"' in line and _RULE_START.match(line))):
                rule_lines.append(line.lstrip("> \t[{") if not rule_lines else line.lstrip("> "))
                if line.rstrip(" ,]`").endswith("}") or len(rule_lines) > _MAX_RULE_LINES:
                    self.rules += ["{" + "\n".join(rule_lines)][: _MAX_RULES - len(self.rules)]
                    rule_lines = []
            elif not is_script and (timestamp_match or _VALIDATION_MESSAGE not in line):
                yield line_number, line

    def _decode_lines(self) -> Iterator[tuple[int, str]]:
        with self._source.open() as file:
            if (header := file.read(100)).startswith((b"\x1f\x8b", b"PK\x03\x04")):
                raise OSError("the file is compressed; decompress it first")
            encoding = json.detect_encoding(header)
            self.is_xml = bool(_XML_START.match(header.decode(encoding, "replace")))
            file.seek(0)
            text_stream, line_number = io.TextIOWrapper(file, encoding, "replace"), 1
            while line := text_stream.readline(MAX_LINE_LENGTH):
                yield line_number, line.rstrip()
                line_number += line[-1] == "\n"
