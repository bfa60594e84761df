"""The lifecycle of one container, and the commands and file transfers in it."""

import contextlib
import io
import tarfile
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any

from docker.errors import DockerException, NotFound

from repro.backends.docker.daemon import LABEL, REPOSITORY, DockerDaemon, translate_docker_errors
from repro.backends.docker.emulation import get_emulator_variables, make_emulator_error
from repro.backends.docker.transport import DockerTransport
from repro.backends.provision.network_settings import DOWNLOADS_DIRECTORY
from repro.backends.provision.target import BuildTarget
from repro.errors import ConditionUnavailableError, InfrastructureError, UnavailableError
from repro.worker.output import OutputBuffer

DOCKER_PLATFORMS = {
    "amd64": "linux/amd64",
    "arm64": "linux/arm64",
    "i386": "linux/386",
    "armhf": "linux/arm/v7",
    "s390x": "linux/s390x",
    "ppc64le": "linux/ppc64le",
}

_DOWNLOADS_VOLUME = f"{REPOSITORY}-downloads"
# The condition and the HostConfig field of each limit that create_host_config accepts.
_LIMIT_OPTIONS = {
    "mem_limit": ("memory", "Memory"),
    "cpu_quota": ("cpu-quota", "CpuQuota"),
    "cpuset_cpus": ("cpus", "CpusetCpus"),
}


