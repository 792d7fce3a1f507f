"""The `Load_Balancer` rows of a model: those that serve, and four kinds that serve nobody."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from ipaddress import ip_address
from itertools import product
from typing import NamedTuple
from uuid import uuid5

from ovn_lb_provider.compat import StrEnum
from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper.attachments import Attachments
from ovn_lb_provider.helper.backends import backends
from ovn_lb_provider.helper.front_ends import can_override, endpoints, is_routed
from ovn_lb_provider.helper.health import Health, check_options
from ovn_lb_provider.helper.member_ports import MemberPorts
from ovn_lb_provider.helper.node_checks import NodeChecks
from ovn_lb_provider.helper.probes import Probes
from ovn_lb_provider.helper.served_pools import ServedPool
from ovn_lb_provider.helper.topology import (
    GATEWAYS_OF,
    ROWS,
    ROWS_NAMED,
    Datapath,
    StoredRow,
    Topology,
)
from ovn_lb_provider.model.features import Feature
from ovn_lb_provider.model.objects import Address, LoadBalancer, Member
from ovn_lb_provider.model.policy import Policy

UNUSED_VIPS = ip_address("127.0.0.1"), ip_address("::1")
"""VIPs that no client sends to."""

Options = Mapping[str, str]
Listing = Callable[[ServedPool, int, str], Iterable[str]]
"""The backends for a pool, an IP family and one of its VIPs."""


class Purpose(StrEnum):
    SERVING = "serving"
    HEALTH_CHECKS = "roster"
    NODE_CHECKS = "node-checks"
    FLUSH = "flush"
    REPLIES = "replies"


class Variant(NamedTuple):
    """What OVN sets per row. Pools share a row unless they differ in one of these."""

    protocol: str
    by_source_only: bool
    pin_seconds: int | None


@dataclass(frozen=True)
class Row:
    key: str
    """What it is known by from one plan to the next. Its UUID is new whenever it is inserted."""
    name: str
    protocol: str
    vips: Mapping[str, str]
    datapaths: frozenset[Datapath] = frozenset()
    purpose: Purpose = Purpose.SERVING
    selection_fields: frozenset[str] = frozenset()
    options: Options = field(default_factory=dict)
    ip_port_mappings: Mapping[str, str] = field(default_factory=dict)
    checks: Mapping[str, Options] = field(default_factory=dict)
    """By VIP."""
    external_ids: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class RowPlanner:
    lb: LoadBalancer
    served_pools: Sequence[ServedPool]
    attachments: Sequence[Attachments]
    faces_outside: bool
    probes: Probes
    node_checks: NodeChecks
    health: Health
    member_ports: MemberPorts
    policy: Policy
    topology: Topology

    def rows(self) -> list[Row]:
        by_variant, by_protocol = defaultdict(list), defaultdict(list)
        for each in self.served_pools:
            variant = Variant(each.protocol, each.pool.algorithm == "SOURCE_IP", each.pin_seconds)
            by_variant[variant].append(each)
            by_protocol[each.protocol].append(each)
        rows: list[Row] = []
        for place in self.attachments:
            for variant, group in by_variant.items():
                rows += self._of_variant(place, variant, group)
            rows += (self._replies(place, *each) for each in by_protocol.items())
        rows += (self._health_check_row(*each) for each in by_protocol.items())
        return [*map(self._with_vip_port, self._announced([row for row in rows if row.vips]))]

    def _of_variant(
        self, place: Attachments, variant: Variant, group: Sequence[ServedPool]
    ) -> Iterator[Row]:
        key = _row_key(*variant, place.label)
        cuts = self.lb.flavor.cut_connections
        options = self._options(variant)
        if not can_override(self.topology, variant.protocol):
            options |= {"ct_flush": "true"} if cuts else {}
        elif cuts:
            # Taking `ct_flush` off a row cuts all its connections. So a serving row that has it
            # becomes the flush row, and the one that serves is another.
            yield self._flush(key, place, group)
            key = _row_key(key, Purpose.SERVING)
        elif variant.protocol == "udp":
            yield self._flush(_row_key(key, Purpose.FLUSH), place, group)

        switches, routers = frozenset(place.switches.values()), frozenset(place.routers.values())
        row = Row(
            key=key,
            name=self.lb.id,
            protocol=variant.protocol,
            vips=self._vips(place, group, self._rotation(key)),
            datapaths=switches | routers,
            selection_fields=self._selection_fields(variant),
            options=options,
            ip_port_mappings=self.probes.mappings.column(_members(group)),
            checks={
                vip: self._check_options(served)
                for served in group
                if served.monitor and served.pool.id not in self.health.unchecked
                for vips in _vip_keys(place, served).values()
                for vip in vips
            },
            external_ids=self._external_ids(group) | self._for_neutron(group),
        )
        if routers and any(each.address in self.member_ports.bypassing for each in _members(group)):
            key = _row_key(key, "routers")
            vips = self._vips(place, group, self._rotation(key, self.member_ports.bypassing))
            yield replace(row, datapaths=switches)
            yield replace(row, key=key, name=f"{self.lb.id}-routers", vips=vips, datapaths=routers)
        else:
            yield row

    def _rotation(self, key: str, without: Collection[Address] = ()) -> Listing:
        def listing(served: ServedPool, family: int, vip: str) -> list[str]:
            if without:
                members = tuple(each for each in served.members if each.address not in without)
                served = replace(served, members=members)
            previous = self._listed(key, vip) or self._stored.get((served.protocol, vip), [])
            return backends(self.health.rotation(served, family), previous, self._lists)

        return listing

    def _flush(self, key: str, place: Attachments, group: Sequence[ServedPool]) -> Row:
        """List the members that may keep their connections. OVN cuts those of one that leaves.

        On a serving row, `ct_flush` would also cut a member that drains, or whose weight falls.
        """

        def listing(served: ServedPool, family: int, vip: str) -> list[str]:
            members = _with_draining(served, family)
            if self.lb.flavor.cut_connections:
                members = self.health.rotation(served, family)
            if served.protocol == "udp":
                members = [each for each in members if not self.health.fails(each)]
            # OVN counts entries, so one that is there twice must stay twice.
            wanted = set(_endpoints(members))
            kept = [each for each in self._listed(key, vip) if each in wanted]
            return sorted([*kept, *wanted.difference(kept)])

        row = self._shadow(key, Purpose.FLUSH, group, self._vips(place, group, listing))
        switches = frozenset(place.switches.values())
        return replace(row, datapaths=switches, options={"ct_flush": "true"})

    def _replies(self, place: Attachments, protocol: str, group: Sequence[ServedPool]) -> Row:
        """List the members that are out of the rotation, and may still have connections.

        A router translates replies only from listed backends. This cannot be part of a serving
        row, where a listing gets traffic.
        """

        def listing(served: ServedPool, family: int, vip: str) -> list[str]:
            members, bypassing = _with_draining(served, family), self.member_ports.bypassing
            return _endpoints(each for each in members if each.address not in bypassing)

        has_ipv6 = any(each.address.version == 6 for each in place.front_ends)
        outside = self.faces_outside or (has_ipv6 and is_routed(place.routers, 6, self.topology))
        out_of_rotation = [
            each
            for each in (group if outside and place.routers else ())
            if each.draining
            or self.health.plan_follows_health(each)
            or any(m.backup for m in each.members)
        ]
        key = _row_key(protocol, Purpose.REPLIES, place.label)
        row = self._shadow(key, Purpose.REPLIES, group, self._vips(place, out_of_rotation, listing))
        if not can_override(self.topology, protocol):
            vips = _on_unused_vips(out_of_rotation, listing)
            quiet = {"dynamic-routing-advertise": "false"}
            row = replace(row, vips=vips, checks={}, options=quiet)
        return replace(row, datapaths=frozenset(place.routers.values()))

    def _shadow(
        self, key: str, purpose: Purpose, group: Sequence[ServedPool], vips: Mapping[str, str]
    ) -> Row:
        """Make a row with a serving row's VIPs, which gets no packet. See `can_override`."""
        name, checks = f"{self.lb.id}-{purpose}", {vip: dict[str, str]() for vip in vips}
        return Row(key, name, group[0].protocol, vips, purpose=purpose, checks=checks)

    def _health_check_row(self, protocol: str, group: Sequence[ServedPool]) -> Row:
        """Keep the checks of members that are out of the rotation, in a row attached to nothing.

        OVN probes only listed backends, so a member that health took out would never return.
        """

        def listing(served: ServedPool, family: int, vip: str) -> list[str]:
            members = (each for each in served.members if each.address.version == family)
            return _endpoints(each for each in members if each.id not in self.health.stale)

        followed = [
            each
            for each in self.node_checks.left_to_ovn(group)
            if each.monitor and self.health.plan_follows_health(each)
        ]
        members = list(_members(followed))
        return Row(
            key=_row_key(protocol, Purpose.HEALTH_CHECKS),
            name=self.lb.id,
            protocol=protocol,
            vips=_on_unused_vips(followed, listing),
            purpose=Purpose.HEALTH_CHECKS,
            ip_port_mappings=self.probes.mappings.column(members),
            checks={
                vip: self._check_options(served)
                for served in followed
                for vip in _on_unused_vips([served], lambda *_: ())
            },
            external_ids=self._external_ids(followed) | self.health.marks(members),
        )

    def _vips(self, place: Attachments, group: Iterable[ServedPool], listing: Listing) -> Options:
        vips: dict[str, str] = {}
        for served in group:
            for family, keys in _vip_keys(place, served).items():
                vips |= dict.fromkeys(keys, ",".join(listing(served, family, keys[0])))
        return vips

    def _announced(self, rows: list[Row]) -> list[Row]:
        """Name the router and the floating IP as ovn-bgp-agent expects.

        It withdraws an address when any row that names it goes, so only one row does. It acts on
        updates alone, so a row that faces the outside is named once it exists.
        """
        main, ends = self.lb.vips[0], [e for place in self.attachments for e in place.front_ends]
        floating = [e for e in ends if e.vip == main and e.router_id and not e.forwarding]
        for place in self.attachments[:1]:
            gateways = sorted(k for k in place.routers if self.topology.find(GATEWAYS_OF, k))
            router_id = next((e.router_id for e in floating), next(iter(gateways), None))
            if (router := place.routers.get(router_id or "")) is None:
                break
            ids = {"lr_ref": router.name}
            ids |= {"neutron:vip_fip": str(floating[0].address)} if floating else {}
            serving = (r for r in rows if r.purpose is Purpose.SERVING and router in r.datapaths)
            # A row keeps the names when it leaves the routers to its twin.
            key = min((each.key.removesuffix("/routers") for each in serving), default=None)
            row = next((each for each in rows if each.key == key), None)
            if row and (not self.faces_outside or self._by_key(row.key)):
                rows[rows.index(row)] = replace(row, external_ids={**row.external_ids, **ids})
        return rows

    def _with_vip_port(self, row: Row) -> Row:
        """Name the VIP port, except on a row on no switch: Neutron 22 would fail a floating IP."""
        switches = (each for place in self.attachments for each in place.switches.values())
        is_read = "lr_ref" in row.external_ids or not row.datapaths.isdisjoint(switches)
        if row.purpose is not Purpose.SERVING or not is_read:
            return row
        named = {"neutron:vip_port_id": self.lb.vips[0].port_id}
        return replace(row, external_ids={**row.external_ids, **named})

    @cached_property
    def _lists(self) -> int:
        ends = [each for place in self.attachments for each in place.front_ends]
        listeners = (each for served in self.served_pools for each in served.listeners)
        return max(1, sum(len(endpoints(ends, each)) for each in listeners))

    @cached_property
    def _stored(self) -> dict[tuple[str, str], list[str]]:
        return stored_backends(self.lb.id, self.topology)

    def _by_key(self, key: str) -> StoredRow | None:
        return stored_row(self.lb.id, key, self.topology)

    def _listed(self, key: str, vip: str) -> list[str]:
        row = self._by_key(key)
        return row.maps["vips"][vip].split(",") if row and vip in row.maps["vips"] else []

    def _check_options(self, served: ServedPool) -> Options:
        assert served.monitor
        return {name: str(value) for name, value in check_options(served.monitor).items()}

    def _selection_fields(self, variant: Variant) -> frozenset[str]:
        fields = {"ip_src", "ip_dst"}
        if self.topology.ovn.has(Feature.IPV6_HASH):
            fields |= {"ipv6_src", "ipv6_dst"}
        if not variant.by_source_only:
            fields |= {"tp_src", "tp_dst"}
        return frozenset(fields)

    def _options(self, variant: Variant) -> dict[str, str]:
        options = {}
        if variant.pin_seconds is not None:
            options["affinity_timeout"] = str(variant.pin_seconds)
        if self.policy.refuses_fast(self.lb.flavor):
            options["reject"] = "true"
        return options

    def _external_ids(self, group: Iterable[ServedPool]) -> dict[str, str]:
        main = self.lb.vips[0]
        targets = filter(None, map(self.probes.mappings.target, _members(group)))
        ports = {syntax.PROBE_PORT + each.subnet_id: each.source_port_id for each in targets}
        return {"neutron:vip": str(main.address), **ports}

    def _for_neutron(self, group: Iterable[ServedPool]) -> dict[str, str]:
        """List the members for Neutron, which then centralises their floating IPs from the start.

        It does so whether or not that is needed, and never undoes it. So members are listed only
        while the load balancer faces the outside, and only those on the project's own ports.
        """
        if not self.faces_outside:
            return {}
        own = self.member_ports.own
        return {
            f"pool_{each.pool.id}": syntax.members(m for m in each.members if m.id in own)
            for each in group
        }


