"""Writes a run directory: `run.jsonl`, with one record per line, and `logs/`. docs/runs.md describes the format."""

import contextlib
import dataclasses
import json
import secrets
from collections import Counter, defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from repro.analysis.summary import RunSummary
from repro.errors import ReproError, UsageError
from repro.model.records import (
    FORMAT_VERSION,
    Attempt,
    AttemptRole,
    Conclusion,
    ControlCheckRecord,
    DiscardRecord,
    HeaderRecord,
    Note,
    Record,
    ResumeRecord,
    Row,
)
from repro.store.format_v1 import encode_record
from repro.store.masking import SecretMasker
from repro.store.passing_output import PassingOutput
from repro.store.run_reader import PASSING_OUTPUT_PATH, RECORDS_FILE_NAME, read_log, read_run
from repro.store.state_directory import create_state_directory

MAX_LOGS_PER_SIGNATURE = 10
MAX_DUMPS_PER_SIGNATURE = 3
MAX_DUMP_BYTES = 512 * 1024 * 1024
# Dumps hold the memory of a process and cannot be masked, so only their owner may read them.
PRIVATE_DIRECTORY_MODE, PRIVATE_FILE_MODE = 0o700, 0o600


class RunWriteError(ReproError):
    """The run directory cannot be written: the disk is full, or the directory was removed."""


def create_header(**fields: Any) -> HeaderRecord:
    """Return the header of a run that starts now, with a random id and `fields`."""
    return HeaderRecord(
        FORMAT_VERSION, datetime.now(UTC).isoformat(timespec="seconds"), id=secrets.token_hex(8), **fields
    )


