"""Attachments follow the routers and networks as they are now."""

import pytest

from sandbox.tenant import Tenant
from sandbox.waiting import wait_for
from tests.scenario.api import POOL, Lb, answers, eventually_answers, listener, member, pool


def attached(cloud, lb):
    """The ids of the networks and routers that have the load balancer."""
    row = cloud.nb.ctl("get", "Load_Balancer", lb.id, "_uuid").strip()
    return {
        name.removeprefix("neutron-")
        for table in ("Logical_Switch", "Logical_Router")
        for name in cloud.nb.ctl(
            "--bare", "--columns=name", "find", table, f"load_balancer{{>=}}{row}"
        ).split()
    }


def expect_attached(cloud, lb, *wanted):
    ids = {each.id for each in wanted}
    wait_for(lambda: attached(cloud, lb) == ids, f"attachments to be {ids}")


def test_routers_interfaces_and_gateways_come_and_go(tenant, cloud, outage):
    neutron = tenant.connection.network
    net, other = tenant.network("10.1.0.0/24"), tenant.network("10.1.1.0/24")
    server, near, far = (
        tenant.machine(net, "a"),
        tenant.machine(net, "near"),
        tenant.machine(other, "far"),
    )
    server.serve(80)
    lb = Lb(tenant, net.v4, listener(80, pool(member(server))))
    expect_attached(cloud, lb, net)

    router = tenant.router(net)
    eventually_answers(near, lb.vip, {"a:80"})

    outage("driver-agent")
    neutron.add_interface_to_router(router, subnet=other.v4.id)
    neutron.update_router(router, external_gateway_info={"network_id": cloud.public.id})
    floating = tenant.floating_ip(lb.vip_port_id)
    cloud.start("driver-agent")
    eventually_answers(far, lb.vip, {"a:80"})
    eventually_answers(cloud.outsider(), floating.floating_ip_address, {"a:80"})
    expect_attached(cloud, lb, net, other, router)

    neutron.delete_ip(floating)
    neutron.update_router(router, external_gateway_info={})
    neutron.remove_interface_from_router(router, subnet=other.v4.id)
    expect_attached(cloud, lb, net, router)
    assert answers(near, lb.vip) == {"a:80"}
    neutron.remove_interface_from_router(router, subnet=net.v4.id)
    expect_attached(cloud, lb, net)


@pytest.mark.long
def test_two_routers_on_the_vips_subnet_each_serve_their_clients(tenant, cloud):
    neutron = tenant.connection.network
    net, left, right = (tenant.network(f"10.2.{n}.0/24") for n in range(3))
    first, second = tenant.router(net, left), tenant.router(right)
    neutron.add_interface_to_router(second, port=tenant.port(net, "10.2.0.254").id)
    server = tenant.machine(net, "a")
    server.run("ip", "route", "add", right.v4.cidr, "via", "10.2.0.254")
    server.serve(80)
    lb = Lb(tenant, net.v4, listener(80, pool(member(server))))
    assert attached(cloud, lb) == {each.id for each in (net, left, right, first, second)}
    for each in net, left, right:
        assert answers(tenant.machine(each, "client"), lb.vip) == {"a:80"}

    neutron.remove_interface_from_router(second, subnet=net.v4.id)
    expect_attached(cloud, lb, net, left, first)


@pytest.mark.long
def test_one_subnet_of_a_dual_stack_network_leaves_the_router(tenant, cloud):
    """The two IPv6 subnets share one router port, which so has several addresses."""
    neutron = tenant.connection.network
    net = tenant.network("10.3.0.0/24", "fd03::/64", "fd04::/64")
    router = tenant.router(net)
    server, client = tenant.machine(net, "a"), tenant.machine(net, "client")
    server.serve(80)
    lb = Lb(tenant, net.v4, listener(80, pool(member(server))))
    for subnet in net.subnets[1:]:
        neutron.remove_interface_from_router(router, subnet=subnet.id)
        lb.set(lb.id, name=subnet.cidr)
        assert attached(cloud, lb) == {net.id, router.id}
    assert answers(client, lb.vip) == {"a:80"}


@pytest.mark.long
def test_projects_with_the_same_addresses_do_not_meet(site, cloud):
    ours = site.lb(listener(80, pool(member(site.a), monitored=True)), vip_address="10.0.0.225")
    with Tenant(cloud, cloud.new_project("twin"), POOL) as tenant:
        net = tenant.network("10.0.0.0/24")
        tenant.router(net, gateway=True)
        twin, client = tenant.machine(net, "twin", site.a.v4), tenant.machine(net, "client")
        twin.serve(80)
        theirs = Lb(
            tenant, net.v4, listener(80, pool(member(twin), monitored=True)), vip_address=ours.vip
        )
        assert answers(client, ours.vip) == {"twin:80"}
        twin.stop_serving(80)
        theirs.expect({theirs.id: "ERROR"})
        ours.expect({ours.member_id(site.a): "ONLINE"})
        assert answers(site.near, ours.vip) == {"a:80"}


@pytest.mark.long
def test_deleting_succeeds_when_the_ports_and_networks_are_gone(tenant, cloud, footprint):
    before = footprint()
    net, other = tenant.network("10.4.0.0/24"), tenant.network("10.4.1.0/24")
    ghosts = [
        {"address": f"10.4.1.{n}", "protocol_port": 80, "subnet_id": other.v4.id} for n in (5, 6)
    ]
    lb = Lb(tenant, net.v4, listener(80, pool(*ghosts, monitored=True)))
    cloud.admin.network.delete_network(other.id)
    lb.remove(lb.members[80]["10.4.1.5", 80])
    cloud.admin.network.delete_port(lb.vip_port_id)
    cloud.admin.network.delete_network(net.id)
    lb.set(lb.id, name="homeless")
    lb.delete()
    assert footprint() == before


@pytest.mark.long
def test_neutrons_rows_and_its_repair_tool_live_beside_ours(site, cloud):
    neutron = site.tenant.connection.network
    floating = site.tenant.floating_ip()
    neutron.create_floating_ip_port_forwarding(
        floating,
        internal_port_id=site.c.port.id,
        internal_ip_address=site.c.v4,
        internal_port=81,
        external_port=8081,
        protocol="tcp",
    )

    def forwarding_row():
        return cloud.nb.ctl("list", "Load_Balancer", f"pf-floatingip-{floating.id}-tcp")

    before = forwarding_row()
    own_port = site.tenant.port(site.net, "10.0.0.226")
    lb = site.lb(
        listener(80, pool(member(site.a), member(site.b), monitored=True)), vip_port_id=own_port.id
    )
    public = site.tenant.floating_ip(lb.vip_port_id).floating_ip_address
    eventually_answers(site.outsider, public, {"a:80", "b:80"})
    lb.expect({lb.member_id(site.a): "ONLINE", lb.member_id(site.b): "ONLINE"})
    rows = cloud.nb.ctl("list", "Load_Balancer", lb.id), attached(cloud, lb)

    cloud.repair_neutron()
    assert (cloud.nb.ctl("list", "Load_Balancer", lb.id), attached(cloud, lb)) == rows
    assert answers(site.near, lb.vip) == answers(site.outsider, public) == {"a:80", "b:80"}

    lb.delete()
    assert forwarding_row() == before
    assert answers(site.outsider, floating.floating_ip_address, 8081) == {"c:81"}
