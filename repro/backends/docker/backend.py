"""The Docker backend: one long-lived container for each leg, with copies of the checkout and of the worker."""

import contextlib
import posixpath
import subprocess
import sys
import threading
from collections.abc import Mapping
from dataclasses import replace

from repro.backends.base import Backend, BackendSpec, Diagnostic, Transport
from repro.backends.docker.base_images import ensure_distribution_image, ensure_named_image, is_bootstrapped
from repro.backends.docker.builder import ImageBuilder
from repro.backends.docker.cleanup import remove_repro_resources
from repro.backends.docker.conditions import build_startup_script, get_container_options
from repro.backends.docker.container import Container
from repro.backends.docker.daemon import DockerDaemon, Image
from repro.backends.docker.diagnostics import diagnose_docker
from repro.backends.docker.dockerfile import ensure_dockerfile_image
from repro.backends.provision.file_sync import Manifest, build_manifest, sync_files
from repro.backends.provision.planner import BuildPlanner
from repro.backends.provision.steps import StepRunner
from repro.backends.provision.target import REPRO_DIRECTORY, WORK_DIRECTORY
from repro.backends.provision.toolchains.compiler import SANITIZED_PYTHON
from repro.backends.provision.toolchains.condition_tools import FAKETIME_LIBRARY
from repro.backends.provision.toolchains.python import PYTHON
from repro.backends.provision.toolchains.wine import WINDOWS_PYTHON, to_windows_path
from repro.backends.provision.version_control import send_git_data
from repro.errors import InfrastructureError, UnavailableError
from repro.model.backend_info import BackendInfo
from repro.model.platform import WINE_SYSTEM, Platform
from repro.model.versions import get_sanitizer
from repro.project.files import describe_omitted_files, list_project_files
from repro.resources import WORKER_DIRECTORY

_WORKER_PATH = f"{REPRO_DIRECTORY}/repro/worker"
_WORKER_SCRIPT = f"{_WORKER_PATH}/__main__.py"


