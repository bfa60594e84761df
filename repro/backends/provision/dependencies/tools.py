"""Runs a packaging tool on a copy of a project's declaration files, and caches its answer.

A copy keeps the tool from writing to the checkout, and from loading the project's own plugins.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from repro.backends.provision.cache_entries import ensure_cache_entry
from repro.backends.provision.uv import run_uv
from repro.backends.provision.virtualenv import find_interpreter
from repro.store.cache import compute_content_key, get_cache_directory

_ROOT_PLACEHOLDER, _URL_PLACEHOLDER = "\0root\0", "\0url\0"
# These would select an environment or override the files that the cache key covers.
_IGNORED_VARIABLES = ("TOX", "HATCH_", "POETRY_", "PDM_", "VIRTUAL_ENV", "CONDA_PREFIX", "FORCE_COLOR")


class ToolError(Exception):
    """The tool rejected the project's files. The message is the tool's reason."""


@dataclass(frozen=True)
class Tool:
    """A Python module that is installed from `requirements` into repro's cache on first use."""

    module: str
    requirements: tuple[str, ...]

    def query_files(self, root: Path, files: Mapping[str, bytes], *arguments: str) -> str:
        """Return the output for `arguments` in a directory with `files`, as if that directory were `root`."""
        contents = (part for entry in sorted(files.items()) for part in entry)
        path = (
            get_cache_directory("tools") / f"answer-{compute_content_key(repr((self, arguments)), *contents)}"
        )
        if not path.exists():
            answer = self._run_in_copy(files, arguments)
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
                file.write(answer.encode())
            Path(file.name).replace(path)
        answer = path.read_text(encoding="utf-8")
        return answer.replace(_URL_PLACEHOLDER, root.as_uri()).replace(_ROOT_PLACEHOLDER, root.as_posix())

    def _run_in_copy(self, files: Mapping[str, bytes], arguments: tuple[str, ...]) -> str:
        python = self._ensure_environment()
        env = {name: value for name, value in os.environ.items() if not name.startswith(_IGNORED_VARIABLES)}
        with tempfile.TemporaryDirectory() as temp_name:
            directory = Path(temp_name).resolve() / "project"
            directory.mkdir()
            for name, content in files.items():
                (directory / name).write_bytes(content)
            env |= dict.fromkeys(
                ("HATCH_DATA_DIR", "HATCH_CACHE_DIR", "PDM_CACHE_DIR", "PDM_LOG_DIR"), temp_name
            )
            env |= {"NO_COLOR": "1", "PDM_CHECK_UPDATE": "0", "PDM_PYTHON": python}
            process = subprocess.run(
                [python, "-I", "-X", "utf8", "-m", self.module, *arguments],
                cwd=directory,
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
            )
        if process.returncode:
            lines = (process.stderr.strip() or process.stdout.strip()).splitlines()
            raise ToolError(" ".join(lines[-2:]).replace(f"{directory}{os.sep}", "")[-200:])
        answer = process.stdout.replace(directory.as_uri(), _URL_PLACEHOLDER)
        # JSON doubles the backslashes of a Windows path.
        for path_form in (str(directory).replace("\\", "\\\\"), str(directory), directory.as_posix()):
            answer = answer.replace(path_form, _ROOT_PLACEHOLDER)
        return answer

    def _ensure_environment(self) -> str:
        key = compute_content_key(sys.version, *self.requirements)
        directory = get_cache_directory("tools").absolute() / f"{self.module}-{key}"

        def create_environment() -> None:
            action = f"installing {self.module} to read the project's files"
            run_uv(
                directory.parent, action, "venv", "--no-project", "--python", sys.executable, str(directory)
            )
            run_uv(directory.parent, action, "pip", "install", "--python", str(directory), *self.requirements)

        python = find_interpreter(ensure_cache_entry(directory, create_environment, find_interpreter))
        assert python is not None
        return python


def read_existing_files(root: Path, *names: str) -> dict[str, bytes]:
    """Return the content of each of the files `names` that exists in `root`."""
    return {name: (root / name).read_bytes() for name in names if (root / name).is_file()}
