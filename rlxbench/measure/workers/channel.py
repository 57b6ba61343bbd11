"""Exchanging JSON messages over a local socket, one per line."""

import json
import selectors
import socket
from collections.abc import Sequence
from typing import Any

_CHUNK_BYTES = 1 << 16  # Chosen by hand, so that most messages come in one read.


class Channel:
    """One end of a connection. A timeout is in seconds, and None means no limit."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._received = bytearray()

    def send(self, message: Any, timeout: float | None = None, descriptors: Sequence[int] = ()) -> None:
        """Send the message, and copies of those descriptors with it."""
        self._socket.settimeout(timeout)
        line = json.dumps(message).encode() + b"\n"
        sent = socket.send_fds(self._socket, [line], descriptors) if descriptors else 0
        self._socket.sendall(line[sent:])

    def receive(self, timeout: float | None = None) -> Any:
        """Wait for the next message.

        Raises `ConnectionError` if the other end has gone. After a `TimeoutError`, another call goes on waiting.
        """
        self._socket.settimeout(timeout)
        while b"\n" not in self._received:
            chunk = self._socket.recv(_CHUNK_BYTES)
            if not chunk:
                raise ConnectionResetError("the other end closed the connection")
            self._received += chunk
        line, _, self._received = self._received.partition(b"\n")
        return json.loads(line)

    def has_message(self, within: float = 0) -> bool:
        """Return whether an answer has begun to arrive or the other end has gone, after up to those seconds."""
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            return bool(self._received or selector.select(within))

    def ask(self, message: Any, timeout: float | None = None) -> Any:
        self.send(message, timeout)
        return self.receive(timeout)

    def close(self) -> None:
        self._socket.close()