class Container(BuildTarget):
    """A running container. Its main process exits when repro disconnects, which removes the container."""

    def __init__(
        self, daemon: DockerDaemon, image: str, arch: str, hostname: str | None = None, **host_config: Any
    ) -> None:
        self.daemon, self.arch, self.native_arch = daemon, arch, daemon.arch
        self.host_alias = daemon.host_alias
        self._api = api = daemon.api
        self._main_process: DockerTransport | None = None
        is_emulated = daemon.needs_emulation(arch)
        # Without linux32, `uname` in a native 32-bit container reports a 64-bit machine.
        self._argv_prefix = ["linux32"] if arch == "i386" and not is_emulated else []
        with translate_docker_errors("starting a container"):
            response = api.create_container(
                image,
                entrypoint=["/bin/sh", "-c", "echo ready; exec cat"],
                command=[],
                # Without `detach`, Docker closes standard input when its first client disconnects.
                stdin_open=True,
                user="0",
                hostname=hostname,
                environment=get_emulator_variables(arch) if is_emulated else {},
                labels={LABEL: "1"},
                healthcheck={"test": ["NONE"]},
                # Docker's default of 64 MiB of shared memory makes joblib and PyTorch fail, unlike a CI runner.
                host_config=api.create_host_config(auto_remove=True, init=True, shm_size="2g", **host_config),
                # The client's proxy settings, passwords included, would be committed into the image.
                use_config_proxy=False,
            )
        self.id: str = response["Id"]
        try:
            self._validate_limits(host_config, response.get("Warnings") or ())
            self._start_main_process()
        except BaseException:
            self.close()
            raise

    def _validate_limits(self, host_config: Mapping[str, Any], warnings: Sequence[str]) -> None:
        """Raise ConditionUnavailableError if the daemon discarded a limit in `host_config`. Docker only warns."""
        requested_options = [option for option in _LIMIT_OPTIONS if option in host_config]
        if not requested_options:
            return
        with translate_docker_errors("starting a container"):
            applied_config = self._api.inspect_container(self.id)["HostConfig"]
        for option in requested_options:
            condition, field = _LIMIT_OPTIONS[option]
            if not applied_config.get(field):
                reason = f"the Docker daemon discarded {field}={host_config[option]}. {' '.join(warnings)}"
                raise ConditionUnavailableError(condition, reason.strip())

    def _start_main_process(self) -> None:
        with translate_docker_errors("starting a container"):
            parameters = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
            self._main_process = DockerTransport(self._api.attach_socket(self.id, parameters))
            self._api.start(self.id)
        output = b""
        with contextlib.suppress(InfrastructureError):
            while b"ready\n" not in output:
                output += self._main_process.receive_bytes()
            return
        if b"exec format error" in output.lower():
            raise make_emulator_error(self.daemon, self.arch)
        text = output.decode(errors="replace").strip()
        if "No such file" in text:
            raise UnavailableError(f"the image has no usable /bin/sh ({text})")
        raise InfrastructureError(f"the container exited during startup: {text}")

    def wrap_command(self, argv: Sequence[str]) -> list[str]:
        """Return `argv` with the prefix that the container's architecture needs."""
        return [*self._argv_prefix, *argv]

    def _start_exec(
        self, argv: Sequence[str], env: Mapping[str, str], attaches_stdin: bool
    ) -> tuple[str, DockerTransport]:
        with translate_docker_errors(f"starting {argv[0]} in the container"):
            exec_id = self._api.exec_create(
                self.id, self.wrap_command(argv), stdin=attaches_stdin, environment=dict(env)
            )["Id"]
            return exec_id, DockerTransport(self._api.exec_start(exec_id, socket=True))

    def start_process(self, argv: Sequence[str], env: Mapping[str, str]) -> DockerTransport:
        """Start `argv` with the additional variables `env`, and return the process's transport."""
        return self._start_exec(argv, env, attaches_stdin=True)[1]

    def run_script(
        self,
        script: str,
        env: Mapping[str, str] | None = None,
        on_output: Callable[[bytes], None] | None = None,
    ) -> tuple[int, str]:
        exec_id, transport = self._start_exec(["/bin/sh", "-ec", script], env or {}, attaches_stdin=False)
        output = OutputBuffer()
        with contextlib.closing(transport), contextlib.suppress(InfrastructureError):
            while True:
                output.append_bytes(data := transport.receive_bytes())
                if on_output is not None:
                    on_output(data)
        with translate_docker_errors("running a command in the container"):
            exit_code = self._api.exec_inspect(exec_id)["ExitCode"]
        if exit_code is None:
            raise InfrastructureError(
                f"the connection to container {self.id[:12]} was lost while a command ran"
            )
        return exit_code, output.pop_text()

    def extract_archive(self, archive: IO[bytes], directory: str = "/") -> None:
        archive.seek(0)
        with translate_docker_errors("copying files into the container"):
            self._api.put_archive(self.id, directory, archive)

    def read_file(self, path: str) -> bytes | None:
        with translate_docker_errors("copying a file from the container"):
            try:
                chunks, _ = self._api.get_archive(self.id, path)
            except NotFound:
                return None
            archive = io.BytesIO(b"".join(chunks))
        with tarfile.open(fileobj=archive) as tar:
            file = tar.extractfile(tar.getmembers()[0])
            return file.read() if file else None

    def commit_image(self, env: Mapping[str, str]) -> str:
        """Save the container as an image with the additional variables `env`, and return its id."""
        config = {"Env": [f"{name}={value}" for name, value in env.items()]}
        with translate_docker_errors("saving the image"):
            image_id: str = self._api.commit(self.id, conf=config, pause=False)["Id"]
        return image_id

    def close(self) -> None:
        """Remove the container, killing its processes."""
        with contextlib.suppress(DockerException, OSError):
            self._api.remove_container(self.id, force=True, v=True)
        if self._main_process is not None:
            self._main_process.close()


def start_build_container(daemon: DockerDaemon, image_id: str, arch: str) -> Container:
    """Return a running container that has the download cache and the network of the daemon's machine."""
    with translate_docker_errors(f"creating the volume {_DOWNLOADS_VOLUME}"):
        daemon.api.create_volume(_DOWNLOADS_VOLUME, labels={LABEL: "1"})
    binds = [f"{_DOWNLOADS_VOLUME}:{DOWNLOADS_DIRECTORY}"]
    # Host networking reaches a proxy or a mirror that listens on loopback.
    return Container(daemon, image_id, arch, network_mode="host", binds=binds)
