"""Over random clouds: a plan takes no packet of another project, and misses none for its VIP."""

import os
import re
from collections import Counter
from functools import cache
from typing import NamedTuple

from ovn_lb_provider.helper.plan import Plan
from tests.unit.builders import planned, uuid
from tests.unit.clouds import Cloud, Port, walk

SEEDS = range(int(os.environ.get("ISOLATION_SEEDS", "600")))


class Packet(NamedTuple):
    seed: int
    cloud: Cloud
    plan: Plan
    client: Port
    hops: list

    @property
    def arrives(self):
        return self.hops[-1].to in self.cloud.vips

    @property
    def is_for_the_vip(self):
        """It arrives, or at least comes to the router that holds the VIP's floating IP."""
        passed = ((hop.to.router, hop.destination) for hop in self.hops if hop.to and hop.to.router)
        return self.arrives or any(r.floating.get(to) in self.cloud.vips for r, to in passed)

    def __repr__(self):
        path = ", ".join(f"{h.destination} on {h.network.name}" for h in self.hops)
        return f"seed {self.seed}: from {self.client.id}, for {path}"


@cache
def plans():
    found = []
    for seed in SEEDS:
        cloud = Cloud(seed)
        with cloud.index().view() as topology:
            found.append((seed, cloud, planned(cloud.lb, topology)))
    return found


@cache
def packets():
    """From every machine, to the front ends, and to any floating IP for the same addresses."""
    return [
        Packet(seed, cloud, plan, client, walk(client, destination))
        for seed, cloud, plan in plans()
        for ends in [cloud.front_ends]
        for destination in {
            *ends,
            *(k for r in cloud.routers for k, port in r.floating.items() if port.address in ends),
        }
        for client in cloud.machines
        if client.address != destination
    ]


def has_key(plan, datapath, address):
    rows = (row for row in plan.rows if datapath.name in {each.name for each in row.datapaths})
    return any(f"{address}:80" in row.vips for row in rows)


def rows_met(packet):
    """A switch balances for its own machines, and a router whatever enters it."""
    first = packet.hops[0]
    places = [(first.network, first.destination)]
    places += [(hop.to.router, hop.destination) for hop in packet.hops if hop.to and hop.to.router]
    return [place.name for place, address in places if has_key(packet.plan, place, address)]


def arp_answers(packet):
    """A router answers for a row's address on every network that holds it."""
    return [
        port.router.name
        for hop in packet.hops
        if hop.destination in hop.network.cidr
        for port in hop.network.ports.values()
        if port.router and has_key(packet.plan, port.router, hop.destination)
    ]


def acls_met(packet):
    """Whatever its source. A group's ACLs are on every switch on which it has a port."""
    return [
        f"{acl.action} on {hop.network.name}"
        for hop in packet.hops
        for guard in packet.plan.guards
        if guard.ports & {uuid(each.id) for each in hop.network.ports.values()}
        for acl in guard.acls
        if not acl.match.startswith("flags.loopback == 1 &&")
        if str(hop.destination) in re.search(r"ip4.dst == {(.*?)}", acl.match)[1].split(", ")
        if "outport ==" not in acl.match or (hop.to and uuid(hop.to.id) in guard.ports)
    ]


def bystanders():
    return [each for each in packets() if each.client.project == "B" and not each.is_for_the_vip]


def test_another_projects_packet_for_somebody_else_meets_no_row():
    assert [(each, met) for each in bystanders() if (met := rows_met(each))] == []


def test_another_projects_packet_for_somebody_else_is_not_drawn_to_a_router():
    assert [(each, met) for each in bystanders() if (met := arp_answers(each))] == []


def test_another_projects_packet_for_somebody_else_meets_no_acl():
    assert [(each, met) for each in bystanders() if (met := acls_met(each))] == []


def test_another_projects_ports_are_not_centralised_listed_or_probed():
    for seed, cloud, plan in plans():
        named = {nat.port_id for nat in plan.member_ports.centralised}
        for row in plan.rows:
            named |= {each.partition(":")[0] for each in row.ip_port_mappings.values()}
            named |= set(re.findall(r"member_(.*?)_", row.external_ids.get("pool_p", "")))
        assert named <= {each.id for each in cloud.machines + cloud.vips if each.project == "A"}, (
            seed
        )


def can_be_served(packet):
    """It arrives, and the router that delivers it has every member on a network of its own."""
    routers = [hop.to.router for hop in packet.hops if hop.to and hop.to.router]
    if not (packet.arrives and routers and packet.cloud.members):
        return False
    networks = {port.network for port in routers[-1].ports if port is not routers[-1].gateway}
    return all(each.network in networks for each in packet.cloud.members)


def test_a_packet_that_would_reach_a_machine_at_the_vip_meets_a_row():
    served = filter(can_be_served, packets())
    assert [each for each in served if not (rows_met(each) or arp_answers(each))] == []


def test_the_clouds_have_the_cases_that_matter():
    seen = Counter()
    for _, cloud, plan in plans():
        theirs = {each for each in cloud.members if each.project == "B"}
        floating = {port for router in cloud.routers for port in router.floating.values()}
        cases = {
            "additional VIP": len(cloud.vips) > 1,
            "VIP on the external network": cloud.vips[0].network.external,
            "VIP on a VLAN": cloud.vips[0].network.physical and not cloud.vips[0].network.external,
            "their monitored member": theirs and cloud.lb.monitor_of("p"),
            "their member's floating IP": theirs & floating and plan.faces_outside,
            "our member's floating IP": plan.member_ports.centralised,
            "our probed member": any(row.ip_port_mappings for row in plan.rows),
            "refusal": any(a.action == "reject" for each in plan.guards for a in each.acls),
            "drop": any(a.action == "drop" for each in plan.guards for a in each.acls),
        }
        seen.update({name: bool(happens) for name, happens in cases.items()})
    for each in packets():
        first, last = each.hops[0], each.hops[-1]
        routers = [hop.to.router for hop in each.hops if hop.to and hop.to.router]
        ours_there = any(p.router and p.project == "A" for p in first.network.ports.values())
        theirs = each.client.project == "B"
        cases = {
            "a twin of the VIP, called from beside our router": theirs and ours_there
            and len(each.hops) > 1 and last.to in each.cloud.machines,
            "their packet arrives": theirs and each.arrives,
            "through our router, for somebody else": theirs and not each.arrives
            and any(router.project == "A" for router in routers),
            "served by a host route": can_be_served(each)
            and first.to.address != first.network.cidr[1],
            "served by a static route": can_be_served(each) and len(routers) > 1
            and first.destination == last.destination,
            "served by a floating IP": can_be_served(each)
            and first.destination != last.destination,
        }  # fmt: skip
        seen.update({name: bool(happens) for name, happens in cases.items()})
    assert {name: count for name, count in seen.items() if count < 5} == {}
