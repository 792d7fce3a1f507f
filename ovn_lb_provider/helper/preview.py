"""A diff for people: what OVN does now and what it would do, whichever rows hold it."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from ovn_lb_provider.helper.diff import diff
from ovn_lb_provider.helper.node_checks import plan_node_checks, stored_checks
from ovn_lb_provider.helper.plan import Plan
from ovn_lb_provider.helper.probes import plan_probes, probe_ports
from ovn_lb_provider.helper.proxies import stored_spec
from ovn_lb_provider.helper.rows import Purpose, Row
from ovn_lb_provider.helper.served_pools import served_pools
from ovn_lb_provider.helper.stored import stored_port_groups, stored_rows
from ovn_lb_provider.helper.topology import (
    CAN_PROXY,
    CENTRALISED_BY,
    OVERRIDDEN_BY,
    PORT,
    PROBE_PORTS,
    Key,
    PortGroup,
    ProbePort,
    Topology,
)
from ovn_lb_provider.model.objects import LoadBalancer
from ovn_lb_provider.model.policy import Policy


class Change(NamedTuple):
    what: str
    now: str
    wanted: str


def with_probe_ports(
    lb: LoadBalancer, policy: Policy, topology: Topology
) -> tuple[Topology, list[Change]]:
    """Return the topology as it would be with the missing probe ports, and what that takes."""
    made: dict[Key, list[ProbePort]] = {}
    changes = []
    proxied = lb.proxied_pool_ids if topology.first(CAN_PROXY) else ()
    serving = [each for each in served_pools(lb) if each.pool.id not in proxied]
    left_to_ovn = plan_node_checks(lb, serving, policy, topology).left_to_ovn(serving)
    for subnet in plan_probes(lb, left_to_ovn, policy, topology).lacking:
        ports = probe_ports(subnet, topology)
        # The network's own address stands in for one that Neutron has yet to choose.
        new = ProbePort("new", subnet.network_id, (subnet.cidr[0],))
        port = min(ports, key=lambda each: each.id, default=new)
        made[PROBE_PORTS, subnet.id] = [replace(port, advertised=False)]
        what = f"probe port in {subnet.cidr}"
        changes.append(Change(what, "answers ARP", "silent") if ports else Change(what, "", "new"))

    def get(key: Any) -> Collection[Any]:
        return made.get(key) or topology.find(*key)

    return Topology(get, topology.now), changes


def changes(plan: Plan, topology: Topology) -> list[Change]:
    """Describe the diff. The list is empty exactly when there is nothing to write."""
    if not diff(plan, topology):
        return []
    rows = stored_rows(plan.lb_id, topology).values()
    now = dict(_behaviour(rows, stored_port_groups(plan.lb_id, topology)))
    wanted = dict(_behaviour(plan.rows, plan.port_groups))
    found = [
        Change(what, now.get(what, ""), wanted.get(what, ""))
        for what in sorted(now.keys() | wanted.keys())
        if now.get(what) != wanted.get(what)
    ]
    found += _moved_addresses(rows, plan.rows)
    found += _on_neutrons_rows(plan, topology)
    return found or [Change("rows", "", "rewritten, with no effect on traffic")]


def _behaviour(rows: Iterable[Row], port_groups: Iterable[PortGroup]) -> Iterator[tuple[str, str]]:
    for row in rows:
        label = row.protocol if row.purpose is Purpose.SERVING else f"{row.protocol} {row.purpose}"
        label += " on routers" if row.key.endswith("/routers") else ""
        settings = " ".join([",".join(sorted(row.selection_fields)), *_pairs(row.options)])
        for vip, listed in row.vips.items():
            yield f"{label} {vip} backends", summary(listed)
            yield f"{label} {vip} settings", settings
        for vip, options in row.checks.items():
            yield f"{label} {vip} check", " ".join(_pairs(options))
        for address, target in row.ip_port_mappings.items():
            yield f"{label} mapping of {address}", target
        if spec := stored_spec(row.external_ids):
            yield "proxy configuration", f"revision {spec.revision}"
        for key, pool in stored_checks(row.external_ids):
            targets = ", ".join(f"{each.address} port {each.port}" for each in pool.checks)
            yield f"node checks {key}", f"{pool.settings.type} of {targets}"
        yield from ((f"attachment to {each.name}", each.table) for each in row.datapaths)
    for group in port_groups:
        matches = "; ".join(
            sorted(f"{a.action} {a.match}" if a else "foreign ACL" for a in group.acls)
        )
        yield f"port group {group.name}", f"on {len(group.ports)} ports: {matches}"


def _moved_addresses(now: Iterable[Row], wanted: Iterable[Row]) -> Iterator[Change]:
    """Yield the addresses that join or leave a switch or router which stays attached for others."""
    before, after = (
        {
            (vip.rpartition(":")[0], datapath)
            for row in rows
            if row.purpose is Purpose.SERVING
            for vip, datapath in product(row.vips, row.datapaths)
        }
        for rows in (now, wanted)
    )
    staying = {part for pair in before for part in pair} & {part for pair in after for part in pair}
    for pair in sorted(before ^ after, key=str):
        if staying.issuperset(pair):
            address, datapath = pair
            states = (datapath.table if pair in each else "" for each in (before, after))
            yield Change(f"attachment to {datapath.name} for {address}", *states)


def _on_neutrons_rows(plan: Plan, topology: Topology) -> Iterator[Change]:
    for port_id in sorted(plan.vip_port_ids):
        port = topology.first(PORT, port_id)
        if port and port.needs_hiding:
            yield Change(f"VIP port {port_id}", "answers ARP", "silent, so the router answers")
    overridden = {each for each, _ in topology.find(OVERRIDDEN_BY, plan.lb_id)}
    for each in plan.overrides ^ overridden:
        states = ["by Neutron", "by the load balancer"][:: 1 if each in plan.overrides else -1]
        yield Change(f"port forwarding {each.vip}", *states)
    for nat in plan.member_ports.centralised:
        if nat.external_mac:
            yield Change(f"floating IP {nat.address}", "distributed", "central")
    for nat in topology.find(CENTRALISED_BY, plan.lb_id):
        if nat not in plan.member_ports.centralised:
            yield Change(f"floating IP {nat.address}", "central", "released")


def summary(backends: str) -> str:
    counts = sorted(Counter(filter(None, backends.split(","))).items())
    return ", ".join(each if n == 1 else f"{each} x{n}" for each, n in counts) or "none"


def _pairs(options: Mapping[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in sorted(options.items())]
