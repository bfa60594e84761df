"""Detects failures that are caused by an incomplete environment that repro built, and not by the test.

A failure is an environment error only if it has a diagnosis, and all control attempts, which are fresh
processes without the row's conditions and neighbors, fail with a diagnosis too.
"""

import contextlib
import functools
import threading
import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

from repro.analysis.classification import classify_attempt
from repro.engine import messages
from repro.errors import UnavailableError
from repro.frameworks.base import Framework, FrameworkContext, has_automatic_environment
from repro.model.conditions import Conditions, get_environment_conditions
from repro.model.config import NO_NEIGHBORS, Neighbors
from repro.model.process import ProcessResult, ProcessSpec, ReportedResult, Timeout
from repro.model.records import Outcome
from repro.project.command_line import is_python_command

if TYPE_CHECKING:
    from repro.backends.provision.environment_diagnosis import Diagnosis, EnvironmentDiagnoser

_MAX_CONTROL_ATTEMPTS = 10
# Slow control attempts stop after this duration, provided that the minimum count is reached.
_MAX_CONTROL_SECONDS, _MIN_CONTROL_ATTEMPTS = 30, 3


class CheckableEnvironment(FrameworkContext, Protocol):
    """The part of `LocalEnvironment` that the check uses."""

    fingerprint: dict[str, Any]

    def create_variant(self, conditions: Conditions) -> "CheckableEnvironment": ...

    def prepare_environment(self) -> None: ...

    def run_attempt(
        self, test: str, neighbors: Neighbors, spec: ProcessSpec, timeout: Timeout
    ) -> ProcessResult: ...

    def close(self) -> None: ...


class EnvironmentChecker:
    """Diagnoses the failures in one environment, and caches the results of its control attempts."""

    def __init__(self, environment: CheckableEnvironment) -> None:
        self._environment = environment
        self._lock = threading.Lock()
        # Maps a test id to whether every control attempt of that test had a diagnosis.
        self._control_results: dict[str, bool] = {}
        self._confirmed_causes: set[str] = set()

    @functools.cached_property
    def _diagnoser(self) -> "EnvironmentDiagnoser":
        from repro.backends.provision.environment_diagnosis import EnvironmentDiagnoser

        environment = self._environment
        return EnvironmentDiagnoser(
            environment.suite,
            environment.fingerprint,
            environment.working_directory,
            environment.is_host,
            "python" in environment.conditions,
        )

    def may_be_environment_error(self, test: str, process: ProcessResult, outcome: Outcome) -> bool:
        """Return whether an attempt of `test` with this `outcome` needs a diagnosis."""
        return (
            outcome in (Outcome.FAILED, Outcome.CRASHED)
            and process.timeout_seconds is None
            and self._control_results.get(test, True)
            and has_automatic_environment(self._environment)
        )

    def _diagnose_failure(
        self, spec: ProcessSpec, process: ProcessResult, report: ReportedResult
    ) -> "Diagnosis | None":
        is_python_test = spec.uses_fork_server or is_python_command(self._environment.suite)
        return self._diagnoser.diagnose_failure(report, process, is_python_test)

    def find_environment_error(
        self,
        framework: Framework,
        test: str,
        spec: ProcessSpec,
        process: ProcessResult,
        report: ReportedResult,
        timeout: Timeout,
    ) -> str | None:
        """Return the cause and remedy if the environment caused the failure of `test`. May run control attempts."""
        diagnosis = self._diagnose_failure(spec, process, report)
        if diagnosis is None:
            return None
        with self._lock:
            if diagnosis.cause not in self._confirmed_causes:
                if test not in self._control_results:
                    self._control_results[test] = self._run_control_attempts(framework, test, timeout)
                if not self._control_results[test]:
                    return None
                if diagnosis.is_specific:
                    self._confirmed_causes.add(diagnosis.cause)
        return messages.format_environment_error(diagnosis.cause, diagnosis.remedy)

    def _run_control_attempts(self, framework: Framework, test: str, timeout: Timeout) -> bool:
        """Return whether every control attempt fails with a diagnosis."""
        conditions = get_environment_conditions(self._environment.conditions)
        if conditions != self._environment.conditions:
            with contextlib.closing(self._environment.create_variant(conditions)) as variant_environment:
                try:
                    variant_environment.prepare_environment()
                except UnavailableError:
                    # The project does not install without the `python` condition, which confirms the diagnosis.
                    return True
                return EnvironmentChecker(variant_environment)._run_control_attempts(framework, test, timeout)
        spec = framework.build_process_spec(test, self._environment, NO_NEIGHBORS)
        fresh_spec = spec if spec.uses_fork_server else replace(spec, launch_mode=None)
        deadline = time.monotonic() + _MAX_CONTROL_SECONDS
        for attempt_count in range(1, _MAX_CONTROL_ATTEMPTS + 1):
            process = self._environment.run_attempt(test, NO_NEIGHBORS, fresh_spec, timeout)
            report = framework.parse_result(test, spec, process)
            needs_diagnosis = self.may_be_environment_error(
                test, process, classify_attempt(process, report).outcome
            )
            if not needs_diagnosis or self._diagnose_failure(spec, process, report) is None:
                return False
            if attempt_count >= _MIN_CONTROL_ATTEMPTS and time.monotonic() > deadline:
                break
        return True
