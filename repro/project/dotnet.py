"""Reads a .NET checkout's test projects and SDK settings, parses test names, and creates MSBuild commands."""

import json
import re
import shlex
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from repro.errors import UsageError
from repro.model.build import BuildContext
from repro.model.conditions import Conditions
from repro.model.config import WHOLE_SUITE, SuiteConfig
from repro.project.files import list_files

PROJECT_SUFFIXES = (".csproj", ".fsproj", ".vbproj")
# The script of Arcade, the build system of ML.NET, that installs the SDK into the checkout's .dotnet directory.
ARCADE_TOOLS_SCRIPT = "eng/common/tools.sh"
_SOURCE_SUFFIXES = (".cs", ".fs", ".vb")
_JSON_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_NAME_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'\\?.'|[()]""")
_TARGET_FRAMEWORKS = re.compile(r"<TargetFrameworks?\b[^>]*>([^<]*)<")
_RUNTIME_VERSION = re.compile(r"\bnet(?:coreapp)?(\d+\.\d+)")
_USES_ASPNETCORE = re.compile(r"Microsoft\.NET\.Sdk\.Web|Microsoft\.AspNetCore\.")
# The number of version components that each rollForward policy fixes. The third is the feature band.
_FIXED_COMPONENT_COUNTS = {"patch": 3, "feature": 2, "minor": 1}


def split_test_arguments(name: str) -> tuple[str, str]:
    """Split `Ns.Class(1).Method(x: 2)` into `Ns.Class(1).Method` and `(x: 2)`. NUnit fixtures can have arguments."""
    depth, start_index = 0, len(name)
    for token in _NAME_TOKEN.finditer(name):
        if token[0] == "(":
            start_index = start_index if depth else token.start()
            depth += 1
        elif token[0] == ")" and depth:
            depth -= 1
            if not depth:
                if not name.startswith((".", "+"), token.end()):
                    break
                start_index = len(name)
    return name[:start_index].rstrip(), name[start_index:]


def remove_test_arguments(name: str) -> str:
    """Return `Ns.Class.Method` for a name such as `Ns.Class(1).Method(x: 2)`."""
    return re.sub(r"\(.*\)", "", split_test_arguments(name)[0])


def parse_class_and_method(name: str) -> tuple[str, str]:
    """Return the innermost class and the method of a name such as `Ns.Outer+Class(1).Method(x: 1.5)`."""
    parts = re.split(r"[.+]", remove_test_arguments(name))
    return (parts[-2] if len(parts) > 1 else ""), parts[-1]


def find_test_projects(selector: str, directory: Path) -> list[str]:
    """Return the projects, relative to `directory`, that may contain `selector`. An empty `selector` matches every project."""
    target, separator, name = selector.partition("::")
    if target.endswith(PROJECT_SUFFIXES):
        return [target]
    files = list_files(directory)
    projects = [path for path in files if path.endswith(PROJECT_SUFFIXES)]
    if len(projects) == 1 or not selector:
        return projects
    if selector == WHOLE_SUITE:
        return [path for path in projects if "test" in path.lower()] or projects
    if target.endswith(".dll"):
        stem_matches = [path for path in projects if PurePosixPath(path).stem == PurePosixPath(target).stem]
        if stem_matches or not separator:
            return stem_matches
    # The id may end with the class name.
    class_pattern = "|".join(
        re.escape(identifier) for identifier in parse_class_and_method(name or target) if identifier
    )
    declaration_pattern = re.compile(rf"\b(class|type|module)\s+({class_pattern})\b".encode(), re.IGNORECASE)
    source_directories = {
        parent
        for path in files
        if path.endswith(_SOURCE_SUFFIXES)
        and (directory / path).is_file()
        and declaration_pattern.search((directory / path).read_bytes())
        for parent in PurePosixPath(path).parents
    }
    matches = [path for path in projects if PurePosixPath(path).parent in source_directories]
    return [path for path in matches if "test" in path.lower()] or matches


def make_build_arguments(project: str, suite: SuiteConfig, conditions: Conditions) -> list[str]:
    """Return the arguments of `dotnet` that build `project` for the target framework and build type in `conditions`."""
    # The MSBuild and compiler servers would outlive the build.
    argv = ["build", project, "--nologo", "-nodeReuse:false", "-p:UseSharedCompilation=false"]
    if "target-framework" in conditions:
        argv += ["--framework", conditions["target-framework"]]
    if "build-type" in conditions:
        argv += ["--configuration", "Debug" if conditions["build-type"] == "Debug" else "Release"]
    return [*argv, *suite.build_options]


def make_test_build_commands(context: BuildContext) -> list[str]:
    """Return the shell commands, run in the project's root, that build the projects of the selected tests."""
    suite = context.suite
    projects = {
        path for selector in context.selectors for path in find_test_projects(selector, suite.local_directory)
    }
    paths = (f"./{PurePosixPath(suite.working_directory, project)}" for project in sorted(projects))
    return [shlex.join(["dotnet", *make_build_arguments(path, suite, context.conditions)]) for path in paths]


