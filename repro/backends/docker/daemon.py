"""A client for one Docker daemon, which translates docker-py's exceptions to repro's."""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import docker
from docker.errors import APIError, DockerException, ImageNotFound
from docker.utils import parse_repository_tag

from repro.errors import InfrastructureError, UnavailableError, UsageError
from repro.model.host import get_usable_cpu_count
from repro.model.platform import is_emulated, normalize_architecture

# Commands with different namespaces share no image or volume, and do not clean up each other's.
REPOSITORY = os.environ.get("REPRO_DOCKER_NAMESPACE") or "ci-repro"
# Every image, container and volume that repro creates has this label, by which `repro clean` finds it.
LABEL = f"dev.{REPOSITORY}"
_CONNECT_TIMEOUT_SECONDS = 20
# Committing a large image is a single request that sends no data until it finishes.
_REQUEST_TIMEOUT_SECONDS = 1800
_INSTALL_HINT = {
    "darwin": "install Docker Desktop or colima",
    "win32": "install Docker Desktop, with Linux containers",
}.get(sys.platform, "install Docker Engine")

# The output of `docker image inspect`.
Image = dict[str, Any]


@contextlib.contextmanager
def translate_docker_errors(action: str) -> Iterator[None]:
    """Convert docker-py's exceptions to an InfrastructureError whose message starts with `action`."""
    try:
        yield
    except APIError as error:
        raise InfrastructureError(f"{action} failed: {error.explanation or error}") from error
    # The exceptions of the requests library are OSErrors.
    except (DockerException, OSError) as error:
        raise InfrastructureError(f"{action} failed: {_get_root_cause(error)}") from error


def _get_root_cause(error: BaseException) -> BaseException:
    while (cause := error.__cause__ or error.__context__) is not None:
        error = cause
    return error


def parse_docker_architecture(architecture: str) -> str:
    """Return repro's name for an architecture that Docker reports."""
    # In repro's options, "arm" is 64-bit ARM. In Docker, "arm" is 32-bit ARM.
    return "armhf" if architecture == "arm" else normalize_architecture(architecture)


class DockerDaemon:
    """A connection to the Docker context or address `name`, or to the default daemon if `name` is None."""

    def __init__(self, name: str | None) -> None:
        if not re.fullmatch(r"[a-z0-9]+([-_][a-z0-9]+)*", REPOSITORY):
            raise UsageError(
                f"REPRO_DOCKER_NAMESPACE must be lowercase letters and digits, joined by - or _, not {REPOSITORY!r}"
            )
        self.name = name
        try:
            self.api = _create_client(name)
            version = self.api.version()
        except (DockerException, OSError) as error:
            raise _make_connection_error(name, _get_root_cause(error)) from error
        self.api.timeout = _REQUEST_TIMEOUT_SECONDS
        if version["Os"] != "linux":
            raise UnavailableError("Docker is in Windows-container mode; switch Docker to Linux containers")
        self.arch = parse_docker_architecture(version["Arch"])
        self.version: str = version["Version"]

    @cached_property
    def info(self) -> dict[str, Any]:
        """The output of `docker info`."""
        with translate_docker_errors("querying the Docker daemon"):
            return self.api.info()

    @property
    def shares_host_kernel(self) -> bool:
        """Whether the daemon runs on this machine's kernel, and not remotely or in a virtual machine."""
        kernel = (self.info["Name"], self.info["KernelVersion"])
        return sys.platform == "linux" and kernel == (os.uname().nodename, os.uname().release)

    @property
    def cpu_count(self) -> int:
        """The number of CPUs for containers. On this machine, repro's own affinity and quota limit it."""
        cpu_count: int = self.info["NCPU"]
        return min(cpu_count, get_usable_cpu_count()) if self.shares_host_kernel else cpu_count

    @property
    def host_alias(self) -> str | None:
        """The name by which containers reach this machine's loopback interface, if they run in a local VM."""
        has_local_socket = self.api.base_url in ("http+docker://localhost", "http+docker://localnpipe")
        # Docker Desktop, colima, OrbStack and `podman machine` all define this name.
        return "host.docker.internal" if has_local_socket and not self.shares_host_kernel else None

    @property
    def uses_containerd_store(self) -> bool:
        """Whether one image id can have several architectures, as in Docker Desktop and Docker Engine 29."""
        return ["driver-type", "io.containerd.snapshotter.v1"] in (self.info.get("DriverStatus") or ())

    def needs_emulation(self, arch: str) -> bool:
        """Return whether this daemon needs an emulator to run `arch`."""
        return is_emulated(arch, self.arch)

    def find_image(self, name: str) -> Image | None:
        """Return the local image `name`, or None."""
        with translate_docker_errors(f"inspecting the image {name}"):
            try:
                image: Image = self.api.inspect_image(name)
            except ImageNotFound:
                return None
        return image

    def get_image(self, name: str) -> Image:
        """Return the local image `name`, or raise InfrastructureError."""
        image = self.find_image(name)
        if image is None:
            raise InfrastructureError(
                f"the image {name} was removed right after it was created; run the command again"
            )
        return image

    def tag_image(self, image_id: str, name: str) -> None:
        """Make the tag `name` refer to `image_id`."""
        repository, tag = parse_repository_tag(name)
        with translate_docker_errors(f"tagging the image {name}"):
            self.api.tag(image_id, repository, tag, force=True)

    def build_cli_command(self, *arguments: str) -> list[str]:
        """Return a docker command line for this daemon. docker-py supports neither terminals nor BuildKit."""
        program = shutil.which("docker")
        if program is None:
            raise UnavailableError(
                f"`docker {arguments[0]}` is needed, but docker is not on the PATH; install the Docker CLI"
            )
        daemon_options = (
            () if self.name is None else ("--host" if "://" in self.name else "--context", self.name)
        )
        return [program, *daemon_options, *arguments]

    def close(self) -> None:
        """Close the connection."""
        self.api.close()


def _create_client(name: str | None) -> docker.APIClient:
    name = name or (None if os.environ.get("DOCKER_HOST") else os.environ.get("DOCKER_CONTEXT"))
    # The ssh program, unlike paramiko, applies all of the user's ssh configuration.
    options: dict[str, Any] = {"timeout": _CONNECT_TIMEOUT_SECONDS, "use_ssh_client": True}
    if name is None:
        return docker.from_env(**options).api
    if "://" in name:
        return docker.from_env(environment={**os.environ, "DOCKER_HOST": name}, **options).api
    # For an unknown context, docker-py would silently use the default socket.
    context = docker.ContextAPI.get_context(name)
    if context is None:
        raise UnavailableError(
            f"there is no Docker context {name!r}; `docker context ls` lists the available contexts"
        )
    return docker.APIClient(context.Host, tls=context.TLSConfig or False, **options)


def _make_connection_error(name: str | None, cause: BaseException) -> InfrastructureError | UnavailableError:
    address = name or os.environ.get("DOCKER_HOST")
    description = f"Docker at {address}" if address else "Docker"
    if isinstance(cause, PermissionError):
        return UnavailableError(
            f"{description} denies access to this user; run `sudo usermod -aG docker $USER` and log in again"
        )
    if isinstance(cause, ImportError | NameError):
        return UnavailableError(f"{description} needs ssh support: install ci-repro[ssh]")
    if isinstance(cause, FileNotFoundError):
        return UnavailableError(
            f"{description} is not running; {'start the Docker daemon' if address or shutil.which('docker') else _INSTALL_HINT}"
        )
    return InfrastructureError(f"{description} does not respond ({cause}); start the Docker daemon")
