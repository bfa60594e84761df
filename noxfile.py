"""Sessions that call the same `main` as the repro command, and the project's tests and linters."""

import hashlib
import importlib.metadata
import site
import sys
import sysconfig
from pathlib import Path

import nox
from nox.virtualenv import VirtualEnv

nox.options.default_venv_backend = "venv"

_PROJECT_ROOT = Path(__file__).parent
# If repro is installed in nox's environment, a session needs no separate environment.
_VENV_BACKEND = "none" if any(importlib.metadata.distributions(name="ci-repro")) else None
_COMMANDS = {
    "repro": ("run", "Run `repro run ARGS`, which prints flake rates: nox -s repro -- TEST-ID"),
    "hunt": ("hunt", "Find the conditions under which a test fails: nox -s hunt -- TEST-ID"),
    "verify": ("verify", "Check whether a recorded failure is fixed: nox -s verify -- RUN"),
    "compare": (
        "compare",
        "Compare failure rates on Intel and ARM, or along another axis: nox -s compare -- TEST-ID",
    ),
    "matrix": ("matrix", "Run a matrix's tests on all its platforms within a time budget: nox -s matrix"),
    "build": ("build", "Build a matrix's environments: nox -s build -- NAME"),
    "doctor": ("doctor", "Check which platforms this machine can run; `-- --fix` sets up emulation"),
}


def _install_project(session: nox.Session, target: str) -> None:
    """Install `target`, unless the interpreter and pyproject.toml are unchanged since the last install."""
    marker_path = Path(session.virtualenv.location, "installed")
    digest = hashlib.sha256(
        (_PROJECT_ROOT / "pyproject.toml").read_bytes() + bytes(_PROJECT_ROOT)
    ).hexdigest()
    expected_lines = [sys.version, digest]
    recorded_lines = marker_path.read_text().splitlines() if marker_path.exists() else []
    if recorded_lines == expected_lines:
        return
    if recorded_lines[:1] not in ([], [sys.version]) and isinstance(session.virtualenv, VirtualEnv):
        # nox reuses an environment that another interpreter created, whose packages the current interpreter cannot import.
        session.virtualenv.reuse_existing = False
        session.virtualenv.create()
    session.install("-e", target)
    marker_path.write_text("\n".join(expected_lines))


def _prepend_site_packages(environment_directory: str) -> None:
    """Make the packages in `environment_directory` importable, with precedence over nox's environment."""
    # The default scheme of Debian's system Python has only dist-packages paths; the "venv" scheme is portable.
    paths = sysconfig.get_paths("venv", {"base": environment_directory, "platbase": environment_directory})
    for directory in {paths["purelib"], paths["platlib"]}:
        sys.path.insert(0, directory)
        site.addsitedir(directory)


def _add_command_session(name: str, command: str, description: str) -> None:
    def call_main(session: nox.Session) -> None:
        if _VENV_BACKEND is None:
            _install_project(session, ".")
            # Run in this process: `session.run` would turn every exit code into 1, and kill repro on Ctrl-C.
            _prepend_site_packages(session.virtualenv.location)
        from repro.cli import main

        session.chdir(session.invoked_from)
        raise SystemExit(main([command, *session.posargs]))

    call_main.__doc__ = description
    nox.session(name=name, venv_backend=_VENV_BACKEND, reuse_venv=True, default=False)(call_main)


for _name, (_command, _description) in _COMMANDS.items():
    _add_command_session(_name, _command, _description)


@nox.session(name="tests", reuse_venv=True)
def run_tests(session: nox.Session) -> None:
    """Run the test suite; arguments are passed to pytest."""
    _install_project(session, ".[test]")
    session.run("pytest", "-n", "auto", "--dist", "loadgroup", "--durations", "10", *session.posargs)


@nox.session(name="long", reuse_venv=True, default=False)
def run_long_tests(session: nox.Session) -> None:
    """Run the tests marked `long`: real project builds, more platforms and large samples. Takes hours."""
    _install_project(session, ".[test]")
    session.run("pytest", "-m", "long", *session.posargs)


@nox.session(name="bench", reuse_venv=True, default=False)
def run_benchmarks(session: nox.Session) -> None:
    """Run the benchmarks; arguments select benchmarks by name."""
    _install_project(session, ".[dask]")
    session.run("python", "-m", "benchmarks", *session.posargs)


@nox.session(name="lint", reuse_venv=True)
def run_linters(session: nox.Session) -> None:
    """Run ruff, mypy and the import-linter contracts."""
    _install_project(session, ".[lint]")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports")
