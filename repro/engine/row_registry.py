"""Creates the row records of a run, and the row states that measure them."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from repro.engine import messages
from repro.engine.collection import CollectionResult, merge_collections
from repro.engine.environment import RunEnvironment
from repro.engine.events import RowProfile
from repro.engine.row_state import RowState, record_not_run
from repro.engine.timeouts import AdaptiveTimeout
from repro.errors import UnknownTestError, UsageError
from repro.frameworks import detect_framework
from repro.frameworks.base import Framework
from repro.model.ci_runners import detect_system
from repro.model.conditions import HASH_SEED, SEED
from repro.model.config import WHOLE_SUITE, Leg, Neighbors, RunConfig
from repro.model.platform import HOST
from repro.model.process import ProcessSpec
from repro.model.records import Fingerprint, Note, Outcome, Row, RowEnvironmentRecord
from repro.project.test_paths import rebase_test_id
from repro.store.run_writer import RunWriter

_detect_system = functools.cache(detect_system)


def _get_environment_fields(environment: RunEnvironment | None) -> dict[str, Any]:
    """Return the row fields from the fingerprint of `environment`, or {} if the fingerprint is not available yet."""
    if environment is None or not (fingerprint := environment.fingerprint):
        return {}
    system = (_detect_system(fingerprint["os"]) or "linux") if environment.leg.platform == HOST else None
    return {"arch": fingerprint["arch"], "execution": fingerprint["execution"], "system": system}


class RowRegistry:
    """Adds rows to a run, with the fingerprint of each environment recorded once."""

    def __init__(self, config: RunConfig, writer: RunWriter) -> None:
        self._config, self._writer, self._summary = config, writer, writer.summary
        self._fingerprint_indexes: dict[RunEnvironment, int] = {}
        self._local_directory = config.suite.local_directory
        # The tests of one file share their rebased path and their process spec.
        self._rebase_target = functools.cache(rebase_test_id)
        self._process_specs: dict[ProcessSpec, ProcessSpec] = {}
        self._initial_timeout = AdaptiveTimeout(config.sampling.timeout)

    def add_row(
        self, environment: RunEnvironment | None, leg: Leg, test: str, neighbors: Neighbors, **fields: Any
    ) -> int:
        """Record a row with the additional `fields`, and return the row index.

        `environment` is None while the environment is being prepared. `leg` may differ from the environment's leg by a seed.
        """
        config = self._config
        rebased_neighbors = self._rebase_neighbors(neighbors, config.base_directory)
        default_fields: dict[str, Any] = {
            "test": self._rebase_test(test, config.base_directory),
            "platform": str(leg.platform),
            "conditions": dict(leg.conditions),
            "arch": leg.platform.arch,
            "execution": None,
            "planned_count": config.sampling.attempt_count,
            "command": self._build_command(leg, test, neighbors),
            "fingerprint_index": self._record_fingerprint(environment) if environment else None,
            "preceding_tests": list(rebased_neighbors.preceding_tests),
            "concurrent_tests": list(rebased_neighbors.concurrent_tests),
            "collected_paths": list(rebased_neighbors.collected_paths),
        }
        self._writer.add_record(Row(**default_fields | _get_environment_fields(environment) | fields))
        return len(self._summary.rows) - 1

    def _record_fingerprint(self, environment: RunEnvironment) -> int | None:
        if environment.fingerprint and environment not in self._fingerprint_indexes:
            self._fingerprint_indexes[environment] = len(self._summary.fingerprints)
            self._writer.add_record(Fingerprint(environment.fingerprint))
        return self._fingerprint_indexes.get(environment)

    def get_recorded_id(self, test: str) -> str:
        """Return the stored form of `test`: relative to the base directory, and masked."""
        return str(self._writer.masker.mask_identifiers(self._rebase_test(test, self._config.base_directory)))

    def assign_environment(self, index: int, environment: RunEnvironment) -> None:
        """Complete a row that was added before `environment` was ready, or validate a row of a resumed run."""
        row, fields = self._summary.rows[index].row, _get_environment_fields(environment)
        current_fields = {"platform": str(environment.leg.platform), **(fields if row.execution else {})}
        if not current_fields.items() <= vars(row).items():
            raise UsageError(messages.format_resume_mismatch(index, row, replace(row, **current_fields)))
        if fields and row.execution is None:
            fingerprint_index = self._record_fingerprint(environment)
            self._writer.add_record(
                RowEnvironmentRecord(index, fingerprint_index=fingerprint_index, **fields)
            )

    def _build_command(self, leg: Leg, test: str, neighbors: Neighbors) -> list[str]:
        config = self._config
        selectors = [] if test == config.suite.command else [self._rebase_test(test, config.cwd)]
        neighbors = self._rebase_neighbors(neighbors, config.cwd)
        options = {
            "-p": [str(leg.platform)],
            "-c": [f"{name}={value}" for name, value in leg.conditions.items()],
            "--before": neighbors.preceding_tests,
            "--beside": neighbors.concurrent_tests,
            "--collect": neighbors.collected_paths,
        }
        arguments = [
            item for option, values in options.items() for value in values for item in (option, value)
        ]
        return ["repro", "run", *selectors, *config.shared_arguments, *arguments]

    def _rebase_test(self, test: str, directory: Path) -> str:
        if self._config.suite.command or directory == self._local_directory:
            return test
        target, separator, name = test.partition("::")
        return self._rebase_target(target, self._local_directory, directory) + separator + name

    def _rebase_neighbors(self, neighbors: Neighbors, directory: Path) -> Neighbors:
        if not neighbors:
            return neighbors
        groups = (neighbors.preceding_tests, neighbors.concurrent_tests, neighbors.collected_paths)
        return Neighbors(*(tuple(self._rebase_test(test, directory) for test in tests) for tests in groups))

    def create_row_state(
        self, index: int, environment: RunEnvironment, test: str, framework: Framework, neighbors: Neighbors
    ) -> RowState:
        """Return the state for measuring row `index`, and add the environment's notes to the row."""
        if neighbors.collected_paths and not framework.capabilities.supports_preloading:
            raise UsageError(
                f"--collect is for pytest tests, but {test} is a {framework.name} test; remove --collect"
            )
        summary = self._summary.rows[index]
        spec = framework.build_process_spec(test, environment, neighbors)
        spec = self._process_specs.setdefault(spec, spec)
        seed = int(summary.row.conditions[SEED]) if SEED in summary.row.conditions else None
        profile = RowProfile(
            self._initial_timeout,
            may_fork=not summary.counts_only_full_exits,
            has_passed=summary.counts.outcome_counts[Outcome.PASSED] > 0,
        )
        state = RowState(
            index, summary, self._writer, test, framework, environment, spec, neighbors, seed, profile
        )
        for text in environment.backend_info.notes:
            state.add_note(text)
        if spec.uses_fork_server and environment.pins_hash_seed and HASH_SEED not in environment.conditions:
            state.add_note(messages.HASH_SEED_PINNED)
        return state


