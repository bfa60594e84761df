"""What a framework requires of a backend. It is defined here because neither package imports the other."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from repro.model.conditions import Conditions
from repro.model.config import SuiteConfig


class Toolchain(Enum):
    """A set of tools that a backend installs on request."""

    # The project's declared Python dependencies.
    PYTHON_PACKAGES = auto()
    # pytest, in the interpreter that has those dependencies.
    PYTEST = auto()
    # C and C++ compilers, CMake and Ninja.
    COMPILER = auto()
    # A `ctest` for the target's operating system.
    CTEST = auto()
    DOTNET = auto()


@dataclass(frozen=True)
class BuildContext:
    """The inputs from which a framework derives its build commands."""

    suite: SuiteConfig
    selectors: tuple[str, ...]
    conditions: Conditions
    # The project's source files, relative to its root.
    source_paths: Collection[str]


class BuildRequirements(Protocol):
    """The part of a framework that backends use."""

    toolchains: frozenset[Toolchain]

    def get_build_commands(self, context: BuildContext) -> list[str]:
        """Return the shell commands that build the tests, run in the project's root if the matrix has no `build`."""
