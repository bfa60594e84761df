"""The host backend: attempts run on this machine, in the checkout, with the user's environment."""

import contextlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from repro.backends.base import Backend, BackendSpec, Diagnostic
from repro.backends.cgroup import CgroupLimits
from repro.backends.provision.host_tools import (
    ensure_compiled_locale,
    ensure_faketime_library,
    needs_compiled_locale,
)
from repro.backends.provision.interpreter import (
    has_active_environment,
    select_interpreter,
)
from repro.backends.provision.virtualenv import HostInterpreter
from repro.errors import InfrastructureError, UnavailableError, UsageError
from repro.model.backend_info import BackendInfo
from repro.model.build import Toolchain
from repro.model.host import get_host_architecture
from repro.model.versions import get_build_conditions, selects_python_environment
from repro.project.command_line import is_python_command, specifies_environment
from repro.resources import WORKER_DIRECTORY

_WORKER_EXIT_TIMEOUT_SECONDS = 10
_WORKER_SCRIPT = str(WORKER_DIRECTORY / "__main__.py")


class HostBackend(Backend):
    """Starts workers as child processes of repro."""

    def __init__(self, spec: BackendSpec) -> None:
        super().__init__(spec)
        self._python = sys.executable
        self._env = {name: value for name, value in os.environ.items() if name not in spec.unset_variables}

    @classmethod
    def run_diagnostics(cls) -> list[Diagnostic]:
        return [Diagnostic("host", True, f"{platform.system()} on {get_host_architecture()}")]

    def prepare_environment(self) -> BackendInfo:
        suite, conditions = self._spec.suite, self._spec.leg.conditions
        self._validate_conditions()
        interpreter = self._select_interpreter()
        if interpreter:
            self._activate_environment(interpreter.path)
        is_user_environment = (
            interpreter.is_user_selected
            if interpreter
            else suite.command is not None
            and (has_active_environment() or specifies_environment(suite.command))
        )
        build_note = (
            "The matrix's build commands run in containers only; this row tests the host's existing build."
        )
        compiles_locale = sys.platform == "linux" and needs_compiled_locale(conditions)
        return BackendInfo(
            str(suite.local_directory),
            self._python,
            _WORKER_SCRIPT,
            os.name == "nt",
            notes=(build_note,) if suite.build else (),
            faketime_library=ensure_faketime_library() if "date" in conditions else None,
            variables=(("LOCPATH", ensure_compiled_locale(conditions["locale"])),) if compiles_locale else (),
            is_user_environment=is_user_environment,
            package_sources=interpreter.package_sources if interpreter else None,
        )

    def _validate_conditions(self) -> None:
        conditions = self._spec.leg.conditions
        # On the host, repro compiles only .NET projects.
        supported_conditions = (
            {"build-type", "target-framework"} if Toolchain.DOTNET in self._spec.toolchains else set()
        )
        for name in (*get_build_conditions(conditions), "image", "dotnet", "target-framework"):
            if name in conditions and name not in supported_conditions:
                raise UnavailableError(
                    f"{name} needs a container row, such as -p linux/amd64: host rows use the existing tools and builds"
                )

    def _select_interpreter(self) -> HostInterpreter | None:
        """Return the interpreter, or None if the tests need none."""
        spec, suite = self._spec, self._spec.suite
        if selects_python_environment(spec.leg.conditions):
            from repro.backends.provision.host_environment import ensure_host_environment

            return ensure_host_environment(suite, spec.leg.conditions, spec.log_progress)
        if Toolchain.PYTEST in spec.toolchains or suite.python or is_python_command(suite):
            return select_interpreter(suite, spec.log_progress, spec.invocation_directory)
        return None

    def _activate_environment(self, python: str) -> None:
        """Use the interpreter `python`, and prepend its scripts directory to PATH."""
        self._python, scripts_directory = python, Path(python).parent
        is_virtualenv = (scripts_directory.parent / "pyvenv.cfg").is_file()
        if is_virtualenv or (scripts_directory.parent / "conda-meta").is_dir():
            self._env["PATH"] = os.pathsep.join([str(scripts_directory), self._env.get("PATH", os.defpath)])
            self._env["VIRTUAL_ENV" if is_virtualenv else "CONDA_PREFIX"] = str(scripts_directory.parent)

    def start_worker(self, name: str) -> "PipeTransport":
        limits = CgroupLimits(self._spec.leg.conditions, f"repro-{name}")
        return PipeTransport([self._python, "-I", _WORKER_SCRIPT, name], self._env, name, limits)

    def open_shell(self, variables: Mapping[str, str]) -> int:
        shell = (
            os.environ.get("COMSPEC", "cmd.exe") if os.name == "nt" else os.environ.get("SHELL", "/bin/sh")
        )
        return subprocess.call([shell], cwd=self._spec.suite.local_directory, env={**self._env, **variables})

    def close(self) -> None:
        """Do nothing: each worker is stopped by its transport."""


class PipeTransport:
    """A `base.Transport` over the standard input and output of a worker process."""

    def __init__(self, argv: list[str], env: Mapping[str, str], name: str, limits: CgroupLimits) -> None:
        self._limits = limits
        self._temp_directory = Path(tempfile.gettempdir(), name)
        try:
            # A new session does not receive Ctrl-C, which would kill a test and be counted as its failure.
            self._process = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=env,
                bufsize=0,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            limits.add_process(self._process.pid)
        except (FileNotFoundError, PermissionError) as error:
            raise UsageError(f"cannot run the interpreter {argv[0]}: {error.strerror}") from error
        except OSError as error:
            raise InfrastructureError(f"cannot start a worker: {error}") from error
        assert self._process.stdin
        assert self._process.stdout
        self._stdin, self._stdout = self._process.stdin, self._process.stdout

    def send_bytes(self, data: bytes) -> None:
        try:
            while data:
                data = data[self._stdin.write(data) :]
        except (OSError, ValueError) as error:
            raise InfrastructureError("cannot write to the worker process, which has exited") from error

    def receive_bytes(self) -> bytes:
        with contextlib.suppress(OSError, ValueError):
            if data := self._stdout.read(1 << 16):
                return data
        raise InfrastructureError("the worker process exited unexpectedly")

    def disconnect(self) -> None:
        with contextlib.suppress(OSError):
            self._stdin.close()

    def close(self) -> None:
        self.disconnect()
        # Closing stdout unblocks a worker that is writing a result.
        self._stdout.close()
        try:
            self._process.wait(_WORKER_EXIT_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        # A killed worker cannot clean up, and on macOS no worker can find a child that left its process group.
        if self._process.returncode != 0 or sys.platform == "darwin":
            self._kill_orphans()
        self._limits.remove_groups()

    def _kill_orphans(self) -> None:
        import psutil

        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("TMPDIR", "").startswith(f"{self._temp_directory}{os.sep}"):
                    process.kill()
        shutil.rmtree(self._temp_directory, ignore_errors=True)
