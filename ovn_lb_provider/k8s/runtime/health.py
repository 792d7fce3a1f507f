"""The HTTP server for /healthz, /readyz and /metrics."""

import socket
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import prometheus_client

from ovn_lb_provider.k8s.runtime.errors import ConfigError


def serve(address: str, port: int, waiting_for: Callable[[], list[str]]) -> None:
    """Answer until the process ends. It ends when any thread fails, so to answer is to be alive."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            match self.path.partition("?")[0]:
                case "/readyz" if missing := waiting_for():
                    text = f"waiting for {', '.join(missing)}\n"
                    self._answer(HTTPStatus.SERVICE_UNAVAILABLE, text.encode())
                case "/healthz" | "/readyz":
                    self._answer(HTTPStatus.OK, b"ok\n")
                case "/metrics":
                    self._answer(HTTPStatus.OK, prometheus_client.generate_latest(), "0.0.4")
                case _:
                    self._answer(HTTPStatus.NOT_FOUND, b"try /healthz, /readyz or /metrics\n")

        def log_message(self, format: str, *args: object) -> None:
            """Probes would drown the log."""

        def _answer(self, status: HTTPStatus, body: bytes, version: str = "") -> None:
            parameter = f"; version={version}" if version else ""
            self.send_response(status)
            self.send_header("Content-Type", f"text/plain{parameter}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET

    try:
        server = Server((address, port), Handler)
    except OSError as error:
        raise ConfigError(f"[health] port: cannot listen on {address} {port}: {error}") from error
    threading.Thread(target=server.serve_forever, name="health", daemon=True).start()
