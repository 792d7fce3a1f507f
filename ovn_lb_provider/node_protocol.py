"""What a node and an agent say to each other, as JSON over mutual TLS. See docs/nodes.md.

A node posts a `Poll` to every agent, again and again. The active one answers with the node's whole
`Work` when that changes, and otherwise after `POLL_SECONDS` with 204. Verdicts go in `Report`s.

Both sides pass over fields that they do not know. A change that is more than a new field with a
default needs a new version, and each release also speaks the one before.
"""

import ssl
from typing import Annotated

from msgspec import Meta, Struct

from ovn_lb_provider.errors import BadConfiguration
from ovn_lb_provider.model.checks import PoolChecks, Vote
from ovn_lb_provider.ovsdb.endpoint import Tls

VERSIONS = (1,)
POLL_PATH, REPORT_PATH = "/poll", "/v1/verdicts"
POLL_SECONDS = 2
MAX_REQUEST_BYTES = 1 << 20
MAX_VERDICTS = 4000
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
    trouble: Text = ""
    """Why it can plug no port in. It then counts as down."""


class Checker(Struct):
    """A Neutron port to plug into a namespace, and what to probe from there."""

    port_id: str
    mac: str
    addresses: list[str]
    """With their prefix lengths."""
    pools: list[PoolChecks]


class Work(Struct):
    version: int
    session: str
    revision: str
    checkers: list[Checker]
    agent: str = ""
    """Differs between agents, so that a node can tell that two addresses lead to one."""


class Report(Struct):
    """The verdicts that have changed. In a new session, all of them."""

    session: Text
    sequence: int
    """It rises, so that a report which was held up cannot undo a later one."""
    verdicts: dict[Text, tuple[Vote, Text]]
    """By check id: the vote, and its cause."""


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