def node_row(lb_id: str, marks: Mapping[str, str]) -> Iterator[Row]:
    """Hold what nodes are to run, and what they last said. OVN does nothing with this row."""
    if marks:
        purpose = Purpose.NODE_CHECKS
        yield Row(purpose, f"{lb_id}-{purpose}", "tcp", {}, purpose=purpose, external_ids=marks)


def all_stored(lb_id: str, topology: Topology) -> list[StoredRow]:
    """Find a load balancer's rows by their marks, or by their name if those were wiped."""
    found = (row for lookup in (ROWS, ROWS_NAMED) for row in topology.find(lookup, lb_id))
    return [row for _, row in sorted({row.uuid: row for row in found}.items())]


def stored_row(lb_id: str, key: str, topology: Topology) -> StoredRow | None:
    """Find a row by its mark, or else by the UUID that release 1.0 derived from the key."""
    mark = f"{lb_id}/{key}"
    for row in all_stored(lb_id, topology):
        if (found := row.maps["external_ids"].get(syntax.ROW)) == mark:
            return row
        if found is None and row.uuid == uuid5(syntax.NAMESPACE, mark):
            return row
    return None


def purpose_of(row: StoredRow) -> Purpose:
    with suppress(ValueError):
        return Purpose(row.maps["external_ids"].get(syntax.PURPOSE, ""))
    unused = tuple(f"{syntax.host(each)}:" for each in UNUSED_VIPS)
    only_checks = any(vip.startswith(unused) for vip in row.maps["vips"])
    return Purpose.HEALTH_CHECKS if only_checks else Purpose.SERVING


