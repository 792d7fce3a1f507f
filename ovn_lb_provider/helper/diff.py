"""The operations that turn what OVN holds into the plan. None, if they already agree."""

import json
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping, Set
from itertools import count
from uuid import uuid5

from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper.operations import NewRow, Operation, Reference
from ovn_lb_provider.helper.plan import Plan
from ovn_lb_provider.helper.port_groups import SWITCH_PORT, makes_shared_group, port_group_changes
from ovn_lb_provider.helper.rows import Purpose, Row, all_stored, stored_row
from ovn_lb_provider.helper.topology import (
    ATTACHED_TO,
    CENTRALISED_BY,
    CHECK,
    HIDDEN_BY,
    OVERRIDDEN_BY,
    PORT,
    STATELESS_FOR,
    SWITCH_CONFIG,
    Datapath,
    FloatingIp,
    StoredRow,
    Topology,
)

LOAD_BALANCER = "Load_Balancer"
HEALTH_CHECK = "Load_Balancer_Health_Check"
SWITCH = "Logical_Switch"
NAT = "NAT"


def diff(plan: Plan, topology: Topology) -> list[Operation]:
    # A row never gets a UUID that an earlier one had. ovn-northd 25.03 and 26.03 lose a row that
    # goes and comes back between two of their runs.
    own = uuid5(syntax.NAMESPACE, plan.lb_id).hex
    new_rows = (NewRow(f"row{n}_{own}") for n in count())
    return [
        *_rows(plan, topology, new_rows),
        *port_group_changes(plan.lb_id, plan.port_groups, topology, new_rows),
        *_overrides(plan, topology, new_rows),
        *_vip_ports(plan, topology),
        *_floating_ips(plan, topology),
        *_switch_options(plan, topology),
    ]


def can_share_transaction(operations: Iterable[Operation]) -> bool:
    """Whether no guard is on a row that another load balancer's operations may change first."""
    guards = (each for each in operations if each["op"] == "wait")
    return not any(each["table"] in (SWITCH, NAT) or makes_shared_group(each) for each in guards)


def _rows(plan: Plan, topology: Topology, new_rows: Iterator[NewRow]) -> Iterator[Operation]:
    present: dict[Datapath, set[Reference]] = defaultdict(set)
    wanted: dict[Datapath, set[Reference]] = defaultdict(set)
    kept = set()
    for row in plan.rows:
        stored = stored_row(plan.lb_id, row.key, topology)
        reference = stored.uuid if stored else next(new_rows)
        kept.add(reference)
        checks = yield from _checks(row, stored, topology, new_rows)
        yield from _row(plan.lb_id, row, stored, reference, checks)
        for datapath in topology.find(ATTACHED_TO, stored.uuid) if stored else ():
            present[datapath].add(reference)
        for datapath in row.datapaths:
            wanted[datapath].add(reference)
    # The server drops a deleted row's checks and attachments by itself.
    for stored in all_stored(plan.lb_id, topology):
        if stored.uuid not in kept:
            yield ops.delete(LOAD_BALANCER, stored.uuid)
    for datapath in wanted.keys() | present.keys():
        changes = ops.set_changes("load_balancer", present[datapath], wanted[datapath])
        yield from ops.mutate(datapath.table, datapath.uuid, changes)


def _row(
    lb_id: str, row: Row, stored: StoredRow | None, reference: Reference, checks: Set[Reference]
) -> Iterator[Operation]:
    mark = {syntax.ROW: f"{lb_id}/{row.key}"}
    purpose = {} if row.purpose is Purpose.SERVING else {syntax.PURPOSE: row.purpose.value}
    sets: Mapping[str, frozenset[object]] = {
        "protocol": frozenset([row.protocol]),
        "selection_fields": row.selection_fields,
        "health_check": frozenset(checks),
    }
    maps = {
        "vips": row.vips,
        "ip_port_mappings": row.ip_port_mappings,
        "options": row.options,
        "external_ids": {**row.external_ids, **mark, **purpose},
    }
    if stored is None:
        yield ops.require_none_with(LOAD_BALANCER, mark)
        yield ops.insert(LOAD_BALANCER, reference, name=row.name, **sets, **maps)
        return
    columns: dict[str, object] = {
        name: wanted for name, wanted in sets.items() if stored.sets[name] != wanted
    }
    if stored.name != row.name:
        columns["name"] = row.name
    mutations = [
        mutation
        for name, wanted in maps.items()
        for mutation in ops.map_changes(name, stored.maps[name], wanted)
    ]
    if columns or mutations:
        # Changing a row that has just been deleted would succeed, and do nothing.
        checks_as_read = "health_check", "==", stored.sets["health_check"]
        yield ops.require(LOAD_BALANCER, stored.uuid, checks_as_read)
    if columns:
        yield ops.update(LOAD_BALANCER, stored.uuid, **columns)
    yield from ops.mutate(LOAD_BALANCER, stored.uuid, mutations)


