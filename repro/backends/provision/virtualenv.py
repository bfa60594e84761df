"""The directory layout of virtual environments and conda environments."""

from pathlib import Path
from typing import NamedTuple


class HostInterpreter(NamedTuple):
    """The interpreter of a host row, and a description of where its packages came from."""

    path: str
    package_sources: str
    is_user_selected: bool = False


def find_interpreter(environment: Path) -> str | None:
    """Return the path of the interpreter in the directory `environment`, or None."""
    # The path is not resolved: a virtual environment's interpreter links to the base interpreter, which has other packages.
    candidates = (environment / name for name in ("bin/python", "Scripts/python.exe", "python.exe"))
    return next((str(path) for path in candidates if path.is_file()), None)
