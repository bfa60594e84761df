"""`repro verify`: reruns the failing rows of a recorded run, and decides whether the failure is fixed."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from repro.analysis.row_summary import RowSummary
from repro.backends.provision.interpreter import get_project_interpreter
from repro.commands.base import CommandListener, CommandResult
from repro.commands.declarations import VerifyOptions
from repro.commands.execution import create_run_writer, start_run
from repro.commands.option_spec import get_option_specs, parse_options
from repro.commands.options import MeasurementOptions
from repro.commands.result_data import ResultData, build_empty_result
from repro.commands.run_config import build_run_config, load_matrix
from repro.commands.summary_result import summarize_run
from repro.errors import ReproError, UnavailableError, UsageError
from repro.frameworks import detect_framework_name, get_framework
from repro.hunt.rerun import RerunGroup, group_rows, rerun_groups
from repro.hunt.verify import (
    DEFAULT_CONFIDENCE,
    RecordedFailure,
    Rerun,
    conclude_verification,
    find_recorded_failure,
)
from repro.model.config import RunConfig
from repro.model.platform import HOST
from repro.project.git import export_revision
from repro.project.root import find_project_root
from repro.project.source_digest import compute_source_digest
from repro.project.test_paths import find_test_path
from repro.store.masking import MASK, MASK_WITH_DIGEST, collect_secrets
from repro.store.run_reader import read_run
from repro.store.run_writer import RunWriter

# The exit codes of `git bisect run`: good, bad, and a commit that cannot be tested.
_BISECT_EXIT_CODES = {"fixed": 0, "still-fails": 1}
_BISECT_SKIP = 125


def verify_fix(options: VerifyOptions, listener: CommandListener) -> CommandResult[ResultData]:
    """Rerun the recorded failure, and return the verdict. With --bisect, an error skips the commit."""
    recorded_failure = find_recorded_failure(read_run(options.run_directory), str(options.run_directory))
    if any(
        MASK in MASK_WITH_DIGEST.sub("", argument)
        for row in recorded_failure.rows
        for argument in row.row.command
    ):
        raise UsageError(
            f"a secret in the command of {options.run_directory} was masked without a digest; record the failure again"
        )
    try:
        writer = _run_verification(options, recorded_failure, listener)
    except ReproError as error:
        if not options.is_bisecting:
            raise
        masker = collect_secrets(find_project_root(options.cwd, options.cwd))
        message = masker.mask_text(f"this commit is skipped: {error}")
        listener.log_warning(message)
        return CommandResult(
            _BISECT_SKIP, {**build_empty_result([]), "verdict": "inconclusive", "answer": message}
        )
    result, conclusion = summarize_run(writer.summary, writer.path), writer.summary.conclusion
    if conclusion is None or not options.is_bisecting:
        return result
    return replace(result, exit_code=_BISECT_EXIT_CODES.get(conclusion.verdict or "", _BISECT_SKIP))


def _run_verification(
    options: VerifyOptions, recorded_failure: RecordedFailure, listener: CommandListener
) -> RunWriter:
    confidence = options.confidence or DEFAULT_CONFIDENCE
    directory = _find_command_directory(options, recorded_failure)
    groups = group_rows(
        {row: _build_row_config(row, directory, options.python) for row in recorded_failure.rows}
    )
    has_baseline_failed = None
    if options.old_revision is not None:
        old_reruns = _rerun_at_revision(options.old_revision, groups, confidence, listener)
        has_baseline_failed = bool(recorded_failure.find_recurring_signatures(old_reruns))
    config = _merge_configs(groups)
    writer = create_run_writer(config, options.output_directory)
    with start_run(config, writer, listener) as session:
        reruns = rerun_groups(session, groups, confidence)
        digest = compute_source_digest(config.suite.root)
        writer.add_record(
            conclude_verification(
                recorded_failure, reruns, writer.summary, digest, confidence, has_baseline_failed
            )
        )
    return writer


def _merge_configs(groups: list[RerunGroup]) -> RunConfig:
    """Return the configuration that describes the run as a whole."""
    return replace(groups[0].config, legs=tuple(group.config.legs[0] for group in groups))


def _find_command_directory(options: VerifyOptions, recorded_failure: RecordedFailure) -> Path:
    """Return the working directory of the stored commands, preferably in the checkout that contains `cwd`."""
    cwd, relative_directory = options.cwd, recorded_failure.summary.header.directory
    recorded_root = options.run_directory.absolute().parent.parent
    candidates = (find_project_root(cwd, cwd) / relative_directory, cwd, recorded_root / relative_directory)
    first_argument = recorded_failure.rows[0].row.command[2]
    return next(
        (path for path in candidates if path.is_dir() and find_test_path(first_argument, path)),
        candidates[0] if relative_directory != "." and candidates[0].is_dir() else cwd,
    ).resolve()


def parse_stored_command(command: Sequence[str], cwd: Path) -> MeasurementOptions:
    """Return the options of a row's stored `repro run` command."""
    flags = {spec.name for spec in get_option_specs(MeasurementOptions).values() if spec.nargs == 0}
    tests, named_values, arguments = [], list[tuple[str, object]](), iter(command[2:])
    for argument in arguments:
        if argument.startswith("-"):
            named_values.append((argument, argument in flags or next(arguments, "")))
        else:
            tests.append(argument)
    return parse_options(MeasurementOptions, cwd, tests, named_values)


