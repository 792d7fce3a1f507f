"""Over random clouds: a plan takes no packet of another project, and misses none for its VIP.

`ISOLATION_SEEDS=20000` tries more clouds.
"""

import os
import re
from collections import Counter
from functools import cache
from typing import NamedTuple

from ovn_lb_provider.helper.diff import diff
from ovn_lb_provider.helper.plan import Plan
from tests.unit.builders import hosts, names, planned, uuid
from tests.unit.clouds import Cloud, Port, walk

SEEDS = range(int(os.environ.get("ISOLATION_SEEDS", "1000")))


class Case(NamedTuple):
    seed: int
    cloud: Cloud
    plan: Plan
    operations: list


class Packet(NamedTuple):
    case: Case
    client: Port
    hops: list

    @property
    def routers(self):
        """Each that it enters, with its destination by then."""
        return [(hop.to.router, hop.destination) for hop in self.hops if hop.to and hop.to.router]

    @property
    def arrives(self):
        return self.hops[-1].to in self.case.cloud.vips

    @property
    def is_for_the_vip(self):
        """It arrives, or would if the VIP had its port, or it comes to the VIP's floating IP."""
        cloud, last = self.case.cloud, self.hops[-1]
        at_home = last.network is cloud.vip_network and last.destination in last.network.cidr
        translated = (router.floating.get(address) for router, address in self.routers)
        return self.arrives or (at_home and not last.to) or any(p in cloud.vips for p in translated)

    def __repr__(self):
        path = ", ".join(f"{hop.destination} on {hop.network.name}" for hop in self.hops)
        return f"seed {self.case.seed}: from {self.client.id}, for {path}"


@cache
def cases():
    found = []
    for seed in SEEDS:
        cloud = Cloud(seed)
        with cloud.index().view() as topology:
            plan = planned(cloud.lb, topology)
            found.append(Case(seed, cloud, plan, diff(plan, topology)))
    return found


@cache
def packets():
    """From every machine, to the front ends, and to any floating IP for the same addresses."""
    return [
        Packet(case, client, walk(client, destination))
        for case in cases()
        for ends, routers in [(case.cloud.front_ends, case.cloud.routers)]
        for destination in sorted(
            {*ends, *(k for r in routers for k, port in r.floating.items() if port.address in ends)}
        )
        for client in case.cloud.machines
        if client.address != destination
    ]


@cache
def bystanders():
    return [each for each in packets() if each.client.project == "B" and not each.is_for_the_vip]


def has_vip(plan, place, address):
    return any(f"{address}:80" in r.vips and place.name in names(r.datapaths) for r in plan.rows)


def rows_met(packet):
    """A switch balances for its own machines, and a router whatever enters it."""
    first = packet.hops[0]
    places = [(first.network, first.destination), *packet.routers]
    return [place.name for place, address in places if has_vip(packet.case.plan, place, address)]


def arp_answers(packet):
    """A router answers for a row's address on every network that holds it."""
    return [
        port.router.name
        for hop in packet.hops
        if hop.destination in hop.network.cidr
        for port in hop.network.ports.values()
        if port.router and has_vip(packet.case.plan, port.router, hop.destination)
    ]


def acls_met(packet):
    """The ACLs that decide its fate, whatever its source. Nothing filters a router's port."""
    port_groups, met = packet.case.plan.port_groups, []
    for hop in packet.hops:
        for direction, port in ("from-lport", hop.sender), ("to-lport", hop.to):
            fitting = [acl for acl in acls_for(hop, port_groups) if acl.direction == direction]
            acl = max(fitting, key=lambda each: each.priority, default=None)
            if acl and not (acl.action.startswith("allow") and port and port.router):
                met.append(f"{acl.action} on {hop.network.name}")
    return met


def acls_for(hop, port_groups):
    """A group's ACLs are on every switch on which it has a port."""
    groups, ports = (
        {each.name: each.ports for each in port_groups},
        {"in": hop.sender, "out": hop.to},
    )
    on_switch = {uuid(each.id) for each in hop.network.ports.values()} if port_groups else set()
    return [
        acl
        for guard in port_groups
        if guard.ports & on_switch
        for acl in guard.acls
        # Only what a port has sent to itself is looped back.
        if not acl.match.startswith("flags.loopback == 1 &&")
        if str(hop.destination) in re.search(r"ip4.dst == {(.*?)}", acl.match)[1].split(", ")
        if all(
            ports[side] and uuid(ports[side].id) in groups[name]
            for side, name in re.findall(r"(in|out)port == @(\w+)", acl.match)
        )
    ]


