"""How addresses and our marks are written in OVN's rows. Only parsed values come in."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from uuid import UUID, uuid5

from ovn_lb_provider.model.objects import Address, Member

NAMESPACE = UUID("6f0b8c1e-5d0a-4c57-9a43-1c7e2b9d64f1")
"""Records' UUIDs and groups' names derive from this, so that racing writers make no duplicates."""

# Keys of `external_ids`. Neutron reads those of a serving row that start with `pool_`.
ROW = "ovn-lb:row"
"""On a row: its load balancer's id, a slash, and its key in the plan."""
PURPOSE = "ovn-lb:purpose"
"""On a row that serves nobody."""
HELD = "ovn-lb:held"
"""On a health check row: the ids of the members that get no traffic until they pass a probe."""
NEW_UNTIL = "ovn-lb:new-until:"
"""On that row too, followed by a member's id: the Unix time by which it has been probed."""
PROBE_PORT = "ovn-lb:probe-port:"
"""On a serving row, followed by a subnet id: the port that it probes that subnet from."""
CHECKS = "ovn-lb:checks:"
"""On a node check row, followed by a subnet's id, a slash and a pool's: `PoolChecks`, as JSON."""
NODE_VERDICT = "ovn-lb:verdict:"
"""On that row too, followed by a member's id: its port, its status, and why it fails."""
PROXY = "ovn-lb:proxy"
"""On that row too: `ProxySpec`, as JSON."""
SERVING = "ovn-lb:serving:"
"""On that row too, followed by the port id of a proxy instance that gets new connections."""
REFUSED = "ovn-lb:refused:"
"""On that row too, followed by the id of an object that HAProxy would not take: why."""
HIDDEN = "ovn-lb:hidden"
"""On a switch port: as JSON, a load balancer's id and the addresses that it hid."""
CENTRALISED = "ovn-lb:centralised-by:"
"""On a NAT row, followed by a load balancer's id."""
OVERRIDES = "ovn-lb:overrides"
"""On a check in a row of Neutron's: a load balancer's id, a slash, and that row's UUID."""
DEAD_CHASSIS = "ovn-lb:dead-chassis:"
"""On `NB_Global`, followed by a chassis's name: the last `nb_cfg` that it acknowledged."""
NODE = "ovn-lb:node:"
"""On `NB_Global`, followed by a node's name: as JSON, whether it is alive, and its release."""
DRAINED = "ovn-lb:drained-node:"
"""On `NB_Global`, followed by a node's name."""
CHECKERS_OWNER = "ovn-lb:checkers-owner"
"""On `NB_Global`: the id of the project that the checkers' ports are in."""
STATELESS_FOR = "ovn-lb:stateless-for:"
"""Followed by a load balancer's id. In a switch's `other_config`, which Neutron replaces whole."""
STATELESS_OPTION = "enable-stateless-acl-with-lb"
OUR_ACLS = {"ovn-lb:guard": "true"}
"""On our port groups and ACLs, so that the server can keep Neutron's many from us."""
PORT_GROUP_OWNER = "ovn-lb:load-balancer"
SHARED_ACLS = {"ovn-lb:shared-guard": "true"}
"""In the place of `OUR_ACLS`, on a network's groups and their ACLs."""
ACL_GROUP = "ovn-lb:port-group"
CANARY = "ovn_lb_canary"
"""The name of the heartbeat's port group, and of its address set."""


@lru_cache(maxsize=8192)
def host(address: Address) -> str:
    """Write an address, with brackets if it is IPv6. OVN ignores a mapping without them."""
    return f"[{address}]" if address.version == 6 else str(address)


def endpoint(address: Address, port: int) -> str:
    return f"{host(address)}:{port}"


def suffixed(entries: Mapping[str, str], prefix: str) -> dict[str, str]:
    """Return the entries whose keys start with `prefix`, by the rest of the key."""
    return {key[len(prefix) :]: value for key, value in entries.items() if key.startswith(prefix)}


def members(listed: Iterable[Member]) -> str:
    """Write the value of a `pool_` key."""
    return ",".join(
        f"member_{each.id}_{each.address}:{each.port}_{each.subnet.id}"
        for each in listed
        if each.subnet
    )


def port_group(owner: str, purpose: str) -> str:
    """Name a load balancer's or a network's port group. A match takes no id as it is."""
    return f"ovn_lb_{uuid5(NAMESPACE, owner).hex}_{purpose}"
