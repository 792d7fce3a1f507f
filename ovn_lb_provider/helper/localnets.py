"""Keeps routing intact on a VLAN network whose switch balances.

Any attached row makes a switch track the packets on its `localnet` port. A request between two
chassis crosses the wire on the server's VLAN, and its reply on the client's. So each port sees half
of a connection and drops the reply as invalid, whoever the two machines are. Stateless ACLs take
the port out of connection tracking again. Clients are balanced at their own ports, before the wire.
"""

from collections.abc import Iterable, Iterator

from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper.attachments import Attachments
from ovn_lb_provider.helper.topology import LOCALNETS_OF, Acl, PortGroup, Topology

_PRIORITY = 0
"""The lowest, so that every other ACL's verdict stands."""


def untracked(places: Iterable[Attachments], topology: Topology) -> Iterator[PortGroup]:
    for network_id in {network_id for place in places for network_id in place.switches}:
        if ports := frozenset(topology.find(LOCALNETS_OF, network_id)):
            name = syntax.port_group(network_id, "localnets")
            acls = (
                Acl("from-lport", _PRIORITY, f"inport == @{name}", "allow-stateless"),
                Acl("to-lport", _PRIORITY, f"outport == @{name}", "allow-stateless"),
            )
            yield PortGroup(name, ports, frozenset(acls), is_shared=True)
