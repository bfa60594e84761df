"""C and C++ compilers, with CMake and Ninja."""

import shlex

from repro.backends.provision.steps import BuildStep, read_scripts
from repro.backends.provision.target import REPRO_DIRECTORY
from repro.model.conditions import Conditions
from repro.model.platform import DEBIAN_PYTHONS, Platform, is_emulated
from repro.model.versions import get_sanitizer

# Preloads the sanitizer's runtime, which the interpreter is not linked with.
SANITIZED_PYTHON = f"{REPRO_DIRECTORY}/bin/sanitized-python"
_TOOLCHAIN_DIRECTORY = f"{REPRO_DIRECTORY}/toolchain"
_TRIPLETS = {
    "amd64": "x86_64-linux-gnu",
    "arm64": "aarch64-linux-gnu",
    "i386": "i686-linux-gnu",
    "armhf": "arm-linux-gnueabihf",
    "ppc64le": "powerpc64le-linux-gnu",
    "s390x": "s390x-linux-gnu",
}


def make_compiler_step(compiler: str, platform: Platform, native_arch: str) -> BuildStep:
    """Return the step that installs `compiler`, as a cross compiler if `platform` is emulated."""
    arch = platform.arch or native_arch
    installer, arguments = "install-native-compiler", []
    if platform.os == "windows":
        installer = "install-mingw"
    elif is_emulated(arch, native_arch) and platform.os in DEBIAN_PYTHONS and compiler.startswith("gcc"):
        installer, arguments = "install-cross-compiler", [_TRIPLETS[arch], native_arch]
    return BuildStep(
        "installing the compiler and CMake",
        (shlex.join(["install-toolchain", installer, compiler, *arguments]),),
        read_scripts("install-toolchain", "install-ccache", installer),
        persistent_env={
            "PATH": f"{_TOOLCHAIN_DIRECTORY}/bin:$PATH",
            # CMake 4 otherwise rejects a project whose cmake_minimum_required is below 3.5.
            "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
        },
    )


def make_compiler_settings_step(conditions: Conditions, is_windows: bool) -> BuildStep:
    """Return the step that sets the build type and sanitizer, through wrappers that any build system calls."""
    env = {"CC": f"{_TOOLCHAIN_DIRECTORY}/bin/cc", "CXX": f"{_TOOLCHAIN_DIRECTORY}/bin/c++"}
    if "build-type" in conditions:
        # SKBUILD_CMAKE_BUILD_TYPE is for the scikit-build-core build backend.
        env |= dict.fromkeys(("CMAKE_BUILD_TYPE", "SKBUILD_CMAKE_BUILD_TYPE"), conditions["build-type"])
    if is_windows:
        env["CMAKE_TOOLCHAIN_FILE"] = f"{_TOOLCHAIN_DIRECTORY}/windows.cmake"
    command = f"wrap-compilers {get_sanitizer(conditions) or ''}"
    return BuildStep(
        "setting up the compiler",
        (command,),
        read_scripts("wrap-compilers", "write-compiler-wrapper"),
        persistent_env=env,
    )
