"""Base images: a distribution's official image, or one that the user specifies."""

import re
from collections.abc import Callable

from docker.errors import NotFound
from docker.utils import parse_repository_tag

from repro.backends.docker.bootstrap import bootstrap_image, can_bootstrap
from repro.backends.docker.container import DOCKER_PLATFORMS
from repro.backends.docker.daemon import (
    LABEL,
    REPOSITORY,
    DockerDaemon,
    Image,
    parse_docker_architecture,
    translate_docker_errors,
)
from repro.errors import InfrastructureError, UnavailableError
from repro.model.platform import Platform
from repro.retry import call_with_retries
from repro.store.cache import acquire_file_lock, compute_content_key

# The classic image store has one architecture per image name, so pulling debian:12 for ARM would replace the user's copy.
_OFFICIAL_NAMESPACES = {
    "amd64": "amd64",
    "arm64": "arm64v8",
    "i386": "i386",
    "armhf": "arm32v7",
    "s390x": "s390x",
    "ppc64le": "ppc64le",
}
_PERMANENT_PULL_ERROR = re.compile(
    r"not found|manifest unknown|no matching manifest|denied|unauthorized|invalid reference", re.IGNORECASE
)


def get_image_architecture(image: Image) -> str:
    """Return the architecture of `image`, such as arm64."""
    return parse_docker_architecture(image["Architecture"])


def ensure_distribution_image(
    daemon: DockerDaemon, platform: Platform, log_progress: Callable[[str], None]
) -> Image:
    """Return the official image for `platform`. If the pull fails, bootstrap a Debian image."""
    arch = platform.arch or daemon.arch
    official_name = f"{_OFFICIAL_NAMESPACES[arch]}/{platform.os.replace('-', ':', 1)}"
    bootstrapped_name = f"{REPOSITORY}:{platform.os}-{arch}-bootstrapped"
    with acquire_file_lock(f"{platform.os}-{arch}"):
        if image := daemon.find_image(official_name) or daemon.find_image(bootstrapped_name):
            return image
        log_progress(f"pulling {official_name}")
        try:
            call_with_retries(lambda: _pull_image(daemon, official_name, arch))
        except (InfrastructureError, UnavailableError) as error:
            if not can_bootstrap(platform):
                raise UnavailableError(str(error)) from error
            log_progress(
                f"{official_name} cannot be pulled, so the image is bootstrapped from the Debian package mirror"
            )
            bootstrap_image(daemon, platform, bootstrapped_name, str(error))
            return daemon.get_image(bootstrapped_name)
        return daemon.get_image(official_name)


def is_bootstrapped(image: Image) -> bool:
    """Return whether `image` was built from the package mirror."""
    return any(tag.endswith("-bootstrapped") for tag in image.get("RepoTags") or ())


def _pull_image(daemon: DockerDaemon, name: str, arch: str) -> None:
    repository, tag = parse_repository_tag(name)
    try:
        with translate_docker_errors(f"pulling {name}"):
            events = daemon.api.pull(
                repository, tag or "latest", stream=True, decode=True, platform=DOCKER_PLATFORMS[arch]
            )
            for event in events:
                if "error" in event:
                    raise InfrastructureError(f"pulling {name} failed: {event['error']}")
    except InfrastructureError as error:
        if _PERMANENT_PULL_ERROR.search(str(error)):
            raise UnavailableError(str(error)) from error
        raise


def ensure_named_image(
    daemon: DockerDaemon, platform: Platform, template: str, log_progress: Callable[[str], None]
) -> Image:
    """Return the image `template` for `platform`, with {os}, {version} and {arch} substituted, pulling if necessary."""
    arch = platform.arch or daemon.arch
    system, _, version = platform.os.partition("-")
    name = template.replace("{os}", system).replace("{version}", version).replace("{arch}", arch)
    cached_name = f"{REPOSITORY}:pulled-{compute_content_key(name, arch)}"
    with acquire_file_lock(compute_content_key(name)):
        local_image = daemon.find_image(name)
        for candidate in (local_image, daemon.find_image(cached_name)):
            if candidate and (image := _select_architecture(daemon, candidate, arch)):
                return image
        log_progress(f"pulling {name}")
        try:
            _pull_image(daemon, name, arch)
            pulled_image = daemon.get_image(name)
            image = _select_architecture(daemon, pulled_image, arch)
            if image is None:
                raise UnavailableError(
                    f"the image {name} is for {get_image_architecture(pulled_image)}, not {arch}"
                )
            daemon.tag_image(pulled_image["Id"], cached_name)
        except (InfrastructureError, UnavailableError) as error:
            prefix = (
                f"the local image {name} is for {get_image_architecture(local_image)}, not {arch}, and "
                if local_image
                else ""
            )
            raise type(error)(prefix + str(error)) from error
        finally:
            # Restore the tag `name` to `local_image`.
            if local_image and "@" not in name:
                daemon.tag_image(local_image["Id"], name)
        if not local_image and arch != daemon.arch:
            with translate_docker_errors(f"removing the tag {name}"):
                daemon.api.remove_image(name)
        return image


def _select_architecture(daemon: DockerDaemon, image: Image, arch: str) -> Image | None:
    """Return the variant of `image` for `arch`, with an id of its own, or None if the daemon has no such variant."""
    if not daemon.uses_containerd_store:
        return image if get_image_architecture(image) == arch else None
    # Here an id names an index of all architectures, from which inspect and create prefer the daemon's.
    # Committing a container of one architecture gives that variant its own id.
    name = f"{REPOSITORY}:variant-{compute_content_key(image['Id'], arch)}"
    if daemon.find_image(name) is None:
        with translate_docker_errors(f"selecting the {arch} variant of an image"):
            try:
                container = daemon.api.create_container(
                    image["Id"],
                    ["true"],
                    labels={LABEL: "1"},
                    use_config_proxy=False,
                    platform=DOCKER_PLATFORMS[arch],
                )
            except NotFound:
                return None
            try:
                daemon.api.commit(container, *parse_repository_tag(name))
            finally:
                daemon.api.remove_container(container, v=True)
    variant = daemon.get_image(name) | {"RepoDigests": image.get("RepoDigests") or [image["Id"]]}
    return variant if get_image_architecture(variant) == arch else None
