"""Merges run directories: drops duplicates, and reports missing shards."""

import contextlib
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from repro.analysis.summary import RunSummary
from repro.errors import UsageError
from repro.model.records import EndRecord, MergedRunRecord, Note
from repro.store.run_reader import PARTS_DIRECTORY_NAME, RECORDS_FILE_NAME, read_run
from repro.store.run_writer import PRIVATE_DIRECTORY_MODE, PRIVATE_FILE_MODE, RunWriteError, RunWriter

# The leg's number in its matrix, if the run had only that leg, and the shard.
JobKey = tuple[int | None, str]


def _expand_merged_runs(directories: Iterable[Path]) -> Iterator[Path]:
    for directory in directories:
        part_record_paths = sorted(
            directory.glob(f"{PARTS_DIRECTORY_NAME}/*/{RECORDS_FILE_NAME}"),
            key=lambda path: (len(path.parent.name), path),
        )
        yield from [path.parent for path in part_record_paths] or [directory]


def _get_job_key(summary: RunSummary) -> JobKey:
    return summary.header.leg_number, summary.header.shard or "1/1"


def _get_shard_group_key(summary: RunSummary) -> object:
    """Return a key that is equal for all shards of one run."""
    row_keys = frozenset(
        (*row_summary.row.request_key[:3], row_summary.row.system) for row_summary in summary.rows
    )
    return summary.header.leg_number, _get_job_key(summary)[1].partition("/")[2], row_keys


def select_distinct_runs(
    directories: Sequence[Path], planned_jobs: dict[JobKey, str] | None = None
) -> tuple[dict[Path, RunSummary], list[Note]]:
    """Return the runs in `directories` without duplicates, and notes on the ignored runs and the missing jobs.

    `planned_jobs` has the name of each CI job that is expected.
    """
    summaries, notes = {}, []
    for directory in _expand_merged_runs(directories):
        try:
            summaries[directory] = read_run(directory)
        except UsageError as error:
            notes.append(Note(str(error), is_error=True))
    runs: dict[Path, RunSummary] = {}
    directories_by_key: dict[object, Path] = {}
    # The choice is independent of the results: the sort order is completion, attempt count, start time.
    for directory in sorted(summaries, key=lambda path: _get_preference_key(summaries[path])):
        summary = summaries[directory]
        keys: list[object] = [summary.header.id or (directory / RECORDS_FILE_NAME).read_bytes()]
        if summary.header.shard:
            keys.append((_get_shard_group_key(summary), summary.header.shard))
        if summary.is_hunt:
            notes.append(
                Note(
                    f"{directory} was not merged, because the rates of a hunt are biased.",
                    is_error=True,
                )
            )
        elif original_directory := next(
            (directories_by_key[key] for key in keys if key in directories_by_key), None
        ):
            failure_count = sum(row.counts.failure_count for row in summary.rows)
            notes.append(
                Note(
                    f"{directory} duplicates {original_directory}, so the duplicate and its {failure_count} failures were ignored."
                )
            )
        else:
            runs[directory] = summary
            directories_by_key |= dict.fromkeys(keys, directory)
    notes += [
        Note(f"{name} is missing.", is_incomplete=True)
        for name in _find_missing_jobs(list(runs.values()), planned_jobs)
    ]
    commits = {
        str(fingerprint.properties.get("commit"))[:8]
        for summary in runs.values()
        for fingerprint in summary.fingerprints
    }
    if len(commits) > 1:
        notes.append(Note(f"These runs are from different commits: {', '.join(sorted(commits))}."))
    return {directory: runs[directory] for directory in summaries if directory in runs}, notes


def _get_preference_key(summary: RunSummary) -> tuple[int, int, str]:
    attempt_count = sum(row_summary.counts.attempt_count for row_summary in summary.rows)
    return -summary.has_ended, -attempt_count, summary.header.start_time


def _find_missing_jobs(runs: list[RunSummary], planned_jobs: dict[JobKey, str] | None) -> Iterator[str]:
    if planned_jobs is not None:
        present_job_keys = set(map(_get_job_key, runs))
        yield from (
            f"The job {job_name}"
            for job_key, job_name in planned_jobs.items()
            if job_key not in present_job_keys
        )
        return
    shard_groups: dict[object, list[RunSummary]] = {}
    # A run that was killed before it recorded a row cannot be assigned to a group of shards.
    for summary in (run for run in runs if run.rows):
        shard_groups.setdefault(_get_shard_group_key(summary), []).append(summary)
    for first_run, *other_runs in shard_groups.values():
        leg_number, shard = _get_job_key(first_run)
        shard_count, present_job_keys = (
            int(shard.partition("/")[2]),
            set(map(_get_job_key, (first_run, *other_runs))),
        )
        platforms = ", ".join(dict.fromkeys(row_summary.row.platform for row_summary in first_run.rows))
        leg_name = f" of leg {leg_number}" if leg_number else ""
        for shard_number in range(1, shard_count + 1):
            if (leg_number, f"{shard_number}/{shard_count}") not in present_job_keys:
                yield f"Shard {shard_number}/{shard_count}{leg_name} ({platforms})"


def _is_real_directory(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _copy_dumps(source_directory: Path, target_directory: Path) -> None:
    """Copy the dumps from `source_directory` to `target_directory`, with owner-only permissions."""
    target_directory.mkdir(PRIVATE_DIRECTORY_MODE)
    # Another user's dumps are unreadable, and the merged result does not depend on dumps.
    with contextlib.suppress(PermissionError):
        for dump_path in source_directory.iterdir():
            if dump_path.is_file() and not dump_path.is_symlink():
                (target_directory / dump_path.name).touch(PRIVATE_FILE_MODE)
                shutil.copyfile(dump_path, target_directory / dump_path.name)


def merge_runs(run_directories: Iterable[Path], notes: Iterable[Note], merged_writer: RunWriter) -> None:
    """Copy `run_directories` into the run of `merged_writer`, add `notes`, and close `merged_writer`."""
    for part_number, directory in enumerate(run_directories, 1):
        part_directory = merged_writer.path / PARTS_DIRECTORY_NAME / str(part_number)
        try:
            part_directory.mkdir(parents=True)
            shutil.copy(directory / RECORDS_FILE_NAME, part_directory)
            if _is_real_directory(directory / "logs"):
                shutil.copytree(directory / "logs", part_directory / "logs", symlinks=True)
            if _is_real_directory(directory / "dumps"):
                _copy_dumps(directory / "dumps", part_directory / "dumps")
        except OSError as error:
            raise RunWriteError(f"cannot copy {directory} to {part_directory}: {error}") from error
        merged_writer.add_record(MergedRunRecord(part_number))
    for note in notes:
        merged_writer.add_record(note)
    merged_writer.add_record(EndRecord("done", 0))
    merged_writer.close()
