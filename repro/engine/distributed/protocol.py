"""The data that the client and the nodes exchange."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from repro.engine.batch import WorkItemSpec
from repro.engine.events import Event, RowProfile
from repro.model.backend_info import BackendInfo
from repro.model.config import Leg, SuiteConfig


@dataclass(frozen=True)
class NodeInfo:
    """A node's platform, its Dask thread count, and its version of repro."""

    system: str
    arch: str
    thread_count: int
    version: str


@dataclass(frozen=True)
class NodeEnvironmentSpec:
    """What a node needs to build the environment of one leg."""

    # Identifies the environment on every node.
    key: str
    leg: Leg
    # Its paths are those of the client.
    suite: SuiteConfig
    tests: tuple[str, ...]
    framework_names: tuple[str, ...]
    attempt_timeout: float | None


class NodeEnvironmentInfo(NamedTuple):
    """The properties of an environment that a node has prepared."""

    backend_info: BackendInfo
    fingerprint: dict[str, Any]
    pins_hash_seed: bool


@dataclass(frozen=True)
class NodeWorkItem:
    """One row's part of a batch, with the row's profile at the start of the batch."""

    spec: WorkItemSpec
    attempt_count: int
    profile: RowProfile
    case_index: tuple[int, int] | None


@dataclass(frozen=True)
class BatchResult:
    """The end of a batch on a node."""

    # The events that the client has not acknowledged, by their index in the batch.
    events: dict[int, Event]
    # Why the remaining attempts were not run.
    error: Exception | None
