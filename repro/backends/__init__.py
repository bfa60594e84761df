"""The registry of backends, which start workers. To add one, subclass `base.Backend` and call `register_backend`."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

from repro.backends.base import Backend, BackendCapabilities, BackendSpec
from repro.errors import UnavailableError
from repro.model.ci_runners import get_github_runner
from repro.model.host import runs_on_host
from repro.model.platform import Platform


@dataclass(frozen=True)
class BackendEntry:
    """A backend's class, and the properties that are needed before the class is imported."""

    # The class, or its "module:Class" path, which is imported on first use.
    implementation: type[Backend] | str
    supports_platform: Callable[[Platform], bool]
    capabilities: BackendCapabilities

    def load_class(self) -> type[Backend]:
        """Return the backend's class, importing its module if necessary."""
        implementation = self.implementation
        return pkgutil.resolve_name(implementation) if isinstance(implementation, str) else implementation


# A platform uses the first entry that supports the platform.
_entries = [
    BackendEntry("repro.backends.host:HostBackend", runs_on_host, BackendCapabilities(runs_in_checkout=True)),
    BackendEntry(
        "repro.backends.docker.backend:DockerBackend",
        lambda platform: platform.is_linux or platform == Platform("windows", "amd64"),
        BackendCapabilities(has_slow_startup=True),
    ),
]


def register_backend(entry: BackendEntry) -> None:
    """Register `entry` with the highest precedence. Must be called before any command runs."""
    _entries.insert(0, entry)


def load_backend_classes() -> list[type[Backend]]:
    """Return the class of every registered backend."""
    return [entry.load_class() for entry in _entries]


def _find_entry(platform: Platform) -> BackendEntry | None:
    return next((entry for entry in _entries if entry.supports_platform(platform)), None)


def get_backend_capabilities(platform: Platform) -> BackendCapabilities:
    """Return the capabilities of the backend for `platform`, or the defaults if no backend supports it."""
    entry = _find_entry(platform)
    return entry.capabilities if entry else BackendCapabilities()


def create_backend(spec: BackendSpec) -> Backend:
    """Return an unprepared backend for the platform of `spec`, or raise UnavailableError."""
    platform = spec.leg.platform
    if entry := _find_entry(platform):
        return entry.load_class()(spec)
    raise UnavailableError(
        f"{platform} cannot run on this machine: run the same command on a {platform} machine, "
        f"or on a CI runner such as GitHub's {get_github_runner(platform)}"
    )


def clean_backends(daemon: str | None) -> dict[str, int]:
    """Remove every backend's unused resources, and return the number removed by resource type."""
    return {
        resource_type: count
        for backend in load_backend_classes()
        for resource_type, count in backend.remove_unused_resources(daemon).items()
    }
