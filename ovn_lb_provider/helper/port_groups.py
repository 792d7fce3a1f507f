"""The operations that give OVN a plan's port groups and their ACLs.

For each port group, ovn-northd computes two address sets again whenever a port or a load balancer
changes. So the ACLs that nearly every load balancer has are in one group for each network.
"""

from collections.abc import Collection, Iterator
from dataclasses import asdict

from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper.operations import NewRow, Operation
from ovn_lb_provider.helper.stored import stored_port_groups
from ovn_lb_provider.helper.topology import SHARED_ACLS, SHARED_GROUP_PORTS, PortGroup, Topology

PORT_GROUP = "Port_Group"
SWITCH_PORT = "Logical_Switch_Port"


def port_group_changes(
    lb_id: str, wanted: frozenset[PortGroup], topology: Topology, new_rows: Iterator[NewRow]
) -> Iterator[Operation]:
    """A load balancer gets all its ACLs anew in a group that differs from the plan."""
    stored = stored_port_groups(lb_id, topology)
    own_names = {each.name for each in stored if not each.is_shared}
    for name in own_names - {each.name for each in wanted}:
        yield ops.delete_named(PORT_GROUP, name)
    shared = topology.find(SHARED_ACLS, lb_id)
    for name in {each.group for each in shared} - {each.name for each in wanted & stored}:
        old = {each.uuid for each in shared if each.group == name}
        yield ops.mutate_named(PORT_GROUP, name, ops.set_changes("acls", old, set()))
        if not any(each.name == name for each in wanted):
            yield ops.delete_named(PORT_GROUP, name, ("acls", "==", ()))

    for group in wanted - stored:
        # The server would drop a port that has just gone, and leave its switch unguarded.
        yield from (ops.require(SWITCH_PORT, port) for port in group.ports)
        marks = {**syntax.SHARED_ACLS, syntax.ACL_GROUP: group.name}
        ids = {**(marks if group.is_shared else syntax.OUR_ACLS), syntax.PORT_GROUP_OWNER: lb_id}
        acls = {next(new_rows): acl for acl in group.acls if acl}
        yield from (ops.insert("ACL", k, **asdict(a), external_ids=ids) for k, a in acls.items())
        columns = {"ports": group.ports, "acls": set(acls), "external_ids": ids}
        if group.is_shared:
            yield from _join(group, acls, topology)
        elif group.name in own_names:
            yield from ops.update_named(PORT_GROUP, group.name, **columns)
        else:
            # One that has lost its marks is not in the index, and names are unique.
            yield ops.delete_named(PORT_GROUP, group.name)
            yield ops.insert(PORT_GROUP, None, name=group.name, **columns)


def makes_shared_group(operation: Operation) -> bool:
    """Whether this is the guard by which only one of several load balancers succeeds in that."""
    return operation["table"] == PORT_GROUP and operation.get("until") == "=="


def _join(group: PortGroup, acls: Collection[NewRow], topology: Topology) -> Iterator[Operation]:
    """Add ACLs to a network's group. Every load balancer plans the same ports for it."""
    name, ids = group.name, syntax.SHARED_ACLS
    if (ports := topology.first(SHARED_GROUP_PORTS, name)) is None:
        yield ops.delete_named(PORT_GROUP, name, ("external_ids", "excludes", ids))
        yield ops.require_named(PORT_GROUP, name, exists=False)
        yield ops.insert(PORT_GROUP, None, name=name, ports=group.ports, external_ids=ids)
    elif ports != group.ports:
        yield from ops.update_named(PORT_GROUP, name, ports=group.ports)
    else:
        yield ops.require_named(PORT_GROUP, name)
    yield ops.mutate_named(PORT_GROUP, name, ops.set_changes("acls", set(), set(acls)))
