"""The .NET SDK and runtimes."""

import shlex
from collections.abc import Mapping

from repro.backends.provision.conda import CondaRequest, GlibcMissingError, copy_packages, get_linux_subdir
from repro.backends.provision.file_sync import Manifest
from repro.backends.provision.steps import BuildStep
from repro.backends.provision.target import REPRO_DIRECTORY, WORK_DIRECTORY, BuildTarget
from repro.errors import UnavailableError
from repro.project.dotnet import ARCADE_TOOLS_SCRIPT

_SDK_PREFIX = "/opt/dotnet-sdk"
_DOTNET_ROOT = f"{_SDK_PREFIX}/lib/dotnet"
_RECORD_VERSION_COMMAND = (
    f"mkdir -p {REPRO_DIRECTORY}/facts; cd /; dotnet --version > {REPRO_DIRECTORY}/facts/dotnet"
)


def _get_sdk_variables(dotnet_root: str) -> dict[str, str]:
    return {
        "PATH": f"{dotnet_root}:$PATH",
        "DOTNET_ROOT": dotnet_root,
        "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
        "DOTNET_NOLOGO": "1",
        # The runtime would try to load a tracing library that no longer exists.
        "DOTNET_LTTNG": "0",
    }


def make_arcade_sdk_step(manifest: Manifest, arch: str) -> BuildStep:
    """Return the step in which the checkout's own scripts install the SDK that its global.json names."""
    dotnet_root = f"{WORK_DIRECTORY}/.dotnet"
    # Without use_installed_dotnet_cli=false, Arcade may select an SDK that is already in the image.
    script = f"use_installed_dotnet_cli=false; . {ARCADE_TOOLS_SCRIPT}; InitializeDotNetCli true"
    return BuildStep(
        "installing the checkout's .NET SDK",
        (shlex.join(["bash", "-ec", script]), _RECORD_VERSION_COMMAND),
        # ML.NET selects its native libraries by this MSBuild property, which older revisions default to x64.
        persistent_env=_get_sdk_variables(dotnet_root) | {"TargetArchitecture": arch.replace("amd64", "x64")},
        inputs={
            path: digest
            for path, digest in manifest.items()
            if path == "global.json" or path.startswith("eng/common/")
        },
    )


def make_sdk_step(version_spec: str, arch: str) -> BuildStep:
    """Return the step that installs an SDK that matches the conda specification `version_spec`."""
    request, subdir = CondaRequest((f"dotnet-sdk {version_spec}",)), get_linux_subdir(arch, "the .NET SDK")

    def copy_sdk(target: BuildTarget) -> None:
        try:
            copy_packages(request, subdir, _SDK_PREFIX, target)
        except GlibcMissingError:
            raise
        except UnavailableError as error:
            raise UnavailableError(
                f"conda-forge has no .NET SDK {version_spec} for {arch}; only some feature bands are packaged. Set "
                '"rollForward": "latestFeature" in global.json, or set `image` in the matrix to an image with this SDK'
            ) from error

    return BuildStep(
        f"installing the .NET SDK ({'latest' if version_spec == '*' else version_spec})",
        (_RECORD_VERSION_COMMAND,),
        persistent_env=_get_sdk_variables(_DOTNET_ROOT),
        populate=copy_sdk,
        populate_key=repr(request),
    )


def make_runtimes_step(packages: Mapping[str, str], arch: str) -> BuildStep:
    """Return the step that adds the runtimes that the SDK lacks. `packages` maps a version to its conda package."""

    def copy_runtimes(target: BuildTarget) -> None:
        for version, package in packages.items():
            framework = "Microsoft.AspNetCore.App" if "aspnetcore" in package else "Microsoft.NETCore.App"
            if target.run_script(f"ls -d {_DOTNET_ROOT}/shared/{framework}/{version}.*")[0] == 0:
                continue
            # One conda prefix holds one runtime version.
            prefix, request = f"/opt/dotnet-runtime-{version}", CondaRequest((f"{package} {version}.*",))
            try:
                copy_packages(request, get_linux_subdir(arch, "the .NET runtime"), prefix, target)
            except UnavailableError:
                # The tests may roll forward to a newer runtime. Otherwise the runner reports the missing runtime.
                continue
            target.check_script(
                f"cd {prefix}/lib/dotnet/shared; for path in */*; do target={_DOTNET_ROOT}/shared/$path; "
                '[ -e "$target" ] || { mkdir -p "${target%/*}"; ln -s "$PWD/$path" "$target"; }; done'
            )

    title = "installing the .NET runtimes of the target frameworks"
    return BuildStep(title, populate=copy_runtimes, populate_key=repr(packages))
