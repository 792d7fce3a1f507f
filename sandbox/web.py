"""Both ends of a proxied listener: a member that says what it was asked, and a client."""

import http.client
import json
import socket
import ssl
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

from typing_extensions import Self

from sandbox.machines import Machine


class EchoServer(ThreadingTCPServer):
    """Use as a context manager. `/health` answers with `status`, and `/login` sets a cookie.

    `/large` is half a megabyte. With `proxied`, each connection must begin with a header of the
    PROXY protocol.
    """

    address_family, allow_reuse_address, daemon_threads = socket.AF_INET6, True, True
    request_queue_size = 128
    cookie = "session"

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
        self._proxy_line = self._read_proxy_header() if self.server.proxied else ""
        super().handle()

    def _read_proxy_header(self) -> str:
        """Return version 1's line, or of version 2 the two IPv4 addresses."""
        if (line := self.rfile.readline()) != b"\r\n":
            return line.decode().strip()
        rest = self.rfile.read(int.from_bytes(self.rfile.read(14)[-2:], "big"))
        return " ".join(socket.inet_ntoa(rest[n : n + 4]) for n in (0, 4) if rest)

    def do_GET(self) -> None:
        asked = {name.lower(): value for name, value in self.headers.items()}
        padding = "." * 500_000 * (self.path == "/large")
        body = json.dumps(asked | {"proxy": self._proxy_line, "padding": padding}).encode()
        self.send_response(self.server.status if self.path == "/health" else 200)
        self.send_header("Member", self.server.name)
        self.send_header("Content-Length", str(len(body)))
        if self.path == "/login":
            value = f"{self.server.name}{self.client_address[1]}"
            self.send_header("Set-Cookie", f"{self.server.cookie}={value}")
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


@contextmanager
def load(
    client: Machine, address: str, port: int = 80, tls: ssl.SSLContext | None = None
) -> Iterator[Counter[int | str]]:
    """Count the statuses and errors of four clients that keep their connections alive."""
    seen, done = Counter[int | str](), threading.Event()

    def ask() -> None:
        while not done.is_set():
            try:
                with Browser(client, address, port, tls) as browser:
                    for _ in range(50):
                        seen[browser.get().status] += 1
                        if done.wait(0.02):
                            return
            except (OSError, http.client.HTTPException) as error:
                seen[repr(error)] += 1

    threads = [threading.Thread(target=ask) for _ in range(4)]
    for each in threads:
        each.start()
    try:
        yield seen
    finally:
        done.set()
        for each in threads:
            each.join()
