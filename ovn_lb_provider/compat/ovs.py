"""Makes older versions of python-ovs behave as the newest does."""

import errno
import socket
from collections.abc import Iterable
from typing import Any

from ovs import stream
from ovs.db import idl

IDL_TAKES_OPERATIONS = hasattr(idl.Transaction, "add_op")
"""From python-ovs 3.5. Without that, operations have to go by a connection of their own."""


def add_operations(txn: Any, operations: Iterable[dict[str, Any]]) -> None:
    """Add them to an IDL transaction, or if that cannot be done, make it a dry run.

    The dry run changes nothing, but its answer follows the updates of all earlier transactions.
    """
    if IDL_TAKES_OPERATIONS:
        for operation in operations:
            txn.add_op(operation)
    else:
        txn.dry_run = True
        txn.insert(next(t for t in txn.idl.tables.values() if "name" in t.columns)).name = "dry run"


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
