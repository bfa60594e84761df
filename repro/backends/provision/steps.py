"""A build step, its cache key, and its execution on a build target."""

import contextlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from repro.backends.provision.build_credentials import inject_credential_files
from repro.backends.provision.build_failures import find_build_remedy
from repro.backends.provision.build_progress import report_build_progress
from repro.backends.provision.compiler_cache import enable_compiler_cache
from repro.backends.provision.file_sync import Manifest, sync_build_inputs
from repro.backends.provision.network_settings import inject_network_settings
from repro.backends.provision.target import REPRO_DIRECTORY, WORK_DIRECTORY, BuildTarget
from repro.backends.provision.version_control import inject_git_data
from repro.errors import InfrastructureError, UnavailableError
from repro.project.credential_files import is_credential_file
from repro.resources import RECIPES_DIRECTORY
from repro.store.cache import compute_content_key

# Output that shows that a retry cannot succeed.
_PERMANENT_FAILURE = re.compile(
    r":\d+(:\d+)?: (fatal )?error|\berror (CS|FS|NETSDK)\d+|No solution found|Unable to locate package|^CMake Error|^repro: ",
    re.MULTILINE,
)


@dataclass(frozen=True)
class BuildStep:
    """One cacheable change to a build target. Every field except `title` and the functions is in its cache key."""

    title: str
    commands: tuple[str, ...] = ()
    # File contents by absolute path.
    files: Mapping[str, bytes] = field(default_factory=dict)
    # Variables for this step's commands only.
    env: Mapping[str, str] = field(default_factory=dict)
    # Variables for this step, later steps and attempts. "$NAME" in the value of NAME expands to the previous value.
    persistent_env: Mapping[str, str] = field(default_factory=dict)
    # The project files whose change makes the step run again.
    inputs: Manifest = field(default_factory=dict)
    # Returns more variables for this step's commands: tokens, and values that change with every commit.
    get_private_env: Callable[[], Mapping[str, str]] = dict
    # Copies files that are too slow to fetch for the cache key. `populate_key` represents those files in the key.
    populate: Callable[[BuildTarget], None] | None = None
    populate_key: str = ""

    def get_definition_key(self, parent_key: str) -> str:
        """Return a key for this step applied to the state `parent_key`, regardless of `inputs`."""
        files = (part for entry in sorted(self.files.items()) for part in entry)
        definition = (self.commands, dict(self.env), dict(self.persistent_env), self.populate_key)
        return compute_content_key(parent_key, repr(definition), *files)

    def get_cache_key(self, parent_key: str) -> str:
        """Return the key of this step's result applied to the state `parent_key`."""
        return compute_content_key(self.get_definition_key(parent_key), repr(sorted(self.inputs.items())))


def read_scripts(*names: str) -> dict[str, bytes]:
    """Return the scripts `names` of containers/base as `BuildStep.files`."""
    # Text mode converts the line endings of a checkout by Git for Windows.
    return {
        f"{REPRO_DIRECTORY}/bin/{name}": (RECIPES_DIRECTORY / "base" / name).read_text().encode()
        for name in names
    }


@dataclass(frozen=True)
class StepRunner:
    """Runs build steps for the project at `root`."""

    root: Path
    log_progress: Callable[[str], None]

    def run_step(
        self, step: BuildStep, target: BuildTarget, manifest: Manifest, env: Mapping[str, str]
    ) -> dict[str, str]:
        """Run `step` with the project files in `manifest`, and return its persistent variables, expanded from `env`."""
        self.log_progress(step.title)
        persistent_env = {
            name: value.replace(f"${name}", env.get(name, "")) for name, value in step.persistent_env.items()
        }
        credential_paths = [path for path in manifest if is_credential_file(self.root, path)]
        target.write_files(step.files)
        if manifest:
            sync_build_inputs(
                target, self.root, {path: manifest[path] for path in manifest if path not in credential_paths}
            )
        if step.populate is not None:
            step.populate(target)
        with (
            inject_credential_files(target, self.root, credential_paths),
            inject_git_data(target, self.root) if manifest else contextlib.nullcontext(),
            inject_network_settings(target) as network_env,
            enable_compiler_cache(target, self.log_progress) as cache_env,
        ):
            command_env = {**network_env, **cache_env, **step.get_private_env(), **persistent_env, **step.env}
            for command in step.commands:
                self._run_command(target, step.title, command, command_env)
        return persistent_env

    def _run_command(self, target: BuildTarget, title: str, command: str, env: Mapping[str, str]) -> None:
        with report_build_progress(self.log_progress) as consume_output:
            exit_code, output = target.run_script(
                f"mkdir -p {WORK_DIRECTORY}; cd {WORK_DIRECTORY}\n{command}", env, consume_output
            )
        if exit_code != 0:
            match = _PERMANENT_FAILURE.search(output)
            start_index = output.rfind("\n", 0, match.start()) + 1 if match else max(0, len(output) - 2000)
            message = f"{title} failed: `{command}` exited with {exit_code}\n{output[start_index : start_index + 2000].strip()}"
            if remedy := find_build_remedy(output, is_host=False):
                raise UnavailableError(f"{message}\n{remedy}")
            raise UnavailableError(message) if match else InfrastructureError(message)
