"""Determines whether an incomplete environment explains a failure, and which remedy applies."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from repro.errors import InfrastructureError, UnavailableError, UsageError
from repro.model.config import SuiteConfig
from repro.model.process import ProcessResult, ReportedResult, ReportedStatus
from repro.parsers.environment_errors import EnvironmentErrorMatch, ErrorKind, find_environment_errors
from repro.project.environment_files import read_environment_file
from repro.project.files import list_files
from repro.project.package_metadata import PackageMetadata
from repro.project.python_versions import is_python_supported, select_python_version
from repro.project.requirements import format_dependency_remedy, is_requirement_unmet

_EXTENSION_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".pyx", ".rs", ".f", ".f90")
_MENTIONS_INSTALLATION = re.compile(r"install|requir|missing", re.IGNORECASE)
# A shell exits 127 for a missing program, which os.system returns as 32512.
_CHILD_FAILURE = re.compile(r"CalledProcessError|returncode|\b(127|32512)\b")
_MAX_DECLARATIONS_SHOWN = 5


@dataclass(frozen=True)
class Diagnosis:
    """An environment problem that explains a failure, and its remedy."""

    cause: str
    remedy: str
    # False if the failure message does not name the missing dependency.
    is_specific: bool = True


class EnvironmentDiagnoser:
    """Diagnoses failures in the environment with `fingerprint`, where the suite is in `working_directory`."""

    def __init__(
        self,
        suite: SuiteConfig,
        fingerprint: Mapping[str, Any],
        working_directory: str,
        is_host: bool,
        is_python_chosen: bool,
    ) -> None:
        self._suite = suite
        self._packages = fingerprint["packages"]
        self._python_version = fingerprint["python"].partition(" ")[2]
        self._working_directory = working_directory.replace("\\", "/")
        self._is_host = is_host
        self._is_python_chosen = is_python_chosen

    def diagnose_failure(
        self, report: ReportedResult, result: ProcessResult, is_python_test: bool
    ) -> Diagnosis | None:
        """Return the environment problem that explains a failed attempt, or None."""
        text = f"{report.causes}\n{report.message}"
        # Search the output only if the runner reported no failure, or if a child process failed.
        if report.status is not ReportedStatus.FAILED or _CHILD_FAILURE.search(text):
            text += f"\n{result.output}"
        for error in find_environment_errors(text):
            if error.kind is ErrorKind.INVALID_SYNTAX:
                if diagnosis := self._diagnose_syntax_error(error):
                    return diagnosis
            elif self._is_external_error(error, report):
                remedy = self._python_diagnosis.remedy if self._python_diagnosis else ""
                if not remedy and error.name.partition(".")[0] in sys.stdlib_module_names:
                    remedy = f"This is Python {self._python_version}; select another version with -c python=VERSION."
                return Diagnosis(
                    error.message,
                    remedy
                    or format_dependency_remedy(
                        self._is_host, error.kind is ErrorKind.MISSING_SYSTEM_DEPENDENCY
                    ),
                )
        return (self._python_diagnosis or self._declarations_diagnosis) if is_python_test else None

    def _is_external_error(self, error: EnvironmentErrorMatch, report: ReportedResult) -> bool:
        """Return whether `error` refers to a dependency that is outside the project's sources."""
        package = error.name.partition(".")[0]
        is_standard_library = package in sys.stdlib_module_names
        if error.kind in (ErrorKind.MISSING_DEPENDENCY, ErrorKind.MISSING_SYSTEM_DEPENDENCY):
            return True
        if self._is_python_chosen and (is_standard_library or error.kind is not ErrorKind.MISSING_MODULE):
            return False
        if error.kind is ErrorKind.OTHER_IMPORT_ERROR:
            origin = (report.origin or "").rpartition(":")[0]
            is_raised_by_dependency = bool(origin) and not self._find_project_file(origin)
            return is_raised_by_dependency or bool(_MENTIONS_INSTALLATION.search(error.message))
        if error.kind is ErrorKind.MISSING_MODULE and package == error.name:
            return True
        if package in self._project_packages and not is_standard_library and "-packages" not in error.message:
            return error.kind is not ErrorKind.MISSING_ATTRIBUTE and self._is_build_artifact(error.name)
        return (
            error.kind is not ErrorKind.MISSING_ATTRIBUTE or is_standard_library or report.is_import_failure
        )

    def _is_build_artifact(self, module: str) -> bool:
        """Return whether the project's missing `module` is a compiled extension or a generated version module."""
        name = module.rpartition(".")[2]
        stems = {path.stem for path in self._files if path.suffix in _EXTENSION_SOURCE_SUFFIXES}
        return name == "_version" or name in stems or (bool(stems) and name.startswith("_"))

    def _diagnose_syntax_error(self, error: EnvironmentErrorMatch) -> Diagnosis | None:
        if self._is_python_chosen:
            return None
        from repro.backends.provision.syntax_version import find_required_python

        cause = f"Python {self._python_version} cannot parse {error.name} ({error.message})"
        remedy = "If the file needs a later Python, select the version with -c python=VERSION."
        if "-packages" in error.name:
            return Diagnosis(cause, remedy)
        path = self._find_project_file(error.name)
        if path is None or self._python_diagnosis:
            return None
        try:
            version = find_required_python(
                path, path.stat().st_mtime, self._python_version.rpartition(".")[0]
            )
        except (InfrastructureError, UnavailableError):
            return Diagnosis(cause, remedy)
        remedy = f"The file's syntax needs a later Python: add -c python={version}."
        return Diagnosis(cause, remedy) if version else None

    def _find_project_file(self, path: str) -> Path | None:
        """Return the local file for `path`, which is absolute inside the environment or relative to an import root."""
        path = path.replace("\\", "/")
        relative_path = path.removeprefix(f"{self._working_directory}/")
        if (self._suite.local_directory / relative_path).is_file():
            return self._suite.local_directory / relative_path
        matches = (
            file for file in self._files if f"/{file}".endswith(f"/{path}") or path.endswith(f"/{file}")
        )
        longest_match = max(matches, key=lambda file: len(file.parts), default=None)
        return self._suite.root / longest_match if longest_match else None

    @cached_property
    def _files(self) -> set[PurePosixPath]:
        return set(map(PurePosixPath, list_files(self._suite.root)))

    @cached_property
    def _project_packages(self) -> set[str]:
        """The names under which the checkout's modules and packages can be imported at the top level."""
        return {
            path.stem
            for file in self._files
            if file.suffix in (".py", *_EXTENSION_SOURCE_SUFFIXES)
            for path in (file, *file.parents)
            if path.parent / "__init__.py" not in self._files or not path.parent.name
        }

    @cached_property
    def _python_diagnosis(self) -> Diagnosis | None:
        requirement = PackageMetadata(self._suite.root).python_requirement
        if self._is_python_chosen or is_python_supported(requirement, self._python_version):
            return None
        return Diagnosis(
            f"the test failed on Python {self._python_version}",
            f"The project requires Python {requirement}: add -c python={select_python_version(requirement, self._python_version)}.",
            is_specific=False,
        )

    @cached_property
    def _declarations_diagnosis(self) -> Diagnosis | None:
        """The unmet `pip` list of environment.yml. Conda's own package names differ from distribution names."""
        if self._suite.requirements is not None or self._suite.setup:
            return None
        try:
            lines = read_environment_file(self._suite.root / "environment.yml").lines
        except UsageError:
            return None
        unmet_lines = [
            line for line in lines if is_requirement_unmet(line, self._packages, self._python_version)
        ]
        if not unmet_lines:
            return None
        return Diagnosis(
            f"the test failed without {', '.join(unmet_lines[:_MAX_DECLARATIONS_SHOWN])}, which environment.yml declares",
            "Add -c environment=environment.yml.",
            is_specific=False,
        )
