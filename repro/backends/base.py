"""The interface that a backend implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from repro.model.backend_info import BackendInfo
from repro.model.build import BuildRequirements, Toolchain
from repro.model.config import Leg, SuiteConfig


@dataclass(frozen=True)
class BackendSpec:
    """The leg and tests that a backend is prepared for."""

    leg: Leg
    suite: SuiteConfig
    # The selectors from the command line, and their frameworks.
    tests: tuple[str, ...]
    frameworks: tuple[BuildRequirements, ...]
    # Reports slow or unexpected steps to the user.
    log_progress: Callable[[str], None]
    # Variables of this process that host attempts must not inherit.
    unset_variables: frozenset[str] = frozenset()
    # The directory from which repro was invoked. Its .venv is a candidate for host rows.
    invocation_directory: Path | None = None

    @property
    def toolchains(self) -> set[Toolchain]:
        """The toolchains that any of the frameworks needs."""
        return {toolchain for framework in self.frameworks for toolchain in framework.toolchains}


@dataclass(frozen=True)
class BackendCapabilities:
    """The properties of a backend that affect scheduling and hunting."""

    # Attempts run in the user's checkout and inherit this process's environment.
    runs_in_checkout: bool = False
    # Each new set of conditions costs much more than a process start.
    has_slow_startup: bool = False


@dataclass(frozen=True)
class Diagnostic:
    """The result of one check of `repro doctor`."""

    component: str
    is_ready: bool
    detail: str
    # Shell commands that fix the problem, to be run as root.
    fix_commands: tuple[str, ...] = ()


class Transport(Protocol):
    """The byte streams to and from one worker."""

    def send_bytes(self, data: bytes) -> None:
        """Write all of `data`. Raise InfrastructureError if the worker has exited."""

    def receive_bytes(self) -> bytes:
        """Block until the worker writes, and return its bytes. Raise InfrastructureError on EOF."""

    def disconnect(self) -> None:
        """Make the worker exit, with its child processes. Thread-safe and idempotent."""

    def close(self) -> None:
        """Disconnect, and wait for the worker to exit."""


class Backend(ABC):
    """Prepares the environment of one leg, and starts workers in that environment."""

    def __init__(self, spec: BackendSpec) -> None:
        self._spec = spec

    @classmethod
    def run_diagnostics(cls) -> list[Diagnostic]:
        """Return diagnostics for the platforms that this backend supports, without modifying the system."""
        return []

    @classmethod
    def remove_unused_resources(cls, daemon: str | None) -> dict[str, int]:
        """Remove unused resources, on `daemon` if applicable, and return the removed count by resource type."""
        return {}

    @abstractmethod
    def prepare_environment(self) -> BackendInfo:
        """Build the environment. Raise UnavailableError, or InfrastructureError if a retry may succeed."""

    @abstractmethod
    def start_worker(self, name: str) -> Transport:
        """Start a worker with the unique `name`, and return its transport."""

    @abstractmethod
    def open_shell(self, variables: Mapping[str, str]) -> int:
        """Run an interactive shell in the attempts' environment, and return its exit code."""

    @abstractmethod
    def close(self) -> None:
        """Stop all builds and workers. Safe to call while another thread is in `prepare_environment`."""
