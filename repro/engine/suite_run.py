"""Runs a suite once, in its own order and in as few processes as possible, and measures the tests that fail."""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from repro.analysis.classification import classify_attempt
from repro.engine import messages
from repro.engine.collection import CollectionResult, collect_tests
from repro.engine.coordinator import measure_in_environments
from repro.engine.local_environment import LocalEnvironment
from repro.engine.session import RunSession
from repro.engine.timeouts import AdaptiveTimeout
from repro.frameworks import detect_framework
from repro.frameworks.base import Framework
from repro.model.config import NO_NEIGHBORS, Neighbors, RunConfig
from repro.model.process import ReportedStatus
from repro.model.records import FAILURE_OUTCOMES, Attempt, Note, Outcome, Row
from repro.retry import call_with_retries
from repro.store.run_writer import RunWriter

# The total length of the test names for one process, within the OS limits on a command line and a variable.
_MAX_NAMES_LENGTH = 100_000 if os.name == "posix" else 20_000
# A .NET filter expression adds about this many characters to each name.
_FILTER_OVERHEAD = 20
_FINAL_STATUSES = (
    ReportedStatus.PASSED,
    ReportedStatus.FAILED,
    ReportedStatus.SKIPPED,
    ReportedStatus.ABSENT,
)


def rerun_suite_failures(session: RunSession) -> None:
    """Run the suite once on each leg, and then measure every test that failed on any of them."""
    config, writer = session.config, session.writer
    environments = [session.create_local_environment(config, leg) for leg in config.legs]
    suite_runs = [SuiteRun(environment, config) for environment in environments]
    collections = collect_tests(replace(config, neighbors=NO_NEIGHBORS), environments)
    for suite_run, collection in zip(suite_runs, collections, strict=True):
        session.listener.log_progress(f"{collection.environment.leg}: running the suite once")
        suite_run.run_tests(collection)
    for suite_run in suite_runs:
        writer.add_record(suite_run.create_note())
    failed_tests = tuple(dict.fromkeys(test for suite_run in suite_runs for test in suite_run.failed_tests))
    if not failed_tests:
        for suite_run in suite_runs:
            suite_run.record_pass(writer)
        return
    measure_in_environments(
        session, replace(config, tests=failed_tests, allows_unknown_tests=True), environments
    )
    rows = writer.summary.rows
    reproduced_tests = {row.row.test for row in rows if row.counts.failure_count}
    if passing_tests := list(
        dict.fromkeys(row.row.test for row in rows if row.row.test not in reproduced_tests)
    ):
        writer.add_record(Note(messages.format_suite_only_failures(passing_tests), is_incomplete=True))


