"""Runs pytest as `python -m pytest` would, with repro's plugins and private pipes to the worker."""

from __future__ import annotations

import faulthandler
import gc
import json
import os
import sys
from typing import TYPE_CHECKING, Callable

from ..protocol import SETTINGS_VARIABLE, START_DIRECTORY_VARIABLE, send_message
from .failures import report_plugin_error
from .forking import list_thread_ids
from .seeding import SeedManager

if TYPE_CHECKING:
    from ..messages import PytestSettings

# Just over 128 KiB, for which CPython allocates a chunk of 256 KiB.
_LARGE_FRAME_SLOTS = 16_500


def _call_in_large_frame(function: Callable[..., int], *arguments: object) -> int:
    return function(*arguments)


# CPython 3.11 and later keep frames in chunks of 16 KiB, and map and unmap a chunk in every call that crosses a
# chunk boundary. The callees of this frame use the remainder of its chunk instead.
_call_in_large_frame.__code__ = _call_in_large_frame.__code__.replace(co_stacksize=_LARGE_FRAME_SLOTS)


def main() -> int:
    """Run pytest as a fork server, and return its exit code."""
    request_fd, event_fd, log_fd = os.dup(0), os.dup(1), os.dup(2)
    null_fd = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null_fd, 0)
    os.close(null_fd)
    os.dup2(2, 1)
    faulthandler.enable(log_fd)
    # An emulator runs additional threads in the process.
    initial_thread_ids = list_thread_ids()

    start_directory = os.environ.pop(START_DIRECTORY_VARIABLE)
    settings: PytestSettings = json.loads(os.environ.pop(SETTINGS_VARIABLE))
    if settings["has_generated_hash_seed"]:
        # In CI, each of the test's subprocesses would have its own random hash seed.
        del os.environ["PYTHONHASHSEED"]
    os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = os.path.join(start_directory, "hypothesis")

    try:
        import pytest
    except ModuleNotFoundError as error:
        cause = f"{sys.executable} cannot import pytest ({error})"
        send_message(event_fd, {"kind": "runner_error", "error": "missing", "cause": cause})
        return 4
    # version_tuple was added in pytest 7.
    if not hasattr(pytest, "version_tuple"):
        cause = f"pytest {getattr(pytest, '__version__', '')} is unsupported: repro needs pytest 7 or later"
        send_message(event_fd, {"kind": "runner_error", "error": "unsupported", "cause": cause})
        return 4
    from .collection import CollectionPlugin
    from .options import OptionOverridePlugin
    from .results import ResultPlugin
    from .run_loop import RunLoopPlugin

    collection_plugin = CollectionPlugin(settings["target"], settings["is_dotted"], list(settings["paths"]))
    result_plugin, seed_manager = ResultPlugin(log_fd), SeedManager(settings["import_seed"])
    run_loop_plugin = RunLoopPlugin(
        collection_plugin,
        result_plugin,
        seed_manager,
        start_directory,
        request_fd,
        event_fd,
        initial_thread_ids,
        settings["lists_tests"],
    )
    arguments = [
        *sys.argv[2:],
        "-o",
        f"cache_dir={os.path.join(start_directory, 'cache')}",
        *collection_plugin.get_arguments(),
    ]
    sys.argv = [os.path.join(os.path.dirname(pytest.__file__), "__main__.py"), *arguments]
    try:
        exit_code = _call_in_large_frame(
            pytest.main,
            arguments,
            [
                OptionOverridePlugin(start_directory, event_fd),
                collection_plugin,
                run_loop_plugin,
                result_plugin,
            ],
        )
    except Exception as error:
        report_plugin_error(error, event_fd)
        raise
    # The interpreter's exit must finalize the same objects as in CI.
    gc.unfreeze()
    return int(exit_code)
