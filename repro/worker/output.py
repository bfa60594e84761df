"""Stores an attempt's output in bounded memory."""

from __future__ import annotations

import os

HEAD_BYTES = 64 * 1024
TAIL_BYTES = 192 * 1024


class OutputBuffer:
    """Keeps the first HEAD_BYTES and the last TAIL_BYTES of a byte stream."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._dropped_byte_count = 0

    def append_bytes(self, data: bytes) -> None:
        """Append `data`, dropping bytes from the middle if the buffer is full."""
        self._buffer += data
        excess_byte_count = len(self._buffer) - HEAD_BYTES - TAIL_BYTES
        if excess_byte_count > 0:
            del self._buffer[HEAD_BYTES : HEAD_BYTES + excess_byte_count]
            self._dropped_byte_count += excess_byte_count

    def pop_text(self) -> str:
        """Return the buffered text and clear the buffer."""
        if self._dropped_byte_count:
            self._buffer[HEAD_BYTES:HEAD_BYTES] = b"\n[repro left out %d bytes]\n" % self._dropped_byte_count
        text = self._buffer.decode("utf-8", "backslashreplace")
        self._buffer.clear()
        self._dropped_byte_count = 0
        return text


def read_file_tail(path: str) -> str:
    """Return the last HEAD_BYTES of the file at `path`, or "" if it does not exist."""
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.path.getsize(path) - HEAD_BYTES))
            return file.read(HEAD_BYTES).decode("utf-8", "backslashreplace")
    except FileNotFoundError:
        return ""
