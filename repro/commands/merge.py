"""`repro merge`: merges the run directories of shards."""

import json
import os
from dataclasses import replace
from pathlib import Path

from repro.commands.base import CommandListener, TableResult
from repro.commands.declarations import MergeOptions
from repro.commands.result_builder import ResultBuilder
from repro.errors import UsageError
from repro.model.records import Note
from repro.parsers.input_files import InvalidInput, expand_inputs
from repro.project.root import find_project_root
from repro.store.masking import SecretMasker
from repro.store.merging import JobKey, merge_runs, select_distinct_runs
from repro.store.run_reader import RECORDS_FILE_NAME, read_run
from repro.store.run_writer import RunWriter, create_header


def merge_shards(options: MergeOptions, listener: CommandListener) -> TableResult:
    """Merge the runs into a new run directory, add it to the history, and return its result."""
    root = find_project_root(options.cwd, options.cwd)
    builder = ResultBuilder(options, root, listener, shows_changes=True)
    directories, notes = [], []
    for path in options.run_paths:
        inputs = list(expand_inputs([path], (), RECORDS_FILE_NAME))
        run_directories = [item for item in inputs if isinstance(item, Path)]
        directories += run_directories
        if not run_directories:
            input_error = next((str(item) for item in inputs if isinstance(item, InvalidInput)), None)
            notes.append(
                Note(input_error or f"{path} is not a run directory, and contains none", is_error=True)
            )
    summaries, selection_notes = select_distinct_runs(
        directories, _read_plan(options.plan_path) if options.plan_path else None
    )
    notes += selection_notes
    if not summaries:
        raise UsageError("\n".join(note.text for note in notes))
    first_header = min(
        (summary.header for summary in summaries.values()), key=lambda header: header.start_time
    )
    header = create_header(retry_count=first_header.retry_count, directory=first_header.directory)
    header = replace(header, id=None, start_time=first_header.start_time)
    writer = RunWriter.create_run(options.output_directory, root, SecretMasker(os.environ.items()), header)
    merge_runs(summaries, notes, writer)
    summary = read_run(writer.path, builder.rules)
    builder.history.add_run(summary, writer.path)
    return builder.build_result(summary, writer.path)


def _read_plan(path: Path) -> dict[JobKey, str]:
    """Return the name of each job in the output of `repro plan`."""
    try:
        return {
            (int(job["leg"]), job["shard"]): job["name"] for job in json.loads(path.read_bytes())["include"]
        }
    except OSError as error:
        raise UsageError(f"--plan: cannot read {path}: {error.strerror}") from error
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise UsageError(f"--plan: {path} is not the output of `repro plan` ({error!r})") from error