def stored_marks(lb_id: str, topology: Topology) -> dict[str, str]:
    """Merge the `external_ids` of a load balancer's rows. Of a repeated key, one value is kept."""
    return {k: v for r in topology.find(ROWS, lb_id) for k, v in r.maps["external_ids"].items()}


def stored_backends(lb_id: str, topology: Topology) -> dict[tuple[str, str], list[str]]:
    """Return the backends that each protocol and VIP has now, in whichever serving row."""
    # The row with the load balancer's own name comes last, and wins.
    rows = sorted(all_stored(lb_id, topology), key=lambda row: row.name == lb_id)
    return {
        (row.protocol, vip): listed.split(",")
        for row in rows
        if syntax.PURPOSE not in row.maps["external_ids"]
        for vip, listed in row.maps["vips"].items()
    }


def _row_key(*parts: object) -> str:
    return "/".join(str(part) for part in parts if part != "")


def _vip_keys(place: Attachments, served: ServedPool) -> dict[int, list[str]]:
    """Return a pool's keys in `vips`, by IP family."""
    found: dict[int, list[str]] = defaultdict(list)
    for listener in served.listeners:
        for address, port in endpoints(place.front_ends, listener):
            found[address.version].append(syntax.endpoint(address, port))
    return found


def _on_unused_vips(group: Iterable[ServedPool], listing: Listing) -> dict[str, str]:
    vips = {}
    for served, unused in product(group, UNUSED_VIPS):
        if _with_draining(served, unused.version):
            vip = syntax.endpoint(unused, served.listeners[0].port)
            vips[vip] = ",".join(listing(served, unused.version, vip))
    return vips


def _with_draining(served: ServedPool, family: int) -> list[Member]:
    return [each for each in served.members + served.draining if each.address.version == family]


def _endpoints(members: Iterable[Member]) -> list[str]:
    return sorted(syntax.endpoint(each.address, each.port) for each in members)


def _members(group: Iterable[ServedPool]) -> Iterator[Member]:
    return (member for served in group for member in served.members)
