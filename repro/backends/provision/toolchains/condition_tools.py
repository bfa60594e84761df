"""The system packages that conditions need, such as libfaketime."""

import shlex

from repro.backends.provision.steps import BuildStep
from repro.backends.provision.target import REPRO_DIRECTORY

FAKETIME_LIBRARY = f"{REPRO_DIRECTORY}/libfaketime.so"


def make_condition_tools_step(packages: list[str]) -> BuildStep:
    """Return the step that installs the Debian `packages`, and links FAKETIME_LIBRARY if libfaketime is present."""
    names = " and ".join(packages)
    message = shlex.quote(f"repro: this row's conditions need {names}; use a Debian or Ubuntu image")
    commands = (
        f"command -v apt-get >/dev/null || {{ echo {message}; exit 1; }}",
        shlex.join(["install-packages", *packages]),
        f"find /usr/lib -name libfaketimeMT.so.1 -exec ln -sf {{}} {FAKETIME_LIBRARY} ';'",
    )
    return BuildStep(f"installing {names}", commands)
