"""The doctor names each way in which a VIP or a member is reached less than a machine would be."""

import pytest

from tests.functional.neutron import ANOTHER
from tests.functional.octavia import MEMBER

A, C, VIP = "10.0.0.10", "10.0.1.10", "10.0.0.200"


def lost_vip(rig, ids):
    rig.neutron.remove_port(rig.octavia.db[ids.lb].fields["vip_port_id"])
    rig.neutron.boot(rig.front, VIP, ANOTHER)


def foreign_member(rig, ids):
    rig.neutron.boot(rig.back, "10.0.1.50", ANOTHER)
    rig.octavia.create(MEMBER, ids.lb, pool_id=ids.pool, address="10.0.1.50")


def bare_metal_member(rig, ids):
    rig.neutron.change_port(rig.machines[A].id, type="external", up=False)


def distributed_floating_ip(rig, ids):
    rig.add_gateway()
    rig.neutron.add_floating_ip("router", rig.machines[A].id, A, "172.24.4.2", distributed=True)


def foreign_floating_ip(rig, ids):
    rig.add_gateway()
    rig.add_floating_ip(ids.lb)
    port = rig.neutron.boot(rig.back, "10.0.1.50", ANOTHER)
    rig.neutron.add_floating_ip("router", port.id, "10.0.1.50", "172.24.4.2", distributed=True)
    rig.octavia.create(MEMBER, ids.lb, pool_id=ids.pool, address="10.0.1.50")


def two_gateways(rig, ids):
    rig.add_gateway()
    rig.add_gateway("uplink", "172.25.0.0/24")
    rig.add_floating_ip(ids.lb)


def stateless_client(rig, ids):
    rig.neutron.make_stateless(rig.machines["10.0.0.100"].id)


def shared_network(rig, ids):
    rig.add_shared_network()


def forwarding_while_sampling(rig, ids):
    rig.add_gateway()
    rig.set_options(debug_drop_collector_set=1)
    rig.neutron.add_port_forwarding("router", "172.24.4.1:8080", f"{VIP}:80")


def second_router(rig, *destinations):
    rig.neutron.add_network("transit", "10.1.0.0/24")
    rig.neutron.add_network("office", "10.2.0.0/24")
    rig.neutron.link("router", "transit")
    rig.neutron.add_router("second", "office")
    rig.neutron.link("second", "transit", host=2)
    rig.neutron.add_route("router", "10.2.0.0/24", "10.1.0.2")
    for each in destinations:
        rig.neutron.add_route("second", each, "10.1.0.1")


def route_to_the_vip_alone(rig, ids):
    second_router(rig, "10.0.0.0/24")


def routers_that_are_not_joined(rig, ids):
    rig.neutron.unlink("router", "back")
    rig.neutron.add_router("second", "back")


def no_route_back(rig, ids):
    routers_that_are_not_joined(rig, ids)
    rig.neutron.add_network("transit", "10.1.0.0/24")
    rig.neutron.link("router", "transit")
    rig.neutron.link("second", "transit", host=2)
    rig.neutron.add_route("router", "10.0.1.0/24", "10.1.0.2")


@pytest.mark.parametrize(
    ("harm", "code", "finding"),
    [
        (lost_vip, 1, f"VIP {VIP}: It is not served, because no port"),
        (foreign_member, 0, "10.0.1.50:80: It is served unchecked, because its port belongs"),
        (bare_metal_member, 0, f"{A}:80: It is served unchecked, because OVN cannot probe"),
        (distributed_floating_ip, 0, f"{A}:80: It has a distributed floating IP"),
        (foreign_floating_ip, 1, "10.0.1.50:80: It has a distributed floating IP"),
        (routers_that_are_not_joined, 1, "The way ends at router router"),
        (no_route_back, 1, "Replies from the subnet 10.0.1.0/24 are lost at router second"),
        (two_gateways, 1, "router router: It has several gateways"),
        (stateless_client, 0, "network front: Clients with a stateless security group"),
        (shared_network, 0, "network shared: It is shared, and its gateway does not lead"),
        (forwarding_while_sampling, 1, "A port forwarding leads to it, and cannot be served"),
        (
            route_to_the_vip_alone,
            1,
            "router second: It has a route to the VIP, but none to members",
        ),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_cause_is_named(rig, harm, code, finding):
    harm(rig, rig.lb(A, C, vip_address=VIP))
    rig.settle()
    exit_code, findings, _ = rig.cli("doctor")
    assert finding in "\n".join(f"{each['Subject']}: {each['Cause']}" for each in findings)
    assert (exit_code, all(each["Remedy"] for each in findings)) == (code, True)


def test_a_lost_vip_is_the_only_finding(rig):
    lost_vip(rig, rig.lb(A, C, vip_address=VIP))
    rig.settle()
    assert [each["Subject"].partition(" ")[2] for each in rig.cli("doctor")[1]] == [f"VIP {VIP}"]


@pytest.mark.parametrize("routes", [["10.0.0.0/16"], ["0.0.0.0/0"], ["10.0.0.0/24", "0.0.0.0/0"]])
def test_a_second_router_whose_routes_lead_to_the_members_too_is_served_and_no_finding(rig, routes):
    ids = rig.lb(A, C, vip_address=VIP)
    second_router(rig, *routes)
    rig.settle()
    assert rig.row(ids.lb)["attached_to"] >= {"second", "office"}
    assert rig.cli("doctor")[:2] == (0, [])
