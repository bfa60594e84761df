"""Reports the side effects of a pytest process, using Python's audit events (PEP 578).

Forked attempts of one process start, and concurrent attempts, can affect each other through these effects.
"""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import TYPE_CHECKING, Any, Callable

from ..file_snapshots import BYTECODE_DIRECTORY, get_signature, is_within
from .failures import WORKER_DIRECTORY, is_standard_library

if TYPE_CHECKING:
    from ..messages import SideEffectEvent

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# For each event that modifies files: the argument indexes of each path and of its directory descriptor.
_PATH_ARGUMENTS: dict[str, tuple[tuple[int, int | None], ...]] = {
    "open": ((0, None),),
    "os.chmod": ((0, 2),),
    "os.link": ((1, 3),),
    "os.mkdir": ((0, 2),),
    "os.remove": ((0, 1),),
    "os.rename": ((0, 2), (1, 3)),
    "os.rmdir": ((0, 1),),
    "os.symlink": ((1, 2),),
    "os.truncate": ((0, None),),
    "shutil.rmtree": ((0, None),),
    "sqlite3.connect": ((0, None),),
}
# These events delegate to another process, whose effects cannot be traced.
_DELEGATING_EVENTS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "socket.connect")
_EVENTS = frozenset([*_PATH_ARGUMENTS, *_DELEGATING_EVENTS, "socket.bind"])
_SYSTEM_DIRECTORIES = ("/dev", "/proc", "/sys")
_MAX_REPORTED_EFFECTS = 1000


def monitor_side_effects(
    private_directories: list[str], on_effect: Callable[[SideEffectEvent], None]
) -> set[object]:
    """Call `on_effect` just before each distinct effect outside `private_directories`.

    An effect has a `type`: "file" (with `path`, its earlier `signature` and `appends`), "port" or "delegated".
    Return the set of reported effect keys. After the set is cleared, each effect is reported again.
    """
    reported_keys: set[object] = set()
    working_directory = os.getcwd()
    ignored_directories = [*map(os.path.abspath, private_directories), *_SYSTEM_DIRECTORIES]

    def report_new_effect(key: object, effect: SideEffectEvent) -> None:
        if key not in reported_keys and len(reported_keys) < _MAX_REPORTED_EFFECTS:
            reported_keys.add(key)
            on_effect({**effect, "kind": "effect"})

    def report_path(raw_path: Any, is_append: bool) -> None:
        path = os.path.abspath(os.fsdecode(raw_path))
        is_ignored = BYTECODE_DIRECTORY in path or any(
            is_within(path, directory) for directory in ignored_directories
        )
        if is_ignored and not path.startswith("/dev/shm/"):
            return
        # Outside the checkout, a file that a library writes without a call from the project is a cache.
        if (path, is_append) not in reported_keys and (
            is_within(path, working_directory) or _is_called_by_project()
        ):
            effect: SideEffectEvent = {
                "type": "file",
                "path": path,
                "signature": get_signature(path),
                "is_append": is_append,
            }
            report_new_effect((path, is_append), effect)

    def report_event_effects(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _DELEGATING_EVENTS:
            if "delegated" not in reported_keys and _is_called_by_project():
                report_new_effect("delegated", {"type": "delegated"})
        elif event == "socket.bind":
            if isinstance(arguments[1], tuple) and arguments[1][1:2] != (0,):
                report_new_effect("port", {"type": "port"})
        elif event == "open":
            if arguments[2] & _WRITE_FLAGS and not isinstance(arguments[0], int):
                report_path(arguments[0], is_append=arguments[2] & (os.O_APPEND | os.O_RDWR) == os.O_APPEND)
        elif event != "sqlite3.connect" or _is_database_file(os.fsdecode(arguments[0])):
            for path_index, descriptor_index in _PATH_ARGUMENTS[event]:
                is_resolvable = descriptor_index is None or arguments[descriptor_index] in (-1, None)
                if is_resolvable and not isinstance(arguments[path_index], int):
                    report_path(arguments[path_index], is_append=False)

    def handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS:
            # An exception here would abort the audited call. The hook runs during interpreter shutdown too.
            try:  # noqa: SIM105
                report_event_effects(event, arguments)
            except Exception:
                pass

    sys.addaudithook(handle_audit_event)
    return reported_keys


def _is_database_file(name: str) -> bool:
    return bool(name) and ":memory:" not in name and "mode=memory" not in name and "mode=ro" not in name


def is_project_file(path: str) -> bool:
    """Return whether `path` is the tested project's code, as opposed to Python's, a library's or repro's."""
    if path.startswith("<") or is_standard_library(path) or is_within(path, WORKER_DIRECTORY):
        return False
    name = os.path.basename(path)
    return "-packages" + os.sep not in path or name == "conftest.py" or name.startswith("test_")


def _is_called_by_project() -> bool:
    """Return whether the project's code is on the stack, within the module that is being imported, if any."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not frame.f_code.co_filename.startswith("<frozen importlib"):
        if is_project_file(frame.f_code.co_filename):
            return True
        frame = frame.f_back
    return False
