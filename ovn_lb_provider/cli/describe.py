"""`list` and `show`. They read OVN alone, so they work while Octavia is down."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any
from uuid import UUID

from ovn_lb_provider.cli.session import Session
from ovn_lb_provider.compat import StrEnum
from ovn_lb_provider.errors import NewerRecord
from ovn_lb_provider.helper import preview
from ovn_lb_provider.helper.diff import diff
from ovn_lb_provider.helper.front_ends import addresses_of, floating_ips_of
from ovn_lb_provider.helper.instances import proxy_ports
from ovn_lb_provider.helper.mappings import PortMappings
from ovn_lb_provider.helper.node_health import live_nodes
from ovn_lb_provider.helper.plan import Plan
from ovn_lb_provider.helper.rows import Row
from ovn_lb_provider.helper.status import operating_statuses
from ovn_lb_provider.helper.stored import stored_port_groups, stored_rows
from ovn_lb_provider.helper.topology import RECORD, ROWS, Topology
from ovn_lb_provider.model.objects import LoadBalancer, Pool, Ref
from ovn_lb_provider.model.record import Record
from ovn_lb_provider.takeover.adoption import is_inherited


class State(StrEnum):
    IN_SYNC = "in sync"
    OUT_OF_SYNC = "out of sync"
    REQUEST_PENDING = "request pending"
    BEING_CREATED = "being created"
    BEING_DELETED = "being deleted"
    NOT_ADOPTED = "not adopted"
    NO_RECORD = "no record"
    CORRUPT_RECORD = "corrupt record"
    NEWER_RECORD = "newer record"


def state(session: Session, lb_id: str) -> tuple[State, Record | None]:
    """Return how OVN's rows stand, and the record if that has a model."""
    try:
        record = session.record(lb_id)
    except NewerRecord:
        return State.NEWER_RECORD, None
    with session.view() as topology:
        if record is None:
            if topology.find(RECORD, lb_id):
                return State.CORRUPT_RECORD, None
            inherited = any(map(is_inherited, topology.find(ROWS, lb_id)))
            return State.NOT_ADOPTED if inherited else State.NO_RECORD, None
        if not record.lb.vips:
            return State.BEING_CREATED, None
        if record.deleting or record.request:
            return State.BEING_DELETED if record.deleting else State.REQUEST_PENDING, record
        differs = diff(session.plan(record, topology), topology)
        return State.OUT_OF_SYNC if differs else State.IN_SYNC, record


def summary(session: Session, lb_id: str) -> tuple[object, ...]:
    (now, record), name = state(session, lb_id), session.names.get(lb_id, "")
    with session.view() as topology:
        if record is None:
            rows = topology.find(ROWS, lb_id)
            vips = {row.maps["external_ids"].get("neutron:vip", "") for row in rows} - {""}
            return lb_id, name, "", " ".join(sorted(vips)), "", "", "", now.value
        lb = record.lb
        health = operating_statuses(lb, session.plan(record, topology))
        front_ends = " ".join(map(str, addresses_of(lb, topology)))
    listeners = " ".join(sorted(f"{each.protocol}:{each.port}" for each in lb.listeners.values()))
    counts = Counter(health[member.ref] for member in lb.members.values())
    members = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    return lb_id, name, lb.project_id, front_ends, listeners, members, health[lb.ref], now.value


def details(session: Session, lb_id: str) -> dict[str, Any]:
    now, record = state(session, lb_id)
    found: dict[str, Any] = {"id": lb_id, "name": session.names.get(lb_id, ""), "state": now.value}
    with session.view() as topology:
        if record:
            plan = session.plan(record, topology)
            found |= _tree(record.lb, operating_statuses(record.lb, plan), topology)
            found["node_checks"] = _node_checks(record.lb, plan, topology)
            found["proxy_instances"] = _instances(lb_id, plan, topology)
            found["mappings"] = _mappings(record.lb, plan.probes.mappings)
        rows = stored_rows(lb_id, topology)
        attached = {each for row in rows.values() for each in row.datapaths}
        port_groups = sorted(stored_port_groups(lb_id, topology), key=lambda each: each.name)
    return found | {
        "attachments": sorted(f"{each.table} {each.name}" for each in attached),
        "rows": [_row(*each) for each in rows.items()],
        "guards": [
            {
                "port_group": group.name,
                "ports": len(group.ports),
                "acls": sorted(f"{acl.action} {acl.match}" for acl in group.acls if acl),
            }
            for group in port_groups
        ],
    }


