"""The bidirectional connection to a process in a container."""

import contextlib
import socket
import struct
from typing import Any

from repro.errors import InfrastructureError

# Without a terminal, Docker sends frames: a stream number and a length, followed by the payload.
_FRAME_HEADER = struct.Struct(">BxxxL")


class DockerTransport:
    """A `base.Transport` over an attached socket. The process reads EOF when the socket closes or repro exits."""

    def __init__(self, attach_stream: Any) -> None:
        # docker-py's wrapper holds a reference to the HTTP response, which keeps the connection open.
        self._attach_stream = attach_stream
        self._socket = getattr(attach_stream, "_sock", attach_stream)
        self._socket.settimeout(None)

    def send_bytes(self, data: bytes) -> None:
        try:
            self._socket.sendall(data)
        except (OSError, ValueError) as error:
            raise InfrastructureError(f"the connection to the container was lost: {error}") from error

    def receive_bytes(self) -> bytes:
        _, size = _FRAME_HEADER.unpack(self._read_exact_bytes(_FRAME_HEADER.size))
        return self._read_exact_bytes(size)

    def _read_exact_bytes(self, size: int) -> bytes:
        # docker.utils.socket polls before each read, and so would block on data that a TLS socket has buffered.
        data = b""
        while len(data) < size:
            try:
                chunk = self._socket.recv(size - len(data))
            except (OSError, ValueError):
                chunk = b""
            if not chunk:
                raise InfrastructureError("the process in the container exited unexpectedly")
            data += chunk
        return data

    def disconnect(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            # Unlike close, shutdown wakes a thread that is blocked in recv.
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.disconnect()
        with contextlib.suppress(OSError, ValueError):
            self._attach_stream._response.close()
            self._socket.close()
