"""Caches the results of the processes that collect an environment's tests."""

from collections import defaultdict

from repro.frameworks.base import CollectedTests
from repro.model.process import ProcessResult, ProcessSpec
from repro.model.test_ids import parse_test_id


class CollectionCache:
    """The results of `run_process` and `load_tests` by spec, and the index of each parametrized case."""

    def __init__(self) -> None:
        self.process_results: dict[ProcessSpec, ProcessResult] = {}
        self.collections: dict[ProcessSpec, CollectedTests | ProcessResult] = {}
        # For each collected case of a parametrized test: its index, and the number of cases.
        self.case_indexes: dict[str, tuple[int, int]] = {}

    def add_collection(self, spec: ProcessSpec, collection: CollectedTests | ProcessResult) -> None:
        """Store the result of loading `spec`, and index the parametrized cases in `collection`."""
        self.collections[spec] = collection
        cases_by_function = defaultdict[str, list[str]](list)
        for test in collection.tests if isinstance(collection, CollectedTests) else ():
            if (test_id := parse_test_id(test)).is_case:
                cases_by_function[test_id.function_id].append(test)
        for cases in cases_by_function.values():
            self.case_indexes |= {test: (index, len(cases)) for index, test in enumerate(cases)}
