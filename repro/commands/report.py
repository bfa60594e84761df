"""`repro report`: summarizes stored runs and other tools' test reports."""

from collections.abc import Callable
from pathlib import Path

from repro.ci.reports.conversion import ReportLoadOptions
from repro.ci.reports.loader import ReportLoader
from repro.commands.base import CommandListener, TableResult
from repro.commands.declarations import ReportOptions
from repro.commands.result_builder import ResultBuilder
from repro.errors import UsageError
from repro.project.root import find_project_root
from repro.store.masking import collect_secrets
from repro.store.merging import select_distinct_runs
from repro.store.run_reader import read_passing_output, read_run


def report_results(options: ReportOptions, listener: CommandListener) -> TableResult:
    """Read the runs and reports, add them to the history, and return their pooled rates."""
    root = find_project_root(options.cwd, options.cwd)
    builder = ResultBuilder(options, root, listener)
    rules, history, masker = builder.rules, builder.history, collect_secrets(root)

    def load_reports(is_in_history: Callable[[str], object]) -> ReportLoader:
        loader = ReportLoader(ReportLoadOptions(rules, masker), options.platform_pattern, is_in_history)
        loader.load_reports(options.paths)
        return loader

    loader = None
    # One transaction covers the lookup and the insertion, so that concurrent commands add a report once.
    with history.open_writer() as writer:
        if writer is not None:
            loader = load_reports(writer.find_run_id)
            for day in loader.aggregator.results_by_day.values():
                writer.add_run(day.report_keys, day.timestamp, options.commit, day.generate_entries())
            history.run_ids.update(filter(None, map(writer.find_run_id, loader.report_keys)))
    loader = loader or load_reports(lambda _: True)
    if not loader.files and not loader.run_directories:
        raise UsageError(
            f"{', '.join(options.paths)} is not a run directory, and contains no test report (.xml, .trx or .zip)"
        )
    if not loader.files and len(loader.run_directories) == 1:
        (directory,) = loader.run_directories
        summary = read_run(directory, rules)
        history.add_run(summary, directory)
        return builder.build_result(summary, directory)
    summary, passing_output = loader.aggregator.build_summary(), str(loader.passing_output)
    directories, notes = select_distinct_runs(loader.run_directories)
    for directory in directories:
        run_summary = read_run(directory, rules, f"{directory.as_posix()}/")
        history.add_run(run_summary, Path())
        summary.merge_run(run_summary, str(directory))
        passing_output += read_passing_output(directory)
    for note in (*loader.notes, *notes):
        summary.add_record(note)
    result = builder.build_result(summary, None, passing_output)
    result.data["files"] = loader.files
    return result