class SuiteRun:
    """One run of the suite in one environment."""

    def __init__(self, environment: LocalEnvironment, config: RunConfig) -> None:
        self._environment, self._config = environment, config
        self.failed_tests: list[str] = []
        self._test_count = 0
        self._skipped_tests: set[str] = set()
        self._has_executed_test = False
        self._error: Exception | None = None

    def run_tests(self, collection: CollectionResult) -> None:
        """Run the collected tests, and add those that fail to `failed_tests`."""
        for selector, tests in collection.tests_by_selector.items():
            if isinstance(tests, Exception):
                self._error = tests
                continue
            framework = detect_framework(selector, self._config.suite)
            self._test_count += len(tests)
            pending_chunks = list(self._split_into_processes(framework, tests))[::-1]
            while pending_chunks:
                pending_chunks += filter(None, self._run_chunk(framework, pending_chunks.pop())[::-1])
        self._environment.stop_fork_servers()

    def create_note(self) -> Note:
        """Return the note that gives this run's failure count, or its error."""
        leg = self._environment.leg
        if self._error is not None:
            return Note(f"{leg}: {self._error}", is_incomplete=True)
        failed_tests = set(self.failed_tests)
        text = messages.format_suite_result(
            leg, len(failed_tests), len(self._skipped_tests - failed_tests), self._test_count
        )
        return Note(text, is_incomplete=not failed_tests and not self._has_executed_test)

    def record_pass(self, writer: RunWriter) -> None:
        """Record one passing row that represents the suite, unless the suite executed no test."""
        if self._error is None and self._has_executed_test:
            leg, fingerprint = self._environment.leg, self._environment.fingerprint
            platform, arch, execution = str(leg.platform), fingerprint["arch"], fingerprint["execution"]
            command = ["repro", "run", "--failed", "-p", platform]
            writer.add_record(Row("the suite", platform, leg.conditions, arch, execution, 1, command))
            writer.add_record(Attempt(len(writer.summary.rows) - 1, Outcome.PASSED, is_serial=True))

    def _split_into_processes(self, framework: Framework, tests: list[str]) -> Iterator[list[str]]:
        spec = framework.build_process_spec(
            tests[0], self._environment, Neighbors(preceding_tests=(tests[0],))
        )
        if not spec.uses_fork_server and not spec.runs_neighbors_in_process:
            yield from ([test] for test in tests)
            return
        max_length = _MAX_NAMES_LENGTH // 5 if self._environment.is_windows else _MAX_NAMES_LENGTH
        # A fork server is given file names and loads any number of files. Other runners run one program.
        for _, group in groupby(
            tests, lambda test: spec.uses_fork_server or framework.parse_test_id(test).target
        ):
            chunk, names, length = list[str](), set[str](), 0
            for test in group:
                name = framework.parse_test_id(test).target if spec.uses_fork_server else test
                length += 0 if name in names else len(name) + _FILTER_OVERHEAD
                if length > max_length:
                    yield chunk
                    chunk, names, length = [], set(), 0
                chunk.append(test)
                names.add(name)
            yield chunk

    def _run_chunk(self, framework: Framework, tests: list[str]) -> list[list[str]]:
        """Run `tests` in one process. If the process exits early, return the chunks that must run again."""
        *earlier_tests, last_test = tests
        neighbors = Neighbors(preceding_tests=tuple(earlier_tests))
        spec = framework.build_process_spec(last_test, self._environment, neighbors)
        timeout = AdaptiveTimeout(self._config.sampling.timeout).current_timeout
        process = call_with_retries(
            lambda: self._environment.run_attempt(last_test, neighbors, spec, timeout)
        )
        report = framework.parse_result(last_test, spec, process)
        outcome = classify_attempt(process, report).outcome
        has_failed = outcome in FAILURE_OUTCOMES
        # pytest runs no neighbor of a test that failed to load.
        has_started = not spec.uses_fork_server or "started" in process.events
        # Any of the tests may have caused a crash at process exit.
        has_unattributed_failure = has_failed and report.status is not ReportedStatus.FAILED
        self.failed_tests += framework.match_reported_tests(earlier_tests, report.failed_neighbors)
        if not earlier_tests or (
            has_started and report.status in _FINAL_STATUSES and not has_unattributed_failure
        ):
            if has_failed:
                self.failed_tests.append(last_test)
            elif outcome is Outcome.PASSED:
                self._has_executed_test = True
            else:
                self._skipped_tests.add(last_test)
            if event := process.events.get("neighbors"):
                self._has_executed_test |= bool(event["executed_tests"])
                self._skipped_tests.update(set(earlier_tests).difference(event["executed_tests"]))
            elif not self._has_executed_test and not self.failed_tests:
                # Only pytest reports which neighbors it executed, so other runners must show one passing target.
                return _split_in_half(earlier_tests)
            return []
        if running_tests := framework.match_reported_tests(tests, report.running_tests):
            self.failed_tests += running_tests
            index = tests.index(running_tests[0])
            return [tests[:index], [test for test in tests[index:] if test not in running_tests]]
        return _split_in_half(tests)


def _split_in_half(tests: list[str]) -> list[list[str]]:
    return [tests[: len(tests) // 2], tests[len(tests) // 2 :]]
