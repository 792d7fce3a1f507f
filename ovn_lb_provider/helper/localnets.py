"""Keeps routing intact on a VLAN network whose switch balances.

Any attached row makes a switch track the packets on its `localnet` port. A request between two
chassis crosses the wire on the server's VLAN, and its reply on the client's. So each port sees half
of a connection and drops the reply as invalid, whoever the two machines are. Stateless ACLs take
the port out of connection tracking again. Clients are balanced at their own ports, before the wire.
"""

from collections.abc import Iterable
from typing import NamedTuple
from uuid import UUID, uuid5

from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper.attachments import Attachments
from ovn_lb_provider.helper.topology import IS_LOCALNET, LOCALNETS_OF, Acl, Guard, Topology

_PRIORITY = 0
"""The lowest, so that every other ACL's verdict stands."""


class Localnets(NamedTuple):
    guards: frozenset[Guard]
    unknown: frozenset[str]
    """Networks whose ports must be looked up before anything is written."""


def untracked(lb_id: str, places: Iterable[Attachments], topology: Topology) -> Localnets:
    found = {
        network_id: _ports(network_id, topology)
        for place in places
        for network_id, switch in place.switches.items()
        if switch.provider_network
    }
    unknown = frozenset(network_id for network_id, ports in found.items() if ports is None)
    ports = frozenset(port for each in found.values() for port in each or ())
    if not ports:
        return Localnets(frozenset(), unknown)
    name = f"ovn_lb_{uuid5(syntax.NAMESPACE, lb_id).hex}_localnets"
    acls = (
        Acl("from-lport", _PRIORITY, f"inport == @{name}", "allow-stateless"),
        Acl("to-lport", _PRIORITY, f"outport == @{name}", "allow-stateless"),
    )
    return Localnets(frozenset([Guard(name, ports, frozenset(acls))]), unknown)


def _ports(network_id: str, topology: Topology) -> frozenset[UUID] | None:
    """None until they have been looked up, and again once one has gone."""
    ports = topology.first(LOCALNETS_OF, network_id)
    return ports if all(topology.first(IS_LOCALNET, each) for each in ports or ()) else None
