"""A diff for people: what OVN does now and what it would do, whichever rows hold it."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ovn_lb_provider.helper.diff import diff
from ovn_lb_provider.helper.plan import Plan
from ovn_lb_provider.helper.probes import plan_probes
from ovn_lb_provider.helper.rows import Row
from ovn_lb_provider.helper.services import services
from ovn_lb_provider.helper.stored import stored_attachments, stored_guards, stored_rows
from ovn_lb_provider.helper.topology import (
    CENTRALISED_BY,
    PORT,
    PROBE_PORTS,
    Datapath,
    Guard,
    Key,
    ProbePort,
    Topology,
)
from ovn_lb_provider.model.objects import LoadBalancer


class Change(NamedTuple):
    what: str
    now: str
    wanted: str


def with_probe_ports(lb: LoadBalancer, topology: Topology) -> tuple[Topology, list[Change]]:
    """The topology once the missing probe ports have been made, and what that takes."""
    made: dict[Key, list[ProbePort]] = {}
    changes = []
    for subnet in plan_probes(services(lb), topology).lacking:
        ports = [each for each in topology.find(PROBE_PORTS, subnet.id) if each.address_in(subnet)]
        # The network's own address stands in for one that Neutron has yet to choose.
        new = ProbePort("new", subnet.network_id, (subnet.cidr[0],))
        port = min(ports, key=lambda each: each.id, default=new)
        made[PROBE_PORTS, subnet.id] = [replace(port, advertised=False)]
        what = f"probe port in {subnet.cidr}"
        changes.append(Change(what, "answers ARP", "silent") if ports else Change(what, "", "new"))

    def get(key: Any) -> Collection[Any]:
        return made.get(key) or topology.find(*key)

    return Topology(get), changes


def changes(plan: Plan, topology: Topology) -> list[Change]:
    """Empty exactly when there is nothing to write."""
    if not diff(plan, topology):
        return []
    rows = stored_rows(plan.lb_id, topology)
    attached = stored_attachments(rows, topology)
    now = dict(_behaviour(rows, attached, stored_guards(plan.lb_id, topology)))
    wanted = dict(_behaviour(plan.rows, plan.attachments, plan.guards))
    found = [
        Change(what, now.get(what, ""), wanted.get(what, ""))
        for what in sorted(now.keys() | wanted.keys())
        if now.get(what) != wanted.get(what)
    ]
    found += _on_neutrons_rows(plan, topology)
    return found or [Change("rows", "", "rewritten, with no effect on traffic")]


def _behaviour(
    rows: Iterable[Row], attached: Iterable[Datapath], guards: Iterable[Guard]
) -> Iterator[tuple[str, str]]:
    for row in rows:
        label = f"{row.protocol} roster" if row.is_roster else row.protocol
        settings = " ".join([",".join(sorted(row.selection_fields)), *_pairs(row.options)])
        for vip, listed in row.vips.items():
            yield f"{label} {vip} backends", summary(listed)
            yield f"{label} {vip} settings", settings
        for check in row.checks.values():
            yield f"{label} {check.vip} check", " ".join(_pairs(check.options))
        for address, target in row.ip_port_mappings.items():
            yield f"{label} mapping of {address}", target
    yield from ((f"attachment to {each.name}", each.table) for each in attached)
    for guard in guards:
        matches = "; ".join(
            sorted(f"{a.action} {a.match}" if a else "foreign ACL" for a in guard.acls)
        )
        yield f"port group {guard.name}", f"on {len(guard.ports)} ports: {matches}"


def _on_neutrons_rows(plan: Plan, topology: Topology) -> Iterator[Change]:
    for port_id in sorted(plan.vip_port_ids):
        port = topology.first(PORT, port_id)
        if port and port.needs_hiding:
            yield Change(f"VIP port {port_id}", "answers ARP", "silent, so the router answers")
    for nat in plan.centralised:
        if nat.external_mac:
            yield Change(f"floating IP {nat.address}", "distributed", "central")
    for nat in topology.find(CENTRALISED_BY, plan.lb_id):
        if nat not in plan.centralised:
            yield Change(f"floating IP {nat.address}", "central", "released")


def summary(backends: str) -> str:
    counts = sorted(Counter(filter(None, backends.split(","))).items())
    return ", ".join(each if n == 1 else f"{each} x{n}" for each, n in counts) or "none"


def _pairs(options: Mapping[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in sorted(options.items())]
