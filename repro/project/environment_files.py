"""Reads the requirements, lock or conda environment file of `-c environment=FILE`."""

import json
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repro.errors import UsageError


@dataclass(frozen=True)
class EnvironmentFile:
    """The packages that an environment file specifies."""

    # Requirements in pip's syntax, which replace the project's declared dependencies unless `is_constraints_only`.
    lines: tuple[str, ...] = ()
    # A cross-platform lock file lists more packages than one platform needs, so `lines` only pins versions.
    is_constraints_only: bool = False
    conda_specs: tuple[str, ...] = ()
    channels: tuple[str, ...] = ()


def read_environment_file(path: Path) -> EnvironmentFile:
    """Parse the file at `path`, whose name determines its format. Raise UsageError for a missing or invalid file."""
    if not path.is_file():
        raise UsageError(f"environment: there is no file {path}")
    try:
        return _parse_file(path)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{path} is not a lock or conda environment file that repro can read ({error!r})"
        ) from error


def _parse_file(path: Path) -> EnvironmentFile:
    if path.suffix in (".yml", ".yaml"):
        return _parse_conda_file(path)
    if path.name == "Pipfile.lock":
        sections = json.loads(path.read_bytes())
        packages = {**sections.get("develop", {}), **sections["default"]}
        return EnvironmentFile(
            tuple(
                _format_requirement(name, f"=={entry['version'].lstrip('=')}", entry.get("markers"))
                for name, entry in packages.items()
                if "version" in entry
            )
        )
    if path.suffix == ".toml" or path.name in ("uv.lock", "poetry.lock", "pdm.lock"):
        lock_data = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        is_pylock = "lock-version" in lock_data
        entries = lock_data["packages" if is_pylock else "package"]
        lines = tuple(
            _format_requirement(entry["name"], pin, _get_marker(entry))
            for entry in entries
            if (pin := _get_pin(entry))
        )
        return EnvironmentFile(lines, is_constraints_only=not is_pylock)
    return EnvironmentFile((f"-r {path.name}",))


def _get_pin(entry: dict[str, Any]) -> str | None:
    """Return the version or URL of a lock file's `entry`, as it follows the name, or None for a local package."""
    if url := (vcs := entry.get("vcs", {})).get("url"):
        fragment = f"#subdirectory={vcs['subdirectory']}" if "subdirectory" in vcs else ""
        return f" @ {vcs['type']}+{url}@{vcs['commit-id']}{fragment}"
    if url := entry.get("archive", {}).get("url"):
        return f" @ {url}"
    unindexed_source_types = {"editable", "virtual", "directory", "path", "git", "vcs", "archive"}
    source = entry.get("source", {})
    # Poetry stores the source type as a value, and the other formats as a key.
    is_indexed = "version" in entry and not unindexed_source_types & {*entry, *source, source.get("type")}
    return f"=={entry['version']}" if is_indexed else None


def _get_marker(entry: dict[str, Any]) -> str | None:
    # uv, Poetry and pylock.toml use different keys. Poetry may have one marker for each group.
    value = entry.get("resolution-markers") or entry.get("markers") or entry.get("marker") or ()
    markers = [value] if isinstance(value, str) else value.values() if isinstance(value, dict) else value
    return " or ".join(f"({marker})" for marker in markers) or None


def _format_requirement(name: str, pin: str, marker: str | None) -> str:
    return name + pin + (f" ; {marker}" if marker else "")


def _parse_conda_file(path: Path) -> EnvironmentFile:
    from repro.parsers.yaml_document import read_yaml_document

    data = read_yaml_document(path).data
    dependencies = data["dependencies"]
    return EnvironmentFile(
        tuple(line for entry in dependencies if isinstance(entry, dict) for line in entry["pip"]),
        conda_specs=tuple(entry for entry in dependencies if isinstance(entry, str)) or ("python",),
        channels=tuple(name for name in data.get("channels") or () if name not in ("defaults", "nodefaults")),
    )
