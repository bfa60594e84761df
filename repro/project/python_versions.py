"""Chooses a Python version that satisfies a project's `requires-python`."""

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from repro.errors import UnavailableError

# The worker needs Python 3.9.
_MINOR_VERSIONS = range(9, 40)
_PATCH_VERSIONS = range(30)


def is_python_supported(requirement: str, version: str) -> bool:
    """Return whether `requirement` allows `version`. For a minor version such as 3.11, it must allow every patch."""
    try:
        specifier = SpecifierSet(requirement)
    except InvalidSpecifier:
        return True
    is_minor_version = version.count(".") == 1
    versions = (
        [f"{version}.{patch}" for patch in _PATCH_VERSIONS] if is_minor_version else [version.rstrip("+")]
    )
    return all(specifier.contains(candidate, prereleases=True) for candidate in versions)


def select_python_version(requirement: str, default_version: str) -> str:
    """Return the version nearest to `default_version` that `requirement` allows: 3.12 for its latest patch, or 3.12.4."""
    default_minor = int(default_version.split(".")[1])
    for minor in sorted(_MINOR_VERSIONS, key=lambda minor: abs(minor - default_minor)):
        patches = [
            patch for patch in _PATCH_VERSIONS if is_python_supported(requirement, f"3.{minor}.{patch}")
        ]
        if patches:
            return f"3.{minor}" if patches[-1] == _PATCH_VERSIONS[-1] else f"3.{minor}.{patches[-1]}"
    raise UnavailableError(f"the project requires Python {requirement}, but repro needs Python 3.9 or later")
