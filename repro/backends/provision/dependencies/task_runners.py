"""Asks tox and Hatch what their test environment installs."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from repro.backends.provision.dependencies.tools import Tool, ToolError, read_existing_files
from repro.project.package_metadata import PackageMetadata, read_toml
from repro.project.requirements import parse_package_name

_TOX = Tool("tox", ("tox>=4.73,<5", "tox-uv>=1.41"))
_HATCH = Tool("hatch", ("hatch>=1.18.2,<2",))
_PYTHON_FACTOR = re.compile(r"(?<![^-])(?:py3?\.?\d*|(?:cpython)?3\.\d+)(?![^-])")
_TEST_FACTOR = re.compile(r"(?<![^-])(tests?|testing|unit|unittests?|pytest)(?![^-])")
# Environments that run no tests, or that install unusual versions.
_UNUSUAL_FACTOR = re.compile(
    r"lint|mypy|pyright|typ(e|ing)|docs?\b|flake|format|style|pypy|min|low|old|pre|dev\b|main|master|nightly|upstream"
)


@dataclass(frozen=True)
class RunnerEnvironment:
    """What a task runner's environment installs. `source` describes its declaration, or why it is unreadable."""

    source: str
    lines: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


def read_runner_environment(metadata: PackageMetadata, python_version: str) -> RunnerEnvironment | None:
    """Return the test environment for `python_version`, such as 3.11, of tox or else Hatch, or None."""
    readers = (("tox", _read_tox_environment), ("Hatch", _read_hatch_environment))
    for tool_name, read_environment in readers:
        try:
            if environment := read_environment(metadata, python_version):
                return environment
        except ToolError as error:
            return RunnerEnvironment(f"not {tool_name}, which reported: {error}")
    return None


def _read_tox_environment(metadata: PackageMetadata, python_version: str) -> RunnerEnvironment | None:
    files = read_existing_files(metadata.directory, "tox.ini", "setup.cfg", "pyproject.toml", "tox.toml")
    # In tox's order of precedence. A tox.ini may also contain only the settings of flake8 or pytest.
    is_configured = {
        "tox.ini": re.search(rb"(?m)^\[testenv", files.get("tox.ini", b"")),
        "setup.cfg": b"[tox:tox]" in files.get("setup.cfg", b""),
        "pyproject.toml": metadata.get_tool_table("tox"),
        "tox.toml": "tox.toml" in files,
    }
    file_name = next((name for name, value in is_configured.items() if value), None)
    if file_name is None:
        return None

    # The plugins in `requires` run or report tests, and do not change what is installed.
    content = files[file_name]
    if file_name.endswith(".toml"):
        import tomli_w

        document = read_toml(metadata.directory / file_name)
        (document if file_name == "tox.toml" else document["tool"]["tox"]).pop("requires", None)
        content = tomli_w.dumps(document).encode()

    def query_tox(*arguments: str) -> str:
        options = ("-c", file_name, "--no-provision", "-x", "tox.requires=")
        return _TOX.query_files(metadata.directory, {file_name: content}, *arguments, *options)

    name = _select_tox_environment(query_tox("list", "--no-desc").split(), python_version)
    config = _parse_json(query_tox("config", "-e", name, "--format", "json"))["env"][name]
    constraints = (line if line.startswith("-") else f"-c {line}" for line in config.get("constraints", ()))
    return RunnerEnvironment(
        f"{file_name} [{name}]",
        (*config.get("deps", ()), *constraints),
        tuple(config.get("extras", ())),
        tuple(config.get("dependency_groups", ())),
    )


def _select_tox_environment(names: list[str], python_version: str) -> str:
    """Return the plainest of the environments `names` that runs tests, adapted to `python_version`."""
    own_factors = {f"py{python_version.replace('.', '')}", f"py{python_version}", python_version}
    usual_names = [name for name in names if not _UNUSUAL_FACTOR.search(name)]
    versioned_names = [name for name in usual_names if _PYTHON_FACTOR.search(name)]
    own_factor = f"py{python_version.replace('.', '')}"
    candidates = (
        [name for name in versioned_names if own_factors & set(name.split("-"))]
        or [_PYTHON_FACTOR.sub(own_factor, name, count=1) for name in versioned_names]
        or [name for name in usual_names if _TEST_FACTOR.search(name)]
    )
    # Version factors, such as django42, are usually listed in ascending order.
    return min(
        reversed(candidates),
        key=lambda name: (not _TEST_FACTOR.search(name), name.count("-")),
        default=own_factor,
    )


def _read_hatch_environment(metadata: PackageMetadata, python_version: str) -> RunnerEnvironment | None:
    own_file_tables = read_toml(metadata.directory / "hatch.toml").get("envs")
    tables = own_file_tables or metadata.get_tool_table("hatch", "envs")
    base_name = next((name for name in ("hatch-test", "test", "tests", "default") if name in tables), None)
    if base_name is None:
        return None
    import tomli_w

    # Without the rest of the file, Hatch installs no environment plugin.
    document = {"project": {"name": "project", "version": "0"}, "tool": {"hatch": {"envs": tables}}}
    files = {"pyproject.toml": tomli_w.dumps(document).encode()}
    configs = _parse_json(_HATCH.query_files(metadata.directory, files, "env", "show", "--json"))
    names = [name for name in configs if name.partition(".")[0] == base_name]
    # The variants of the default environment have no prefix.
    names = names or [name for name in configs if not name.startswith((*tables, "hatch-"))]
    name = max(reversed(names), key=lambda name: configs[name].get("python") == python_version)
    config = configs[name]
    lines: Iterable[str] = (*config.get("dependencies", ()), *config.get("extra-dependencies", ()))
    if base_name == "hatch-test" and not config.get("randomize"):
        # `hatch test` installs this plugin, and disables it.
        lines = (line for line in lines if parse_package_name(line) != "pytest-randomly")
    return RunnerEnvironment(
        f"{'hatch.toml' if own_file_tables else 'pyproject.toml'} [hatch {name}]",
        tuple(lines),
        tuple(config.get("features", ())),
        tuple(config.get("dependency-groups", ())),
    )


def _parse_json(output: str) -> Any:
    """Parse the object in `output`, which warnings may precede."""
    return json.loads(output[output.index("{") :])
