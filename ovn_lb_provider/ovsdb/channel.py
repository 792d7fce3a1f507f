"""JSON-RPC messages over one of python-ovs's streams.

Its own JSON-RPC parses in pure Python, ten times slower than `json`, and blocks without a deadline.
"""

import errno
import json
import os
import select
import socket
import time
from collections import deque
from contextlib import suppress
from typing import Any

from ovn_lb_provider.errors import Unavailable

Message = dict[str, Any]

_CHUNK = 1 << 20


class Framer:
    """Cuts a stream into messages. They have no delimiter, so it counts braces outside strings."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        self._depth = 0
        self._in_string = False
        self._escape = b""

    def feed(self, data: bytes) -> list[Message]:
        """All messages so far, once the input ends between two of them."""
        self._chunks.append(data)
        plain = (self._escape + data).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._escape = b"\\" if plain.endswith(b"\\") else b""
        parts = plain.split(b'"')
        outside = b"".join(parts[self._in_string :: 2])
        self._in_string ^= len(parts) % 2 == 0
        self._depth += outside.count(b"{") - outside.count(b"}")
        if self._depth > 0:
            return []
        text = b"".join(self._chunks).decode(errors="replace").strip()
        self._chunks.clear()
        messages, position, decoder = [], 0, json.JSONDecoder()
        while position < len(text):
            message, position = decoder.raw_decode(text, text.index("{", position))
            messages.append(message)
        return messages


class Channel:
    """Any thread may `post` and `interrupt`. One calls `receive`, which does all the I/O."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._framer = Framer()
        self._inbox: deque[Message] = deque()
        self._outbox: deque[bytes] = deque()
        self._bell, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        self._interrupted = False

    def post(self, message: Message) -> None:
        self._outbox.append(json.dumps(message, separators=(",", ":")).encode())
        self._ring()

    def interrupt(self) -> None:
        """Make `receive` fail, as if the connection were lost."""
        self._interrupted = True
        self._ring()

    def receive(self, deadline: float) -> Message | None:
        """The next message, or None at the monotonic `deadline`. Echo requests are answered."""
        while not self._interrupted:
            self._flush()
            if not self._inbox:
                if not self._read() and not self._wait(deadline):
                    return None
            elif (message := self._inbox.popleft()).get("method") == "echo":
                self.post({"id": message["id"], "result": message["params"], "error": None})
            else:
                return message
        raise Unavailable("the connection was given up")

    def close(self) -> None:
        for each in self._stream, self._bell, self._ringer:
            each.close()

    def _ring(self) -> None:
        with suppress(OSError):
            self._ringer.send(b"!")

    def _flush(self) -> None:
        """Never waits: the server does not read from a client that has output to fetch."""
        while self._outbox:
            sent = self._stream.send(self._outbox[0])
            if sent == -errno.EAGAIN:
                return
            if sent < 0:
                raise Unavailable(os.strerror(-sent))
            if rest := self._outbox.popleft()[sent:]:
                self._outbox.appendleft(rest)

    def _read(self) -> bool:
        error, data = self._stream.recv(_CHUNK)
        if error == errno.EAGAIN:
            return False
        if error or not data:
            raise Unavailable(os.strerror(error) if error else "the connection was closed")
        try:
            self._inbox.extend(self._framer.feed(data))
        except ValueError:
            raise Unavailable("it does not speak OVSDB") from None
        return True

    def _wait(self, deadline: float) -> bool:
        left = deadline - time.monotonic()
        if left <= 0:
            return False
        poller = select.poll()
        poller.register(self._bell, select.POLLIN)
        poller.register(self._stream.socket, select.POLLIN | select.POLLOUT * bool(self._outbox))
        if self._bell.fileno() in dict(poller.poll(min(left, 3600) * 1000)):
            self._bell.recv(4096)
        return True
