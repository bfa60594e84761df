"""`repro matrix`: runs a matrix within a time budget, and resumes such a run."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from repro.commands.base import CommandListener, TableResult
from repro.commands.declarations import MatrixOptions
from repro.commands.execution import create_run_writer, start_run
from repro.commands.option_spec import create_options, get_option_values
from repro.commands.result_builder import ResultBuilder
from repro.commands.run_config import apply_distribution, build_matrix_config
from repro.engine.coordinator import measure_tests
from repro.errors import UsageError
from repro.model.config import RunConfig
from repro.model.records import SourceDigestRecord
from repro.project.root import find_project_root
from repro.project.source_digest import compute_source_digest
from repro.store.cache import acquire_file_lock, compute_content_key
from repro.store.history_reader import load_recent_counts
from repro.store.masking import create_masker
from repro.store.run_reader import RECORDS_FILE_NAME, has_truncated_header, header_contains, read_run
from repro.store.run_writer import RunWriter
from repro.store.state_directory import STATE_DIRECTORY_NAME

# The keys of `options` in the run's header. The fixed ones cannot change when the run is resumed.
_FIXED_OPTIONS = (
    *("tests", "platform", "matrix", "condition", "python", "command", "before", "beside", "collect"),
    *("runner_args", "attempts", "timeout", "until_fail", "retries", "isolation", "shard", "leg"),
)
_STORED_OPTIONS = (*_FIXED_OPTIONS, "jobs", "budget", "scheduler", "keep_dumps")


def run_matrix(options: MatrixOptions, listener: CommandListener) -> TableResult:
    """Run or resume the matrix's tests on every leg, and return the rates and their changes."""
    resumed_directory = _find_run_to_resume(options)
    with contextlib.ExitStack() as stack:
        if resumed_directory is None:
            options, config = _resolve_options(options)
            builder = ResultBuilder(options, config.base_directory, listener, shows_changes=True)
            writer = create_run_writer(
                config,
                options.output_directory,
                options.shard,
                options.leg_number,
                _get_stored_options(options),
            )
            stack.enter_context(_lock_run_directory(writer.path))
        else:
            stack.enter_context(_lock_run_directory(resumed_directory))
            config = _load_resumed_config(resumed_directory, options)
            builder = ResultBuilder(options, config.base_directory, listener, shows_changes=True)
            writer = RunWriter.reopen_run(resumed_directory, create_masker(config))
        if writer.summary.source_digest is None:
            writer.add_record(SourceDigestRecord(compute_source_digest(config.suite.root)))
        history_lookup = load_recent_counts(builder.history.path)
        with start_run(config, writer, listener) as session:
            measure_tests(session, history_lookup)
    return builder.finish_run(writer)


def _resolve_options(options: MatrixOptions) -> tuple[MatrixOptions, RunConfig]:
    options, config = build_matrix_config(options)
    return options, apply_distribution(config, options)


def _get_stored_options(options: MatrixOptions) -> dict[str, Any]:
    return {
        spec.keyword: list(value) if spec.is_sequence else value
        for spec, value in get_option_values(options).items()
        if value and spec.keyword in _STORED_OPTIONS
    }


def _find_run_to_resume(options: MatrixOptions) -> Path | None:
    if options.resume_directory != "":
        return None if options.resume_directory is None else Path(options.resume_directory)
    if (directory := options.output_directory) is not None:
        # One command line both starts a run and resumes it, however early the run was killed.
        records_path = directory / RECORDS_FILE_NAME
        if records_path.is_file() and has_truncated_header(directory):
            records_path.unlink()
        return directory if records_path.is_file() else None
    state_directory = find_project_root(options.cwd, options.cwd) / STATE_DIRECTORY_NAME
    for path in sorted(
        state_directory.glob(f"*/{RECORDS_FILE_NAME}"), key=lambda path: -path.stat().st_mtime_ns
    ):
        if header_contains(path.parent, b'"options": {'):
            return path.parent
    raise UsageError(f"--resume: {state_directory} has no run of `repro matrix`; start one without --resume")


@contextlib.contextmanager
def _lock_run_directory(directory: Path) -> Iterator[None]:
    from filelock import Timeout

    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(acquire_file_lock(compute_content_key(str(directory.resolve())), timeout=0))
        except Timeout:
            raise UsageError(
                f"the run in {directory} is still in progress; wait for it, or stop it first"
            ) from None
        yield


def _load_resumed_config(directory: Path, options: MatrixOptions) -> RunConfig:
    """Return the configuration of the run in `directory`. Raise UsageError if `options` or the code differ."""
    summary = read_run(directory)
    stored_options = summary.header.options
    if stored_options is None:
        raise UsageError(f"--resume: {directory} was not started by `repro matrix`, so it cannot be resumed")
    values = {name: stored_options.get(name) for name in _STORED_OPTIONS} | _get_stored_options(options)
    options, config = _resolve_options(create_options(MatrixOptions, options.cwd, values))
    masker, requested_options = create_masker(config), _get_stored_options(options)
    for name in _FIXED_OPTIONS:
        if masker.mask_identifiers(requested_options.get(name)) != stored_options.get(name):
            raise UsageError(
                f"--resume: the run was started with {name} {stored_options.get(name, 'unset')}, which cannot "
                "change; omit the option, or start a new run"
            )
    if config.cwd.relative_to(config.base_directory).as_posix() != summary.header.directory:
        raise UsageError(
            f"--resume: the run was started in the project's directory {summary.header.directory}; resume it from there"
        )
    if summary.source_digest and summary.source_digest.digest != compute_source_digest(config.suite.root):
        raise UsageError("--resume: the code has changed since the run was started; start a new run")
    return config