def test_another_projects_packet_for_somebody_else_meets_no_row():
    assert [(each, met) for each in bystanders() if (met := rows_met(each))] == []


def test_another_projects_packet_for_somebody_else_is_not_drawn_to_a_router():
    assert [(each, met) for each in bystanders() if (met := arp_answers(each))] == []


def test_another_projects_packet_for_somebody_else_meets_no_acl():
    assert [(each, met) for each in bystanders() if (met := acls_met(each))] == []


def meets_a_twin(packet):
    """A router of theirs on its way has a network of its own with some member's addresses."""
    return any(
        port.network is not member.network and port.network.cidr == member.network.cidr
        for router, _ in packet.routers
        if router.project == "B"
        for port in router.ports
        for member in packet.case.cloud.members
        if port is not router.gateway
    )


def test_their_own_switch_does_not_pick_a_member_that_their_router_takes_for_another_host():
    def is_turned(packet):
        first = packet.hops[0]
        private = (
            first.network.users == ["B"] and first.network is not packet.case.cloud.vip_network
        )
        return private and has_vip(packet.case.plan, first.network, first.destination)

    assert [each for each in packets() if meets_a_twin(each) and is_turned(each)] == []


def theirs(cloud):
    return [each for each in cloud.machines if each.project == "B"]


def their_floating_ips(cloud):
    pairs = ((router, *each) for router in cloud.routers for each in router.floating.items())
    return [(router, address, port) for router, address, port in pairs if port.project == "B"]


def test_no_port_floating_ip_or_port_forwarding_of_another_project_is_written():
    for seed, cloud, _, operations in cases():
        keys = [port.id for port in theirs(cloud)]
        keys += [str(address) for _, address, _ in their_floating_ips(cloud)]
        writes = str([each["where"] for each in operations if each["op"] not in ("wait", "insert")])
        assert [key for key in keys if str(uuid(key)) in writes] == [], seed


def test_another_projects_port_is_neither_probed_nor_named_for_neutron_to_centralise():
    for seed, cloud, plan, _ in cases():
        named = set()
        for row in plan.rows:
            named |= {each.partition(":")[0] for each in row.ip_port_mappings.values()}
            named |= set(re.findall(r"member_(.*?)_", row.external_ids.get("pool_p", "")))
        assert not named & {each.id for each in theirs(cloud)}, seed


def test_no_router_lists_another_projects_machine_whose_floating_ip_it_distributes():
    for seed, cloud, plan, _ in cases():
        for router, address, port in their_floating_ips(cloud):
            rows = [row for row in plan.rows if router.name in names(row.datapaths)]
            listed = {host for row in rows for each in row.vips.values() for host in hosts(each)}
            distributed = port.up and address not in router.forwarded
            assert not (distributed and str(port.address) in listed), seed


def test_no_option_is_set_on_a_switch_with_another_projects_machines():
    for seed, cloud, plan, _ in cases():
        assert not plan.stateless_networks & {each.network.name for each in theirs(cloud)}, seed


def can_be_served(packet):
    """It arrives, and the router that delivers it has every member on a network of its own."""
    cloud = packet.case.cloud
    if not (packet.arrives and packet.routers and cloud.members and cloud.routes_are_known):
        return False
    if packet.hops[0].destination not in cloud.front_ends or meets_a_twin(packet):
        return False
    router, _ = packet.routers[-1]
    networks = {port.network for port in router.ports if port is not router.gateway}
    return all(each.network in networks for each in cloud.members)


def is_balanced(packet):
    """On every chassis, only by the client's own switch, or by a router through its gateway."""
    plan, first = packet.case.plan, packet.hops[0]
    return has_vip(plan, first.network, first.destination) or any(
        has_vip(plan, port.router, hop.destination)
        for hop in packet.hops
        for port in hop.network.ports.values()
        if port.router and port is port.router.gateway
        if port is hop.to or hop.destination in hop.network.cidr
    )


