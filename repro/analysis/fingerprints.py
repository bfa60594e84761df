"""Checks an environment's fingerprint against its leg, and compares fingerprints."""

import re
from collections.abc import Mapping
from typing import Any

from repro.errors import UnavailableError
from repro.model.config import Leg
from repro.model.versions import PACKAGE_PREFIX, get_pinned_packages

FingerprintProperties = Mapping[str, Any]
# Properties that differ between any two environments, and never explain a failure.
_IGNORED_PROPERTIES = ("image", "base_image", "docker", "interpreter", "variables.QEMU_CPU")


def validate_fingerprint(leg: Leg, fingerprint: FingerprintProperties, working_directory: str) -> None:
    """Raise UnavailableError if the environment lacks the architecture or versions that `leg` requests."""
    if leg.platform.arch not in (None, fingerprint["arch"]):
        raise UnavailableError(
            f"{leg.platform} was requested, but the environment's interpreter is built for {fingerprint['arch']}"
        )
    python_version = fingerprint["python"].partition(" ")[2]
    if "python" in leg.conditions and not f"{python_version}.".startswith(f"{leg.conditions['python']}."):
        raise UnavailableError(
            f"python={leg.conditions['python']} was requested, but the environment has Python {python_version}"
        )
    for name, version in get_pinned_packages(leg.conditions).items():
        from packaging.utils import canonicalize_name

        installed_version = fingerprint["packages"].get(name)
        if installed_version is None or _normalize_version(installed_version) != _normalize_version(version):
            raise UnavailableError(
                f"{name} {version} was requested, but after the build the installed version is {installed_version or 'none'}"
            )
        for path in fingerprint["libraries"]:
            parent_directory, _, file_name = path.replace("\\", "/").rpartition("/")
            is_in_checkout = path.startswith(working_directory) and not parent_directory.endswith("-packages")
            if is_in_checkout and canonicalize_name(file_name.removesuffix(".py")) == name:
                raise UnavailableError(
                    f"{name} {version} was requested, but the tests import {path} from the checkout; run the tests from another directory"
                )


def _normalize_version(version: str) -> str:
    """Return `version` in a canonical form, in which 2.0 and 2.0.0+cpu are equal."""
    return re.sub(r"(\.0)+$", "", version.lower().partition("+")[0])


def flatten_fingerprint(fingerprint: FingerprintProperties) -> dict[str, Any]:
    """Return the comparable properties of `fingerprint`, with dotted names for nested properties."""
    properties = {name: value for name, value in fingerprint.items() if not isinstance(value, Mapping)}
    properties |= {
        PACKAGE_PREFIX + name: version for name, version in fingerprint.get("packages", {}).items()
    }
    properties |= {f"variables.{name}": value for name, value in fingerprint.get("variables", {}).items()}
    # Keyed by file name, because the same library has another path in each environment.
    properties |= {
        "library." + re.split(r"[/\\]", path)[-1]: digest
        for path, digest in fingerprint.get("libraries", {}).items()
    }
    return {name: value for name, value in properties.items() if name not in _IGNORED_PROPERTIES}


def diff_fingerprints(
    first_fingerprint: FingerprintProperties, second_fingerprint: FingerprintProperties
) -> dict[str, tuple[Any, Any]]:
    """Return both values of each property that differs between `first_fingerprint` and `second_fingerprint`."""
    first_properties, second_properties = (
        flatten_fingerprint(first_fingerprint),
        flatten_fingerprint(second_fingerprint),
    )
    return {
        name: (first_properties.get(name), second_properties.get(name))
        for name in {**first_properties, **second_properties}
        if first_properties.get(name) != second_properties.get(name)
    }
