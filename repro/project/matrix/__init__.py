"""Matrix files: which legs a run has, and how its suite is built."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from repro.errors import UsageError, format_suggestion
from repro.model.config import Leg, SamplingConfig, SuiteConfig
from repro.model.platform import HOST, Platform
from repro.resources import MATRICES_DIRECTORY


class Matrix(NamedTuple):
    """The content of a matrix file."""

    suite: SuiteConfig
    legs: tuple[Leg, ...] = (Leg(HOST),)
    tests: tuple[str, ...] = ()
    sampling: SamplingConfig = SamplingConfig()
    # Docker daemons, by platform or by architecture.
    daemons: Mapping[str, str] = {}
    # False if `legs` are on the host only because the file names no platform.
    has_platforms: bool = False

    def get_daemon(self, platform: Platform) -> str | None:
        """Return the Docker daemon configured for `platform`, or None for the default daemon."""
        return self.daemons.get(str(platform)) or self.daemons.get(platform.arch or "")


def is_matrix_name(argument: str) -> bool:
    """Return whether a positional `argument` names a matrix rather than a test."""
    return argument in _list_builtin_matrices() or argument.endswith((".yaml", ".yml"))


def find_matrix(name: str, cwd: Path) -> Path:
    """Return the matrix file `name` in `cwd`, or else the built-in matrix with that name."""
    path, builtin_matrices = cwd / name, _list_builtin_matrices()
    if path.exists() and not path.is_dir():
        return path.parent.resolve() / path.name
    if name in builtin_matrices:
        return builtin_matrices[name]
    sibling_names = (str(Path(name).parent / sibling.name) for sibling in path.parent.glob("*.y*ml"))
    suggestion = format_suggestion(name, [*builtin_matrices, *sibling_names])
    raise UsageError(
        f"there is no matrix file {name!r}; the built-in matrices are {', '.join(builtin_matrices)}.{suggestion}"
    )


def read_matrix(path: Path, root: Path, framework_names: Sequence[str]) -> Matrix:
    """Return the matrix in `path`. Paths in the file are relative to `root`, and `framework` must be in `framework_names`."""
    # YAML and pydantic take longer to import than a small run takes.
    from repro.parsers.yaml_document import read_yaml_document
    from repro.project.matrix.schema import parse_matrix

    return parse_matrix(read_yaml_document(path), root, framework_names)


def _list_builtin_matrices() -> dict[str, Path]:
    return {path.stem: path for path in sorted(MATRICES_DIRECTORY.glob("*.yaml"))}
