"""The fields of listeners and pools that only a proxy honours, by Octavia's names."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class ListenerOptions:
    connection_limit: int = -1
    timeout_client_data: int = 50000
    timeout_member_connect: int = 5000
    timeout_member_data: int = 50000
    timeout_tcp_inspect: int = 0
    insert_headers: tuple[str, ...] = ()
    """The names of those that are turned on."""
    default_tls_container_ref: str = ""
    sni_container_refs: tuple[str, ...] = ()
    client_authentication: str = "NONE"
    client_ca_tls_container_ref: str = ""
    client_crl_container_ref: str = ""
    tls_ciphers: str = ""
    tls_versions: tuple[str, ...] = ()
    alpn_protocols: tuple[str, ...] = ()
    hsts_max_age: int = -1
    hsts_include_subdomains: bool = False
    hsts_preload: bool = False

    @property
    def secret_refs(self) -> list[str]:
        refs = self.client_ca_tls_container_ref, self.client_crl_container_ref
        return [*filter(None, (self.default_tls_container_ref, *self.sni_container_refs, *refs))]


@dataclass(frozen=True)
class PoolOptions:
    cookie_type: str = ""
    """`HTTP_COOKIE` or `APP_COOKIE`, for persistence by cookie."""
    cookie_name: str = ""
    exact_algorithm: bool = False
    """A request has chosen an algorithm that OVN's hash is not to stand in for.

    Octavia does not hold this. It is kept so that adding nodes moves no pool out of OVN.
    """
    other_family: bool = False
    """A request has added a member of an IP family that no VIP has. It is kept likewise."""
    tls_enabled: bool = False
    tls_container_ref: str = ""
    ca_tls_container_ref: str = ""
    crl_container_ref: str = ""
    tls_ciphers: str = ""
    tls_versions: tuple[str, ...] = ()
    alpn_protocols: tuple[str, ...] = ()

    @property
    def secret_refs(self) -> list[str]:
        refs = self.tls_container_ref, self.ca_tls_container_ref, self.crl_container_ref
        return [*filter(None, refs)]

    @property
    def need_proxy(self) -> bool:
        return any([self.exact_algorithm, self.other_family, self.cookie_type, self.tls_enabled])


class Ciphers(NamedTuple):
    """OpenSSL's two lists, by HAProxy's names for them."""

    ciphers: str
    ciphersuites: str
    """Those of TLS 1.3."""


def split_ciphers(text: str) -> Ciphers:
    names = text.replace(",", ":").replace(" ", ":").split(":")
    suites = [each for each in names if each.startswith("TLS_")]
    return Ciphers(":".join(e for e in names if e and e not in suites), ":".join(suites))
