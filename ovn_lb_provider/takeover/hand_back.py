"""The transaction that replaces our rows with those that ovn-octavia-provider would have made."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from uuid import UUID, uuid4

from octavia_lib.common.constants import ERROR, NO_MONITOR, OFFLINE, ONLINE

from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper.attachments import AttachmentPlanner
from ovn_lb_provider.helper.backends import backends
from ovn_lb_provider.helper.diff import HEALTH_CHECK, LOAD_BALANCER, NAT, diff
from ovn_lb_provider.helper.front_ends import addresses_of, floating_ips_of, front_ends, is_physical
from ovn_lb_provider.helper.health import check_options
from ovn_lb_provider.helper.member_ports import MemberPorts
from ovn_lb_provider.helper.operations import Operation
from ovn_lb_provider.helper.plan import Plan
from ovn_lb_provider.helper.probes import Probes, plan_probes
from ovn_lb_provider.helper.rows import stored_backends
from ovn_lb_provider.helper.served_pools import ServedPool, served_pools
from ovn_lb_provider.helper.topology import CENTRALISED_BY, Topology
from ovn_lb_provider.model.objects import Listener, LoadBalancer, Member, Pool
from ovn_lb_provider.model.policy import Policy
from ovn_lb_provider.model.record import Record


def probes(lb: LoadBalancer, topology: Topology) -> Probes:
    """Map every monitored pool. The incumbent adds no mappings when a listener comes later."""
    pools = [
        ServedPool(pool, (), tuple(lb.members_of(pool.id)), (), lb.monitor_of(pool.id))
        for pool in lb.pools.values()
    ]
    # Under it, a member that is not probed gets no traffic.
    return plan_probes(lb, pools, Policy(trusted_projects=frozenset([lb.project_id])), topology)


def operations(record: Record, policy: Policy, topology: Topology) -> list[Operation]:
    """Return the whole transaction, except for the record's deletion."""
    lb_id = record.lb.id
    # Floating IPs stay central, as they are needed, but are no longer ours to restore.
    central = tuple(topology.find(CENTRALISED_BY, lb_id))
    found = diff(Plan(lb_id, member_ports=MemberPorts(centralised=central)), topology)
    unmark = list(ops.map_changes("external_ids", {syntax.CENTRALISED + lb_id: ""}, {}))
    for nat in central:
        found += ops.mutate(NAT, nat.uuid, unmark)
    if record.lb.vips and not record.deleting:
        found += _Rows(record, policy, topology).operations()
    return found


