"""Converts the test names in a report or a log into ids that repro can run."""

import functools
import re
from pathlib import Path

from repro.parsers.report_model import ReportCase
from repro.project.files import list_files


class ModulePathIndex:
    """Maps CI's Python paths, which are relative to pytest's rootdir or to another machine, to local paths."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    @functools.cached_property
    def _paths_by_suffix(self) -> dict[str, list[str]]:
        paths_by_suffix: dict[str, list[str]] = {}
        for path in (path for path in list_files(self._directory) if path.endswith(".py")):
            parts = path.removesuffix(".py").split("/")
            for start_index in range(len(parts)):
                paths_by_suffix.setdefault(".".join(parts[start_index:]), []).append(path)
        return paths_by_suffix

    def find_module_path(self, module_name: str) -> str | None:
        """Return the unique file for `module_name`, or None. An exact match takes precedence over a suffix match."""
        paths = self._paths_by_suffix.get(module_name, [])
        exact_paths = [path for path in paths if len(path) == len(module_name) + len(".py")]
        if paths:
            return (exact_paths or paths)[0] if len(exact_paths or paths) == 1 else None
        components = module_name.split(".")
        for suffix in (".".join(components[start_index:]) for start_index in range(1, len(components))):
            for path in self._paths_by_suffix.get(suffix, ()):
                if len(path) == len(suffix) + len(".py"):
                    return path
        return None

    def resolve_test_id(self, test: str) -> str:
        """Return the pytest id `test` with the local file path. Return any other id unchanged."""
        path, separator, name = test.partition("::")
        if not path.endswith(".py"):
            return test
        path = path.replace("\\", "/")
        _, is_installed, package_path = path.rpartition("-packages/")
        module_name = (
            (package_path if is_installed else path).removesuffix(".py").strip("/").replace("/", ".")
        )
        return (
            (self.find_module_path(module_name) or (module_name if is_installed else path)) + separator + name
        )


def get_test_id(case: ReportCase, module_paths: ModulePathIndex, is_for_command: bool = False) -> str:
    """Return the id that runs `case`, or the value for {test} in a command if `is_for_command`."""
    if not case.is_pytest:
        # Other runners' filters, such as `go test -run`, take only the name, and exit with 0 if no test matches.
        return case.name if is_for_command else case.test
    # xdist appends a test's group to its name. A file that fails to import has its dotted path as the name.
    name = re.sub(r"@[^\[\]]*$", "", case.name)
    components, final_names = (case.classname.split("."), [name]) if case.classname else (name.split("."), [])
    for module_depth in range(len(components), 0, -1):
        if path := module_paths.find_module_path(".".join(components[:module_depth])):
            return "::".join([path, *components[module_depth:], *final_names])
    # The test of an installed package. By convention, only class names start with a capital letter.
    module_depth = next(
        (index for index, component in enumerate(components) if component[:1].isupper()), len(components)
    )
    return "::".join(
        filter(None, [".".join(components[:module_depth]), *components[module_depth:], *final_names])
    )
