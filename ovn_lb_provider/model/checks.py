"""Health checks that nodes run. These values are stored in OVN, and are what nodes are sent.

Their field names are therefore fixed. A new field needs a default.
"""

import re
from dataclasses import dataclass

from ovn_lb_provider.compat import StrEnum

HTTP_TYPES = "HTTP", "HTTPS"
ECHO_REQUEST, ECHO_REPLY = {4: 8, 6: 128}, {4: 0, 6: 129}
"""The ICMP types of a PING check, by IP family."""


@dataclass(frozen=True)
class CheckSettings:
    """What a health monitor asks for. Times are in seconds."""

    type: str
    delay: int
    timeout: int
    rise: int
    fall: int
    http_method: str = "GET"
    url_path: str = "/"
    expected_codes: str = "200"
    http_version: float = 1.0
    domain_name: str = ""


@dataclass(frozen=True)
class Check:
    id: str
    """A digest of what is probed, how, and from where. Members that are alike in that share it."""
    address: str
    port: int
    mac: str = ""
    """If it is known, so that the node needs no room for it in the kernel's ARP table."""
    proxy_protocol: int = 0
    """The version of the PROXY protocol that the member expects, if any."""
    tls: bool = False
    """The member expects TLS, whatever the type of the monitor."""


@dataclass(frozen=True)
class PoolChecks:
    """Those of one pool's checks that are run from one subnet."""

    project_id: str
    network_id: str
    subnet_id: str
    inside: str
    """Any address in that subnet."""
    settings: CheckSettings
    checks: tuple[Check, ...]
    routes: tuple[tuple[str, str], ...] | None = None
    """The subnet's destinations and next hops, or None until Neutron has named them."""
    router: str = ""
    """An address of OVN's in the subnet. While that is silent too, the fault is the node's."""


class Vote(StrEnum):
    UP = "up"
    DOWN = "down"
    UNSURE = "unsure"
    """The node cannot tell the member's trouble from its own, and leaves it to the other."""


@dataclass(frozen=True)
class NodeVerdict:
    vote: Vote
    cause: str = ""


@dataclass(frozen=True)
class Node:
    name: str
    """That of its chassis, and the common name in its certificate."""
    alive: bool
    release: str = ""
    drained: bool = False
    max_proxies: int = 0
    full: bool = False
    zones: tuple[str, ...] = ()

    @property
    def state(self) -> str:
        return "drained" if self.drained else "up" if self.alive else "down"


def status_codes(text: str) -> frozenset[int]:
    """Read `expected_codes`, such as "200, 204" or "200-299". Any other text gives none."""
    if span := re.fullmatch(r"(\d{3})-(\d{3})", text.strip()):
        return frozenset(range(int(span[1]), int(span[2]) + 1))
    codes = [each.strip() for each in text.split(",")]
    return frozenset(map(int, codes) if all(re.fullmatch(r"\d{3}", c) for c in codes) else ())


def scoped(port_id: str, check_id: str) -> str:
    """Return the id of a proxy instance's own run of a check. A node can have two instances."""
    return f"{port_id}/{check_id}"
