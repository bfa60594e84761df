"""Reads a run directory into a summary. docs/runs.md describes the format."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from repro.analysis.known_issues.matching import KnownIssueMatcher
from repro.analysis.summary import RunSummary
from repro.errors import UsageError
from repro.model.known_issues import FailureText, KnownIssueRule
from repro.model.records import (
    FORMAT_VERSION,
    Attempt,
    HeaderRecord,
    MergedRunRecord,
)
from repro.store.format_v1 import decode_record

RECORDS_FILE_NAME = "run.jsonl"
PARTS_DIRECTORY_NAME = "parts"
# The distinct lines that passing attempts printed, in a run that has a failure.
PASSING_OUTPUT_PATH = "logs/passing.txt"

# The parts of a log that a test report would have as the stack trace.
_STACK_SECTION = re.compile(
    r"(?ms)^--- (?:[^\n]* failed in \w+|from the report|stacks) ---\n(.*?)(?=^--- [^\n]* ---$|\Z)"
)


def read_run(directory: Path, rules: Sequence[KnownIssueRule] = (), path_prefix: str = "") -> RunSummary:
    """Return the summary of the run in `directory`, with its failures matched against `rules`.

    `path_prefix` is prepended to the paths of logs and dumps.
    """
    path = directory / RECORDS_FILE_NAME
    if not path.is_file():
        raise UsageError(f"{directory} is not a run directory: it has no {RECORDS_FILE_NAME}")
    reader = _RunReader(directory, rules, path_prefix)
    with path.open("rb") as records_file:
        for line_number, line in enumerate(records_file, 1):
            if not line.strip():
                continue
            try:
                reader.add_record(json.loads(line))
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
                # A run that was killed may have written only part of its last line.
                if line.endswith(b"\n"):
                    raise UsageError(f"{path}:{line_number}: invalid record ({error!r})") from error
    if reader.summary is None:
        raise UsageError(f"{path} has no records")
    return reader.summary


def header_contains(directory: Path, substring: bytes) -> bool:
    """Return whether the first line of the run in `directory` contains `substring`."""
    with (directory / RECORDS_FILE_NAME).open("rb") as records_file:
        return substring in records_file.readline()


def has_truncated_header(run_directory: Path) -> bool:
    """Return whether the run was killed before its first record was complete."""
    with (run_directory / RECORDS_FILE_NAME).open("rb") as file:
        line = file.readline()
    return not line.endswith(b"\n") and b'{"kind": "header"'.startswith(line[:17])


def read_log(directory: Path, log_path: str | None) -> str:
    """Return the text of the log `log_path`, or "" if the file does not exist."""
    path = directory / (log_path or "")
    return path.read_text("utf-8", "replace") if log_path and path.is_file() else ""


def read_failure_text(attempt: Attempt, directory: Path, test: str = "") -> FailureText:
    """Return the texts of the failed `attempt` that Known Issue rules are matched against."""
    if attempt.texts is not None:
        return attempt.texts
    log = read_log(directory, attempt.log_path)
    return FailureText(attempt.message, "\n".join(_STACK_SECTION.findall(log)), log, test=test)


def read_passing_output(directory: Path) -> str:
    """Return the distinct lines that passing attempts printed, including the lines of merged runs."""
    paths = (
        directory / PASSING_OUTPUT_PATH,
        *directory.glob(f"{PARTS_DIRECTORY_NAME}/*/{PASSING_OUTPUT_PATH}"),
    )
    return "\n".join(read_log(path.parent, path.name) for path in paths)


class _RunReader:
    """Builds a summary from a run's records."""

    def __init__(self, directory: Path, rules: Sequence[KnownIssueRule], path_prefix: str) -> None:
        self.summary: RunSummary | None = None
        self._directory, self._rules, self._path_prefix = directory, rules, path_prefix
        self._matcher = KnownIssueMatcher(rules)

    def add_record(self, fields: dict[str, Any]) -> None:
        """Decode the JSON object `fields` and add the record to the summary."""
        if self.summary is None and fields["format"] > FORMAT_VERSION:
            raise UsageError(
                f"{self._directory / RECORDS_FILE_NAME} has format {fields['format']}, and this version of repro reads up to {FORMAT_VERSION}; upgrade repro"
            )
        record = decode_record(fields)
        if self.summary is None:
            if not isinstance(record, HeaderRecord):
                raise ValueError("the first record is not a header")
            self.summary = RunSummary(record)
        elif isinstance(record, Attempt) and record.signature:
            self.summary.add_record(self._resolve_attempt(record))
        elif isinstance(record, MergedRunRecord):
            path = f"{PARTS_DIRECTORY_NAME}/{int(record.part_number)}"
            part_summary = read_run(self._directory / path, self._rules, f"{self._path_prefix}{path}/")
            self.summary.merge_run(
                part_summary, f"Shard {part_summary.header.shard}" if part_summary.header.shard else path
            )
        else:
            self.summary.add_record(record)

    def _resolve_attempt(self, attempt: Attempt) -> Attempt:
        for relative_path in filter(None, (attempt.log_path, attempt.dump_path)):
            # A downloaded run directory must not cause a report to show this machine's files.
            if not (self._directory / relative_path).resolve().is_relative_to(self._directory.resolve()):
                raise ValueError(f"{relative_path} is not inside the run directory")
        return replace(
            attempt,
            known_issues=self._match_known_issues(attempt) if self._rules else (),
            log_path=attempt.log_path and self._path_prefix + attempt.log_path,
            dump_path=attempt.dump_path and self._path_prefix + attempt.dump_path,
        )

    def _match_known_issues(self, attempt: Attempt) -> tuple[str, ...]:
        texts = read_failure_text(attempt, self._directory) if attempt.log_path else None
        return self._matcher.match_failure((attempt.row_index, attempt.signature), attempt.message, texts)
