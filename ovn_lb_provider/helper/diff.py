"""The operations that turn what OVN holds into the plan. None, if they already agree."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from uuid import UUID

from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper.operations import Operation
from ovn_lb_provider.helper.plan import Plan
from ovn_lb_provider.helper.rows import Row
from ovn_lb_provider.helper.stored import stored_guards
from ovn_lb_provider.helper.topology import (
    ATTACHED_TO,
    CENTRALISED_BY,
    CHECK,
    HIDDEN_BY,
    PORT,
    ROW,
    ROWS,
    Datapath,
    FloatingIp,
    StoredRow,
    Topology,
)

LOAD_BALANCER = "Load_Balancer"
HEALTH_CHECK = "Load_Balancer_Health_Check"
SWITCH_PORT = "Logical_Switch_Port"
NAT = "NAT"
PORT_GROUP = "Port_Group"


def diff(plan: Plan, topology: Topology) -> list[Operation]:
    return [
        *_rows(plan, topology),
        *_attachments(plan, topology),
        *_guards(plan, topology),
        *_vip_ports(plan, topology),
        *_floating_ips(plan, topology),
    ]


def _rows(plan: Plan, topology: Topology) -> Iterator[Operation]:
    for row in plan.rows:
        yield from _checks(row, topology)
        yield from _row(plan.lb_id, row, topology.first(ROW, row.uuid))
    # The server drops a deleted row's checks and attachments by itself.
    wanted = {row.uuid for row in plan.rows}
    for stored in topology.find(ROWS, plan.lb_id):
        if stored.uuid not in wanted:
            yield ops.delete(LOAD_BALANCER, stored.uuid)


def _row(lb_id: str, row: Row, stored: StoredRow | None) -> Iterator[Operation]:
    sets: Mapping[str, frozenset[object]] = {
        "protocol": frozenset([row.protocol]),
        "selection_fields": row.selection_fields,
        "health_check": frozenset(row.checks),
    }
    maps = {
        "vips": row.vips,
        "ip_port_mappings": row.ip_port_mappings,
        "options": row.options,
        "external_ids": row.external_ids,
    }
    if stored is None:
        yield ops.insert(LOAD_BALANCER, row.uuid, name=lb_id, **sets, **maps)
        return
    columns: dict[str, object] = {
        name: wanted for name, wanted in sets.items() if stored.sets[name] != wanted
    }
    if stored.name != lb_id:
        columns["name"] = lb_id
    mutations = [
        mutation
        for name, wanted in maps.items()
        for mutation in ops.map_changes(name, stored.maps[name], wanted)
    ]
    if columns or mutations:
        # Changing a row that has just been deleted would succeed, and do nothing.
        yield ops.require(LOAD_BALANCER, row.uuid)
    if columns:
        yield ops.update(LOAD_BALANCER, row.uuid, **columns)
    yield from ops.mutate(LOAD_BALANCER, row.uuid, mutations)


def _checks(row: Row, topology: Topology) -> Iterator[Operation]:
    for uuid, check in row.checks.items():
        stored = topology.first(CHECK, uuid)
        if stored != check:
            write = ops.insert if stored is None else ops.update
            yield write(HEALTH_CHECK, uuid, vip=check.vip, options=check.options)


def _attachments(plan: Plan, topology: Topology) -> Iterator[Operation]:
    present: dict[Datapath, set[UUID]] = defaultdict(set)
    for row in plan.rows:
        for datapath in topology.find(ATTACHED_TO, row.uuid):
            present[datapath].add(row.uuid)
    ours = {row.uuid for row in plan.rows if row.attached}
    for datapath in plan.attachments | present.keys():
        wanted = ours if datapath in plan.attachments else set()
        changes = ops.set_changes("load_balancer", present[datapath], wanted)
        yield from ops.mutate(datapath.table, datapath.uuid, changes)


def _guards(plan: Plan, topology: Topology) -> Iterator[Operation]:
    """A group's name is unique, so one that differs is simply replaced."""
    stored = stored_guards(plan.lb_id, topology)
    for name in {each.name for each in stored} - {each.name for each in plan.guards}:
        yield ops.delete_named(PORT_GROUP, name)
    ids = {**syntax.GUARD, syntax.GUARD_OWNER: plan.lb_id}
    for guard in plan.guards - stored:
        # The server would drop a port that has just gone, and leave its switch unguarded.
        yield from (ops.require(SWITCH_PORT, port) for port in guard.ports)
        acls = [ops.insert("ACL", None, **asdict(a), external_ids=ids) for a in guard.acls if a]
        yield from ops.replace_named(
            PORT_GROUP, guard.name, "acls", acls, ports=guard.ports, external_ids=ids
        )


def _vip_ports(plan: Plan, topology: Topology) -> Iterator[Operation]:
    """Hide the addresses of a VIP port that Neutron publishes, such as a user's own."""
    for port_id in plan.vip_port_ids:
        port = topology.first(PORT, port_id)
        if port and port.needs_hiding:
            mark = {syntax.HIDDEN: json.dumps([plan.lb_id, port.published])}
            yield ops.require(SWITCH_PORT, port.uuid, ("addresses", "==", port.published))
            yield ops.update(SWITCH_PORT, port.uuid, addresses=())
            yield from ops.mutate(SWITCH_PORT, port.uuid, ops.map_changes("external_ids", {}, mark))
    for port in topology.find(HIDDEN_BY, plan.lb_id):
        if port.hidden and port.id not in plan.vip_port_ids:
            unmark = ops.map_changes("external_ids", {syntax.HIDDEN: ""}, {})
            yield ops.require(SWITCH_PORT, port.uuid, ("addresses", "==", port.published))
            yield ops.update(SWITCH_PORT, port.uuid, addresses=port.published or port.hidden[1])
            yield from ops.mutate(SWITCH_PORT, port.uuid, unmark)


def _floating_ips(plan: Plan, topology: Topology) -> Iterator[Operation]:
    """Each load balancer marks the NAT rows that it needs centralised. The last one restores."""
    mark = syntax.CENTRALISED + plan.lb_id
    wanted = {each.uuid: each for each in plan.centralised}
    for nat in wanted.values():
        # With a port and no MAC it is central as Neutron made it, and there is nothing to undo.
        if nat.external_mac or not nat.logical_port:
            yield from _set_nat(nat, {**nat.external_ids, mark: ""}, None, None)
    for nat in topology.find(CENTRALISED_BY, plan.lb_id):
        if nat.uuid in wanted:
            continue
        rest = {key: value for key, value in nat.external_ids.items() if key != mark}
        if any(key.startswith(syntax.CENTRALISED) for key in rest):
            yield from _set_nat(nat, rest, nat.logical_port, nat.external_mac)
        else:
            # Neutron sets the MAC only while the port is up.
            port = topology.first(PORT, nat.port_id)
            mac = rest.get("neutron:fip_external_mac") if port and port.up else None
            yield from _set_nat(nat, rest, nat.port_id, mac)


def _set_nat(
    nat: FloatingIp, external_ids: Mapping[str, str], port: str | None, mac: str | None
) -> Iterator[Operation]:
    if (nat.external_ids, nat.logical_port, nat.external_mac) != (external_ids, port, mac):
        yield ops.require(NAT, nat.uuid, ("external_ids", "==", nat.external_ids))
        yield ops.update(NAT, nat.uuid, logical_port=port or (), external_mac=mac or ())
        changes = ops.map_changes("external_ids", nat.external_ids, external_ids)
        yield from ops.mutate(NAT, nat.uuid, changes)
