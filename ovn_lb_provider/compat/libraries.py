"""Makes the libraries of older OpenStack releases behave as the newest do.

One difference needs no code: tenacity 6 wants a callback's parameter to be named `retry_state`.
"""

import errno
import socket
from typing import Any

from octavia_lib.api.drivers import driver_lib, exceptions
from ovs import stream

Conflict = getattr(exceptions, "Conflict", exceptions.UnsupportedOptionError)
"""Octavia's 409. Before OpenStack 2025.2, a 501 is the only refusal that a driver can give."""


class DriverLibrary(driver_lib.DriverLibrary):  # type: ignore[misc]
    """Waits 30 seconds for an answer. octavia-lib 3.2 waits 5, too short for a big pool."""

    def _recv(self, sock: socket.socket) -> Any:
        sock.settimeout(driver_lib.DRIVER_AGENT_TIMEOUT)
        return super()._recv(sock)


class SSLStream(stream.SSLStream):  # type: ignore[misc]
    """Returns an error number from a failed connection or handshake. python-ovs 2.17 raises."""

    @staticmethod
    def check_connection_completion(sock: socket.socket) -> int:
        try:
            return int(stream.SSLStream.check_connection_completion(sock))
        except ValueError:
            return sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) or errno.ECONNREFUSED

    def connect(self) -> int:
        try:
            return int(super().connect())
        except OSError as error:
            return error.errno or errno.EPROTO
