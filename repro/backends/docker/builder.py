"""Runs build steps in containers, and caches the results as images that are tagged with the steps' keys."""

import contextlib
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping

from repro.backends.docker.container import Container, start_build_container
from repro.backends.docker.daemon import REPOSITORY, DockerDaemon, translate_docker_errors
from repro.backends.docker.native_tools import ensure_native_tools
from repro.backends.docker.rootfs import load_rootfs
from repro.backends.provision.file_sync import Manifest
from repro.backends.provision.steps import BuildStep, StepRunner
from repro.errors import InfrastructureError, UnavailableError
from repro.store.cache import acquire_file_lock, compute_content_key

# Storage drivers allow about 125.
_MAX_LAYERS = 40


class ImageBuilder:
    """Builds images for the architecture `arch`, one layer for each step."""

    def __init__(self, daemon: DockerDaemon, arch: str, step_runner: StepRunner) -> None:
        self._daemon, self._arch, self._step_runner = daemon, arch, step_runner
        self._lock = threading.Lock()
        self._active_container: Container | None = None
        self._is_closed = False

    def build_layer(self, parent_image_id: str, step: BuildStep) -> str:
        """Return the id of the image that results from running `step` on `parent_image_id`."""
        key = step.get_cache_key(parent_image_id)
        return self._get_or_build_image(key, key, lambda: self._run_step(parent_image_id, step, step.inputs))

    def build_project_layer(self, parent_image_id: str, step: BuildStep, manifest: Manifest) -> str:
        """Return the image id for `step` with all files in `manifest`, built incrementally from the previous build."""
        project_key = compute_content_key(
            step.get_definition_key(parent_image_id), str(self._step_runner.root)
        )
        latest_tag = f"{REPOSITORY}:latest-{project_key}"

        def build_image() -> str:
            previous_image, image_id = self._daemon.find_image(latest_tag), None
            if previous_image is not None:
                # Commands such as `mkdir build` fail when they are repeated, and then need a clean build.
                with contextlib.suppress(InfrastructureError):
                    image_id = self._run_step(previous_image["Id"], step, manifest)
            image_id = image_id or self._run_step(parent_image_id, step, manifest)
            self._daemon.tag_image(image_id, latest_tag)
            return image_id

        return self._get_or_build_image(step.get_cache_key(parent_image_id), project_key, build_image)

    def _get_or_build_image(self, key: str, lock_key: str, build_image: Callable[[], str]) -> str:
        name = f"{REPOSITORY}:{key}"
        image = self._daemon.find_image(name)
        if image is None:
            with acquire_file_lock(lock_key):
                if self._daemon.find_image(name) is None:
                    self._daemon.tag_image(build_image(), name)
            image = self._daemon.get_image(name)
        return str(image["Id"])

    def _run_step(self, parent_image_id: str, step: BuildStep, manifest: Manifest) -> str:
        image = self._daemon.get_image(parent_image_id)
        parent_env = dict(entry.split("=", 1) for entry in (image.get("Config") or {}).get("Env") or ())
        with self._start_container(parent_image_id) as container:
            ensure_native_tools(container, self._step_runner.log_progress)
            persistent_env = self._step_runner.run_step(step, container, manifest, parent_env)
            if len(image["RootFS"]["Layers"]) >= _MAX_LAYERS:
                return self._flatten_image(container, parent_env | persistent_env)
            return container.commit_image(persistent_env)

    @contextlib.contextmanager
    def _start_container(self, image_id: str) -> Iterator[Container]:
        container = start_build_container(self._daemon, image_id, self._arch)
        with contextlib.closing(container):
            with self._lock:
                if self._is_closed:
                    raise UnavailableError(f"cannot build on {image_id}: the image builder is closed")
                self._active_container = container
            yield container

    def _flatten_image(self, container: Container, env: Mapping[str, str]) -> str:
        """Return the id of a single-layer image with the file system of `container`."""
        name = f"{REPOSITORY}:flat-{container.id[:20]}"
        with tempfile.TemporaryFile() as rootfs:
            with translate_docker_errors("flattening the image"):
                rootfs.writelines(self._daemon.api.export(container.id))
            load_rootfs(
                self._daemon, rootfs, self._arch, name, [f"{key}={value}" for key, value in env.items()]
            )
        return str(self._daemon.get_image(name)["Id"])

    def close(self) -> None:
        """Cancel the running step, from any thread, and reject further steps."""
        with self._lock:
            self._is_closed = True
            container = self._active_container
        if container is not None:
            container.close()
