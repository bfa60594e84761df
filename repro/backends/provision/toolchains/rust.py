"""The Rust toolchain, for Python extensions. A distribution's release is too old for most of them."""

from functools import partial

from repro.backends.provision.conda import CondaRequest, copy_packages, get_linux_subdir
from repro.backends.provision.network_settings import DOWNLOADS_DIRECTORY
from repro.backends.provision.steps import BuildStep

_PREFIX = "/opt/rust"
_REQUEST = CondaRequest(("rust",))


def make_rust_step(arch: str) -> BuildStep:
    """Return the step that installs the latest Rust from conda-forge."""
    return BuildStep(
        "installing Rust",
        # The rest of the prefix's programs are conda's C toolchain, which must not replace the image's.
        (f"ln -s {_PREFIX}/bin/cargo {_PREFIX}/bin/rustc /usr/local/bin/",),
        persistent_env={"CARGO_HOME": f"{DOWNLOADS_DIRECTORY}/cargo"},
        populate=partial(copy_packages, _REQUEST, get_linux_subdir(arch, "Rust"), _PREFIX),
        populate_key=repr(_REQUEST),
    )
