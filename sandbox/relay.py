"""A TCP relay, for cutting and stalling a client's connections to a server."""

import selectors
import socket
import threading
from contextlib import suppress
from pathlib import Path

from typing_extensions import Self


class Relay:
    """Use as a context manager. Clients connect to `port` on `address`.

    `server` is a port on loopback, an address and a port, or a unix socket.
    """

    def __init__(
        self, server: int | tuple[str, int] | Path, address: str = "127.0.0.1", port: int = 0
    ) -> None:
        self._server = ("127.0.0.1", server) if isinstance(server, int) else server
        self._listener = socket.create_server((address, port))
        self.port: int = self._listener.getsockname()[1]
        self._clients: list[socket.socket] = []
        self._stalled: set[socket.socket] = set()
        self._refusing = False

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def cut(self) -> None:
        """End every connection, and new ones too until `mend`."""
        self._refusing = True
        while self._clients:
            with suppress(OSError):
                self._clients.pop().shutdown(socket.SHUT_RDWR)

    def mend(self) -> None:
        self._refusing = False

    def stall(self) -> None:
        """The present connections stay open and pass nothing, as when a firewall forgets them."""
        self._stalled.update(self._clients)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._clients.append(client)
                threading.Thread(target=self._pass_on, args=[client], daemon=True).start()

    def _pass_on(self, client: socket.socket) -> None:
        unix = isinstance(self._server, Path)
        with (
            suppress(OSError),
            client,
            socket.socket(socket.AF_UNIX if unix else socket.AF_INET) as server,
            selectors.DefaultSelector() as selector,
        ):
            server.connect(str(self._server) if isinstance(self._server, Path) else self._server)
            other = {client.fileno(): (client, server), server.fileno(): (server, client)}
            for end in client, server:
                if end.family != socket.AF_UNIX:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(end, selectors.EVENT_READ)
            while not self._refusing:
                for key, _ in selector.select():
                    source, target = other[key.fd]
                    if data := source.recv(65536):
                        if client not in self._stalled:
                            target.sendall(data)
                    elif source is server and client in self._stalled:
                        selector.unregister(server)
                    else:
                        return
