"""What machines say to each other: any request is answered with the server's name.

Over TCP that is HTTP with keep-alive, so that curl works too. Over UDP it is one datagram each way,
and a padded request gets an answer of its size. SCTP carries what TCP does.
"""

import contextlib
import selectors
import socket
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from typing import cast

from typing_extensions import Self

_END_OF_HEAD = b"\r\n\r\n"
_REQUEST = b"GET / HTTP/1.1\r\nHost: sandbox" + _END_OF_HEAD
_LARGEST_DATAGRAM = 65535


class Server:
    """Answers on bound sockets from one thread, counting the askers' addresses in `clients`."""

    def __init__(
        self, sockets: Iterable[socket.socket], answer: str, clients: Counter[str]
    ) -> None:
        self._answer = f"{answer}\n".encode()
        self._clients = clients
        self._selector = selectors.DefaultSelector()
        self._unread: dict[socket.socket, bytes] = {}
        self._stop, self._stopped = socket.socketpair()
        self._selector.register(self._stopped, selectors.EVENT_READ)
        for bound in sockets:
            if bound.type == socket.SOCK_STREAM:
                bound.listen(socket.SOMAXCONN)
                self._watch(bound, self._accept)
            else:
                self._watch(bound, self._answer_datagram)
        self._thread = threading.Thread(target=self._run, name=answer, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Close every socket, as the death of a server would."""
        self._stop.close()
        self._thread.join()
        for key in list(self._selector.get_map().values()):
            cast(socket.socket, key.fileobj).close()
        self._selector.close()

    def _watch(self, watched: socket.socket, handler: Callable[[socket.socket], None]) -> None:
        watched.setblocking(False)
        self._selector.register(watched, selectors.EVENT_READ, handler)

    def _run(self) -> None:
        while True:
            for key, _ in self._selector.select():
                if key.fileobj is self._stopped:
                    return
                with contextlib.suppress(OSError):
                    key.data(key.fileobj)

    def _answer_datagram(self, bound: socket.socket) -> None:
        request, client = bound.recvfrom(_LARGEST_DATAGRAM)
        # OVN's health probes are empty, and expect no answer.
        if request:
            self._clients[client[0]] += 1
            size = len(request) if len(request) > len(_REQUEST) else 0
            bound.sendto(self._answer.ljust(size), client)

    def _accept(self, listener: socket.socket) -> None:
        connection, _ = listener.accept()
        self._unread[connection] = b""
        self._watch(connection, self._answer_stream)

    def _answer_stream(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError):
            if received := connection.recv(4096):
                unread = self._unread[connection] + received
                *requests, self._unread[connection] = unread.split(_END_OF_HEAD)
                head = b"HTTP/1.1 200 OK\r\nContent-Length: %d" % len(self._answer)
                for _ in requests:
                    self._clients[connection.getpeername()[0]] += 1
                    connection.sendall(head + _END_OF_HEAD + self._answer)
                return
        self._selector.unregister(connection)
        del self._unread[connection]
        connection.close()


class Conversation:
    """A client's connected socket."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def ask(self, size: int = 0) -> str | None:
        """The server's answer, or None if there is none in time. A datagram is padded to `size`."""
        try:
            self._socket.sendall(_REQUEST if self._is_stream else _REQUEST.ljust(size))
            answer = self._read_body() if self._is_stream else self._socket.recv(_LARGEST_DATAGRAM)
        except OSError:
            return None
        return answer.decode().strip()

    def close(self) -> None:
        self._socket.close()

    @property
    def _is_stream(self) -> bool:
        return self._socket.type == socket.SOCK_STREAM

    def _read_body(self) -> bytes:
        response = b""
        while not (body := response.partition(_END_OF_HEAD)[2]).endswith(b"\n"):
            if not (received := self._socket.recv(4096)):
                raise ConnectionResetError("the server closed the connection")
            response += received
        return body
