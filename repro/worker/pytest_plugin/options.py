"""Disables the pytest options that would hide an attempt's result or write to the checkout."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Generator
from typing import Any

import pytest

from ..protocol import CAPTURE_FILES, send_message
from .failures import describe_exception, report_plugin_error

# The overrides are set on the parsed options, because pytest rejects the flag of a plugin that is absent.
_OVERRIDES: dict[str, object] = {
    # xdist and pytest-forked lose the signal that killed a test.
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "looponfail": False,
    "forked": False,
    # pytest-rerunfailures; the first failure counts even where an older version retries.
    "force_reruns": 0,
    # Attempts would share these paths.
    "basetemp": None,
    "xmlpath": None,
    "htmlpath": None,
    "report_log": None,
    # Another file's error would end the collection.
    "maxfail": 0,
    "usepdb": False,
    "trace": False,
    # Failures are logged immediately, so that a later crash does not discard them.
    "no_summary": True,
    "color": "no",
}


class OptionOverridePlugin:
    """Adapts pytest's configuration to running one test repeatedly."""

    def __init__(self, start_directory: str, event_fd: int) -> None:
        self._start_directory = start_directory
        self._event_fd = event_fd

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config, args: list[str]
    ) -> Generator[None, Any, None]:
        """Disable coverage, and report an exception from an initial conftest.py."""
        early_options = early_config.known_args_namespace
        if early_options.pyargs and not os.path.exists("conftest.py"):
            # Without a path argument, pytest loads tests/conftest.py, which an installed package's test does not use.
            early_options.file_or_dir = [self._start_directory]
        if getattr(early_options, "cov_source", None):
            # A single test never reaches --cov-fail-under, so pytest would exit with code 1.
            early_options.no_cov = True
            args.append("--no-cov")
        outcome = yield
        if outcome.excinfo is not None:
            error = outcome.excinfo[1]
            failure = describe_exception(error.__cause__ or error)
            send_message(self._event_fd, {"kind": "load_error", "failure": failure})

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, None]:
        """Apply the option overrides."""
        for name, value in _OVERRIDES.items():
            if hasattr(config.option, name):
                setattr(config.option, name, value)
        yield

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """Report the error if repro's plugin caused it."""
        report_plugin_error(excinfo.value, self._event_fd)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Disable the progress output, which costs time and would precede the output of a crash."""
        reporter = session.config.pluginmanager.getplugin("terminalreporter")
        for name in ("logstart", "logreport", "logfinish"):
            with contextlib.suppress(ValueError, AttributeError):
                getattr(session.config.hook, f"pytest_runtest_{name}")._remove_plugin(reporter)

    def pytest_configure(self, config: pytest.Config) -> None:
        """Capture output in named files. pytest's anonymous files would be lost in a crash."""
        for name, stream in zip(CAPTURE_FILES, get_capture_streams(config)):
            fd = os.open(
                os.path.join(self._start_directory, name), os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
            )
            os.dup2(fd, stream.fileno(), inheritable=False)
            os.close(fd)
            stream.seek(0)


def get_capture_streams(config: pytest.Config) -> list[Any]:
    """Return the files in which pytest captures descriptors 1 and 2, or an empty list for other capture modes."""
    if config.getoption("capture", None) != "fd":
        return []
    capture = getattr(config.pluginmanager.getplugin("capturemanager"), "_global_capturing", None)
    return [capture.out.tmpfile, capture.err.tmpfile] if capture else []