def _build_row_config(row: RowSummary, directory: Path, python: str | None) -> RunConfig:
    options = parse_stored_command(row.row.command, directory)
    config = build_run_config(*load_matrix(replace(options, python=python or options.python)))
    # The current matrix may have axes that the recorded row lacks.
    leg = config.legs[0]
    conditions = {name: leg.conditions.get(name, value) for name, value in row.row.conditions.items()}
    return replace(config, legs=(replace(leg, conditions=conditions),))


def _rerun_at_revision(
    revision: str, groups: list[RerunGroup], confidence: float, listener: CommandListener
) -> dict[RowSummary, Rerun]:
    reruns: dict[RowSummary, Rerun] = {}
    with tempfile.TemporaryDirectory(prefix="repro-") as temp_directory:
        roots = dict.fromkeys(group.config.suite.root for group in groups)
        old_roots = {
            root: export_revision(root, revision, Path(temp_directory, str(index)))
            for index, root in enumerate(roots)
        }
        old_groups = [
            _relocate_group(group, old_roots[group.config.suite.root], listener) for group in groups
        ]
        config = _merge_configs(old_groups)
        writer = create_run_writer(config, Path(temp_directory, "run"))
        with start_run(config, writer, listener) as session:
            reruns.update(rerun_groups(session, old_groups, confidence))
    if writer.summary.was_interrupted:
        raise KeyboardInterrupt
    if not writer.summary.is_complete:
        raise UnavailableError(f"--against {revision}: the run of that revision did not finish")
    if missing_test := next((rerun.missing_test for rerun in reruns.values() if rerun.missing_test), None):
        raise UnavailableError(
            f"at {revision}: no test matches {missing_test}; choose a revision that has the test"
        )
    return reruns


def _relocate_group(group: RerunGroup, root: Path, listener: CommandListener) -> RerunGroup:
    """Return `group` for another copy of its project, at `root`."""
    config = group.config
    suite = replace(config.suite, root=root)
    # A --command may also run a Python file.
    uses_python = any(
        ".py" in test or get_framework(detect_framework_name(test, config.suite)).uses_python
        for test, *_ in group.tests.values()
    )
    if uses_python and config.legs[0].platform == HOST:
        # An editable install would import the files of the current checkout.
        python_path = os.pathsep.join(str(path) for path in (root / "src", root) if path.is_dir())
        python = get_project_interpreter(config.suite, listener.log_progress, config.cwd)
        suite = replace(suite, python=python, env={**suite.env, "PYTHONPATH": python_path})
    return replace(group, config=replace(config, suite=suite, base_directory=root, cwd=root))