def make_property_query(project: str, names: Iterable[str], conditions: Conditions) -> list[str]:
    """Return the arguments of `dotnet` that print the two or more properties `names` of `project` as JSON."""
    argv = ["msbuild", project, "-nodeReuse:false", f"-getProperty:{','.join(names)}"]
    if "target-framework" in conditions:
        argv.append(f"-p:TargetFramework={conditions['target-framework']}")
    if "build-type" in conditions:
        argv.append(f"-p:Configuration={'Debug' if conditions['build-type'] == 'Debug' else 'Release'}")
    return argv


def read_required_runtimes(
    directory: Path, selectors: Iterable[str], conditions: Conditions
) -> dict[str, str]:
    """Return the conda package for each runtime version, such as 8.0, that the projects of `selectors` target."""
    texts = {
        path: (directory / path).read_text(errors="replace")
        for path in list_files(directory)
        if path.endswith((*PROJECT_SUFFIXES, ".props", ".targets")) and (directory / path).is_file()
    }
    project_texts = [
        texts.get(path, "") for selector in selectors for path in find_test_projects(selector, directory)
    ]
    # A project may inherit its target framework, or define the framework in a property.
    candidates = (
        conditions.get("target-framework", ""),
        " ".join(value for text in project_texts for value in _TARGET_FRAMEWORKS.findall(text)),
        " ".join(text for path, text in texts.items() if not path.endswith(PROJECT_SUFFIXES)),
    )
    versions = next(filter(None, map(_RUNTIME_VERSION.findall, candidates)), [])
    uses_aspnetcore = any(map(_USES_ASPNETCORE.search, texts.values()))
    return dict.fromkeys(sorted(versions), "dotnet-aspnetcore" if uses_aspnetcore else "dotnet-runtime")


def find_local_sdk(root: Path) -> Path | None:
    """Return the `dotnet` program that Arcade's scripts installed into the checkout at `root`, or None."""
    programs = (root / ".dotnet" / name for name in ("dotnet", "dotnet.exe"))
    return next(
        (path for path in programs if path.is_file() and (root / ARCADE_TOOLS_SCRIPT).is_file()), None
    )


def selects_testing_platform(directory: Path) -> bool:
    """Return whether the global.json for `directory` makes `dotnet test` run Microsoft.Testing.Platform."""
    paths = (parent / "global.json" for parent in (directory, *directory.parents))
    path = next((path for path in paths if path.is_file()), None)
    try:
        return path is not None and _read_global_json(path)["test"]["runner"].lower() != "vstest"
    except (ValueError, LookupError, TypeError, AttributeError):
        return False


def _read_global_json(path: Path) -> Any:
    return json.loads(_JSON_COMMENT.sub(r"\1", path.read_text(encoding="utf-8-sig")))


def get_sdk_version_spec(root: Path, conditions: Conditions) -> str:
    """Return the SDK versions that `conditions` or global.json allow, as a conda version specification."""
    if "dotnet" in conditions:
        return conditions["dotnet"] + ("" if conditions["dotnet"].count(".") == 2 else ".*")
    path = root / "global.json"
    try:
        settings = _read_global_json(path) if path.is_file() else {}
        sdk = settings.get("sdk", {})
        # Arcade, which ML.NET builds with, uses the key tools.dotnet.
        version = sdk.get("version") or settings.get("tools", {}).get("dotnet")
        if version is None:
            return "*"
        major, minor, patch = map(int, version.partition("-")[0].split("."))
        policy = sdk.get("rollForward", "patch" if "version" in sdk else "feature").lower()
    except (ValueError, AttributeError) as error:
        raise UsageError(f"{path}: cannot read the SDK's version: {error}") from error
    minimum_version = f"{major}.{minor}.{patch}"
    if policy == "disable":
        return f"=={minimum_version}"
    upper_bounds = (f"{major + 1}", f"{major}.{minor + 1}", f"{major}.{minor}.{patch // 100 * 100 + 100}")
    fixed_component_count = _FIXED_COMPONENT_COUNTS.get(policy.removeprefix("latest"))
    return f">={minimum_version}" + (
        f",<{upper_bounds[fixed_component_count - 1]}" if fixed_component_count else ""
    )