class RowTable:
    """Maintains one row for each test in each of `environments`, as the environments become ready."""

    def __init__(self, config: RunConfig, writer: RunWriter, environments: Sequence[RunEnvironment]) -> None:
        self._config, self._writer, self._environments = config, writer, environments
        self._registry = RowRegistry(config, writer)
        self._collections: dict[RunEnvironment, CollectionResult] = {}
        self._started_rows: set[int] = set()
        self._frameworks = {selector: detect_framework(selector, config.suite) for selector in config.tests}
        # The row indexes of each test, in the order of `environments`. A resumed run has existing rows.
        self._indexes_by_test: dict[str, list[int]] = {}
        for index, summary in enumerate(writer.summary.rows):
            self._indexes_by_test.setdefault(summary.row.test, []).append(index)

    @property
    def has_pending_environments(self) -> bool:
        """Whether some environment is still being prepared."""
        return len(self._collections) < len(self._environments)

    def add_collections(self, collections: list[CollectionResult]) -> list[RowState]:
        """Add the missing rows, ordered by test, and return the states of the rows that can now run.

        The states are ordered by environment, so that the tests of one file are adjacent.
        """
        self._collections |= {collection.environment: collection for collection in collections}
        states: dict[RunEnvironment, list[RowState]] = {environment: [] for environment in self._environments}
        for test, selector in merge_collections(self._config, list(self._collections.values())).items():
            indexes = self._indexes_by_test.setdefault(self._registry.get_recorded_id(test), [])
            for environment_index, environment in enumerate(self._environments):
                collection = self._collections.get(environment)
                if environment_index == len(indexes):
                    neighbors = (collection and collection.neighbors) or self._config.neighbors
                    ready_environment, is_named = environment if collection else None, selector != WHOLE_SUITE
                    indexes.append(
                        self._registry.add_row(
                            ready_environment, environment.leg, test, neighbors, is_named=is_named
                        )
                    )
                if collection and indexes[environment_index] not in self._started_rows:
                    self._started_rows.add(indexes[environment_index])
                    if state := self._start_row(indexes[environment_index], collection, test, selector):
                        states[environment].append(state)
        return [state for environment_states in states.values() for state in environment_states]

    def _start_row(
        self, index: int, collection: CollectionResult, test: str, selector: str
    ) -> RowState | None:
        environment, error = collection.environment, collection.tests_by_selector[selector]
        self._registry.assign_environment(index, environment)
        if not isinstance(error, Exception):
            framework = self._frameworks[selector]
            return self._registry.create_row_state(index, environment, test, framework, collection.neighbors)
        remaining_count = (
            self._config.sampling.attempt_count - self._writer.summary.rows[index].counts.total_count
        )
        record_not_run(self._writer, index, remaining_count, str(error))
        exists_elsewhere = any(
            other_collection.has_tests(selector) for other_collection in self._collections.values()
        )
        if isinstance(error, UsageError) and not (isinstance(error, UnknownTestError) and exists_elsewhere):
            self._writer.add_record(Note(messages.INVALID_ROW_INPUT, index, is_error=True))
        return None
