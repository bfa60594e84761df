"""Creates a single-layer image from a root file system."""

import hashlib
import io
import json
import tarfile
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import IO

from repro.backends.docker.container import DOCKER_PLATFORMS
from repro.backends.docker.daemon import LABEL, DockerDaemon, translate_docker_errors
from repro.backends.provision.target import add_files
from repro.errors import InfrastructureError

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def load_rootfs(
    daemon: DockerDaemon, rootfs: IO[bytes], arch: str, name: str, env: Sequence[str] = ()
) -> None:
    """Load the tar file `rootfs` as the image `name`. Before Docker 23, `docker import` cannot set `arch`."""
    rootfs.seek(0)
    digest = hashlib.file_digest(rootfs, "sha256").hexdigest()  # type: ignore[call-overload]
    layer = tarfile.TarInfo("layer.tar")
    layer.size = rootfs.seek(0, io.SEEK_END)
    rootfs.seek(0)
    config = {
        **dict(zip(("os", "architecture", "variant"), DOCKER_PLATFORMS[arch].split("/"), strict=False)),
        "created": datetime.now(UTC).isoformat(),
        "config": {"Env": list(env) or [f"PATH={DEFAULT_PATH}"], "Labels": {LABEL: "1"}},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": [layer.name]}]
    with tempfile.TemporaryFile() as archive:
        with tarfile.open(fileobj=archive, mode="w") as tar:
            add_files(
                tar,
                {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()},
            )
            tar.addfile(layer, rootfs)
        archive.seek(0)
        with translate_docker_errors("loading an image"):
            errors = [event["error"] for event in daemon.api.load_image(archive) if "error" in event]
    if errors:
        raise InfrastructureError(f"loading an image failed: {errors[0]}")
