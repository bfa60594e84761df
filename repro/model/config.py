"""The configuration of a run, after the command's options and the matrix have been merged."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from repro.model.conditions import Conditions, format_leg_label
from repro.model.platform import Platform

# The test id that selects every test of the project.
WHOLE_SUITE = "*"


def split_arguments(text: str) -> list[str]:
    """Return the arguments in `text`, split as a POSIX shell splits them."""
    # On Windows a backslash is a path separator, not an escape character.
    return shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)


class Isolation(StrEnum):
    """How attempts are isolated from each other: the values of --isolation."""

    AUTO = "auto"
    FRESH = "fresh"
    FORK = "fork"


@dataclass(frozen=True)
class SuiteConfig:
    """How a project's tests are built and run. The fields are documented in docs/matrix.md."""

    # The project root, which is copied into containers.
    root: Path
    # The working directory of attempts and the base of test ids, relative to `root`.
    working_directory: str = "."
    framework: str | None = None
    command: str | None = None
    runner_args: tuple[str, ...] = ()
    # The test programs, assemblies or build directories in which an id without a path is looked up.
    programs: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    pass_env: tuple[str, ...] = ()
    image: str | None = None
    dockerfile: Path | None = None
    recipe: str | None = None
    system_packages: tuple[str, ...] = ()
    requirements: tuple[str, ...] | None = None
    extra_requirements: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()
    setup_files: tuple[str, ...] = ()
    build: tuple[str, ...] | None = None
    build_options: tuple[str, ...] = ()
    # Set for a hunt, whose environments must also be able to run the other tests in each test's directory.
    runs_sibling_tests: bool = False
    # The interpreter for host rows.
    python: str | None = None
    # Whether core dumps are stored in the run directory after their stacks have been read.
    keeps_dumps: bool = False

    def get_passed_variables(self) -> dict[str, str]:
        """Return the variables in `pass_env` that are set, with their values."""
        return {name: os.environ[name] for name in self.pass_env if name in os.environ}

    @property
    def local_directory(self) -> Path:
        """The working directory of attempts on the host."""
        return self.root / self.working_directory


@dataclass(frozen=True)
class Leg:
    """One matrix entry: a platform with conditions. A row is one test on one leg."""

    platform: Platform
    conditions: Conditions = field(default_factory=dict)
    # A Docker context or daemon address; None for the default daemon.
    daemon: str | None = None

    def __str__(self) -> str:
        return format_leg_label(str(self.platform), self.conditions)


@dataclass(frozen=True)
class Neighbors:
    """The tests that run before or concurrently with the target, and the paths that are imported first."""

    preceding_tests: tuple[str, ...] = ()
    concurrent_tests: tuple[str, ...] = ()
    collected_paths: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.preceding_tests or self.concurrent_tests or self.collected_paths)


NO_NEIGHBORS = Neighbors()


@dataclass(frozen=True)
class SamplingConfig:
    """The attempt count and execution settings of each row. `timeout` and `budget` are in seconds."""

    attempt_count: int = 100
    job_count: int | None = None
    timeout: float | None = None
    budget: float | None = None
    stops_on_failure: bool = False
    retry_count: int | None = None
    isolation: Isolation = Isolation.AUTO


@dataclass(frozen=True)
class RunConfig:
    """The tests, legs and execution settings of a run."""

    # Test ids, relative to the suite's working directory.
    tests: tuple[str, ...]
    legs: tuple[Leg, ...]
    suite: SuiteConfig
    sampling: SamplingConfig
    # Rows store their test ids relative to this directory.
    base_directory: Path
    # The user's working directory, in which printed commands must work.
    cwd: Path
    # The options that every row's printed command repeats.
    shared_arguments: tuple[str, ...] = ()
    neighbors: Neighbors = NO_NEIGHBORS
    # Set if the ids come from a report: an unknown id then does not prevent the others from running.
    allows_unknown_tests: bool = False
    # The address of the Dask scheduler whose nodes run the attempts.
    scheduler_address: str | None = None
    # Explains a default platform that is not the host.
    platform_note: str | None = None