def _checks(
    row: Row, stored: StoredRow | None, topology: Topology, new_rows: Iterator[NewRow]
) -> Generator[Operation, None, set[Reference]]:
    """Yield the changes to a row's checks, and return the references for `health_check`."""
    present = {
        check.vip: (uuid, check.options)
        for uuid in (sorted(stored.sets["health_check"]) if stored else ())
        for check in topology.find(CHECK, uuid)
    }
    references: set[Reference] = set()
    for vip, options in row.checks.items():
        uuid, old = present.get(vip, (None, None))
        references.add(reference := uuid or next(new_rows))
        if uuid is None:
            yield ops.insert(HEALTH_CHECK, reference, vip=vip, options=options)
        elif old != options:
            yield ops.update(HEALTH_CHECK, uuid, options=options)
    return references


def _overrides(plan: Plan, topology: Topology, new_rows: Iterator[NewRow]) -> Iterator[Operation]:
    """Make Neutron's row give way, by a check that maps nothing. See `can_override`."""
    present = topology.find(OVERRIDDEN_BY, plan.lb_id)
    for override, uuid in present:
        if override not in plan.overrides:
            changes = ops.set_changes("health_check", {uuid}, set())
            yield from ops.mutate(LOAD_BALANCER, override.row, changes)
    for override in plan.overrides - {each for each, _ in present}:
        check, ids = next(new_rows), {syntax.OVERRIDES: f"{plan.lb_id}/{override.row}"}
        yield ops.insert(HEALTH_CHECK, check, vip=override.vip, external_ids=ids)
        changes = ops.set_changes("health_check", set(), {check})
        yield from ops.mutate(LOAD_BALANCER, override.row, changes)


def _switch_options(plan: Plan, topology: Topology) -> Iterator[Operation]:
    """Set the stateless option, and mark who needs it. The last load balancer unsets it."""
    mark, option = syntax.STATELESS_FOR + plan.lb_id, syntax.STATELESS_OPTION
    switches = (s for each in plan.stateless_networks for s in topology.find(SWITCH_CONFIG, each))
    wanted = {switch.uuid: switch for switch in switches}
    marked = {switch.uuid: switch for switch in topology.find(STATELESS_FOR, plan.lb_id)}
    for uuid, switch in (marked | wanted).items():
        old = switch.other_config
        new = {key: value for key, value in old.items() if key != mark}
        if uuid not in wanted:
            if not syntax.suffixed(new, syntax.STATELESS_FOR):
                new.pop(option, None)
        # With no mark, the option is the operator's.
        elif option not in old or syntax.suffixed(old, syntax.STATELESS_FOR):
            new |= {mark: "", option: "true"}
        if new != old:
            yield ops.require(SWITCH, uuid, ("other_config", "==", old))
            yield from ops.mutate(SWITCH, uuid, ops.map_changes("other_config", old, new))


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
    """Centralise members' floating IPs, and mark who needs that. The last one restores them."""
    mark = syntax.CENTRALISED + plan.lb_id
    wanted = {each.uuid: each for each in plan.member_ports.centralised}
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
            # Neutron sets the MAC only while the port is up. It may just have restored another
            # one than it noted, and OVN announces only the first that it sees.
            port = topology.first(PORT, nat.port_id)
            noted = rest.get("neutron:fip_external_mac") if port and port.up else None
            mac = nat.external_mac or noted
            yield from _set_nat(nat, rest, nat.port_id, mac)


def _set_nat(
    nat: FloatingIp, external_ids: Mapping[str, str], port: str | None, mac: str | None
) -> Iterator[Operation]:
    if (nat.external_ids, nat.logical_port, nat.external_mac) != (external_ids, port, mac):
        as_read = (
            ("external_ids", "==", nat.external_ids),
            ("external_mac", "==", nat.external_mac or ()),
        )
        yield ops.require(NAT, nat.uuid, *as_read)
        yield ops.update(NAT, nat.uuid, logical_port=port or (), external_mac=mac or ())
        changes = ops.map_changes("external_ids", nat.external_ids, external_ids)
        yield from ops.mutate(NAT, nat.uuid, changes)
