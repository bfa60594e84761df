"""Describes a Python exception and its origin, in a form that is the same on every platform."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING

from ..protocol import send_message

if TYPE_CHECKING:
    from ..messages import FailureFields

WORKER_DIRECTORY = os.path.dirname(os.path.dirname(__file__))
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_RUNNER_PACKAGES = ("_pytest", "pluggy", "_repro_worker", "hypothesis", "pytest_asyncio", "pytest_timeout")
_MAX_MESSAGE_LENGTH = 2000
_MAX_CAUSES = 10
_INITIAL_DIRECTORY = os.getcwd()


def describe_exception(error: BaseException) -> FailureFields:
    """Return the type, origin, message and causes of `error`, after unwrapping nested exceptions."""
    while True:
        # An exception group, a doctest and pytest's collector each wrap the original exception.
        nested_errors = getattr(error, "exceptions", None) or getattr(error, "failures", None)
        if isinstance(nested_errors, (list, tuple)) and isinstance(nested_errors[0], BaseException):
            error = nested_errors[0]
        elif type(error).__name__ == "CollectError" and error.__cause__:
            error = error.__cause__
        else:
            break
    exception_type = type(error).__name__
    origin: str | None
    if type(error).__module__ == "doctest":
        example = error.example  # type: ignore[attr-defined]
        test = error.test  # type: ignore[attr-defined]
        line_number = (test.lineno or 0) + example.lineno + 1
        actual_output = getattr(error, "got", None) or repr(getattr(error, "exc_info", (None, ""))[1])
        message = f">>> {example.source}Expected: {example.want.strip()}\nGot: {actual_output}"
        origin = f"{to_portable_path(test.filename or test.name)}:{line_number}"
    else:
        message = "".join(traceback.format_exception_only(type(error), error))
        origin = _find_origin(error)
    return {
        "type": exception_type,
        "origin": origin,
        "message": message[:_MAX_MESSAGE_LENGTH].strip(),
        "is_out_of_memory": isinstance(error, MemoryError),
        "causes": "\n".join(_summarize_causes(error)),
    }


def _summarize_causes(error: BaseException | None) -> Iterator[str]:
    """Yield a summary of `error`, and of each exception in its cause chain."""
    for _ in range(_MAX_CAUSES):
        if error is None:
            return
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        if type(error).__name__ == "FixtureLookupError" and not getattr(error, "msg", None):
            yield f"fixture {getattr(error, 'argname', '')!r} not found"
        elif (
            isinstance(error, FileNotFoundError) and frames and frames[-1].f_code.co_name == "_execute_child"
        ):
            # subprocess raises the same error for a missing working directory.
            arguments = frames[-1].f_locals
            program = error.filename or arguments.get("args")
            if str(program) != str(arguments.get("cwd")):
                yield f"subprocess: {str(program).split(' ')[0]}: command not found"
        else:
            yield "".join(traceback.format_exception_only(type(error), error))[:_MAX_MESSAGE_LENGTH].strip()
        yield from _iterate_child_errors(error, frames)
        # A context counts only if its handler raised `error` directly, not if a fallback then failed.
        context = error.__context__
        visible_frames = [frame for frame in frames if not frame.f_locals.get("__tracebackhide__")]
        is_replacement = (
            context is not None
            and context.__traceback__ is not None
            and not isinstance(error, AssertionError)
            and [context.__traceback__.tb_frame]
            == [frame for frame in visible_frames if not _is_runner_frame(frame)][-1:]
        )
        error = error.__cause__ or (context if is_replacement else None)


def _iterate_child_errors(error: BaseException, frames: list[FrameType]) -> Iterator[str]:
    """Yield the end of the output of each failed child process that `error` or its innermost frame refers to."""
    for value in (error, *(frames[-1].f_locals.values() if frames else ())):
        is_process = type(value).__name__ in ("CalledProcessError", "CompletedProcess")
        if is_process and getattr(value, "returncode", 0) != 0:
            output = getattr(value, "stderr", None) or getattr(value, "stdout", None) or ""
            text = output.decode(errors="replace") if isinstance(output, bytes) else str(output)
            yield text[-_MAX_MESSAGE_LENGTH:]


def _is_runner_frame(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in _RUNNER_PACKAGES


def report_plugin_error(error: BaseException, event_fd: int) -> None:
    """Send a runner error event if repro's code, directly or through the standard library, raised `error`."""
    frames = [
        (frame.f_code.co_filename, line_number)
        for frame, line_number in traceback.walk_tb(error.__traceback__)
        if not is_standard_library(frame.f_code.co_filename) and not frame.f_code.co_filename.startswith("<")
    ]
    if isinstance(error, Exception) and frames and frames[-1][0].startswith(WORKER_DIRECTORY + os.sep):
        summary = traceback.format_exception_only(type(error), error)[-1].strip()[:_MAX_MESSAGE_LENGTH]
        cause = f"{summary} at {os.path.basename(frames[-1][0])}:{frames[-1][1]}"
        send_message(event_fd, {"kind": "runner_error", "error": "plugin", "cause": cause})


def _find_origin(error: BaseException) -> str | None:
    """Return the innermost line outside the standard library, the test runner and assertion helpers."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{to_portable_path(error.filename)}:{error.lineno}"
    for frame, line_number in reversed(list(traceback.walk_tb(error.__traceback__))):
        path = frame.f_code.co_filename
        if not (
            path.startswith("<")
            or is_standard_library(path)
            or _is_runner_frame(frame)
            or frame.f_locals.get("__tracebackhide__")
            or frame.f_globals.get("__tracebackhide__")
        ):
            return f"{to_portable_path(path)}:{line_number} in {frame.f_code.co_name}"
    return None


def is_standard_library(path: str) -> bool:
    """Return whether `path` is a file of Python's standard library."""
    return path.startswith(_STANDARD_LIBRARY) and "-packages" + os.sep not in path


def to_portable_path(path: str) -> str:
    """Return `path` relative to site-packages, the project or an import root, or else only its file name."""
    path = os.path.join(_INITIAL_DIRECTORY, path)
    _, packages_separator, relative_path = path.rpartition("-packages" + os.sep)
    if not packages_separator:
        roots = (root for root in (_INITIAL_DIRECTORY, *sys.path) if path.startswith(root + os.sep))
        # A module in a temporary directory has a different path in each attempt.
        relative_path = path[len(next(roots, os.path.dirname(path))) + 1 :]
    return relative_path.replace(os.sep, "/")
