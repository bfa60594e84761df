"""Script that solves and installs conda packages. It runs in the environment of `conda.py` that has py-rattler.

Standard input is a JSON object with the parameters of `install_packages`. On failure, the error is on standard error.
"""

import asyncio
import datetime
import json
import os
import sys
from pathlib import Path

UNSATISFIABLE_EXIT_CODE = 10
# The virtual packages of the oldest supported system, Debian 11.
_LINUX_PACKAGES = {"__unix": "0", "__linux": "5.10", "__glibc": "2.31"}


async def install_packages(
    specs: list[str],
    channels: list[str],
    as_of: str | None,
    prefix: str,
    cache_directory: str,
    subdir: str | None,
    final_path: str | None,
) -> None:
    """Solve `specs` for `subdir`, or else for this machine, and install the result into `prefix`."""
    import rattler

    platform = rattler.Subdir(subdir) if subdir else rattler.Subdir.current()
    virtual_packages = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in ({"__win": "10"} if platform.is_windows else _LINUX_PACKAGES).items()
    ]
    records = await rattler.solve(
        channels or ["conda-forge"],
        specs,
        gateway=rattler.Gateway(Path(cache_directory, "repodata")),
        platforms=[platform, "noarch"],
        virtual_packages=virtual_packages if subdir else rattler.VirtualPackage.detect(),
        exclude_newer=datetime.datetime.fromisoformat(f"{as_of}T23:59:59Z") if as_of else None,
    )
    await rattler.install(
        records,
        Path(prefix),
        cache_dir=Path(cache_directory, "packages"),
        platform=platform,
        show_progress=False,
        execute_link_scripts=False,
        alternative_target_prefix=final_path,
    )


def main() -> int:
    """Install the packages that standard input describes, and return the exit code."""
    from rattler.exceptions import InvalidMatchSpecError, SolverError

    try:
        asyncio.run(install_packages(**json.load(sys.stdin)))
    # rattler's exceptions have no common base class.
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        return UNSATISFIABLE_EXIT_CODE if isinstance(error, SolverError | InvalidMatchSpecError) else 1
    return 0


if __name__ == "__main__":
    # Skip interpreter finalization, during which rattler's native threads may still be running.
    os._exit(main())
