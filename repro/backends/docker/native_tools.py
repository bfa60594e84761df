"""Gives an emulated build container the native tools of its Debian release, fetching them on first use."""

import contextlib
import shlex
from collections.abc import Callable

from repro.backends.docker.base_images import ensure_distribution_image
from repro.backends.docker.bootstrap import can_bootstrap, copy_native_tools_from_mirror, has_mmdebstrap
from repro.backends.docker.container import Container, start_build_container
from repro.backends.provision.native_tools import (
    NATIVE_TOOLS_LINK,
    create_cached_directory,
    get_native_tools_directory,
    link_cached_directory,
    read_script_text,
)
from repro.backends.provision.network_settings import inject_network_settings
from repro.errors import InfrastructureError, UnavailableError
from repro.model.host import get_host_architecture
from repro.model.platform import Platform
from repro.store.cache import acquire_file_lock


def ensure_native_tools(container: Container, log_progress: Callable[[str], None]) -> None:
    """Link the tools into `container` if it is an emulated Debian release. Without them, its steps are emulated."""
    daemon = container.daemon
    if not daemon.needs_emulation(container.arch):
        return
    # Testing and unstable have no VERSION_ID, and cached tools would become outdated.
    system = container.run_script('. /etc/os-release; echo "$ID-$VERSION_ID"')[1].strip()
    if not system.removeprefix("debian-").isdigit():
        return
    platform, directory = Platform(system, daemon.arch), get_native_tools_directory(daemon.arch, system)
    with acquire_file_lock(f"native-tools-{system}"):
        if link_cached_directory(container, directory, NATIVE_TOOLS_LINK):
            return
        log_progress(f"fetching the installation tools of {platform}")
        try:
            # apt must not run under emulation, where fetching would take five times as long.
            if has_mmdebstrap() and can_bootstrap(platform) and get_host_architecture() == daemon.arch:
                copy_native_tools_from_mirror(container, platform)
            else:
                _fetch_in_native_container(container, platform, directory, log_progress)
        except (InfrastructureError, UnavailableError) as error:
            log_progress(f"this step is emulated, because those tools are unavailable: {error}")


def _fetch_in_native_container(
    container: Container, platform: Platform, directory: str, log_progress: Callable[[str], None]
) -> None:
    daemon = container.daemon
    image = ensure_distribution_image(daemon, platform, log_progress)
    with (
        contextlib.closing(start_build_container(daemon, image["Id"], daemon.arch)) as native_container,
        inject_network_settings(native_container) as env,
        create_cached_directory(native_container, directory) as staging,
    ):
        argv = ["sh", "-c", read_script_text("fetch-native-tools"), "sh", daemon.arch, staging]
        native_container.check_script(shlex.join(argv), env)