def _tree(lb: LoadBalancer, health: Mapping[Ref, str], topology: Topology) -> dict[str, Any]:
    return {
        "project_id": lb.project_id,
        "health": health[lb.ref],
        "vips": [str(vip.address) for vip in lb.vips],
        "floating_ips": [str(each.address) for each in floating_ips_of(lb, topology)],
        "flavor": asdict(lb.flavor),
        "listeners": [
            {
                "id": each.id,
                "protocol": each.protocol,
                "port": each.port,
                "health": health[each.ref],
                "pool_id": each.pool_id,
                "allowed_cidrs": sorted(map(str, each.allowed_cidrs)),
                "proxied": each in lb.proxied_listeners,
                "l7policies": [
                    asdict(policy) | {"rules": [*map(asdict, lb.rules_of(policy.id))]}
                    for policy in lb.policies_of(each.id)
                ],
            }
            for each in lb.listeners.values()
        ],
        "pools": [_pool(lb, pool, health) for pool in lb.pools.values()],
    }


def _pool(lb: LoadBalancer, pool: Pool, health: Mapping[Ref, str]) -> dict[str, Any]:
    monitor = lb.monitor_of(pool.id)
    return {
        "id": pool.id,
        "algorithm": pool.algorithm,
        "persistence": lb.persistence_of(pool),
        "health": health[pool.ref],
        "monitor": monitor and {"id": monitor.id, "type": monitor.type, "enabled": monitor.enabled},
        "members": [
            {
                "id": each.id,
                "address": str(each.address),
                "port": each.port,
                "weight": each.weight,
                "backup": each.backup,
                "health": health[each.ref],
            }
            for each in lb.members_of(pool.id)
        ],
    }


def _node_checks(lb: LoadBalancer, plan: Plan, topology: Topology) -> list[dict[str, Any]]:
    return [
        {
            "member_id": member_id,
            "address": each.check.address,
            "port": each.check.port,
            "subnet_id": each.subnet_id,
            "live_nodes": live_nodes(each.subnet_id or "", lb.project_id, topology),
            "failure": plan.health.causes.get(member_id),
        }
        for member_id, each in plan.node_checks.members.items()
    ]


def _instances(lb_id: str, plan: Plan, topology: Topology) -> list[dict[str, Any]]:
    return [
        {
            "port_id": each.id,
            "node": each.node,
            "addresses": [str(address.ip) for address in each.addresses],
            "serving": each in plan.instances.listed,
        }
        for each in proxy_ports(lb_id, topology)
    ]


def _mappings(lb: LoadBalancer, mappings: PortMappings) -> list[dict[str, Any]]:
    found = []
    for address in sorted(mappings, key=int):
        holders = [lb.members[each] for each in sorted(mappings.holders(address))]
        target = mappings.target(holders[0])
        found.append(
            {
                "address": str(address),
                "port_id": target and target.port_id,
                "probed_from": target and str(target.source),
                "references": len(holders),
                "holders": [
                    {"member_id": each.id, "pool_id": each.pool_id, "port": each.port}
                    for each in holders
                ],
            }
        )
    return found


def _row(uuid: UUID, row: Row) -> dict[str, Any]:
    return {
        "uuid": str(uuid),
        "protocol": row.protocol,
        "purpose": row.purpose.value,
        "selection_fields": sorted(row.selection_fields),
        "options": dict(row.options),
        "vips": {vip: preview.summary(listed) for vip, listed in sorted(row.vips.items())},
        "checked": sorted(row.checks),
        "ip_port_mappings": dict(row.ip_port_mappings),
    }
