"""An HTTP proxy between a controller and the sandbox cloud, to count requests and inject faults."""

import http.client
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit


class Call(NamedTuple):
    method: str
    path: str
    body: bytes

    @property
    def is_write(self):
        return self.method != "GET" and not self.path.startswith("/v3")

    def __str__(self):
        """Such as `PUT members`: the method, and the last word of the path that is not an id."""
        words = [word for word in urlsplit(self.path).path.split("/") if len(word) != 36]
        return f"{self.method} {words[-1]}"


class Tap:
    """`before(call)` may return a status to answer with. `after(call)` runs before the answer."""

    def __init__(self):
        self.reset()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.tap = self
        self.env = {"http_proxy": f"http://127.0.0.1:{self._server.server_port}", "no_proxy": ""}
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def reset(self):
        self.calls = []
        self.before = self.after = lambda call: None

    def writes(self):
        """Those since the last time."""
        calls, self.calls = self.calls, []
        return [str(call) for call in calls if call.is_write]

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        tap, url = self.server.tap, urlsplit(self.path)
        assert url.hostname == "127.0.0.1"
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        call = Call(self.command, self.path.partition(url.netloc)[2], body)
        tap.calls.append(call)
        with suppress(OSError), closing(http.client.HTTPConnection(url.netloc)) as upstream:
            if status := tap.before(call):
                self.send_error(status, "Injected")
                return
            upstream.request(call.method, call.path, body, dict(self.headers))
            answer = upstream.getresponse()
            content = answer.read()
            tap.after(call)
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *arguments):
        pass
