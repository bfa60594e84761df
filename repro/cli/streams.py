"""Lets a command finish when its standard output or standard error can no longer be written."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterator
from typing import IO, Any

# The reader has disconnected: a closed pipe or socket, EINVAL for the same on Windows, or a terminal that hung up.
_CLOSED_ERRNOS = (errno.EPIPE, errno.ECONNRESET, errno.EINVAL, errno.EBADF, errno.EIO)


class GuardedStream:
    """Forwards to `stream`, and discards all output after the first write error."""

    def __init__(self, stream: IO[Any], write_errors: list[OSError]) -> None:
        self._stream = stream
        self._write_errors = write_errors

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._stream, name)
        return GuardedStream(attribute, self._write_errors) if name == "buffer" else attribute

    def write(self, data: Any) -> int:
        """Write `data`, and return its length even if it was discarded."""
        with self._discard_on_error():
            self._stream.write(data)
        return len(data)

    def flush(self) -> None:
        """Flush the stream, ignoring a write error."""
        with self._discard_on_error():
            self._stream.flush()

    @contextlib.contextmanager
    def _discard_on_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in _CLOSED_ERRNOS:
                self._write_errors.append(error)
            # Otherwise the interpreter's final flush fails too, and changes the exit code to 120.
            with contextlib.suppress(OSError), open(os.devnull, "wb") as null_device:  # noqa: PTH123
                os.dup2(null_device.fileno(), self._stream.fileno())


@contextlib.contextmanager
def guard_standard_streams() -> Iterator[list[OSError]]:
    """Yield a list that collects the errors of standard output other than a closed reader, such as ENOSPC."""
    write_errors: list[OSError] = []
    with contextlib.ExitStack() as stack:
        # A stream is None if its descriptor was closed at startup. The null device then takes that descriptor.
        stdout, stderr = (
            stream or stack.enter_context(open(os.devnull, "w", encoding="utf-8"))  # noqa: PTH123
            for stream in (sys.stdout, sys.stderr)
        )
        guarded_stdout: Any = GuardedStream(stdout, write_errors)
        guarded_stderr: Any = GuardedStream(stderr, [])
        stack.enter_context(contextlib.redirect_stdout(guarded_stdout))
        stack.enter_context(contextlib.redirect_stderr(guarded_stderr))
        stack.callback(guarded_stdout.flush)
        stack.callback(guarded_stderr.flush)
        yield write_errors
