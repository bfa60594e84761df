"""JSON lines over pipes: between repro and the worker, and between the worker and pytest.

`messages` has the types of the messages.
"""

from __future__ import annotations

import binascii
import json
import os
from typing import TYPE_CHECKING, Any, Callable

if TYPE_CHECKING:
    from .messages import Envelope, Reply, ServerEvent, ServerRequest

# In a spec's arguments and environment, this placeholder is replaced by a directory that is empty when an attempt starts.
REPORTS_PLACEHOLDER = "@REPRO_REPORTS@"
STDOUT_REPORT_NAME = "stdout"
DUMP_SUFFIX = ".dmp"
# A fork server reads its private directory from this variable, and captures output in CAPTURE_FILES there.
START_DIRECTORY_VARIABLE = "REPRO_START_DIRECTORY"
CAPTURE_FILES = ("captured.out", "captured.err")
# On SIGWINCH, which processes ignore by default, a fork server appends its stacks to this file in its private directory.
STACK_SAMPLE_FILE = "stacks.txt"
# A fork server's workspace, as JSON: the checkout, its mapped path, and the private directories.
WORKSPACE_VARIABLE = "REPRO_WORKSPACE"
# A pytest process's PytestSettings, as JSON.
SETTINGS_VARIABLE = "REPRO_PYTEST_SETTINGS"


def encode_bytes(data: bytes | bytearray) -> str:
    """Return `data` in Base64."""
    return binascii.b2a_base64(data, newline=False).decode()


def encode_message(message: Envelope | Reply | ServerRequest | ServerEvent) -> bytes:
    """Return `message` as a line of JSON."""
    # The leading newline terminates a partial line from a killed writer or from start-up output.
    return b"\n" + json.dumps(message).encode() + b"\n"


def send_message(fd: int, message: Reply | ServerRequest | ServerEvent) -> None:
    """Write `message` to the descriptor `fd`."""
    write_all(fd, encode_message(message))


def write_all(fd: int, data: bytes) -> None:
    """Write all of `data` to the descriptor `fd`."""
    while data:
        data = data[os.write(fd, data) :]


class MessageDecoder:
    """Splits a byte stream into messages. Lines that are not messages are passed to `on_other_output`."""

    def __init__(self, on_message: Callable[[Any], None], on_other_output: Callable[[bytes], None]) -> None:
        self._on_message = on_message
        self._on_other_output = on_other_output
        self._buffer = bytearray()

    def feed_bytes(self, data: bytes) -> None:
        """Append `data`, and call a callback for each complete line."""
        self._buffer += data
        if b"\n" not in data:
            return
        *lines, self._buffer = self._buffer.split(b"\n")
        for line in filter(None, lines):
            try:
                message = json.loads(line.decode())
            except ValueError:
                message = None
            if isinstance(message, dict) and "kind" in message:
                self._on_message(message)
            else:
                self._on_other_output(bytes(line) + b"\n")
