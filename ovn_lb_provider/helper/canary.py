"""A flow that changes with every round of the heartbeat, on each chassis where OVN probes a member.

ovn-controller acknowledges `nb_cfg` without asking its switch if no flow has to change. So a
chassis whose ovs-vswitchd has frozen would go on answering, and its UDP members would stay online,
since a UDP probe passes when nothing comes back.

The flow comes from one ACL of the lowest priority. It drops what comes from one loopback address,
which no network carries. That address is in an address set, whose changes cost ovn-northd little.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from ipaddress import ip_network
from uuid import UUID

from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper.operations import NewRow, Operation
from ovn_lb_provider.helper.port_groups import PORT_GROUP
from ovn_lb_provider.helper.topology import BOUND_TO, CANARY_GROUP, HAS_CANARY_SET, PORT, Topology

ADDRESS_SET = "Address_Set"
_NAME = syntax.CANARY
_LOOPBACK = ip_network("127.0.0.0/8")
_MATCH = f"outport == @{_NAME} && ip4.src == ${_NAME}"


def change(
    nb_cfg: int, probed: Iterable[str], bound: Iterable[str], topology: Topology
) -> Iterator[Operation]:
    """Yield the operations that go with raising the counter. `probed` and `bound` are port ids."""
    addresses = {str(_LOOPBACK[nb_cfg % _LOOPBACK.num_addresses])}
    if topology.first(HAS_CANARY_SET):
        yield from ops.update_named(ADDRESS_SET, _NAME, addresses=addresses)
    else:
        yield ops.insert(ADDRESS_SET, None, name=_NAME, addresses=addresses)

    group = topology.first(CANARY_GROUP)
    ports = _choose(group.ports if group else frozenset(), probed, bound, topology)
    if group is None or not group.acls:
        acl = NewRow("canary")
        yield ops.insert("ACL", acl, direction="to-lport", priority=0, match=_MATCH, action="drop")
        yield ops.delete_named(PORT_GROUP, _NAME)
        columns = {"ports": ports, "acls": {acl}, "external_ids": {syntax.PURPOSE: "heartbeat"}}
        yield ops.insert(PORT_GROUP, None, name=_NAME, **columns)
    elif ports != group.ports:
        yield from ops.update_named(PORT_GROUP, _NAME, ports=ports)


def removal(topology: Topology) -> list[Operation]:
    exists = topology.first(CANARY_GROUP) or topology.first(HAS_CANARY_SET)
    return [ops.delete_named(each, _NAME) for each in (PORT_GROUP, ADDRESS_SET)] if exists else []


def _choose(
    before: Set[UUID], probed: Iterable[str], bound: Iterable[str], topology: Topology
) -> set[UUID]:
    """Return a port of each chassis. A change can make ovn-northd recompute, so the old ones stay.

    Each has a security group: a switch's first ACL would make it drop invalid connections.
    """
    able = defaultdict(set)
    for port_id in bound:
        if (port := topology.first(PORT, port_id)) and port.has_security_groups:
            able[topology.first(BOUND_TO, port_id)].add(port.uuid)
    needing = {chassis for each in probed for chassis in topology.find(BOUND_TO, each)}
    return {
        min(ports & before or ports)
        for chassis, ports in able.items()
        if chassis in needing or ports & before
    }
