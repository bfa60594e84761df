"""The resources that a pytest process holds outside its own memory once its session has started."""

from __future__ import annotations

import faulthandler
import json
import os
import signal
import stat
import sys
from functools import partial
from typing import TYPE_CHECKING

import pytest

from ..protocol import STACK_SAMPLE_FILE, WORKSPACE_VARIABLE, send_message
from ..workspace import map_into_copy
from . import forking
from .options import get_capture_streams
from .side_effects import is_project_file, monitor_side_effects

if TYPE_CHECKING:
    from ..messages import ReadyReply

_TEARDOWN_HOOKS = ("pytest_sessionfinish", "pytest_terminal_summary", "pytest_unconfigure")


class SessionState:
    """Monitors the side effects, descriptors and shared memory of a pytest session."""

    def __init__(self, start_directory: str, event_descriptor: int) -> None:
        """Begin monitoring. Construction must precede the import of any plugin or test."""
        private_directories = [os.path.dirname(start_directory)]
        if WORKSPACE_VARIABLE in os.environ:
            checkout, mapped_checkout, directories = json.loads(os.environ.pop(WORKSPACE_VARIABLE))
            private_directories += directories
            # An editable install points at the original checkout.
            sys.path[:] = [map_into_copy(path, checkout, mapped_checkout) for path in sys.path]
        if sys.platform != "win32":
            path = os.path.join(start_directory, STACK_SAMPLE_FILE)
            faulthandler.register(signal.SIGWINCH, os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND))
        # A preloaded library, such as libfaketime, creates additional mappings.
        self._initial_mappings = forking.list_shared_mappings()
        self._initial_files = list(forking.list_descriptors().values())
        private_directories += map(os.path.realpath, list(private_directories))
        self._reported_effects = monitor_side_effects(
            private_directories, partial(send_message, event_descriptor)
        )

    def reset_effects(self) -> None:
        """Make the next attempt report its side effects again."""
        self._reported_effects.clear()

    def describe_state(self, config: pytest.Config, initial_thread_ids: set[str]) -> ReadyReply:
        """Return the fields of the "ready" event that determine how attempts may share this process."""
        # pytest-rerunfailures listens on a socket for xdist workers, and there are none.
        rerun_socket = getattr(getattr(config, "failures_db", None), "sock", None)
        runner_streams = filter(None, (*get_capture_streams(config), rerun_socket))
        open_descriptors = forking.list_descriptors()
        runner_descriptors = open_descriptors.keys() & {stream.fileno() for stream in runner_streams}
        runner_files = [*self._initial_files, *map(open_descriptors.__getitem__, runner_descriptors)]
        descriptors = {
            descriptor: status
            for descriptor, status in open_descriptors.items()
            if descriptor > 2
            and not any(os.path.samestat(status, runner_file) for runner_file in runner_files)
        }
        hooks = (
            hook.function for name in _TEARDOWN_HOOKS for hook in getattr(config.hook, name).get_hookimpls()
        )
        return {
            "fork_hazard": forking.find_fork_hazard(initial_thread_ids, self._initial_mappings, descriptors),
            "open_descriptors": [
                descriptor for descriptor, status in descriptors.items() if stat.S_ISREG(status.st_mode)
            ],
            "has_teardown_hooks": any(
                hasattr(hook, "__code__") and is_project_file(hook.__code__.co_filename) for hook in hooks
            ),
        }
