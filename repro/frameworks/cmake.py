"""The default build of a CMake project, for GoogleTest and CTest."""

import shlex
from pathlib import PurePosixPath

from repro.model.build import BuildContext
from repro.model.test_ids import parse_test_id


def make_cmake_commands(context: BuildContext, targets_are_directories: bool) -> list[str]:
    """Return the command that builds the project in the directory that the test ids refer to."""
    if "CMakeLists.txt" not in context.source_paths:
        return []
    targets = [
        parse_test_id(test).target for test in context.selectors if "::" in test and ".py::" not in test
    ]
    paths = (
        PurePosixPath(context.suite.working_directory, path) for path in (*targets, *context.suite.programs)
    )
    directories = ((*path.parts, ".")[0] for path in paths if targets_are_directories or len(path.parts) > 1)
    directory = shlex.quote(next(directories, "build"))
    options = "".join(f" {shlex.quote(option)}" for option in context.suite.build_options)
    return [f"cmake -S . -B {directory} -G Ninja{options} && cmake --build {directory}"]
