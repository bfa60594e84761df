"""Runs the real repro command on small projects."""

import functools
import json
import os
import platform
import shutil
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

REPOSITORY_ROOT = Path(__file__).parent.parent
FIXTURES_DIRECTORY = Path(__file__).parent / "fixtures"
NATIVE_ARCH, FOREIGN_ARCH = (
    ("arm64", "amd64") if platform.machine() in ("aarch64", "arm64") else ("amd64", "arm64")
)
NATIVE, FOREIGN = f"debian-12/{NATIVE_ARCH}", f"debian-12/{FOREIGN_ARCH}"
WINDOWS = "windows/amd64"
# Serial attempts in fresh processes need no control check.
SERIAL_FRESH = ("-j", "1", "--isolation", "fresh")


@functools.cache
def get_docker_error():
    """Return the error message of connecting to Docker, or None if the daemon is available."""
    from repro.backends.docker.daemon import DockerDaemon
    from repro.errors import ReproError

    try:
        DockerDaemon(None).close()
    except ReproError as error:
        return str(error)
    return None


@dataclass
class CommandResult:
    """The exit code and output of a repro command."""

    exit_code: int
    stdout: str
    stderr: str

    @functools.cached_property
    def data(self):
        """Standard output, parsed as JSON."""
        assert self.stdout, self.stderr
        return json.loads(self.stdout)

    @property
    def rows(self):
        """All rows."""
        return self.data["rows"]

    @property
    def row(self):
        """The only row."""
        (row,) = self.rows
        return row

    @property
    def group(self):
        """The only failure group."""
        (group,) = self.data["groups"]
        return group

    def find_row(self, suffix):
        """Return the only row whose test id ends with `suffix`."""
        (row,) = (row for row in self.rows if row["test"].endswith(suffix))
        return row

    def get_groups(self, row):
        """Return the failure groups that occurred in `row`."""
        return [group for group in self.data["groups"] if self.rows.index(row) in group["rows"]]

    def read_log(self, group=None):
        """Return the log of `group`, by default of the only group."""
        return (Path(self.data["run"]) / (group or self.group)["log"]).read_text()

    def get_fingerprint(self, row=None):
        """Return the fingerprint of `row`, by default of the only row."""
        return self.data["fingerprints"][(row or self.row)["fingerprint"]]


def get_outcomes(row):
    """Return the non-zero outcome counts of `row`."""
    return {name: count for name, count in row["outcomes"].items() if count}


def get_notes(row):
    """Return the notes of `row`, one per line."""
    return "\n".join(row["notes"])


class Project:
    """A new project directory `root`, and the environment variables for its commands."""

    def __init__(self, root):
        self.root = root
        root.mkdir(parents=True)
        removed_prefixes = (
            "PYTEST_",
            "PYTHONDONTWRITEBYTECODE",
            "PYTHONHASHSEED",
            "CONDA_PREFIX",
            "GITHUB_ACTIONS",
        )
        self.env = {
            name: value
            for name, value in os.environ.items()
            if name != "CI" and not name.startswith(removed_prefixes)
        }
        # Loading every installed plugin would double the duration of each process start.
        self.env |= {"VIRTUAL_ENV": sys.prefix, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    def enable_plugins(self):
        """Let pytest load the installed plugins, and return this project."""
        del self.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"]
        return self

    def write_file(self, name, text):
        """Write the dedented `text` to the file `name`, and return its path."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    def copy_directory(self, source_directory):
        """Copy the files in `source_directory`, except build output, and return this project."""
        ignore_function = shutil.ignore_patterns(".repro", "__pycache__", "build", "bin", "obj")
        shutil.copytree(source_directory, self.root, dirs_exist_ok=True, ignore=ignore_function)
        return self

    def copy_fixture(self, name):
        """Copy the directory tests/fixtures/`name`, and return this project."""
        if name == "dotnet":
            example_directory = REPOSITORY_ROOT / "examples/dotnet_loader"
            shutil.copytree(example_directory / "adapter", self.root / "adapter")
            for file_name in ("nuget.config", "global.json"):
                shutil.copy(example_directory / file_name, self.root)
        return self.copy_directory(FIXTURES_DIRECTORY / name)

    def build_with_cmake(self, *options):
        """Configure and build into `build`, and return this project."""
        self.run_shell(f"cmake -S . -B build {' '.join(options)} && cmake --build build")
        return self

    def run_shell(self, script):
        """Run `script`, which must succeed, and return its standard output."""
        process = subprocess.run(
            script, shell=True, cwd=self.root, env=self.env, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    def commit_all(self):
        """Commit every file, after creating the Git repository if necessary."""
        self.run_shell(
            "git init -q && git add -A && git -c user.name=t -c user.email=t@example.invalid commit -qm change"
        )

    def start_repro(self, *arguments, cwd=".", env=None, **options):
        """Start repro with `arguments`, and return its process."""
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "repro", *map(str, arguments)],
            cwd=self.root / cwd,
            env=self.env | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            **options,
        )

    def run_text(self, *arguments, stdin_text="", **options):
        """Run repro with `arguments`, and return its result."""
        return wait_for_result(self.start_repro(*arguments, stdin=subprocess.PIPE, **options), stdin_text)

    def run_json(self, *arguments, **options):
        """Run repro with `arguments` and `--json -`, and return its result."""
        return self.run_text(*arguments, "--json", "-", **options)

    def run_printed_command(self, command, *extra_arguments):
        """Run a `command` that repro printed through a real shell, and return its result."""
        script = f"{sys.executable} -P -m {command} {' '.join(extra_arguments)} --json -"
        process = subprocess.run(
            ["bash", "-c", script], cwd=self.root, env=self.env, capture_output=True, text=True
        )
        return CommandResult(process.returncode, process.stdout, process.stderr)


def deactivate_environment(project):
    """Unset VIRTUAL_ENV and shadow `python` on the PATH, so that repro builds an environment for `project`."""
    del project.env["VIRTUAL_ENV"]
    stub_path = project.write_file("../bin/python", "#!/bin/sh\nexit 1\n")
    stub_path.chmod(0o755)
    project.env["PATH"] = f"{stub_path.parent}:{project.env['PATH']}"
    return project


def wait_for_result(process, stdin_text=None):
    """Wait for the repro `process`, which must not report an internal error, and return its result."""
    try:
        stdout, stderr = process.communicate(stdin_text, timeout=1500)
    finally:
        process.kill()
    assert "repro: internal error" not in stderr, stderr
    return CommandResult(process.returncode, stdout, stderr)


def wait_until(predicate, timeout=120):
    """Poll `predicate` and return its first true value. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"the predicate was still false after {timeout} s"
        time.sleep(0.05)
    return value


def is_running(pid):
    """Return whether the process `pid` exists and is not a zombie."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
