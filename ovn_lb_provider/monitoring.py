"""The HTTP server for /healthz, /readyz and /metrics, of the agent and of `ovn-lb-kube`."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import REGISTRY, CollectorRegistry, generate_latest


class MonitoringServer(ThreadingHTTPServer):
    """Answers in the background until `close`. Raises OSError if it cannot listen.

    It is ready while `waiting_for` names nothing, and healthy while `stopped` names nothing.
    """

    def __init__(
        self,
        address: str,
        port: int,
        waiting_for: Callable[[], list[str]],
        stopped: Callable[[], list[str]] = list,
        registry: CollectorRegistry = REGISTRY,
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self.waiting_for, self.stopped, self.registry = waiting_for, stopped, registry
        super().__init__((address, port), _Handler)
        threading.Thread(target=self.serve_forever, name="monitoring", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: MonitoringServer
    timeout = 10

    def do_GET(self) -> None:
        match self.path.partition("?")[0]:
            case "/healthz" | "/readyz" if stopped := self.server.stopped():
                self._refuse(f"stopped: {', '.join(stopped)}")
            case "/readyz" if missing := self.server.waiting_for():
                self._refuse(f"waiting for {', '.join(missing)}")
            case "/healthz" | "/readyz":
                self._answer(HTTPStatus.OK, b"ok\n")
            case "/metrics":
                self._answer(HTTPStatus.OK, generate_latest(self.server.registry), "0.0.4")
            case _:
                self._answer(HTTPStatus.NOT_FOUND, b"try /healthz, /readyz or /metrics\n")

    def handle(self) -> None:
        # A client that gives up is no reason for a traceback in the log.
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing. Probes would drown the log."""

    def _refuse(self, reason: str) -> None:
        self._answer(HTTPStatus.SERVICE_UNAVAILABLE, f"{reason}\n".encode())

    def _answer(self, status: HTTPStatus, body: bytes, version: str = "") -> None:
        parameter = f"; version={version}" if version else ""
        self.send_response(status)
        self.send_header("Content-Type", f"text/plain{parameter}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
