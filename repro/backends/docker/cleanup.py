"""Removes the containers, images and volumes that repro created on a daemon."""

import re
from collections.abc import Callable
from functools import partial

from docker.errors import APIError

from repro.backends.docker.daemon import LABEL, REPOSITORY, DockerDaemon, translate_docker_errors


def remove_repro_resources(daemon: DockerDaemon) -> dict[str, int]:
    """Return the removed count by resource type. Docker does not remove resources that are in use."""
    api, filters = daemon.api, {"label": LABEL}
    with translate_docker_errors("cleaning up"):
        # Podman rejects a filter that names Docker's "dead" state.
        containers = [
            container
            for container in api.containers(all=True, filters=filters)
            if container["State"] in ("created", "exited", "dead")
        ]
        # Images are selected by name, because a user's image that is derived from a repro image inherits the label.
        # Podman lists a name with its registry, such as localhost/.
        tags = [
            tag
            for image in api.images()
            for tag in image["RepoTags"] or ()
            if re.match(rf"(localhost/|[^/]+/library/)?{REPOSITORY}:", tag)
        ]
        volumes = api.volumes(filters=filters)["Volumes"] or ()
        return {
            "containers": _remove_resources(
                partial(api.remove_container, v=True), [entry["Id"] for entry in containers]
            ),
            "images": _remove_resources(api.remove_image, tags),
            "volumes": _remove_resources(api.remove_volume, [volume["Name"] for volume in volumes]),
        }


def _remove_resources(remove_resource: Callable[[str], object], names: list[str]) -> int:
    """Call `remove_resource` on each of `names`, and return the number of resources removed."""
    removed_count = 0
    for name in names:
        try:
            remove_resource(name)
            removed_count += 1
        except APIError as error:
            if error.status_code not in (404, 409):
                raise
    return removed_count
