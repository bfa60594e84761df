"""Loads every report in the given paths, ignoring duplicates."""

import contextlib
import hashlib
import json
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any

from repro.ci.reports.aggregation import ReportAggregator, ReportPlatform, ReportSummary
from repro.ci.reports.conversion import ReportLoadOptions, convert_report
from repro.errors import UsageError
from repro.model.ci_runners import detect_architecture, detect_system, parse_runner_label
from repro.model.history import SECONDS_PER_DAY
from repro.model.host import get_usable_cpu_count
from repro.model.platform import parse_platform
from repro.model.records import Note, Outcome
from repro.model.regex import compile_pattern, replace_surrogates
from repro.parsers.input_files import READ_ERRORS, InputFile, InvalidInput, expand_inputs
from repro.parsers.reports import MAX_REPORT_BYTES, REPORT_SUFFIXES, UnsupportedReportError
from repro.parsers.xml_document import ReportParseError
from repro.store.passing_output import PassingOutput
from repro.store.run_reader import RECORDS_FILE_NAME

# A process pool is faster only for inputs above _MIN_PARALLEL_BYTES.
_MIN_PARALLEL_BYTES, _BYTES_PER_TASK = 4 << 20, 1 << 20
_MAX_PROCESSES = 8

LoadedFile = tuple[InputFile, bytes]
_ConvertedReports = list[ReportSummary | ReportParseError]


def read_report_files(paths: Iterable[str]) -> Iterator[LoadedFile | InvalidInput | Path]:
    """Yield each report file with its content, each unreadable input, and the Path of each run directory."""
    for input_file in expand_inputs(paths, REPORT_SUFFIXES, RECORDS_FILE_NAME):
        if not isinstance(input_file, InputFile):
            yield input_file
        elif input_file.size > MAX_REPORT_BYTES:
            yield InvalidInput(input_file.name, f"larger than the limit of {MAX_REPORT_BYTES >> 20} MiB")
        else:
            try:
                with input_file.open() as file:
                    content = file.read()
            except READ_ERRORS as error:
                yield InvalidInput(input_file.name, f"cannot be read: {error}")
            else:
                if _is_plain_text(input_file.name, content):
                    yield InvalidInput(
                        input_file.name, "not an XML test report; for a console log, use `repro triage`"
                    )
                else:
                    yield input_file, content


def _is_plain_text(file_name: str, content: bytes) -> bool:
    """Return whether neither the suffix of `file_name` nor the start of `content` indicates XML."""
    if file_name.lower().endswith(REPORT_SUFFIXES):
        return False
    return content[:4096].decode(json.detect_encoding(content), "replace").lstrip()[:1] not in ("", "<")


def to_input_problem(file: InputFile, error: ReportParseError) -> InvalidInput | None:
    """Return the problem for `error`, or None if `file` is not a test report and was not named explicitly."""
    return (
        None
        if isinstance(error, UnsupportedReportError) and not file.is_named
        else InvalidInput(file.name, str(error), error.line_number)
    )


def _convert_reports(contents: list[bytes], options: ReportLoadOptions) -> _ConvertedReports:
    return [convert_report(content, options) for content in contents]


