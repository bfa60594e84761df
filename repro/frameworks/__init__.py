"""The registry of test frameworks. To add one, subclass `base.Framework` and call `register_framework`."""

import functools
import pkgutil

from repro.frameworks.base import Framework, SelectorQuery
from repro.model.config import WHOLE_SUITE, SuiteConfig

# --command selects this framework, and nothing else does.
_COMMAND_FRAMEWORK = "command"
_DEFAULT_FRAMEWORK = "pytest"
# In detection order. A "module:Class" entry is imported on first use.
_frameworks: dict[str, Framework | str] = {
    "pytest": "repro.frameworks.pytest:PytestFramework",
    "dotnet": "repro.frameworks.dotnet:DotnetFramework",
    "gtest": "repro.frameworks.gtest:GTestFramework",
    "ctest": "repro.frameworks.ctest:CTestFramework",
    "command": "repro.frameworks.command:CommandFramework",
}


def register_framework(name: str, framework: Framework | str) -> None:
    """Register `framework`, or a "module:Class" path, with the highest precedence. Call before any command runs."""
    global _frameworks
    _frameworks = {name: framework} | {key: value for key, value in _frameworks.items() if key != name}


def get_framework(name: str) -> Framework:
    """Return the registered framework `name`, importing its module if necessary."""
    entry = _frameworks[name]
    return _load_framework(entry) if isinstance(entry, str) else entry


@functools.cache
def _load_framework(class_path: str) -> Framework:
    framework: Framework = pkgutil.resolve_name(class_path)()
    return framework


def get_framework_names() -> tuple[str, ...]:
    """Return the names that a matrix's `framework` key accepts."""
    return tuple(name for name in _frameworks if name != _COMMAND_FRAMEWORK)


def detect_framework(selector: str, suite: SuiteConfig) -> Framework:
    """Return the framework that `detect_framework_name` selects for `selector`."""
    return get_framework(detect_framework_name(selector, suite))


def detect_framework_name(selector: str, suite: SuiteConfig) -> str:
    """Return the name of the framework of `selector`: by its target, else by the matrix, else by the project's files."""
    if suite.command is not None:
        return _COMMAND_FRAMEWORK
    query, names = SelectorQuery(selector, suite), get_framework_names()
    if selector != WHOLE_SUITE:
        for name in names:
            if get_framework(name).match_selector(query):
                return name
    if suite.framework is not None or query.path is not None:
        return suite.framework or _DEFAULT_FRAMEWORK
    return next((name for name in names if get_framework(name).match_project(query)), _DEFAULT_FRAMEWORK)
