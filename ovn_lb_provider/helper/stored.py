"""What OVN holds for a load balancer now, in the plan's own types."""

from uuid import UUID

from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper.rows import Row, all_stored, purpose_of
from ovn_lb_provider.helper.topology import (
    ACL,
    ATTACHED_TO,
    CHECK,
    PORT_GROUPS,
    SHARED_ACLS,
    SHARED_GROUP_PORTS,
    PortGroup,
    Topology,
)


def stored_rows(lb_id: str, topology: Topology) -> dict[UUID, Row]:
    return {
        row.uuid: Row(
            key=row.maps["external_ids"].get(syntax.ROW, "").partition("/")[2],
            name=row.name,
            protocol=row.protocol,
            datapaths=frozenset(topology.find(ATTACHED_TO, row.uuid)),
            purpose=purpose_of(row),
            selection_fields=row.sets["selection_fields"],
            checks={
                check.vip: check.options
                for uuid in row.sets["health_check"]
                for check in topology.find(CHECK, uuid)
            },
            **row.maps,
        )
        for row in all_stored(lb_id, topology)
    }


def stored_port_groups(lb_id: str, topology: Topology) -> set[PortGroup]:
    shared = topology.find(SHARED_ACLS, lb_id)
    return {
        PortGroup(each.name, each.ports, frozenset(topology.first(ACL, uuid) for uuid in each.acls))
        for each in topology.find(PORT_GROUPS, lb_id)
    } | {
        PortGroup(name, ports, frozenset(e.acl for e in shared if e.group == name), is_shared=True)
        for name in {each.group for each in shared}
        for ports in topology.find(SHARED_GROUP_PORTS, name)
    }
