"""Both ends of a proxied listener: a member that says what it was asked, and a client."""

import http.client
import json
import socket
import ssl
import threading
from collections.abc import Mapping
from contextlib import closing
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

from typing_extensions import Self

from sandbox.machines import Machine


class EchoServer(ThreadingTCPServer):
    """Use as a context manager. `/health` answers with `status`, and `/login` sets a cookie.

    With `proxied`, each connection must begin with a line of the PROXY protocol.
    """

    address_family, allow_reuse_address, daemon_threads = socket.AF_INET6, True, True
    request_queue_size = 128

    def __init__(
        self, machine: Machine, port: int, tls: ssl.SSLContext | None = None, proxied: bool = False
    ) -> None:
        self.name, self.proxied, self.status = machine.name, proxied, 200
        with machine.namespace.entered():
            super().__init__(("::", port), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A probe hangs up as soon as it knows enough."""


class _Handler(BaseHTTPRequestHandler):
    server: EchoServer
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def handle(self) -> None:
        self._proxy_line = self.rfile.readline().decode().strip() if self.server.proxied else ""
        super().handle()

    def do_GET(self) -> None:
        asked = {name.lower(): value for name, value in self.headers.items()}
        body = json.dumps(asked | {"proxy": self._proxy_line}).encode()
        self.send_response(self.server.status if self.path == "/health" else 200)
        self.send_header("Member", self.server.name)
        self.send_header("Content-Length", str(len(body)))
        if self.path == "/login":
            self.send_header("Set-Cookie", f"session={self.server.name}{self.client_address[1]}")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


class Answer(NamedTuple):
    status: int
    member: str | None
    headers: http.client.HTTPMessage
    asked: dict[str, str]
    """The headers that the member got, by their names in lower case."""


class Browser:
    """One connection from a machine, which is kept alive. Use as a context manager."""

    def __init__(
        self,
        machine: Machine,
        address: str,
        port: int,
        tls: ssl.SSLContext | None = None,
        name: str | None = None,
        timeout: float = 5,
    ) -> None:
        self._machine, self._tls, self._name = machine, tls, name
        self._http = http.client.HTTPConnection(address, port, timeout=timeout)
        self.certificate_name = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._http.close()

    def get(self, path: str = "/", headers: Mapping[str, str] | None = None) -> Answer:
        """As a browser does, connect again if the last answer said that it was the last."""
        if self._http.sock is None:
            self._connect()
        self._http.request("GET", path, headers=dict(headers or {}))
        with closing(self._http.getresponse()) as response:
            body, member = response.read(), response.headers["Member"]
        return Answer(response.status, member, response.headers, json.loads(body) if member else {})

    def _connect(self) -> None:
        with self._machine.namespace.entered():
            self._http.connect()
        if self._tls:
            self._http.sock = self._tls.wrap_socket(self._http.sock, server_hostname=self._name)
            certificate: Any = self._http.sock.getpeercert()
            self.certificate_name = certificate["subject"][0][0][1]
