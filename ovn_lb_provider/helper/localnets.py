"""Keeps routing intact on a VLAN network whose switch balances.

Any attached row makes a switch track the packets on its `localnet` port. A request between two
chassis crosses the wire on the server's VLAN, and its reply on the client's. So each port sees half
of a connection and drops the reply as invalid, whoever the two machines are. Stateless ACLs take
the port out of connection tracking again. Clients are balanced at their own ports, before the wire.
"""

from collections.abc import Iterable
from uuid import uuid5

from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper.attachments import Attachments
from ovn_lb_provider.helper.topology import LOCALNETS_OF, Acl, PortGroup, Topology

_PRIORITY = 0
"""The lowest, so that every other ACL's verdict stands."""


def untracked(
    lb_id: str, places: Iterable[Attachments], topology: Topology
) -> frozenset[PortGroup]:
    networks = {network_id for place in places for network_id in place.switches}
    ports = frozenset(port for each in networks for port in topology.find(LOCALNETS_OF, each))
    if not ports:
        return frozenset()
    name = f"ovn_lb_{uuid5(syntax.NAMESPACE, lb_id).hex}_localnets"
    acls = (
        Acl("from-lport", _PRIORITY, f"inport == @{name}", "allow-stateless"),
        Acl("to-lport", _PRIORITY, f"outport == @{name}", "allow-stateless"),
    )
    return frozenset([PortGroup(name, ports, frozenset(acls))])
