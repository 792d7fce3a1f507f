"""What a node and an agent say to each other, as JSON over mutual TLS. See docs/nodes.md.

A node posts a `Poll` to every agent, again and again. The active one answers with the node's whole
`Work` when that changes, and otherwise after `POLL_SECONDS` with 204. Verdicts go in `Report`s.

Both sides pass over fields that they do not know. A change that is more than a new field with a
default needs a new version, and each release also speaks the one before.
"""

import ssl
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, TypeVar

from msgspec import Meta, Struct, field

from ovn_lb_provider import strict_json
from ovn_lb_provider.errors import BadConfiguration, Rejected
from ovn_lb_provider.model.checks import PoolChecks, Vote, scoped
from ovn_lb_provider.model.proxy import ProxyConfig, ProxyState, Statistics
from ovn_lb_provider.ovsdb.endpoint import Tls

T = TypeVar("T")

VERSIONS = (1,)
POLL_PATH, REPORT_PATH = "/poll", "/v1/verdicts"
POLL_SECONDS = 2
MAX_REQUEST_BYTES = 1 << 20
MAX_VERDICTS = 1000
"""In one report, so that it fits."""

Text = Annotated[str, Meta(pattern=r"\A[ -~]{0,100}\Z")]
"""It goes into the agent's log, and into OVN."""


class Poll(Struct):
    versions: list[int]
    release: Text
    session: Text = ""
    """With any but the current one, the agent forgets the node's verdicts and begins another."""
    revision: Text = ""
    """Of the work that the node has."""
    max_proxies: Annotated[int, Meta(ge=0, le=100_000)] = 0
    trouble: Text = ""
    """Why no port works on its host. It then counts as down."""


class Checker(Struct):
    """A Neutron port to plug into a namespace, and what to probe from there."""

    port_id: str
    mac: str
    addresses: list[str]
    """With their prefix lengths."""
    pools: list[PoolChecks]


class ProxyWork(Struct):
    """A Neutron port to plug into a namespace, and the HAProxy to run there."""

    port_id: str
    mac: str
    addresses: list[str]
    routes: list[tuple[str, str]]
    mtu: int
    lb_id: str
    config: ProxyConfig
    revision: str
    peer_name: str
    peers: dict[str, str]
    secrets: dict[str, str]
    """PEM text by reference. The node keeps what it was given, and says if it lacks any."""
    retiring: bool

    def __repr__(self) -> str:
        return f"<the proxy of {self.lb_id}>"


class Work(Struct):
    version: int
    session: str
    revision: str
    checkers: list[Checker]
    proxies: list[ProxyWork] = field(default_factory=list)
    agent: str = ""
    """Differs between agents, so that a node can tell that two addresses lead to one."""


class Report(Struct):
    """The verdicts that have changed. In a new session, all of them."""

    session: Text
    sequence: int
    """It rises, so that a report which was held up cannot undo a later one."""
    verdicts: dict[Text, tuple[Vote, Text]]
    """By check id: the vote, and its cause."""
    proxies: dict[Text, ProxyState] = field(default_factory=dict)
    """By port id."""
    statistics: dict[Text, dict[Text, Statistics]] = field(default_factory=dict)
    """By port id, and then by listener id."""


def decode(body: bytes, kind: type[T]) -> T:
    try:
        return strict_json.decode(body, kind)
    except ValueError as error:
        raise Rejected(f"The body is malformed: {error}") from None


def checks_of(work: Work) -> Iterator[tuple[str, PoolChecks]]:
    """Yield all that a node is to probe, with the port to probe from."""
    yield from ((each.port_id, pool) for each in work.checkers for pool in each.pools)
    for proxy in work.proxies:
        for pool in proxy.config.checks:
            checks = (replace(each, id=scoped(proxy.port_id, each.id)) for each in pool.checks)
            yield proxy.port_id, replace(pool, checks=tuple(checks))


def tls_context(files: Tls, for_agent: bool) -> ssl.SSLContext:
    """Return a context that shows our certificate, and trusts only the given authority."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if for_agent else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_mode = ssl.CERT_REQUIRED
    # A node's certificate has a common name and no other, and must not pass for an agent's.
    context.hostname_checks_common_name = False
    try:
        context.load_verify_locations(files.ca_cert)
    except OSError as error:
        raise BadConfiguration(f"Cannot use the CA certificate {files.ca_cert}: {error}") from None
    try:
        context.load_cert_chain(files.certificate, files.private_key, password="")
    except OSError as error:
        raise BadConfiguration(
            f"Cannot use the certificate {files.certificate} with the key {files.private_key}. "
            f"They must be readable PEM files that belong together, with no passphrase: {error}"
        ) from None
    return context
