"""Reruns the failing rows of a recorded run, each with its own command, leg and neighbors."""

import contextlib
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, replace

from repro.analysis.row_summary import RowSummary
from repro.engine.collection import collect_tests
from repro.engine.coordinator import RunCoordinator
from repro.engine.environment import RunEnvironment
from repro.engine.row_registry import RowRegistry
from repro.engine.row_state import RowState, record_not_run
from repro.engine.session import RunSession
from repro.errors import UnavailableError, UnknownTestError
from repro.frameworks import detect_framework
from repro.hunt.verify import Rerun, Reruns, get_sample_size
from repro.model.config import Isolation, RunConfig
from repro.model.test_ids import parse_test_id


@dataclass(frozen=True)
class RerunGroup:
    """Recorded rows that differ only in their test. `config` has one leg."""

    config: RunConfig
    # For each row: the test id, followed by the ids of the failed cases.
    tests: dict[RowSummary, tuple[str, ...]]


def group_rows(configs: dict[RowSummary, RunConfig]) -> list[RerunGroup]:
    """Group the rows whose `configs` are equal apart from their tests."""
    groups: list[RerunGroup] = []
    for row, config in configs.items():
        shared_config = replace(config, tests=())
        group = next((group for group in groups if group.config == shared_config), None)
        if group is None:
            groups.append(group := RerunGroup(shared_config, {}))
        group.tests[row] = (*config.tests, *sorted(row.counts.failed_cases))
    return groups


def rerun_groups(session: RunSession, groups: list[RerunGroup], confidence: float) -> Reruns:
    """Run each row of `groups` until the first failure, or up to the sample size that `confidence` requires."""
    reruns: dict[RowSummary, Rerun] = {}
    for group in groups:
        sample_sizes = [get_sample_size(row, confidence) for row in group.tests]
        attempt_count = max(size.attempt_count for size in sample_sizes)
        start_count = max(size.start_count for size in sample_sizes)
        sampling = replace(
            group.config.sampling,
            attempt_count=attempt_count,
            stops_on_failure=True,
            budget=None,
            isolation=Isolation.FRESH if start_count >= attempt_count else Isolation.AUTO,
        )
        tests = tuple(dict.fromkeys(test for tests in group.tests.values() for test in tests))
        config = replace(group.config, tests=tests, sampling=sampling, allows_unknown_tests=True)
        # A hunt's failure occurred in a workspace, and may depend on a file that a neighbor writes.
        is_isolated = any(row.row.purpose for row in group.tests)
        with contextlib.closing(
            session.create_local_environment(config, config.legs[0], is_isolated)
        ) as environment:
            if environment.is_host:
                _rebuild_cmake_directories(config, session.listener.log_progress)
            rows_by_test, skipped_parts = _measure_tests(session, config, environment, start_count)
        case_indexes = environment.collection_cache.case_indexes
        for row, row_tests in group.tests.items():
            missing_test = next((test for test in row_tests if test not in rows_by_test), None)
            if missing_test and config.neighbors and not rows_by_test:
                missing_test += " or one of its neighbors"
            new_rows = [new_row for test in row_tests for new_row in rows_by_test.get(test, ())]
            reruns[row] = Rerun(
                new_rows,
                missing_test,
                frozenset(part for new_row in new_rows for part in skipped_parts.get(new_row, ())),
                {test: case_indexes[test][1] for test in row_tests if test in case_indexes},
            )
    return reruns


def _measure_tests(
    session: RunSession, config: RunConfig, environment: RunEnvironment, start_count: int
) -> tuple[dict[str, list[RowSummary]], dict[RowSummary, set[str]]]:
    """Return the new rows of each test of `config` that still exists, and the skipped parts of each row."""
    try:
        (collection,) = collect_tests(config, [environment])
    except UnknownTestError as error:
        session.listener.log_progress(str(error))
        return {}, {}
    writer, states = session.writer, list[RowState]()
    registry, rows_by_test = RowRegistry(config, writer), dict[str, list[RowSummary]]()
    for selector, tests in collection.tests_by_selector.items():
        if isinstance(tests, UnknownTestError):
            continue
        framework = detect_framework(selector, config.suite)
        # The cases of a function were hunted in one process, and a case may depend on a preceding case.
        runs_together = framework.capabilities.runs_cases_together
        for test in (
            [selector] if isinstance(tests, Exception) or (runs_together and len(tests) > 1) else tests
        ):
            index = registry.add_row(
                environment, environment.leg, test, collection.neighbors or config.neighbors
            )
            rows_by_test.setdefault(selector, []).append(writer.summary.rows[index])
            if isinstance(tests, Exception):
                record_not_run(writer, index, config.sampling.attempt_count, str(tests))
                continue
            states.append(
                state := registry.create_row_state(index, environment, test, framework, collection.neighbors)
            )
            state.min_start_count = max(state.min_start_count, start_count)
    coordinator = RunCoordinator(config.sampling, session.listener.log_progress, session.report_progress)
    coordinator.measure_rows(states)
    coordinator.finish_rows()
    return rows_by_test, {state.summary: state.skipped_parts for state in states}


def _rebuild_cmake_directories(config: RunConfig, log_progress: Callable[[str], None]) -> None:
    """Run `cmake --build` in the build directories of `config.tests`, which preparing the host does not rebuild."""
    test_ids = map(parse_test_id, config.tests)
    paths = [config.suite.local_directory / test_id.target for test_id in test_ids if test_id.name]
    cache_paths = {parent / "CMakeCache.txt" for path in paths for parent in (path, *path.parents)}
    for cache_path in (path for path in cache_paths if path.is_file()):
        directory = cache_path.parent
        log_progress(f"host: cmake --build {directory}")
        # A copied build directory would compile the sources of the original project.
        expected_entry = f"CMAKE_CACHEFILE_DIR:INTERNAL={directory.resolve().as_posix()}\n"
        if expected_entry not in cache_path.read_text(errors="replace"):
            raise UnavailableError(
                f"{directory} was configured at another path; delete the directory and run cmake again"
            )
        completed_process = subprocess.run(
            ["cmake", "--build", directory], capture_output=True, text=True, errors="replace"
        )
        if completed_process.returncode != 0:
            raise UnavailableError(
                f"`cmake --build {directory}` failed:\n{(completed_process.stdout + completed_process.stderr)[-1500:]}"
            )
