"""A VIP is reachable as a machine beside it is, and a member loses no path by joining."""

from types import SimpleNamespace

import pytest

from sandbox.chassis import PHYSICAL_NETWORK
from sandbox.tenant import Tenant
from sandbox.waiting import wait_for
from tests.scenario.api import (
    POOL,
    Lb,
    answers,
    eventually_answers,
    listener,
    member,
    nat_of,
    plug_in,
    pool,
    route,
    share,
)

MEMBERS = {"a:80", "b:80"}


@pytest.fixture(scope="module")
def shared_town(cloud):
    """A load balancer, and the machine `twin` on the next address. Tests bring the clients."""
    with Tenant(cloud, cloud.new_project("town"), POOL) as tenant:
        net = tenant.network("10.30.0.0/24", "fd30::/64")
        router = tenant.router(net, gateway=True)
        a, b, twin = (
            tenant.machine(net, name, f"10.30.0.{host}", chassis=chassis)
            for name, host, chassis in (("a", 10, 1), ("b", 11, 2), ("twin", 51, 1))
        )
        for each in a, b, twin:
            each.serve(80)
        yield SimpleNamespace(tenant=tenant, net=net, router=router, a=a, b=b, twin=twin)


@pytest.fixture
def town(shared_town, cloud):
    town = shared_town
    # Neutron may give an earlier client's address to the next, with another MAC.
    for machine in town.a, town.b, town.twin:
        machine.run("ip", "neighbour", "flush", "all")
    members = [member(each, 80, family) for each in (town.a, town.b) for family in (4, 6)]
    town.lb = Lb(
        town.tenant,
        town.net.v4,
        listener(80, pool(*members, monitored=True)),
        vip_address="10.30.0.50",
        additional_vips=[{"subnet_id": town.net.v6.id, "ip_address": "fd30::500"}],
    )
    town.neutron = town.tenant.connection.network
    with Tenant(cloud, town.tenant.connection, POOL) as town.visit:
        yield town
        town.neutron.update_router(town.router, routes=[])
    town.lb.delete()


def compare(client, machine_address, vip_address, port=80):
    eventually_answers(client, machine_address, {"twin:80"}, port)
    eventually_answers(client, vip_address, MEMBERS, port)


def compare_fixed(town, client):
    eventually_answers(client, town.b.v4, {"b:80"})
    compare(client, town.twin.v4, town.lb.vip)
    if len(client.addresses) > 1:
        compare(client, town.twin.v6, "fd30::500")


def neighbour(town, *cidrs, **fields):
    """Another network on the VIP's router."""
    net = town.visit.network(*cidrs, **fields)
    for subnet in net.subnets:
        town.neutron.add_interface_to_router(town.router, subnet=subnet.id)
    return net


@pytest.mark.long
def test_from_the_same_network_and_from_the_routers_others(town):
    nets = (
        town.net,
        neighbour(town, "10.31.0.0/24", "fd31::/64"),
        neighbour(town, "10.32.0.0/24", is_port_security_enabled=False),
    )
    for net in nets:
        for chassis in 0, 1:
            compare_fixed(town, town.visit.machine(net, "client", chassis=chassis))


def test_through_a_transit_network_for_as_long_as_the_routes_last(town):
    transit, remote = neighbour(town, "10.31.0.0/24"), town.visit.network("10.32.0.0/24")
    second = town.visit.router(remote)
    entrance = plug_in(town.visit, second, transit)
    client = town.visit.machine(remote, "client", chassis=2)
    route(town.tenant, town.router, **{remote.v4.cidr: entrance})
    route(town.tenant, second, **{town.net.v4.cidr: transit.v4.gateway_ip})
    compare_fixed(town, client)
    for allowed, wanted in (transit, {None}), (remote, MEMBERS):
        town.lb.set(town.lb.listeners[80], allowed_cidrs=[allowed.v4.cidr])
        assert answers(client, town.lb.vip) == wanted

    route(town.tenant, second)
    for address in town.twin.v4, town.lb.vip:
        eventually_answers(client, address, {None})


@pytest.mark.long
def test_from_another_project_on_a_shared_network_and_behind_it(town, rival):
    shared = neighbour(town, "10.31.0.0/24")
    share(town.tenant, shared, rival)
    compare_fixed(town, rival.machine(shared, "guest", chassis=1))

    remote = rival.network("10.32.0.0/24")
    second = rival.router(remote)
    route(town.tenant, town.router, **{remote.v4.cidr: plug_in(rival, second, shared)})
    route(rival, second, **{"0.0.0.0/0": shared.v4.gateway_ip})
    compare_fixed(town, rival.machine(remote, "client", chassis=2))
    route(town.tenant, town.router)
    route(rival, second)
    rival.close()


