"""What OVN holds for a load balancer now, in the plan's own types."""

from collections.abc import Iterable

from ovn_lb_provider.helper.rows import Row
from ovn_lb_provider.helper.topology import (
    ACL,
    ATTACHED_TO,
    CHECK,
    GUARDS,
    ROWS,
    Datapath,
    Guard,
    Topology,
)


def stored_rows(lb_id: str, topology: Topology) -> list[Row]:
    return [
        Row(
            uuid=row.uuid,
            protocol=row.protocol,
            selection_fields=row.sets["selection_fields"],
            checks={
                uuid: check
                for uuid in row.sets["health_check"]
                for check in topology.find(CHECK, uuid)
            },
            attached=bool(topology.find(ATTACHED_TO, row.uuid)),
            **row.maps,
        )
        for row in sorted(topology.find(ROWS, lb_id), key=lambda row: row.uuid)
    ]


def stored_attachments(rows: Iterable[Row], topology: Topology) -> set[Datapath]:
    return {each for row in rows for each in topology.find(ATTACHED_TO, row.uuid)}


def stored_guards(lb_id: str, topology: Topology) -> set[Guard]:
    return {
        Guard(each.name, each.ports, frozenset(topology.first(ACL, uuid) for uuid in each.acls))
        for each in topology.find(GUARDS, lb_id)
    }
