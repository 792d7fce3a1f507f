"""Makes the libraries of older OpenStack releases behave as the newest do.

One difference needs no code: tenacity 6 wants a callback's parameter to be named `retry_state`.
"""

import errno
import socket
from collections.abc import Iterator
from functools import cache
from typing import Any

from octavia_lib.api.drivers import driver_lib
from openstack import resource
from ovs import stream


class DriverLibrary(driver_lib.DriverLibrary):  # type: ignore[misc]
    """Waits 30 seconds for an answer. octavia-lib 3.2 waits 5, too short for a big pool."""

    def _recv(self, sock: socket.socket) -> Any:
        sock.settimeout(driver_lib.DRIVER_AGENT_TIMEOUT)
        return super()._recv(sock)


class SSLStream(stream.SSLStream):  # type: ignore[misc]
    """Returns an error number from a failed handshake. python-ovs 2.17 raises."""

    def connect(self) -> int:
        try:
            return int(super().connect())
        except OSError as error:
            return error.errno or errno.EPROTO


def list_resources(proxy: Any, kind: type[resource.Resource], **filters: Any) -> Iterator[Any]:
    """List with every filter in the query, under Neutron's name for it.

    openstacksdk keeps back a filter that it does not know, and matches it against everything that
    comes. A list of values then matches nothing. Up to 4.4, it does not know the `id` of a subnet.
    """
    yield from _filtered_by(kind, *filters).list(proxy, **filters)


@cache
def _filtered_by(kind: type[resource.Resource], *names: str) -> Any:
    return type(kind.__name__, (kind,), {"_query_mapping": resource.QueryParameters(*names)})
