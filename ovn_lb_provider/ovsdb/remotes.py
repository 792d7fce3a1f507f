"""Where a database is, and how python-ovs opens a stream to it."""

import errno
import os
import socket
import ssl
import threading
from dataclasses import astuple, dataclass
from functools import cache
from itertools import count
from typing import Any

from oslo_log import log
from ovs import stream

from ovn_lb_provider.compat.libraries import SSLStream

LOG = log.getLogger(__name__)

_tls_files_lock = threading.Lock()
_serial = count()


@dataclass(frozen=True)
class Tls:
    private_key: str
    certificate: str
    ca_cert: str

    def advice(self) -> str:
        """What to look at when a connection fails in TLS."""
        if unreadable := [each for each in astuple(self) if not os.access(each, os.R_OK)]:
            return f"cannot read {', '.join(unreadable)}"
        return "check the key and certificates"


@dataclass(frozen=True)
class Endpoint:
    database: str
    remotes: tuple[str, ...]
    tls: Tls | None = None
    timeout: float = 180
    max_backoff: float = 2
    probe_interval_ms: int = 60000

    def stream_name(self, remote: str) -> str:
        """What to hand to python-ovs for one of the remotes."""
        method, _, target = remote.partition(":")
        if method == "unix":
            return remote
        return f"{_method(self.tls if method == 'ssl' else None)}:{target}"


@cache
def _method(tls: Tls | None) -> str:
    """Register a connection method of our own, and return its name.

    python-ovs keeps one set of TLS files for the whole process, while the two databases may need
    different ones. It also resolves no host names without the optional `unbound` module.
    """
    base: Any = SSLStream if tls else stream.TCPStream

    def open_socket(target: str, dscp: int) -> Any:
        host, _, port = target.rpartition(":")
        try:
            found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            return errno.EHOSTUNREACH, None
        # OVSDB servers listen on IPv4 unless they are told otherwise.
        address = min(found, key=lambda each: each[0] != socket.AF_INET)[4][0]
        with _tls_files_lock:
            if tls:
                stream.Stream.ssl_set_private_key_file(tls.private_key)
                stream.Stream.ssl_set_certificate_file(tls.certificate)
                stream.Stream.ssl_set_ca_cert_file(tls.ca_cert)
            try:
                return base._open(f"[{address}]:{port}", dscp)
            except (OSError, ssl.SSLError) as error:
                files = ", ".join(astuple(tls)) if tls else ""
                LOG.error("Cannot use one of the TLS files %s: %s", files, error)
                return errno.ENOKEY, None

    name = f"{'ssl' if tls else 'tcp'}+{next(_serial)}"
    stream.Stream.register_method(name, type(name, (base,), {"_open": staticmethod(open_socket)}))
    return name
