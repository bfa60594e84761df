"""The description of a prepared backend, which frameworks and the engine read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BackendInfo:
    """Paths and properties of a prepared backend. Paths are valid inside the backend."""

    working_directory: str
    python: str
    worker_script: str
    is_windows: bool = False
    # The interpreter for tests, if different from `python`.
    test_python: str | None = None
    # Fingerprint entries that the worker cannot detect, such as the image id.
    fingerprint_entries: tuple[tuple[str, str], ...] = ()
    notes: tuple[str, ...] = ()
    # The conditions that the backend applies. The worker applies the rest, with `faketime_library` and `variables`.
    applied_conditions: tuple[str, ...] = ()
    faketime_library: str | None = None
    variables: tuple[tuple[str, str], ...] = ()
    # The number of CPUs for attempts, if they are not those of repro's own process.
    cpu_count: int | None = None
    # Whether the user chose the Python environment, with --python or by activation.
    is_user_environment: bool = False
    # Where the packages of the tests' Python came from, or None if the tests use no Python.
    package_sources: str | None = None
