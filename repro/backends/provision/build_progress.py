"""Reports the progress of a long build command at regular intervals."""

import contextlib
import re
import threading
import time
from collections.abc import Callable, Iterator

from repro.text import strip_ansi

_INTERVAL_SECONDS = 15.0
_MAX_TAIL_BYTES = 4096
_MAX_LINE_LENGTH = 150
# The status prefixes of Ninja, `[3/20]`, and of CMake's makefiles, `[ 15%]`.
_STATUS_LINE = re.compile(rb"^\[(?:\d+/\d+| *\d+%)\] .*", re.MULTILINE)


@contextlib.contextmanager
def report_build_progress(
    log_progress: Callable[[str], None], interval: float = _INTERVAL_SECONDS
) -> Iterator[Callable[[bytes], None]]:
    """Yield a consumer of a command's output. Log the elapsed time and latest status every `interval` seconds."""
    start_time, stop_event = time.monotonic(), threading.Event()
    tail = status_line = b""

    def consume_output(data: bytes) -> None:
        nonlocal tail, status_line
        # A chunk may end in the middle of a line.
        text = tail + data
        tail = text[-_MAX_TAIL_BYTES:]
        status_line = (_STATUS_LINE.findall(text) or [status_line])[-1]

    def log_periodically() -> None:
        while not stop_event.wait(interval):
            # A status line takes precedence over the compiler warnings that follow it.
            line = strip_ansi((status_line or tail.strip().rpartition(b"\n")[2]).decode(errors="replace"))
            minutes, seconds = divmod(round(time.monotonic() - start_time), 60)
            log_progress(f"  {minutes}:{seconds:02} {line.strip()[:_MAX_LINE_LENGTH] or 'still running'}")

    thread = threading.Thread(target=log_periodically, daemon=True)
    thread.start()
    try:
        yield consume_output
    finally:
        stop_event.set()
        thread.join()