def is_a_stated_limit(packet):
    """It leaves an external network by an interface, or comes in by a spare router's gateway."""
    network = packet.case.cloud.vip_network
    exits = (hop.to for hop in packet.hops if hop.network.external and hop.to.router)
    if any(port is not port.router.gateway for port in exits):
        return True
    routers = {address: port.router for address, port in network.ports.items() if port.router}
    spare = set(routers.values()) - {routers.get(network.cidr[1])} if len(routers) > 1 else set()
    entered = {hop.to for hop in packet.hops if hop.destination in network.cidr}
    return any(router.gateway in entered for router in spare)


def test_a_packet_that_would_reach_a_machine_at_the_vip_is_balanced():
    unbalanced = (each for each in packets() if can_be_served(each) and not is_balanced(each))
    assert [each for each in unbalanced if not is_a_stated_limit(each)] == []


def ways_to_a_row(packet):
    """The packet, cut short at each place where it may be balanced first."""
    plan = packet.case.plan
    for n, hop in enumerate(packet.hops):
        on_link = hop.destination in hop.network.cidr
        ports = hop.network.ports.values() if on_link else filter(None, [hop.to])
        ports = [p for p in ports if p.router and has_vip(plan, p.router, hop.destination)]
        if n == 0 and has_vip(plan, hop.network, hop.destination):
            ports = [None]
        if ports:
            return [packet._replace(hops=[*packet.hops[:n], hop._replace(to=p)]) for p in ports]
    return []


def test_no_way_to_a_row_gets_around_the_source_ranges():
    """No machine is within the ranges."""
    guarded = (each for each in packets() if each.case.cloud.lb.listeners["l"].allowed_cidrs)
    ways = [way for each in guarded for way in ways_to_a_row(each)]
    assert ways
    assert [way for way in ways if not any(each.startswith("drop") for each in acls_met(way))] == []


def traits_of_cloud(case):
    _, cloud, plan, _ = case
    network, members = cloud.vip_network, set(theirs(cloud)) & set(cloud.members)
    floating = {port for _, _, port in their_floating_ips(cloud)}
    actions = {acl.action for guard in plan.port_groups for acl in guard.acls}
    return {
        "additional VIP": len(cloud.vips) > 1,
        "VIP at their address": any(each.id == cloud.lb.vips[-1].port_id for each in theirs(cloud)),
        "VIP on a shared external network": network.name == "public",
        "VIP on a network that is external by RBAC": network.name == "edge",
        "VIP on a VLAN": network.type == "vlan",
        "VIP on a network that is ours by RBAC": (network.project, network.users)
        == ("admin", ["A"]),
        "their monitored member": members and cloud.lb.monitor_of("p"),
        "their member's floating IP": members & floating and plan.faces_outside,
        "our member's floating IP": plan.member_ports.centralised,
        "our probed member": any(row.ip_port_mappings for row in plan.rows),
        "port forwarding": plan.overrides,
        "stateless clients": plan.stateless_networks,
        "refusal": "reject" in actions,
        "source ranges": "drop" in actions,
    }


def traits_of_packet(packet):
    first, last = packet.hops[0], packet.hops[-1]
    beside_ours = any(port.router and port.project == "A" for port in first.network.ports.values())
    from_them, served = packet.client.project == "B", can_be_served(packet)
    for_another = from_them and len(packet.hops) > 1 and last.to in packet.case.cloud.machines
    translated = first.destination != last.destination
    return {
        "for a twin of the VIP, from beside our router": for_another and beside_ours,
        "for a twin, through our router": for_another and packet.routers[0][0].project == "A",
        "for a twin's floating IP": for_another and translated,
        "theirs, for the VIP": from_them and packet.arrives,
        "served by a host route": served and first.to.address != first.network.cidr[1],
        "served by a static route": served and len(packet.routers) > 1 and not translated,
        "served by a floating IP": served and translated,
    }


def test_the_clouds_have_the_cases_that_matter():
    seen = Counter()
    for traits in [*map(traits_of_cloud, cases()), *map(traits_of_packet, packets())]:
        seen.update({name: int(bool(happens)) for name, happens in traits.items()})
    assert {name: count for name, count in seen.items() if count < 5} == {}
