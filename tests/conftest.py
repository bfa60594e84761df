import os
import shutil
import subprocess
import sys

import pytest
from harness import Project, get_docker_error
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


def _get_skip_reason(requirement):
    if requirement in ("docker", "arm", "wine", "dotnet"):
        from repro.backends.docker.emulation import is_emulator_registered

        foreign_arch = "amd64" if os.uname().machine == "aarch64" else "arm64"
        if requirement == "arm" and not get_docker_error() and not is_emulator_registered(foreign_arch):
            return f"no emulator for {foreign_arch}; run `repro doctor --fix`"
        if requirement in ("wine", "dotnet") and foreign_arch == "amd64":
            return f"{requirement} needs an amd64 machine"
        return get_docker_error()
    if requirement == "gtest":
        compiler_process = subprocess.run(
            "echo '#include <gtest/gtest.h>' | c++ -std=c++17 -MM -xc++ -", shell=True, capture_output=True
        )
        return "a C++ compiler and GoogleTest are not installed" if compiler_process.returncode else None
    if requirement == "linux":
        return None if sys.platform == "linux" else "the test requires Linux"
    return None if shutil.which(requirement) else f"{requirement} is not installed"


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for requirement in (requirement for mark in item.iter_markers("needs") for requirement in mark.args):
        if reason := _get_skip_reason(requirement):
            # CI installs every requirement and sets REPRO_TEST_EVERYTHING, because a skip would hide missing coverage.
            (pytest.fail if os.environ.get("REPRO_TEST_EVERYTHING") else pytest.skip)(reason)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("shared") / "project")
