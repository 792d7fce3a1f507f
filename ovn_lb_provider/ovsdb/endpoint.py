"""Where a database is, and how to hand that to python-ovs."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass

from ovs.stream import Stream

_tls_files_lock = threading.Lock()


@dataclass(frozen=True)
class Tls:
    private_key: str
    certificate: str
    ca_cert: str

    def advice(self) -> str:
        """Say what to look at when a connection fails in TLS."""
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

    def addresses(self) -> list[str]:
        """Return the remotes, with each host name replaced by all of its addresses.

        python-ovs resolves names only with the optional module `unbound`, and then to one address.
        """
        return list(dict.fromkeys(each for remote in self.remotes for each in resolve(remote)))

    @contextmanager
    def using_tls_files(self) -> Iterator[None]:
        """Wrap whatever opens a stream. python-ovs has one set of files for the whole process."""
        if self.tls is None:
            yield
            return
        with _tls_files_lock:
            Stream.ssl_set_private_key_file(self.tls.private_key)
            Stream.ssl_set_certificate_file(self.tls.certificate)
            Stream.ssl_set_ca_cert_file(self.tls.ca_cert)
            yield


def resolve(remote: str) -> list[str]:
    """Return a remote for each address of its host, or none if the name is unknown."""
    method, _, target = remote.partition(":")
    if method == "unix":
        return [remote]
    host, _, port = target.rpartition(":")
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    # OVSDB servers listen on IPv4 unless they are told otherwise.
    hosts = sorted((str(each[4][0]) for each in found), key=lambda each: ":" in each)
    return [
        f"{method}:[{each}]:{port}" if ":" in each else f"{method}:{each}:{port}" for each in hosts
    ]