@pytest.fixture
def vlan(town, cloud):
    """`vlan(*cidrs)` makes a VLAN network of the town's project, on its router."""
    with Tenant(cloud, cloud.admin, POOL) as admin:

        def make(*cidrs, further_segment=False):
            kind = {"provider:network_type": "vlan", "provider:physical_network": PHYSICAL_NETWORK}
            if further_segment:
                kind = {"segments": [kind, {"provider:network_type": "geneve"}]}
            project_id = town.tenant.connection.current_project_id
            net = admin.network(*cidrs, project_id=project_id, **kind)
            for subnet in net.subnets:
                town.neutron.add_interface_to_router(town.router, subnet=subnet.id)
            return net

        yield make
        town.visit.close()


@pytest.mark.long
def test_from_a_vlan_project_network(town, vlan):
    net = vlan("10.31.0.0/24", "fd31::/64")
    for chassis in 0, 1, 2:
        compare_fixed(town, town.visit.machine(net, "client", chassis=chassis))


def test_between_vlans_machines_are_still_routed_and_a_vip_is_served(town, vlan):
    # Neutron does not tell OVN the type of a network with several segments.
    front, back = vlan("10.31.0.0/24"), vlan("10.32.0.0/24", further_segment=True)
    near = town.visit.machine(front, "near", chassis=0)
    far = town.visit.machine(back, "far", chassis=1)
    server = town.visit.machine(back, "server", chassis=2)
    for each in near, server:
        each.serve(80)
    members = member(server), member(town.a)
    lb = Lb(town.visit, front.v4, listener(80, pool(*members, monitored=True)))
    # It has the same ACLs in the networks' port groups, and must not take the other's along.
    Lb(town.visit, front.v4, listener(80, pool(*members))).delete()
    eventually_answers(near, server.v4, {"server:80"})
    eventually_answers(far, near.v4, {"near:80"})
    for client in near, far, town.twin:
        eventually_answers(client, lb.vip, {"server:80", "a:80"})


@pytest.mark.long
def test_by_floating_ip_from_everywhere(town, rival, cloud):
    addresses = [
        town.visit.floating_ip(port_id, fixed_ip_address=fixed).floating_ip_address
        for port_id, fixed in (
            (town.twin.port.id, town.twin.v4),
            (town.lb.vip_port_id, town.lb.vip),
        )
    ]
    elsewhere = rival.network("10.30.0.0/24")
    rival.router(elsewhere, gateway=True)
    known = rival.machine(elsewhere, "with a floating IP", chassis=2)
    rival.floating_ip(known.port.id)
    for client in (
        cloud.outsider(),
        rival.machine(cloud.public, "on the provider network", chassis=1),
        rival.machine(elsewhere, "behind SNAT", chassis=1),
        known,
        town.visit.machine(town.net, "beside it", chassis=2),
        town.visit.machine(neighbour(town, "10.31.0.0/24"), "one router away", chassis=2),
    ):
        print(client)
        compare(client, *addresses)


@pytest.mark.every_ovn
def test_by_port_forwarding(town, cloud):
    floating, outsider = town.visit.floating_ip(), cloud.outsider()
    targets = {8001: (town.twin.port.id, town.twin.v4), 8002: (town.lb.vip_port_id, town.lb.vip)}
    for port, (port_id, address) in targets.items():
        town.neutron.create_floating_ip_port_forwarding(
            floating,
            internal_port_id=port_id,
            internal_ip_address=address,
            internal_port=80,
            external_port=port,
            protocol="tcp",
        )
    for client in outsider, town.visit.machine(neighbour(town, "10.31.0.0/24"), "inside"):
        eventually_answers(client, floating.floating_ip_address, {"twin:80"}, 8001)
        eventually_answers(client, floating.floating_ip_address, MEMBERS, 8002)


@pytest.mark.long
def test_routed_from_outside_with_no_snat(town, cloud, request):
    def snat(enabled):
        info = {"network_id": cloud.public.id, "enable_snat": enabled}
        return cloud.admin.network.update_router(town.router, external_gateway_info=info)

    request.addfinalizer(lambda: snat(True))
    gateway = snat(False).external_gateway_info["external_fixed_ips"][0]["ip_address"]
    outsider = cloud.outsider()
    outsider.run("ip", "route", "add", town.net.v4.cidr, "via", gateway)
    compare_fixed(town, outsider)

    own = town.visit.floating_ip(town.a.port.id, fixed_ip_address=town.a.v4)
    wait_for(lambda: not nat_of(cloud, own), "the member's floating IP to be centralised")
    eventually_answers(outsider, town.lb.vip, MEMBERS)
    eventually_answers(outsider, own.floating_ip_address, {"a:80"})


@pytest.mark.long
def test_from_behind_a_router_whose_gateway_is_on_the_vips_network(town, rival):
    policy = town.neutron.create_rbac_policy(
        object_type="network",
        object_id=town.net.id,
        action="access_as_external",
        target_project_id=rival.connection.current_project_id,
    )
    inner = rival.network("10.32.0.0/24")
    rival.router(inner, external_gateway_info={"network_id": town.net.id})
    compare_fixed(town, rival.machine(inner, "nested", chassis=2))
    compare_fixed(town, town.visit.machine(town.net, "beside it"))
    rival.close()
    town.neutron.delete_rbac_policy(policy)


