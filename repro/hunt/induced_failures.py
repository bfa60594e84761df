"""Recognizes induced failures, which a trial's conditions or neighbors would cause in any test."""

import re

from repro.analysis.signature import SignatureKind, get_signature_kind
from repro.frameworks.base import Framework
from repro.hunt.trial import Trial
from repro.model import conditions
from repro.model.platform import HOST
from repro.model.records import Attempt, Outcome

# The messages of pytest-timeout and subprocess for a timeout that was sufficient on an idle machine.
_PROJECT_TIMEOUT = re.compile(r"Timeout \(?>|TimeoutExpired")


def _has_artificial_concurrency(trial: Trial, framework: Framework) -> bool:
    """Whether the trial runs tests concurrently although `framework` runs tests serially in CI."""
    return bool(trial.concurrent_tests) and not framework.capabilities.runs_tests_concurrently


def is_timeout_induced(trial: Trial, framework: Framework) -> bool:
    """Return whether a timeout in `trial` is never counted as the test's failure."""
    return conditions.slows_execution(dict(trial.conditions)) or _has_artificial_concurrency(trial, framework)


def is_failure_induced(trial: Trial, framework: Framework, signature: str, failure: Attempt) -> bool:
    """Return whether `failure` is caused by the conditions or neighbors of `trial`, independently of the test."""
    added_conditions, kind = dict(trial.conditions), get_signature_kind(signature)
    is_timeout = failure.outcome is Outcome.TIMED_OUT or bool(_PROJECT_TIMEOUT.search(failure.message))
    is_before_test = framework.capabilities.reports_test_start and not failure.running_tests
    context = conditions.FailureContext(
        signature, failure.message, trial.base_leg.platform == HOST, is_before_test
    )
    return (
        (is_timeout and conditions.slows_execution(added_conditions))
        or (_has_artificial_concurrency(trial, framework) and SignatureKind.NATIVE_CRASH not in kind)
        or (trial.size > 0 and SignatureKind.STARTUP in kind)
        or conditions.is_induced_failure(added_conditions, context)
        # Hypothesis rejects a second call of a test on another instance.
        or (bool(trial.preceding_tests) and "FailedHealthCheck" in signature)
    )