class DockerBackend(Backend):
    """Builds the leg's image, and starts workers in a container: native, under QEMU or under Wine."""

    def __init__(self, spec: BackendSpec) -> None:
        super().__init__(spec)
        self._arch = spec.leg.platform.arch or ""
        self._is_wine = spec.leg.platform.os == "windows"
        self._passed_variables = spec.suite.get_passed_variables()
        self._lock = threading.RLock()
        self._is_closed = False
        self._daemon: DockerDaemon | None = None
        self._builder: ImageBuilder | None = None
        self._container: Container | None = None
        self._image_id = ""
        self._manifest: Manifest = {}

    @classmethod
    def run_diagnostics(cls) -> list[Diagnostic]:
        return list(diagnose_docker())

    @classmethod
    def remove_unused_resources(cls, daemon: str | None) -> dict[str, int]:
        with contextlib.closing(DockerDaemon(daemon)) as connection:
            return remove_repro_resources(connection)

    def _log_progress(self, message: str) -> None:
        self._spec.log_progress(f"{self._spec.leg}: {message}")

    def prepare_environment(self) -> BackendInfo:
        suite = self._spec.suite
        daemon = self._daemon = self._daemon or DockerDaemon(self._spec.leg.daemon)
        project_files = list_project_files(suite.root)
        self._manifest = build_manifest(suite.root, project_files.sources)
        planner = BuildPlanner(self._spec, self._manifest, daemon.arch)
        planner.validate_leg()
        base_image = self._ensure_base_image(daemon)
        self._image_id = self._build_image(daemon, base_image, planner)
        self._ensure_container()
        base_digest = next(iter(base_image.get("RepoDigests") or ()), base_image["Id"])
        base_image_origin = (
            "bootstrapped from the package mirror" if is_bootstrapped(base_image) else base_digest
        )
        info = BackendInfo(
            posixpath.normpath(f"{WORK_DIRECTORY}/{suite.working_directory}"),
            PYTHON,
            _WORKER_SCRIPT,
            fingerprint_entries=(
                ("image", self._image_id),
                ("base_image", base_image_origin),
                ("docker", daemon.version),
            ),
            notes=describe_omitted_files(project_files),
            package_sources=planner.describe_package_sources(),
            applied_conditions=("hostname", "network"),
            cpu_count=daemon.cpu_count,
        )
        if not self._is_wine:
            test_python = SANITIZED_PYTHON if get_sanitizer(self._spec.leg.conditions) else None
            return replace(info, test_python=test_python, faketime_library=FAKETIME_LIBRARY)
        return replace(
            info,
            working_directory=to_windows_path(info.working_directory),
            python=to_windows_path(WINDOWS_PYTHON),
            worker_script=to_windows_path(_WORKER_SCRIPT),
            is_windows=True,
            applied_conditions=(*info.applied_conditions, "cpus"),
        )

    def _ensure_base_image(self, daemon: DockerDaemon) -> Image:
        suite, platform = self._spec.suite, self._spec.leg.platform
        if self._is_wine:
            return ensure_distribution_image(daemon, Platform(WINE_SYSTEM, self._arch), self._log_progress)
        if image := self._spec.leg.conditions.get("image", suite.image):
            return ensure_named_image(daemon, platform, image, self._log_progress)
        if suite.dockerfile is not None:
            return ensure_dockerfile_image(daemon, platform, suite.root, suite.dockerfile, self._log_progress)
        return ensure_distribution_image(daemon, platform, self._log_progress)

    def _build_image(self, daemon: DockerDaemon, base_image: Image, planner: BuildPlanner) -> str:
        builder = ImageBuilder(daemon, self._arch, StepRunner(self._spec.suite.root, self._log_progress))
        with self._lock:
            self._raise_if_closed()
            self._builder = builder
        image_id = base_image["Id"]
        for step in planner.plan_environment_steps():
            image_id = builder.build_layer(image_id, step)
        if project_step := planner.plan_project_step():
            image_id = builder.build_project_layer(image_id, project_step, self._manifest)
        for step in planner.plan_final_steps():
            image_id = builder.build_layer(image_id, step)
        return str(image_id)

    def _raise_if_closed(self) -> None:
        if self._is_closed:
            raise UnavailableError(f"cannot prepare {self._spec.leg}: the backend is closed")

    def _ensure_container(self) -> Container:
        """Return the leg's container, starting a new container if `_container` is None."""
        with self._lock:
            self._raise_if_closed()
            if self._container is None:
                assert self._daemon is not None
                options = get_container_options(self._spec.leg.conditions, self._is_wine)
                container = Container(self._daemon, self._image_id, self._arch, **options)
                try:
                    self._set_up_container(container)
                except BaseException:
                    container.close()
                    raise
                self._container = container
            return self._container

    def _set_up_container(self, container: Container) -> None:
        worker_files = {
            f"{_WORKER_PATH}/{path.relative_to(WORKER_DIRECTORY).as_posix()}": path.read_bytes()
            for path in WORKER_DIRECTORY.rglob("*.py")
        }
        sync_files(container, self._spec.suite.root, self._manifest, worker_files)
        send_git_data(container, self._spec.suite.root)
        if script := build_startup_script(self._spec.leg.conditions):
            container.check_script(script)
        if self._is_wine:
            # Otherwise Wine's services would inherit the first worker's pipes, and restart for every worker.
            container.check_script("(wineserver --persistent; wine wineboot) >/dev/null 2>&1")

    def start_worker(self, name: str) -> Transport:
        container = self._ensure_container()
        try:
            python_argv = ["wine", WINDOWS_PYTHON] if self._is_wine else [PYTHON]
            script = to_windows_path(_WORKER_SCRIPT) if self._is_wine else _WORKER_SCRIPT
            return container.start_process([*python_argv, "-I", script, name], self._passed_variables)
        except InfrastructureError:
            with self._lock:
                if self._container is container:
                    self._container = None
            container.close()
            raise

    def open_shell(self, variables: Mapping[str, str]) -> int:
        container = self._ensure_container()
        # Given only a name, docker copies the value from its environment, so secrets stay out of the process list.
        env = [*self._passed_variables, *(f"{name}={value}" for name, value in variables.items())]
        options = ["-it" if sys.stdin.isatty() else "-i", *(f"--env={entry}" for entry in env)]
        options += ["-w", f"{WORK_DIRECTORY}/{self._spec.suite.working_directory}"]
        shell = container.wrap_command(("/bin/sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"))
        return subprocess.call(container.daemon.build_cli_command("exec", *options, container.id, *shell))

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            resources = (self._builder, self._container, self._daemon)
        for resource in resources:
            if resource is not None:
                resource.close()
