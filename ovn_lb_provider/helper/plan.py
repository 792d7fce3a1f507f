"""The plan: everything that OVN should hold for a load balancer, as a pure function."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import UUID, uuid5

from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper.attachments import attachments
from ovn_lb_provider.helper.backends import backends
from ovn_lb_provider.helper.mappings import PortMappings
from ovn_lb_provider.helper.probes import Probes, plan_probes, port_of
from ovn_lb_provider.helper.services import Service, services
from ovn_lb_provider.helper.topology import (
    FLOATING_IPS,
    OVN_VERSION,
    SWITCH,
    Datapath,
    FloatingIp,
    StoredCheck,
    Topology,
)
from ovn_lb_provider.model.features import Feature, OvnVersion
from ovn_lb_provider.model.objects import Address, LoadBalancer, Monitor
from ovn_lb_provider.model.validate import MAX_PERSISTENCE_SECONDS, PROTOCOLS

NAMESPACE = UUID("6f0b8c1e-5d0a-4c57-9a43-1c7e2b9d64f1")
"""Every row's UUID derives from this, so that racing writers cannot make duplicates."""


class Variant(NamedTuple):
    """What OVN sets per row. Pools share a row unless they differ in one of these."""

    protocol: str
    algorithm: str
    persistence: int | None


@dataclass(frozen=True)
class Row:
    """A serving `Load_Balancer` row."""

    uuid: UUID
    protocol: str
    selection_fields: frozenset[str]
    options: Mapping[str, str]
    vips: Mapping[str, str]
    ip_port_mappings: Mapping[str, str]
    checks: Mapping[UUID, StoredCheck]
    external_ids: Mapping[str, str]


@dataclass(frozen=True)
class Plan:
    """With only an id, the plan that leaves nothing of a load balancer."""

    lb_id: str
    rows: tuple[Row, ...] = ()
    attachments: frozenset[Datapath] = frozenset()
    probes: Probes = field(default_factory=lambda: Probes(PortMappings(), frozenset(), frozenset()))
    vip_port_ids: frozenset[str] = frozenset()
    """Ports that must not answer ARP, so that the router does."""
    centralised: tuple[FloatingIp, ...] = ()
    """Members' floating IPs that must not be distributed."""


def plan(lb: LoadBalancer, topology: Topology) -> Plan:
    serving = [each for each in services(lb) if each.protocol.upper() in PROTOCOLS]
    floating_ips = [
        each
        for vip in lb.vips
        for each in topology.find(FLOATING_IPS, vip.port_id)
        if each.fixed_address == vip.address
    ]
    front_ends = [vip.address for vip in lb.vips] + [each.address for each in floating_ips]
    switch = topology.first(SWITCH, lb.network_id)
    faces_outside = bool(floating_ips or (switch and switch.provider_network))
    probes = plan_probes(serving, topology)
    ovn = topology.first(OVN_VERSION) or OvnVersion.parse(None)

    by_variant = defaultdict(list)
    for service in serving:
        pool = service.pool
        by_variant[Variant(service.protocol, pool.algorithm, pool.persistence)].append(service)
    rows = tuple(
        _row(lb, variant, group, front_ends, faces_outside, probes, ovn)
        for variant, group in by_variant.items()
    )

    return Plan(
        lb_id=lb.id,
        rows=rows,
        attachments=attachments(lb, floating_ips, topology) if rows else frozenset(),
        probes=probes,
        vip_port_ids=frozenset(vip.port_id for vip in lb.vips),
        centralised=_members_floating_ips(lb, serving, topology) if faces_outside else (),
    )


def _row(
    lb: LoadBalancer,
    variant: Variant,
    group: Sequence[Service],
    front_ends: Sequence[Address],
    faces_outside: bool,
    probes: Probes,
    ovn: OvnVersion,
) -> Row:
    uuid = uuid5(NAMESPACE, "/".join(map(str, (lb.id, *variant))))
    vips, checks = {}, {}
    for service in group:
        monitor = service.monitor if probes.can_check(service) else None
        for address in front_ends:
            family = [each for each in service.members if each.address.version == address.version]
            for listener in service.listeners:
                vip = syntax.endpoint(address, listener.port)
                vips[vip] = backends(family)
                if monitor:
                    checks[uuid5(uuid, vip)] = StoredCheck(vip, _check_options(monitor))

    members = [member for service in group for member in service.members]
    targets = filter(None, map(probes.mappings.target, members))
    probe_ports = {syntax.PROBE_PORT + each.subnet_id: each.source_port_id for each in targets}
    options = {}
    if variant.persistence is not None:
        options["affinity_timeout"] = str(min(variant.persistence, MAX_PERSISTENCE_SECONDS))
    return Row(
        uuid=uuid,
        protocol=variant.protocol,
        selection_fields=_selection_fields(variant.algorithm, ovn),
        options=options,
        vips=vips,
        ip_port_mappings=probes.mappings.column(members),
        checks=checks,
        external_ids=_for_neutron(lb, group if faces_outside else []) | probe_ports,
    )


def _selection_fields(algorithm: str, ovn: OvnVersion) -> frozenset[str]:
    fields = {"ip_src", "ip_dst"}
    if ovn.has(Feature.IPV6_HASH):
        fields |= {"ipv6_src", "ipv6_dst"}
    if algorithm != "SOURCE_IP":
        fields |= {"tp_src", "tp_dst"}
    return frozenset(fields)


def _check_options(monitor: Monitor) -> dict[str, str]:
    return {
        "interval": str(monitor.delay),
        "timeout": str(monitor.timeout),
        "success_count": str(monitor.rise),
        "failure_count": str(monitor.fall),
    }


def _for_neutron(lb: LoadBalancer, group: Iterable[Service]) -> dict[str, str]:
    """Neutron centralises the floating IP of every member listed here, from its very start.

    It does so whether or not that is needed, and never undoes it. So members are listed only
    while the load balancer faces the outside.
    """
    pools = {
        f"pool_{service.pool.id}": ",".join(
            f"member_{each.id}_{each.address}:{each.port}_{each.subnet.id}"
            for each in service.members
            if each.subnet
        )
        for service in group
    }
    main = lb.vips[0]
    return {"neutron:vip": str(main.address), "neutron:vip_port_id": main.port_id, **pools}


def _members_floating_ips(
    lb: LoadBalancer, serving: Iterable[Service], topology: Topology
) -> tuple[FloatingIp, ...]:
    """A reply that left by a distributed floating IP would miss the gateway that balanced it."""
    return tuple(
        floating_ip
        for service in serving
        # Draining members still have connections to answer.
        for member in lb.members_of(service.pool.id)
        if (port := port_of(member, topology))
        for floating_ip in topology.find(FLOATING_IPS, port.id)
        if floating_ip.fixed_address == member.address
    )
