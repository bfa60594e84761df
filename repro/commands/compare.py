"""`repro compare`: compares failure rates along one axis, or between two runs."""

import os
import platform
from dataclasses import replace
from pathlib import Path

from repro.analysis.comparison import DEFAULT_MARGIN, compare_along_axis, compare_runs, get_axis_value
from repro.commands.base import CommandListener
from repro.commands.comparison_result import ComparisonResult, build_comparison_data
from repro.commands.declarations import CompareOptions
from repro.commands.result_data import ResultData
from repro.commands.summary_result import summarize_run
from repro.errors import ExitCode, UsageError
from repro.model.conditions import parse_condition_name
from repro.model.config import RunConfig
from repro.model.platform import normalize_architecture
from repro.store.run_reader import RECORDS_FILE_NAME, read_run

_PLATFORM_AXES = ("arch", "os", "platform")


def compare_rates(options: CompareOptions, listener: CommandListener) -> ComparisonResult:
    """Run the tests on both sides of the axis, or read the given runs, and return the comparison."""
    # os.path.isfile returns False for an id that exceeds the file name limit, where Path.is_file raises.
    directories = [Path(text) for text in options.tests if os.path.isfile(Path(text, RECORDS_FILE_NAME))]  # noqa: PTH113
    if directories and (len(directories) != len(options.tests) or len(directories) > 2):
        raise UsageError("specify either tests, or one or two run directories")
    summaries = [read_run(directory) for directory in directories]
    for directory, summary in zip(directories, summaries, strict=True):
        if summary.is_hunt:
            raise UsageError(
                f"{directory} is a hunt, whose rates are biased; pass the test's id to compare new attempts"
            )
    axis, margin, is_new_run = _select_axis(options), options.margin or DEFAULT_MARGIN, not directories
    if is_new_run:
        # Comparing stored runs does not need the engine.
        from repro.commands.execution import create_run_writer, start_run
        from repro.engine.coordinator import measure_tests

        config = _build_two_sided_config(options, axis)
        writer = create_run_writer(config, options.output_directory)
        with start_run(config, writer, listener) as session:
            measure_tests(session)
        summaries, directories = [writer.summary], [writer.path]
    data = summarize_run(summaries[0], directories[0]).data
    run_data = data if is_new_run else None
    if is_new_run and not summaries[0].is_complete:
        exit_code = ExitCode.INTERRUPTED if summaries[0].was_interrupted else ExitCode.INCONCLUSIVE
        return ComparisonResult(exit_code, data | {"verdict": "inconclusive"}, None, run_data)
    if len(summaries) == 2:
        _append_run(data, summarize_run(summaries[1], directories[1]).data, *directories)
        comparison = compare_runs(summaries[0], summaries[1], options.tests, margin)
    else:
        comparison = compare_along_axis(summaries[0], axis, margin)
    exit_code = (
        ExitCode.USAGE_ERROR if any(run.has_input_error for run in summaries) else comparison.exit_code
    )
    return ComparisonResult(exit_code, build_comparison_data(data, comparison), comparison, run_data)


def _append_run(data: ResultData, second_data: ResultData, directory: Path, second_directory: Path) -> None:
    """Append the second run to `data`, with its indexes shifted and its paths relative to `directory`."""
    for group in second_data["groups"]:
        group["rows"] = [index + len(data["rows"]) for index in group["rows"]]
        for key in ("log", "dump"):
            if path := group[key]:
                group[key] = os.path.relpath(second_directory / path, directory)
    for row in second_data["rows"]:
        if row["fingerprint"] is not None:
            row["fingerprint"] += len(data["fingerprints"])
    data["rows"] += second_data["rows"]
    data["groups"] += second_data["groups"]
    data["fingerprints"] += second_data["fingerprints"]
    data["notes"] += second_data["notes"]


def _select_axis(options: CompareOptions) -> str:
    names = [text.partition("=")[0] for text in options.conditions]
    repeated_names = {name for name in names if names.count(name) > 1}
    axis = options.axis or (
        repeated_names.pop() if len(repeated_names) == 1 and len(options.platforms) < 2 else "arch"
    )
    return axis if axis in _PLATFORM_AXES else parse_condition_name(axis, _PLATFORM_AXES)


def _build_two_sided_config(options: CompareOptions, axis: str) -> RunConfig:
    """Return a run with at least two values of `axis`. Raise UsageError now, not after a run of hours."""
    from repro.commands.run_config import build_run_config, load_matrix

    options, matrix = load_matrix(options)
    config, host_arch = build_run_config(options, matrix), normalize_architecture(platform.machine())
    values = {
        get_axis_value(axis, str(leg.platform), leg.platform.arch or host_arch, leg.conditions)
        for leg in config.legs
    }
    if len(values) > 1:
        return config
    if axis == "arch" and len(options.platforms) < 2:
        system = next((leg.platform.os for leg in config.legs if leg.platform.is_linux), "linux")
        return build_run_config(replace(options, platforms=(f"{system}/amd64", f"{system}/arm64")), matrix)
    if axis not in _PLATFORM_AXES and values != {"unset"}:
        # A single value is compared with the absence of the condition.
        baseline_legs = [
            replace(leg, conditions={name: value for name, value in leg.conditions.items() if name != axis})
            for leg in config.legs
        ]
        return replace(config, legs=(*baseline_legs, *config.legs))
    suggested_options = "-p twice" if axis in _PLATFORM_AXES else f"-c {axis}=VALUE"
    raise UsageError(
        f"every row has the same {axis}; specify {suggested_options}, or choose another axis with --by"
    )
