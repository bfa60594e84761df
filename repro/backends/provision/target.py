"""The Linux system that build steps run on, such as a container."""

import io
import tarfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import IO

from repro.errors import InfrastructureError

# The paths on a target of the project's copy, and of repro's own files.
WORK_DIRECTORY = "/work"
REPRO_DIRECTORY = "/opt/repro"


def add_files(tar: tarfile.TarFile, files: Mapping[str, bytes]) -> None:
    """Add `files`, keyed by path, to `tar`. Files in a `bin` directory are executable."""
    for path, content in files.items():
        member = tarfile.TarInfo(path.lstrip("/"))
        member.size, member.mode = len(content), 0o755 if "/bin/" in path else 0o644
        tar.addfile(member, io.BytesIO(content))


class BuildTarget(ABC):
    """A system on which repro can transfer files and run scripts as root."""

    # The system's architecture, and the one that runs without emulation.
    arch: str
    native_arch: str
    # The name by which the system reaches the loopback interface of repro's machine, if not as localhost.
    host_alias: str | None = None

    @abstractmethod
    def extract_archive(self, archive: IO[bytes]) -> None:
        """Extract the whole tar file `archive` into the root directory."""

    @abstractmethod
    def read_file(self, path: str) -> bytes | None:
        """Return the content of the file at `path`, or None if there is none."""

    @abstractmethod
    def run_script(
        self,
        script: str,
        env: Mapping[str, str] | None = None,
        on_output: Callable[[bytes], None] | None = None,
    ) -> tuple[int, str]:
        """Run `script` with `sh -e`, and return its exit code and output. `env` is not stored on the target."""

    def check_script(self, script: str, env: Mapping[str, str] | None = None) -> None:
        """Run `script`, and raise InfrastructureError if it fails."""
        exit_code, output = self.run_script(script, env)
        if exit_code != 0:
            raise InfrastructureError(
                f"a setup script failed with exit code {exit_code}:\n{output[-2000:].strip()}"
            )

    def write_files(self, files: Mapping[str, bytes]) -> None:
        """Write `files`, keyed by absolute path. Files in a `bin` directory are executable."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            add_files(tar, files)
        self.extract_archive(archive)
