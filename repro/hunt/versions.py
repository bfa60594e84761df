"""Reads the Python and package versions that `--good` and `--bad` describe, and lists a package's releases."""

import datetime
import re
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from repro.analysis.fingerprints import FingerprintProperties
from repro.backends.provision.uv import run_uv
from repro.errors import UnavailableError, UsageError
from repro.hunt.trial_runner import TrialRunner
from repro.model.conditions import parse_condition
from repro.model.config import Leg
from repro.model.versions import PACKAGE_PREFIX
from repro.project.package_metadata import PackageMetadata
from repro.store.run_reader import RECORDS_FILE_NAME, read_run

_PINNED_VERSION = re.compile(
    r"(?<![\w.-])([A-Za-z0-9][\w.-]*)(?:\[[\w,-]*\])?(?:={1,2}| +)(\d[\w.!+]*)(?![\w.-])"
)
_INSTALLERS = ("pip", "uv", "wheel")


@dataclass(frozen=True)
class VersionSource:
    """The value of `--good` or `--bad`: a run directory, a date, a CI log, a `pip freeze` file, or a==1,b==2."""

    value: str
    # The absolute path that `value` names, if the path exists.
    path: Path | None = None
    # If `path` is a CI log: the package names and versions in the log, including "python".
    logged_versions: Sequence[tuple[str, str]] | None = None


def read_versions(source: VersionSource | None, option: str, runner: TrialRunner, leg: Leg) -> dict[str, str]:
    """Return the versions of `source` as conditions. If `source` is None, return the versions installed for `leg`."""
    if source is None:
        return _extract_versions(runner.environments.get_environment(leg).fingerprint, runner)
    path = source.path
    if path and (path / RECORDS_FILE_NAME).is_file():
        if not (fingerprints := read_run(path).fingerprints):
            raise UsageError(
                f"{option} {source.value}: that run recorded no environment; pass a run that executed a test"
            )
        return _extract_versions(fingerprints[0].properties, runner)
    if date := _parse_date(source.value):
        with runner.budget.pause_clock():
            return read_versions(
                None, option, runner, replace(leg, conditions={**leg.conditions, "as-of": date})
            )
    if source.logged_versions is not None:
        pinned_versions = _omit_installers_and_project(source.logged_versions, runner)
    else:
        text = (
            path.read_text(encoding="utf-8-sig", errors="replace")
            if path and path.is_file()
            else source.value
        )
        pinned_versions = _PINNED_VERSION.findall(re.sub(r"[#;].*", "", text))
    if not pinned_versions:
        raise UsageError(
            f"{option} {source.value} contains no versions; pass a run directory, a date, an install log, "
            "or a list such as numpy==1.26.4"
        )
    return dict(
        parse_condition("python", _get_minor_version(version))
        if name.lower() == "python"
        else parse_condition(PACKAGE_PREFIX + name, version)
        for name, version in pinned_versions
    )


def _parse_date(text: str) -> str | None:
    try:
        return datetime.date.fromisoformat(text).isoformat()
    except ValueError:
        return None


def _omit_installers_and_project(
    pinned_versions: Sequence[tuple[str, str]], runner: TrialRunner
) -> list[tuple[str, str]]:
    """Remove the installers and the project itself, whose versions a trial cannot choose."""
    omitted_names = (*_INSTALLERS, PackageMetadata(runner.config.suite.root).name)
    return [(name, version) for name, version in pinned_versions if name not in omitted_names]


def _extract_versions(properties: FingerprintProperties, runner: TrialRunner) -> dict[str, str]:
    pinned_versions = _omit_installers_and_project(list(properties["packages"].items()), runner)
    packages = {PACKAGE_PREFIX + name: version for name, version in pinned_versions}
    return {"python": _get_minor_version(properties["python"].partition(" ")[2]), **packages}


def _get_minor_version(version: str) -> str:
    return ".".join(version.split(".")[:2])


def list_releases_between(package: str, good_version: str, bad_version: str) -> list[str]:
    """Return the releases strictly between `good_version` and `bad_version`, in that order.

    uv cannot list releases, so each step resolves the newest release below the previous release. Unlike a
    Simple API request, resolution uses every configured index and its credentials, and skips yanked releases.
    """
    from packaging.version import Version

    lower_version, upper_version = sorted((good_version, bad_version), key=Version)
    releases = [upper_version]
    with tempfile.TemporaryDirectory() as directory:

        def resolve_version(specifier: str) -> str:
            Path(directory, "requirements.in").write_text(package + specifier)
            options = ("--no-deps", "--no-header", "--no-annotate", "--python", sys.executable)
            action = f"listing the releases of {package}"
            output = run_uv(Path(directory), action, "pip", "compile", *options, "requirements.in")
            return output.strip().partition("==")[2]

        try:
            while True:
                releases.append(resolve_version(f">{lower_version},<{releases[-1]}"))
        except UnavailableError:
            # uv also reports no solution when the index denies access. In that case, resolving `lower_version` raises.
            resolve_version(f"=={lower_version}")
    return releases[:0:-1] if lower_version == good_version else releases[1:]
