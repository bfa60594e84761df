"""`repro hunt`: searches for the minimal conditions under which a test fails."""

import os
from dataclasses import replace
from pathlib import Path

from repro.commands.base import CommandListener, TableResult
from repro.commands.declarations import HuntCommandOptions
from repro.commands.execution import create_run_writer, start_run
from repro.commands.run_config import build_run_config, load_matrix
from repro.commands.summary_result import summarize_run
from repro.hunt.conclusion import HuntOptions, run_hunt
from repro.hunt.versions import VersionSource
from repro.project.test_paths import find_test_path


def hunt_failure(options: HuntCommandOptions, listener: CommandListener) -> TableResult:
    """Search for the cause of a test's failure, and return it with the rows that confirm it."""
    config = build_run_config(*load_matrix(options))
    config = replace(config, suite=replace(config.suite, runs_sibling_tests=True))
    # Path.is_file raises for a text that is too long for a file name.
    is_like_file = options.reference_failure and os.path.isfile(options.cwd / options.reference_failure)  # noqa: PTH113
    hunt_options = HuntOptions(
        options.cwd / options.reference_failure
        if options.reference_failure and is_like_file
        else options.reference_failure,
        _load_version_source(options.good_versions, options.cwd),
        _load_version_source(options.bad_versions, options.cwd),
    )
    writer = create_run_writer(config, options.output_directory)
    with start_run(config, writer, listener) as session:
        run_hunt(session, hunt_options)
    return summarize_run(writer.summary, writer.path, compares_architectures=bool(options.html))


def _load_version_source(value: str | None, cwd: Path) -> VersionSource | None:
    if not value:
        return None
    path = find_test_path(value, cwd)
    return VersionSource(value, path, _read_logged_versions(path) if path and path.is_file() else None)


def _read_logged_versions(path: Path) -> list[tuple[str, str]] | None:
    """Return the versions that the CI log at `path` installed, or None if the file is not a CI log."""
    from repro.ci.logs.parsed_log import parse_log
    from repro.parsers.input_files import InputFile, expand_inputs

    logs = [
        parse_log(file)
        for file in expand_inputs([str(path)], (".log", ".txt"))
        if isinstance(file, InputFile)
    ]
    if not any(log.platform.has_installer_output or log.scanner.has_timestamps for log in logs):
        return None
    platforms = [log.platform for log in logs]
    versions = [
        (name, version)
        for platform in platforms
        for name, version in platform.packages.items()
        if name not in platform.non_python_packages
    ]
    return versions + [("python", platform.python) for platform in platforms if platform.python]
