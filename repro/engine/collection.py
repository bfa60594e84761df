"""Prepares environments concurrently, and collects in each one the tests that the selectors match."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from repro.engine.environment import RunEnvironment
from repro.engine.threads import TaskGroup
from repro.errors import InfrastructureError, UnavailableError, UsageError
from repro.frameworks import detect_framework
from repro.model.config import NO_NEIGHBORS, Neighbors, RunConfig
from repro.project.git import describe_revision

# Cached environments become ready within this interval, and are then measured together.
_READY_WINDOW_SECONDS = 10


@dataclass(eq=False)
class CollectionResult:
    """The tests that one environment has for each selector, or the error that prevented their collection."""

    environment: RunEnvironment
    tests_by_selector: dict[str, list[str] | Exception] = field(default_factory=dict)
    neighbors: Neighbors = NO_NEIGHBORS
    # The collecting thread sets `end_time` last, and does not use the result afterward.
    end_time: float = math.inf

    def has_tests(self, selector: str) -> bool:
        """Return whether `selector` matched tests in this environment."""
        return isinstance(self.tests_by_selector.get(selector), list)


def collect_tests(config: RunConfig, environments: Sequence[RunEnvironment]) -> list[CollectionResult]:
    """Prepare all `environments`, and return a CollectionResult for each environment."""
    return next(iterate_ready_collections(config, environments, wait_for_all=True))


def iterate_ready_collections(
    config: RunConfig,
    environments: Sequence[RunEnvironment],
    wait_for_all: bool,
    on_tick: Callable[[], None] = lambda: None,
) -> Iterator[list[CollectionResult]]:
    """Yield lists of collections as `environments` become ready, or a single list if `wait_for_all` is true."""
    window_seconds = math.inf if wait_for_all else _READY_WINDOW_SECONDS
    collections = [CollectionResult(environment) for environment in environments]
    pending_collections, revision = list(collections), dict[str, object]()
    keeps_fork_server = len(environments) == 1
    tasks = TaskGroup(
        [
            lambda: revision.update(describe_revision(config.suite.root)),
            *(partial(_fill_collection, collection, config, keeps_fork_server) for collection in collections),
        ]
    )

    def is_ready() -> bool:
        on_tick()
        ready_collections = [
            collection
            for collection in pending_collections
            if collection.end_time < time.monotonic() - window_seconds
        ]
        return bool(revision) and not _find_unmatched_selectors(config, ready_collections)

    while pending_collections:
        tasks.wait_until(is_ready)
        finished_collections = [
            collection for collection in pending_collections if collection.end_time < math.inf
        ]
        pending_collections = [
            collection for collection in pending_collections if collection not in finished_collections
        ]
        for collection in finished_collections:
            if collection.environment.fingerprint:
                collection.environment.fingerprint.update(revision)
        if len(finished_collections) == len(collections):
            _validate_selectors(config, collections)
        yield finished_collections


def _find_unmatched_selectors(config: RunConfig, collections: list[CollectionResult]) -> list[str]:
    return [
        selector
        for selector in config.tests
        if not any(collection.has_tests(selector) for collection in collections)
    ]


def _validate_selectors(config: RunConfig, collections: list[CollectionResult]) -> None:
    """Raise the UsageError of a selector that matches no test in any available environment."""
    selectors = _find_unmatched_selectors(config, collections)
    if not config.allows_unknown_tests or len(selectors) == len(config.tests):
        for selector in selectors:
            for collection in collections:
                if isinstance(error := collection.tests_by_selector[selector], UsageError):
                    raise error


def _fill_collection(collection: CollectionResult, config: RunConfig, keeps_fork_server: bool) -> None:
    environment, neighbors = collection.environment, config.neighbors

    def resolve_selector(selector: str, target_selector: str) -> list[str]:
        return detect_framework(target_selector, config.suite).collect_tests(selector, environment)

    try:
        environment.prepare_environment()
        preceding_tests, concurrent_tests = (
            tuple(test for selector in selectors for test in resolve_selector(selector, config.tests[0]))
            for selectors in (neighbors.preceding_tests, neighbors.concurrent_tests)
        )
        collection.neighbors = Neighbors(preceding_tests, concurrent_tests, neighbors.collected_paths)
        for selector in config.tests:
            try:
                collection.tests_by_selector[selector] = resolve_selector(selector, selector)
            except UsageError as error:
                collection.tests_by_selector[selector] = error
        environment.update_fingerprint()
        if not keeps_fork_server:
            environment.stop_fork_servers()
    except (InfrastructureError, UnavailableError) as error:
        collection.tests_by_selector = dict.fromkeys(config.tests, error)
    collection.end_time = time.monotonic()


def merge_collections(config: RunConfig, collections: Sequence[CollectionResult]) -> dict[str, str]:
    """Return a mapping from each test in `collections` to its matching selector."""
    selectors_by_test: dict[str, str] = {}
    for selector in config.tests:
        results = (collection.tests_by_selector[selector] for collection in collections)
        # An environment in which the module failed to import returns the selector itself.
        test_lists = [tests for tests in results if isinstance(tests, list) and tests != [selector]]
        for tests in test_lists or [[selector]]:
            for test in tests:
                selectors_by_test.setdefault(test, selector)
    return selectors_by_test