class RunWriter:
    """Appends records to a run, and maintains a summary equal to the result of `read_run`. Not thread-safe."""

    def __init__(self, path: Path, summary: RunSummary, masker: SecretMasker, file_mode: str) -> None:
        self.path, self.summary, self.masker = path, summary, masker
        self.passing_output = PassingOutput()
        # For each row index: the number of logs of each role and signature.
        self._log_counts = defaultdict[int, Counter[tuple[AttemptRole, str | None]]](Counter)
        self._dump_counts: Counter[str] = Counter()
        self._log_count = max(
            (int(log_path.stem) for log_path in path.glob("logs/*") if log_path.stem.isdecimal()), default=0
        )
        self._dump_bytes = sum(dump_path.stat().st_size for dump_path in path.glob("dumps/*"))
        # Unbuffered, so that a written record survives if this process is killed.
        self._file = (path / RECORDS_FILE_NAME).open(file_mode, buffering=0)
        self._file_size = 0

    @classmethod
    def create_run(
        cls, path: Path | None, base_directory: Path, masker: SecretMasker, header: HeaderRecord
    ) -> Self:
        """Start a run in the empty directory `path`, or by default in a new directory under `base_directory`, and return the writer."""
        try:
            path = (
                path
                or create_state_directory(base_directory)
                / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
            )
            path.mkdir(parents=True, exist_ok=True)
            if any(path.iterdir()):
                raise UsageError(f"{path} is not empty; pass a new or empty directory to --out")
            writer = cls(path, RunSummary(header), masker, "xb")
        except OSError as error:
            raise UsageError(f"cannot create a run directory: {error}; pass another path to --out") from error
        writer.add_record(header)
        return writer

    @classmethod
    def reopen_run(cls, path: Path, masker: SecretMasker) -> Self:
        """Return a writer that resumes the run in `path`, after removing a truncated last line."""
        with (path / RECORDS_FILE_NAME).open("r+b") as records_file:
            file_size = records_file.truncate(sum(len(line) for line in records_file if line.endswith(b"\n")))
        writer = cls(path, read_run(path), masker, "r+b")
        writer._file_size = writer._file.seek(file_size)
        writer.passing_output.add_output(read_log(path, PASSING_OUTPUT_PATH))
        writer.add_record(ResumeRecord(datetime.now(UTC).isoformat(timespec="seconds")))
        return writer

    def add_record(self, record: Record) -> None:
        """Append `record` and update the summary. Secrets are masked, except in an attempt: use `add_attempt`."""
        json_text = json.dumps(encode_record(record))
        # A run can have so many rows that masking each field would delay its first attempt.
        if (
            self.masker.may_mask_json(json_text)
            if isinstance(record, Row)
            else not isinstance(record, Attempt)
        ):
            record = self._mask_record(record)
            json_text = json.dumps(encode_record(record))
        if isinstance(record, DiscardRecord):
            # Reset the row's log counts, so that the attempts after the discard get logs.
            self._log_counts.pop(record.row_index, None)
        line = json_text.encode() + b"\n"
        self.summary.add_record(record)
        try:
            written_bytes = 0
            while written_bytes < len(line):
                written_bytes += self._file.write(line[written_bytes:])
        except OSError as error:
            with contextlib.suppress(OSError):
                self._file.seek(self._file.truncate(self._file_size))
            raise RunWriteError(f"cannot write to {self.path}: {error.strerror}") from error
        self._file_size += written_bytes

    def _mask_record(self, record: Record) -> Record:
        fields = self.masker.mask_identifiers(vars(record))
        if isinstance(record, Note | ControlCheckRecord | DiscardRecord):
            fields["text"] = self.masker.mask_text(record.text)
        elif isinstance(record, Conclusion):
            for name in ("completed_trials", "incomplete_trials"):
                fields[name] = [self.masker.mask_text(line) for line in getattr(record, name)]
        return type(record)(**fields)

    def add_attempt(self, attempt: Attempt, output: str = "", dump: str | None = None) -> None:
        """Add an attempt whose message and output may hold secrets. `dump` is stored unmasked."""
        if attempt.signature is None and not attempt.message:
            self.passing_output.add_output(output)
            self.add_record(attempt)
            return
        attempt = self.masker.mask_attempt(attempt)
        signature, row = attempt.signature, self.summary.rows[attempt.row_index]
        log_counts, key = self._log_counts[attempt.row_index], (attempt.role, signature)
        # Full-exit attempts remain after a discard, so the first full-exit attempt of each signature also gets a log.
        is_first_full_exit = attempt.is_full_exit and signature not in row.full_exit_counts.examples
        is_within_limit = log_counts[key] < MAX_LOGS_PER_SIGNATURE or (
            is_first_full_exit and attempt.role is AttemptRole.MEASUREMENT
        )
        has_new_signature = any(
            extra_signature not in row.counts.examples for extra_signature, _ in attempt.extra_failures
        )
        if signature and (is_within_limit or has_new_signature):
            log_counts[key] += 1
            self._log_count += 1
            log_path = self._write_text(f"logs/{self._log_count}.txt", output or attempt.message)
            attempt = dataclasses.replace(
                attempt, log_path=log_path, dump_path=dump and self._store_dump(dump, signature)
            )
        self.add_record(attempt)

    def _store_dump(self, dump: str, signature: str) -> str | None:
        import base64
        import gzip
        import zlib

        if (
            self._dump_counts[signature] >= MAX_DUMPS_PER_SIGNATURE
            or self._dump_bytes + len(dump) > MAX_DUMP_BYTES
        ):
            return None
        content = gzip.compress(zlib.decompress(base64.b64decode(dump)), 1)
        self._dump_counts[signature] += 1
        self._dump_bytes += len(content)
        return self._write_file(f"dumps/{self._log_count}.core.gz", content, is_private=True)

    def _write_text(self, relative_path: str, text: str) -> str | None:
        return self._write_file(relative_path, self.masker.mask_text(text).encode(errors="backslashreplace"))

    def _write_file(self, relative_path: str, content: bytes, is_private: bool = False) -> str | None:
        """Return `relative_path`, or None if the file cannot be written. The attempt's record may still fit on the disk."""
        try:
            (self.path / relative_path).parent.mkdir(
                PRIVATE_DIRECTORY_MODE if is_private else 0o777, exist_ok=True
            )
            if is_private:
                (self.path / relative_path).touch(PRIVATE_FILE_MODE)
            (self.path / relative_path).write_bytes(content)
        except OSError:
            with contextlib.suppress(OSError):
                (self.path / relative_path).unlink()
            return None
        return relative_path

    def close(self) -> None:
        """Write the passing attempts' output if the run has a failure, and close the records file."""
        if self._log_count and (passing_text := str(self.passing_output)):
            self._write_text(PASSING_OUTPUT_PATH, passing_text)
        self._file.close()

    def discard_if_empty(self) -> None:
        """Close the writer and remove the run directory if the run has no rows, so that a corrected command can use the same --out."""
        self.close()
        if not self.summary.rows:
            (self.path / RECORDS_FILE_NAME).unlink()
            with contextlib.suppress(OSError):
                self.path.rmdir()
