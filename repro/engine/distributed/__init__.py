"""Runs batches on the workers of a Dask scheduler, which this package calls nodes. See docs/many-machines.md."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial

from repro.backends.base import BackendSpec
from repro.engine.environment import RunEnvironment
from repro.errors import UnavailableError, UsageError
from repro.model.config import RunConfig


@contextlib.contextmanager
def connect_cluster(config: RunConfig) -> Iterator[Callable[[BackendSpec], RunEnvironment]]:
    """Connect to `config.scheduler_address`, and yield a function that creates environments on its nodes."""
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--scheduler needs Dask: install ci-repro with its `dask` extra") from None
    from repro.engine.distributed.cluster import Cluster
    from repro.engine.distributed.environment import DaskEnvironment

    address = config.scheduler_address
    try:
        # Certificates and timeouts come from Dask's own configuration.
        client = Client(address, set_as_default=False, direct_to_workers=False)
    except OSError as error:
        raise UnavailableError(
            f"cannot reach the scheduler at {address}: {error}. Check the address and Dask's TLS settings"
        ) from error
    except (ValueError, TypeError, RuntimeError) as error:
        raise UsageError(f"cannot use --scheduler {address}: {error}") from error
    with contextlib.closing(client):
        yield partial(DaskEnvironment, cluster=Cluster(client, config))