class ReportLoader:
    """Loads reports into `aggregator`. `platform_pattern` extracts a platform from a report's path."""

    def __init__(
        self, options: ReportLoadOptions, platform_pattern: str | None, is_in_history: Callable[[str], object]
    ) -> None:
        self.aggregator = ReportAggregator()
        self.run_directories: list[Path] = []
        self.notes: list[Note] = []
        self.files: list[dict[str, Any]] = []
        self.passing_output = PassingOutput()
        self._options, self._is_in_history = options, is_in_history
        self._platform_pattern = compile_pattern(platform_pattern) if platform_pattern else None
        self.report_keys: set[str] = set()
        self._duplicate_count = 0

    def load_reports(self, paths: Iterable[str]) -> None:
        """Parse and aggregate the reports in `paths`, in a process pool if their size exceeds _MIN_PARALLEL_BYTES."""
        pending_tasks: deque[tuple[list[tuple[InputFile, str]], Callable[[], _ConvertedReports]]] = deque()
        process_count, total_bytes = min(get_usable_cpu_count(), _MAX_PROCESSES), 0
        with contextlib.ExitStack() as exit_stack:
            pool: Executor | None = None
            for task in self._generate_tasks(paths):
                convert_task = partial(_convert_reports, [content for _, content in task], self._options)
                total_bytes += sum(len(content) for _, content in task)
                # Except on Linux, a new process would import the caller's main module again.
                if (
                    pool is None
                    and total_bytes > _MIN_PARALLEL_BYTES
                    and process_count > 1
                    and sys.platform == "linux"
                ):
                    pool = exit_stack.enter_context(_create_process_pool(process_count))
                get_results = pool.submit(convert_task).result if pool else convert_task
                file_digests = [
                    (input_file, hashlib.sha256(content).hexdigest()) for input_file, content in task
                ]
                pending_tasks.append((file_digests, get_results))
                while len(pending_tasks) > (
                    2 * process_count if pool and len(task) > 1 else 1 if pool else 0
                ):
                    self._collect_results(*pending_tasks.popleft())
            while pending_tasks:
                self._collect_results(*pending_tasks.popleft())
        if self._duplicate_count:
            self.notes.append(Note(f"Duplicate reports were ignored: {self._duplicate_count}."))

    def _generate_tasks(self, paths: Iterable[str]) -> Iterator[list[LoadedFile]]:
        task, task_bytes = list[LoadedFile](), 0
        for report_input in read_report_files(paths):
            if isinstance(report_input, Path):
                self.run_directories.append(report_input)
            elif isinstance(report_input, InvalidInput):
                self._record_problem(report_input)
            else:
                task.append(report_input)
                if (task_bytes := task_bytes + len(report_input[1])) >= _BYTES_PER_TASK:
                    yield task
                    task, task_bytes = [], 0
        yield task

    def _record_problem(self, problem: InvalidInput | None) -> None:
        if problem is not None:
            self.notes.append(Note(str(problem), is_error=True))
            self.files.append(
                {"path": problem.name, "format": None, "problem": problem.reason, "line": problem.line_number}
            )

    def _collect_results(
        self,
        file_digests: list[tuple[InputFile, str]],
        get_results: Callable[[], _ConvertedReports],
    ) -> None:
        for (input_file, digest), report in zip(file_digests, get_results(), strict=True):
            if isinstance(report, ReportParseError):
                self._record_problem(to_input_problem(input_file, report))
            else:
                self._add_report(input_file, digest, report)

    def _add_report(self, input_file: InputFile, digest: str, report: ReportSummary) -> None:
        platform = self._detect_platform(input_file.name, report)
        # Without a timestamp, the reports of two runs can be byte-for-byte equal.
        key = f"{digest[:32]} {platform.platform}" + (
            "" if report.start_time else f" {input_file.identity} {input_file.modification_time}"
        )
        if (key := replace_surrogates(key)) in self.report_keys:
            self._duplicate_count += 1
            return
        self.report_keys.add(key)
        timestamp = input_file.modification_time
        if report.start_time and report.start_time < time.time() + SECONDS_PER_DAY:
            timestamp = report.start_time
        self.aggregator.add_report(report, platform, timestamp, None if self._is_in_history(key) else key)
        self.passing_output.add_output(report.passing_output)
        self.notes += [
            Note(f"{input_file.name}: {reason}", is_incomplete=True)
            for reason in dict.fromkeys(report.incomplete_reasons)
        ]
        skipped_count = sum(attempt.outcome is Outcome.SKIPPED for _, attempt in report.non_passing_attempts)
        counts = {
            "passed": report.passed_tests.count("\0"),
            "failed": len(report.non_passing_attempts) - skipped_count,
            "skipped": skipped_count,
        }
        self.files.append(
            {"path": input_file.name, "format": report.format, "platform": platform.platform, **counts}
        )

    def _detect_platform(self, path: str, report: ReportSummary) -> ReportPlatform:
        match = self._platform_pattern and self._platform_pattern.search(
            replace_surrogates(path.replace("\\", "/"))
        )
        if match:
            return _parse_report_platform("/".join(filter(None, match.groups())) or match.group(0), None)
        system = (report.system or "").strip()
        # .NET reports "Unix" on both Linux and macOS.
        name = (
            detect_system(system)
            if " " in system or system.lower() in ("unix", "win32nt")
            else system.lower()
        )
        return _parse_report_platform(name or "unknown", detect_architecture(report.arch or ""))


def _parse_report_platform(name: str, arch: str | None) -> ReportPlatform:
    if arch and not detect_architecture(name):
        name = f"{name}/{arch}"
    platform = parse_runner_label(name)
    with contextlib.suppress(UsageError):
        platform = platform or parse_platform(name)
    return ReportPlatform(
        name, platform.arch if platform else detect_architecture(name), str(platform) if platform else None
    )


def _create_process_pool(process_count: int) -> Executor:
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    return ProcessPoolExecutor(process_count, multiprocessing.get_context("fork"))
