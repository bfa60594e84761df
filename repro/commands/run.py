"""`repro run`: measures the failure rate of tests."""

from dataclasses import replace

from repro.commands.base import CommandListener, CommandResult
from repro.commands.declarations import RunOptions
from repro.commands.execution import create_run_writer, start_run
from repro.commands.result_builder import ResultBuilder
from repro.commands.result_data import ResultData, build_empty_result
from repro.commands.run_config import apply_distribution, build_run_config, load_matrix
from repro.engine.coordinator import measure_tests
from repro.errors import ExitCode, UsageError
from repro.model.records import Note


def run_tests(options: RunOptions, listener: CommandListener) -> CommandResult[ResultData]:
    """Run each test repeatedly on each leg, and return the failure rates."""
    report_paths = [path for path in options.failed_reports if path is not None]
    runs_suite_first = None in options.failed_reports
    if runs_suite_first and (options.scheduler_address or options.shard or report_paths):
        raise UsageError(
            "--failed without a report runs the suite once on this machine; "
            "it cannot be combined with a report, --shard or --scheduler"
        )
    options, matrix = load_matrix(options)
    notes: list[Note] = []
    if report_paths:
        from repro.ci.reports.failed_tests import find_failed_tests

        has_command = options.command is not None or matrix.suite.command is not None
        tests, problems, incomplete_reasons = find_failed_tests(report_paths, options.cwd, has_command)
        notes += (Note(str(problem), is_error=True) for problem in problems)
        notes += (Note(reason, is_incomplete=True) for reason in incomplete_reasons)
        if not tests and not options.tests:
            messages = [
                *(note.text for note in notes),
                "The reports show no failed test, so nothing was run.",
            ]
            exit_code = ExitCode.USAGE_ERROR if problems else ExitCode.INCONCLUSIVE if notes else ExitCode.OK
            return CommandResult(exit_code, build_empty_result(messages))
        # The tests may belong to another project than the current directory.
        options, matrix = load_matrix(replace(options, tests=(*options.tests, *tests)))
    config = apply_distribution(
        build_run_config(options, matrix, defaults_to_suite=runs_suite_first), options
    )
    config = replace(config, allows_unknown_tests=bool(report_paths))
    builder = ResultBuilder(options, config.base_directory, listener)
    writer = create_run_writer(config, options.output_directory, options.shard, options.leg_number)
    with start_run(config, writer, listener) as session:
        for note in notes:
            writer.add_record(note)
        if runs_suite_first:
            from repro.engine.suite_run import rerun_suite_failures

            rerun_suite_failures(session)
        else:
            measure_tests(session)
    return builder.finish_run(writer)