@pytest.mark.every_ovn
def test_a_stateless_client_is_answered_or_the_doctor_says_why_not(town, cloud, ovn_lb, request):
    group = town.neutron.create_security_group(name="stateless", stateful=False)
    town.neutron.create_security_group_rule(security_group_id=group.id, direction="ingress")
    client = town.visit.machine(town.net, "client", security_groups=[group.id])
    eventually_answers(client, town.twin.v4, {"twin:80"})
    if cloud.ovn.version >= "25.09":
        eventually_answers(client, town.lb.vip, MEMBERS)
        assert ovn_lb("doctor", town.lb.id) == (0, [])
    else:
        assert answers(client, town.lb.vip) == {None}
        assert "stateless security group" in str(ovn_lb("doctor", town.lb.id)[1])


def test_a_member_that_admits_only_its_group_reaches_itself_and_lets_nobody_else_in(tenant):
    neutron, net = tenant.connection.network, tenant.network("10.33.0.0/24", "fd33::/64")
    tenant.router(net)
    (default,) = neutron.security_groups(name="default") or [None]
    a, b = (
        tenant.machine(net, name, security_groups=[default.id], chassis=chassis)
        for chassis, name in enumerate("ab")
    )
    a.serve(80)
    b.serve(80)
    lb = Lb(
        tenant,
        net.v4,
        listener(80, pool(*(member(each, 80, family) for each in (a, b) for family in (4, 6)))),
        additional_vips=[{"subnet_id": net.v6.id}],
    )
    second = Lb(tenant, net.v4, listener(80, pool(member(a))))
    assert answers(a, second.vip, count=3) == {"a:80"}
    second.delete()
    for address in lb.vip, lb.additional_vips[0]["ip_address"]:
        assert answers(a, address) == answers(b, address) == MEMBERS

    stranger = tenant.machine(net, "stranger")
    assert answers(stranger, lb.vip, count=10) == {None}

    # With no port security, it can send from the VIP's address.
    neutron.update_port(stranger.port, security_group_ids=[], is_port_security_enabled=False)
    stranger.run("ip", "address", "add", f"{lb.vip}/32", "dev", "eth0")
    stranger.run("ip", "route", "add", a.v4, "dev", "eth0", "src", lb.vip)
    stranger.run("ip", "neighbour", "replace", a.v4, "lladdr", a.port.mac_address, "dev", "eth0")
    a.serve(53, "udp")
    tenant.cloud.sync()
    a.clients.clear()
    assert answers(stranger, a.v4, 53, "udp", count=10) == {None}
    assert not a.clients


@pytest.mark.every_ovn
def test_a_members_own_floating_ip_answers_whether_or_not_the_vip_has_one(town, cloud):
    outsider = cloud.outsider()
    own = town.visit.floating_ip(town.b.port.id, fixed_ip_address=town.b.v4)
    address = own.floating_ip_address
    town.lb.set(town.lb.id, name="settled")
    eventually_answers(outsider, address, {"b:80"})
    assert answers(town.twin, town.lb.vip) == MEMBERS

    public = town.visit.floating_ip(town.lb.vip_port_id)
    eventually_answers(outsider, public.floating_ip_address, MEMBERS)
    assert not nat_of(cloud, own)
    eventually_answers(outsider, address, {"b:80"})

    # With a MAC that OVN did not announce, this would wait for the outsider's ARP entry to age.
    with outsider.traffic(address, 80, timeout=8) as seen:
        town.neutron.delete_ip(public)
        wait_for(lambda: len(nat_of(cloud, own)) == 2, "the floating IP to be distributed again")
        count = seen.total()
        wait_for(lambda: seen.total() > count + 50, "more requests")
    assert seen[None] <= 1


@pytest.mark.long
def test_a_router_with_several_gateways_is_not_accepted_silently(town, cloud, ovn_lb):
    town.visit.floating_ip(town.lb.vip_port_id)
    town.lb.expect({town.lb.id: "ONLINE"})
    admin, path = cloud.admin.network, f"/routers/{town.router.id}"
    second = {"network_id": cloud.public.id}
    made = admin.put(
        f"{path}/add_external_gateways", json={"router": {"external_gateways": [second]}}
    )
    gateways = made.json()["router"]["external_gateways"]
    town.lb.expect({town.lb.id: "DEGRADED"})
    assert "several gateways" in str(ovn_lb("doctor", town.lb.id)[1])
    admin.put(
        f"{path}/remove_external_gateways", json={"router": {"external_gateways": gateways[1:]}}
    )
    town.lb.expect({town.lb.id: "ONLINE"})
