"""Determines which Python environment a `--command` line uses."""

import re
from pathlib import Path

from repro.model.config import SuiteConfig

_COMMAND_START = r"(?:^|[;&|(])[ \t@]*(?:(?:\w+=\S*|env|exec)\s+)*"
_PYTHON_PROGRAMS = (
    r"python3?|pytest|py\.test|coverage|nose2|trial|stestr|django-admin|\S+\.py|\$[({]?PYTHON\b\S*"
)
# Matches an interpreter with a path or version, or a tool that manages its own environment.
_EXPLICIT_ENVIRONMENT = re.compile(
    rf"{_COMMAND_START}(?:\S*[/\\](?:python|pytest)[\d.t]*(?:exe)?(?![\w.-])|python3\.\d|(?:uvx?|poetry|pdm|hatch|pipenv|pixi|conda|tox|nox)\s)"
)
_MAX_SCRIPT_BYTES = 1 << 16


def specifies_environment(command: str | None) -> bool:
    """Return whether the shell line `command` selects its own interpreter or environment."""
    return bool(command and _EXPLICIT_ENVIRONMENT.search(command))


def is_python_command(suite: SuiteConfig) -> bool:
    """Return whether the suite's command, or the script or Makefile that it starts, runs the Python on the PATH."""
    if not suite.command or specifies_environment(suite.command):
        return False
    pattern = rf"(?m){_COMMAND_START}(?:{_PYTHON_PROGRAMS})(?:\s|$)|^#!.*env python"
    return bool(re.search(pattern, _read_command_text(suite)))


def mentions_pytest(suite: SuiteConfig) -> bool:
    """Return whether the suite's command, or the script or Makefile that it starts, refers to pytest."""
    return bool(re.search(r"py\.?test", _read_command_text(suite)))


def _read_command_text(suite: SuiteConfig) -> str:
    """Return the suite's command, followed by the text of the script or Makefile that it starts."""
    command = suite.command or ""
    match = re.search(rf"{_COMMAND_START}(?:(?:ba)?sh +([\w./-]+)|(make)\b|(\.?\.?[\w-]*/[\w./-]+))", command)
    if match is None:
        return command
    path = suite.local_directory / Path(match[1] or match[3] or "Makefile")
    if not path.is_file():
        return command
    with path.open("rb") as file:
        content = file.read(_MAX_SCRIPT_BYTES)
    return command if b"\0" in content else f"{command}\n{content.decode(errors='replace')}"