class _Rows:
    def __init__(self, record: Record, policy: Policy, topology: Topology) -> None:
        # It knows no weights, and the nearest thing to draining is being disabled.
        self._lb = lb = record.lb.with_children(
            replace(each, weight=1, enabled=each.enabled and each.weight > 0)
            for each in record.lb.members.values()
        )
        self._reported = record.reported
        self._floating_ips = floating_ips_of(lb, topology)
        self._front_ends = addresses_of(lb, topology)
        # Its one row has every address, and goes where the first belongs.
        places = AttachmentPlanner(lb, topology).attachments(front_ends(lb, policy, topology))[:1]
        self._routers = [each for place in places for each in place.routers.values()]
        switches = {k: v for place in places for k, v in place.switches.items()}
        # Without our ACLs on its `localnet` port, a row would break a VLAN's routing.
        self._switches = [v for k, v in switches.items() if not is_physical(k, topology)]
        self._mappings = probes(lb, topology).mappings
        self._stored = stored_backends(lb.id, topology)

    def operations(self) -> Iterator[Operation]:
        children: list[Listener | Pool] = [*self._lb.listeners.values(), *self._lb.pools.values()]
        rows = {each.transport: uuid4() for each in children} or {"": uuid4()}
        for protocol, uuid in rows.items():
            yield from self._row(protocol, uuid)
        for datapath in self._routers + self._switches:
            attach = ops.set_changes("load_balancer", set(), set(rows.values()))
            yield from ops.mutate(datapath.table, datapath.uuid, attach)

    def _row(self, protocol: str, uuid: UUID) -> Iterator[Operation]:
        lb = self._lb
        pools = [pool for pool in lb.pools.values() if pool.transport == protocol]
        checks = {uuid4(): columns for pool in pools for columns in self._checks(pool)}
        for check_uuid, columns in checks.items():
            yield ops.insert(HEALTH_CHECK, check_uuid, **columns)
        by_source_only = bool(pools) and pools[0].algorithm == "SOURCE_IP"
        persistence = lb.persistence_of(pools[0]) if pools else None
        yield ops.insert(
            LOAD_BALANCER,
            uuid,
            name=lb.id,
            protocol=protocol or (),
            selection_fields=[
                "ip_src",
                "ip_dst",
                *([] if by_source_only else ["tp_src", "tp_dst"]),
            ],
            options={"affinity_timeout": str(persistence)} if persistence else {},
            vips=dict(self._vips(protocol)),
            ip_port_mappings=self._mappings.column(m for p in pools for m in lb.members_of(p.id)),
            health_check=set(checks),
            external_ids=self._balancer_keys() | self._child_keys(protocol, pools),
        )

    def _vips(self, protocol: str) -> Iterator[tuple[str, str]]:
        for served in served_pools(self._lb):
            for listener in served.listeners if served.protocol == protocol else []:
                for address in self._front_ends:
                    vip = syntax.endpoint(address, listener.port)
                    family = [m for m in served.members if m.address.version == address.version]
                    if family:
                        yield vip, ",".join(backends(family, self._stored.get((protocol, vip), [])))

    def _checks(self, pool: Pool) -> Iterator[dict[str, object]]:
        if (monitor := self._lb.monitor_of(pool.id)) is None:
            return
        # A check with no VIP does nothing, and lets the monitor be found and deleted.
        ports = [each.port for each in self._lb.listeners_of(pool.id) if monitor.enabled]
        for address in self._front_ends:
            ids = {
                "octavia:healthmonitor": monitor.id,
                "octavia:pool_id": pool.id,
                "octavia:vip": str(address),
            }
            options = {name: str(value) for name, value in check_options(monitor).items()}
            for vip in [syntax.endpoint(address, port) for port in ports] or [""]:
                yield {"vip": vip, "options": options, "external_ids": ids}

    def _balancer_keys(self) -> dict[str, str]:
        main, *additional = self._lb.vips
        floating = [(each.fixed_address == main.address, each) for each in self._floating_ips]
        lists: dict[str, list[object]] = {
            "neutron:vip": [main.address],
            "neutron:vip_port_id": [main.port_id],
            "neutron:vip_fip": [each.address for on_main, each in floating if on_main],
            "neutron:additional_vips": [each.address for each in additional],
            # It deletes every port that is listed here, so a user's own is left out.
            "neutron:additional_vip_port_ids": [
                each.port_id for each in additional if each.port_id != main.port_id
            ],
            "neutron:additional_vip_fips": [e.address for on_main, e in floating if not on_main],
            "lr_ref": [*sorted(router.name for router in self._routers)],
            "enabled": [self._lb.enabled],
        }
        return {key: ",".join(map(str, values)) for key, values in lists.items() if values}

    def _child_keys(self, protocol: str, pools: Sequence[Pool]) -> dict[str, str]:
        lb = self._lb
        members = [member for pool in pools for member in lb.members_of(pool.id)]
        networks = [lb.network_id] * len(lb.vips)
        networks += [each.subnet.network_id for each in members if each.subnet]
        keys = {
            "ls_refs": json.dumps(Counter(f"neutron-{each}" for each in networks)),
            "neutron:member_status": json.dumps({each.id: self._status(each) for each in members}),
        }
        if monitors := [each.id for pool in pools if (each := lb.monitor_of(pool.id))]:
            keys["octavia:healthmonitors"] = json.dumps(monitors)
        for pool in pools:
            keys[_key("pool", pool)] = syntax.members(lb.members_of(pool.id))
        for listener in lb.listeners.values():
            if listener.transport == protocol:
                target = f"pool_{listener.pool_id}" if listener.pool_id else ""
                keys[_key("listener", listener)] = f"{listener.port}:{target}"
        return keys

    def _status(self, member: Member) -> str:
        """Return a member's status. OFFLINE is the incumbent's only mark of a disabled one."""
        if not member.enabled:
            return str(OFFLINE)
        reported = self._reported.get(member.id)
        return str(reported if reported in (ONLINE, ERROR) else NO_MONITOR)


def _key(prefix: str, child: Listener | Pool) -> str:
    return f"{prefix}_{child.id}" if child.enabled else f"{prefix}_{child.id}:D"
