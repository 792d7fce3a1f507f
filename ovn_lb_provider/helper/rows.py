"""The `Load_Balancer` rows that serve a model."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from ipaddress import ip_address
from itertools import product
from typing import NamedTuple
from uuid import UUID, uuid5

from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper.backends import backends
from ovn_lb_provider.helper.health import Health
from ovn_lb_provider.helper.services import Service
from ovn_lb_provider.helper.topology import (
    OVN_VERSION,
    ROWS,
    StoredCheck,
    Topology,
)
from ovn_lb_provider.model.features import Feature, OvnVersion
from ovn_lb_provider.model.objects import Address, LoadBalancer, Member, Monitor
from ovn_lb_provider.model.policy import Policy

NOWHERE = ip_address("127.0.0.1"), ip_address("::1")
"""VIPs for a roster, which no client sends to."""


class Variant(NamedTuple):
    """What OVN sets per row. Pools share a row unless they differ in one of these."""

    protocol: str
    by_source_only: bool
    persistence: int | None


@dataclass(frozen=True)
class Row:
    uuid: UUID
    protocol: str
    selection_fields: frozenset[str]
    options: Mapping[str, str]
    vips: Mapping[str, str]
    ip_port_mappings: Mapping[str, str]
    checks: Mapping[UUID, StoredCheck]
    external_ids: Mapping[str, str]
    attached: bool = True

    @property
    def is_roster(self) -> bool:
        return any(vip.startswith(f"{syntax.host(each)}:") for vip in self.vips for each in NOWHERE)


@dataclass(frozen=True)
class RowPlanner:
    lb: LoadBalancer
    policy: Policy
    front_ends: Sequence[Address]
    faces_outside: bool
    health: Health
    topology: Topology

    def rows(self, services: Iterable[Service]) -> Iterator[Row]:
        by_variant, rostered = defaultdict(list), defaultdict(list)
        for service in services:
            by_source_only = service.pool.algorithm == "SOURCE_IP"
            persistence = self.lb.persistence_of(service.pool)
            by_variant[Variant(service.protocol, by_source_only, persistence)].append(service)
            resting = service.draining or any(member.backup for member in service.members)
            if service.steered or (resting and self.faces_outside):
                rostered[service.protocol].append(service)
        yield from (self._serving(variant, group) for variant, group in by_variant.items())
        yield from (self._roster(protocol, group) for protocol, group in rostered.items())

    def _serving(self, variant: Variant, group: Sequence[Service]) -> Row:
        uuid = self._uuid(*variant)
        vips: dict[str, str] = {}
        checks: dict[UUID, StoredCheck] = {}
        for service in group:
            for family in {address.version for address in self.front_ends}:
                keys = [
                    syntax.endpoint(address, listener.port)
                    for address in self.front_ends
                    if address.version == family
                    for listener in service.listeners
                ]
                rotation = self.health.rotation(service, family)
                previous = filter(None, (self._stored.get((service.protocol, key)) for key in keys))
                listed = backends(rotation, next(previous, []))
                vips |= dict.fromkeys(keys, ",".join(listed))
                checks |= self._checks(uuid, service, keys)
        return Row(
            uuid=uuid,
            protocol=variant.protocol,
            selection_fields=self._selection_fields(variant),
            options=self._options(variant),
            vips=vips,
            ip_port_mappings=self.health.probes.mappings.column(_members(group)),
            checks=checks,
            external_ids=self._external_ids(group) | self._for_neutron(group),
        )

    def _roster(self, protocol: str, group: Sequence[Service]) -> Row:
        """Lists all members, in the rotation or not, and serves nobody.

        OVN probes only listed backends, so a member that health took out would never return. And a
        router translates replies only from listed backends, so connections from outside would
        break. This cannot be part of a serving row, where any listing keeps a client pinned.
        """
        uuid = self._uuid(protocol, "roster")
        vips: dict[str, str] = {}
        checks: dict[UUID, StoredCheck] = {}
        for service, nowhere in product(group, NOWHERE):
            everyone = service.members + service.draining
            if family := [each for each in everyone if each.address.version == nowhere.version]:
                key = syntax.endpoint(nowhere, service.listeners[0].port)
                vips[key] = ",".join(syntax.endpoint(each.address, each.port) for each in family)
                checks |= self._checks(uuid, service, [key])
        return Row(
            uuid=uuid,
            protocol=protocol,
            selection_fields=frozenset(),
            options={},
            vips=vips,
            ip_port_mappings=self.health.probes.mappings.column(_members(group)),
            checks=checks,
            external_ids=self._external_ids(group),
            attached=self.faces_outside,
        )

    def _uuid(self, *parts: object) -> UUID:
        return uuid5(syntax.NAMESPACE, "/".join(map(str, (self.lb.id, *parts))))

    @cached_property
    def _stored(self) -> dict[tuple[str, str], list[str]]:
        return stored_backends(self.lb.id, self.topology)

    def _checks(self, row: UUID, service: Service, vips: Iterable[str]) -> dict[UUID, StoredCheck]:
        if service.monitor is None or not self.health.probes.can_check(service):
            return {}
        return {uuid5(row, vip): StoredCheck(vip, check_options(service.monitor)) for vip in vips}

    def _selection_fields(self, variant: Variant) -> frozenset[str]:
        fields = {"ip_src", "ip_dst"}
        if (self.topology.first(OVN_VERSION) or OvnVersion.parse(None)).has(Feature.IPV6_HASH):
            fields |= {"ipv6_src", "ipv6_dst"}
        if not variant.by_source_only:
            fields |= {"tp_src", "tp_dst"}
        return frozenset(fields)

    def _options(self, variant: Variant) -> dict[str, str]:
        flavor, options = self.lb.flavor, {}
        if variant.persistence is not None:
            options["affinity_timeout"] = str(variant.persistence)
        if self.policy.refuses_fast(flavor):
            options["reject"] = "true"
        if flavor.cut_connections:
            options["ct_flush"] = "true"
        return options

    def _external_ids(self, group: Iterable[Service]) -> dict[str, str]:
        main = self.lb.vips[0]
        targets = filter(None, map(self.health.probes.mappings.target, _members(group)))
        ports = {syntax.PROBE_PORT + each.subnet_id: each.source_port_id for each in targets}
        return {"neutron:vip": str(main.address), "neutron:vip_port_id": main.port_id, **ports}

    def _for_neutron(self, group: Iterable[Service]) -> dict[str, str]:
        """Neutron centralises the floating IP of every member listed here, from its very start.

        It does so whether or not that is needed, and never undoes it. So members are listed only
        while the load balancer faces the outside.
        """
        if not self.faces_outside:
            return {}
        return {f"pool_{each.pool.id}": syntax.members(each.members) for each in group}


def stored_backends(lb_id: str, topology: Topology) -> dict[tuple[str, str], list[str]]:
    """The backends that each protocol and VIP has now, whichever row holds them."""
    return {
        (row.protocol, vip): listed.split(",")
        for row in sorted(topology.find(ROWS, lb_id), key=lambda row: row.uuid)
        for vip, listed in row.maps["vips"].items()
    }


def check_options(monitor: Monitor) -> dict[str, str]:
    return {
        "interval": str(monitor.delay),
        "timeout": str(monitor.timeout),
        "success_count": str(monitor.rise),
        "failure_count": str(monitor.fall),
    }


def _members(group: Iterable[Service]) -> Iterator[Member]:
    return (member for service in group for member in service.members)
