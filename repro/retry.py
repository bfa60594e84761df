"""Retries for repro's infrastructure. A test's failure is a result, and is never retried."""

from collections.abc import Callable
from typing import TypeVar

from repro.errors import InfrastructureError

MAX_TRIES = 3
Result = TypeVar("Result")


def call_with_retries(
    action: Callable[[], Result], is_canceled: Callable[[], bool] = lambda: False
) -> Result:
    """Return the result of `action`. After an InfrastructureError, retry in 0.5 s and 1 s unless canceled."""
    try:
        return action()
    except InfrastructureError as error:
        pending_errors = [error]
    # Imported only after a failure: tenacity imports asyncio, which would lengthen repro's start-up by a sixth.
    import tenacity

    def call_action() -> Result:
        if pending_errors:
            raise pending_errors.pop()
        return action()

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(
            lambda error: isinstance(error, InfrastructureError) and not is_canceled()
        ),
        stop=tenacity.stop_after_attempt(MAX_TRIES),
        wait=tenacity.wait_exponential(multiplier=0.5),
        reraise=True,
    )(call_action)
