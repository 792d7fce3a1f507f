"""Servers for the checks that nodes run: HTTP with a status of our choosing, TLS, and SCTP."""

import socket
import ssl
import struct
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

from typing_extensions import Self

from ovn_lb_provider.node.packets import crc32c
from sandbox.namespaces import Namespace
from sandbox.pki import Pki


class Seen(NamedTuple):
    client: str
    request_line: str
    host: str | None


class WebServer(ThreadingTCPServer):
    """Use as a context manager. It answers with `status`, `latency` seconds late, or never."""

    address_family, allow_reuse_address, daemon_threads = socket.AF_INET6, True, True

    def __init__(self, namespace: Namespace, port: int, pki: Pki | None = None) -> None:
        self.status: int | None = 200
        self.latency = 0.0
        self.seen: list[Seen] = []
        self.server_names: set[str | None] = set()
        self.closing = threading.Event()
        with namespace.entered():
            super().__init__(("::", port), _Handler)
        if pki:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(pki.server_cert, pki.server_key)
            context.sni_callback = lambda sock, name, context: self.server_names.add(name)
            self.socket = context.wrap_socket(self.socket, True, do_handshake_on_connect=False)

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A probe hangs up as soon as it knows enough."""


class _Handler(BaseHTTPRequestHandler):
    server: WebServer

    def answer(self) -> None:
        client = self.client_address[0].removeprefix("::ffff:")
        self.server.seen.append(Seen(client, self.requestline, self.headers["Host"]))
        if (status := self.server.status) is None:
            self.server.closing.wait(10)
            return
        self.server.closing.wait(self.server.latency)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    do_GET = do_HEAD = do_POST = do_OPTIONS = answer

    def log_message(self, format: str, *args: object) -> None:
        pass


class SctpResponder:
    """Use as a context manager. For a kernel with no SCTP: it answers an INIT, and no more.

    While `listening`, the answer on `port` is INIT ACK. Otherwise it is ABORT.
    """

    def __init__(self, namespace: Namespace, port: int, family: int = socket.AF_INET) -> None:
        self.listening, self._port = True, port
        with namespace.entered():
            self._socket = socket.socket(family, socket.SOCK_RAW, socket.IPPROTO_SCTP)
        self._socket.settimeout(0.05)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._closing.set()
        self._thread.join()
        self._socket.close()

    def _run(self) -> None:
        while not self._closing.is_set():
            with suppress(TimeoutError):
                packet, client = self._socket.recvfrom(2000)
                packet = packet[20:] if self._socket.family == socket.AF_INET else packet
                source, port, kind, tag = struct.unpack_from("!HH8xB3x4s", packet)
                is_open = self.listening and port == self._port
                chunk = b"\2\0\0\x14" + packet[16:32] if is_open else b"\6\0\0\4"
                header = struct.pack("!HH4s", port, source, tag)
                checksum = struct.pack("<I", crc32c(header + bytes(4) + chunk))
                if kind == 1:
                    self._socket.sendto(header + checksum + chunk, client)
