"""`allowed_cidrs`, from every direction."""

import pytest
from openstack import exceptions

from sandbox.tenant import Tenant
from sandbox.waiting import wait_for
from tests.scenario.api import (
    POOL,
    Lb,
    answers,
    eventually_answers,
    listener,
    member,
    octavia_version,
    pool,
)


def admitted(clients, address, port=80, protocol="tcp"):
    seen = {each: answers(each, address, port, protocol, count=4) for each in clients}
    assert all(len(each) == 1 for each in seen.values())
    return [each for each in clients if seen[each] != {None}]


def test_only_the_listed_sources_are_served_on_each_front_end(site, cloud):
    backends = member(site.a), member(site.a, family=6)
    # Octavia 12 takes only ranges in the family of the first VIP.
    far_v6 = ["fd01::/64"] if octavia_version(cloud) >= (14,) else []
    lb = site.lb(
        listener(80, pool(*backends), allowed_cidrs=[f"{site.near.v4}/32", *far_v6]),
        listener(81, pool(*backends)),
        listener(53, pool(member(site.a, 53), protocol="UDP"), allowed_cidrs=["10.0.1.0/24"]),
        additional_vips=[{"subnet_id": site.net.v6.id}],
    )
    vip6, inside = lb.additional_vips[0]["ip_address"], [site.near, site.far]
    floating = site.tenant.floating_ip(lb.vip_port_id).floating_ip_address
    with cloud.outsider() as stranger:
        everyone = [*inside, site.outsider, stranger]
        eventually_answers(site.outsider, floating, {"a:80"}, port=81)
        assert admitted(everyone, floating, 81) == everyone
        assert admitted(everyone, floating) == admitted(inside, lb.vip) == [site.near]
        assert admitted(inside, vip6) == ([site.far] if far_v6 else [])
        assert admitted(inside, lb.vip, 53, "udp") == [site.far]

        lb.set(lb.listeners[80], allowed_cidrs=[f"{site.outsider.v4}/32"])
        assert admitted(everyone, floating) == [site.outsider]
        assert admitted(inside, vip6) == admitted(inside, lb.vip) == []

        # A neighbour on the external network can route the private VIP to the router's gateway.
        gateway = site.router.external_gateway_info["external_fixed_ips"][0]["ip_address"]
        stranger.run("ip", "route", "add", lb.vip, "via", gateway)
        assert admitted([stranger], lb.vip, 81) == [stranger]
        assert admitted([stranger], lb.vip) == []
        # This datapath balances no fragments, so the flows have to show that they are dropped.
        assert "nw_frag=yes" in cloud.chassis[0].ofctl("dump-flows")

        lb.set(lb.listeners[80], allowed_cidrs=None)
        assert admitted(everyone, floating) == everyone
    lb.delete()
    names = cloud.nb.ctl("--bare", "--columns=name", "list", "Port_Group").split()
    assert {each for each in names if each.startswith("ovn_lb_")} <= {"ovn_lb_canary"}


@pytest.mark.long
def test_a_network_that_joins_is_guarded_and_no_security_group_is_widened(tenant, cloud):
    net, late = tenant.network("10.7.0.0/24"), tenant.network("10.7.1.0/24")
    router = tenant.router(net)
    closed = tenant.connection.network.create_security_group(name="closed")
    server = tenant.machine(net, "a")
    shut = tenant.machine(net, "b", security_groups=[closed.id])
    near, friend, stranger = (tenant.machine(each, "client") for each in (net, late, late))
    server.serve(80)
    shut.serve(80)
    allowed = [f"{near.v4}/32", f"{friend.v4}/32"]
    lb = Lb(
        tenant,
        net.v4,
        listener(80, pool(member(server)), allowed_cidrs=allowed),
        listener(81, pool(member(shut)), allowed_cidrs=allowed),
    )
    # Neither an update that does not mention them nor a rebuild from Octavia may lose the ranges.
    cloud.admin.load_balancer.failover_load_balancer(lb.id)
    lb.settle()
    lb.set(lb.listeners[80], name="renamed")
    assert (admitted([near], lb.vip), admitted([near], lb.vip, 81)) == ([near], [])

    tenant.connection.network.add_interface_to_router(router, subnet=late.v4.id)
    eventually_answers(friend, lb.vip, {"a:80"})
    assert admitted([near, friend, stranger], lb.vip) == [near, friend]

    fields = {"protocol": "TCP", "protocol_port": 82, "default_pool_id": lb.pools[80]}
    lb.add("listeners", allowed_cidrs=allowed[1:], **fields)
    assert admitted([near, friend], lb.vip, 82) == [friend]


@pytest.mark.long
def test_another_project_with_the_same_addresses_is_not_affected(site, cloud):
    guarded = site.lb(
        listener(80, pool(member(site.a)), allowed_cidrs=["192.0.2.0/24"]), vip_address="10.0.0.227"
    )
    with Tenant(cloud, cloud.user, POOL) as other, cloud.outsider() as outsider:
        net = other.network("10.0.0.0/24")
        router = other.router(net, gateway=True)
        twin = other.machine(net, "twin", guarded.vip)
        twin.serve(80)
        gateway = router.external_gateway_info["external_fixed_ips"][0]["ip_address"]
        cloud.admin.network.update_router(
            router, external_gateway_info={"network_id": cloud.public.id, "enable_snat": False}
        )
        outsider.run("ip", "route", "add", guarded.vip, "via", gateway)
        eventually_answers(outsider, guarded.vip, {"twin:80"})
        assert answers(other.machine(net, "client"), guarded.vip) == {"twin:80"}
        assert admitted([site.near], guarded.vip) == []


@pytest.mark.every_octavia
def test_a_vip_on_a_provider_network_is_guarded(site, cloud):
    lb = site.lb(listener(80, pool(member(site.a))), subnet=cloud.public.v4)
    lb.set(lb.listeners[80], allowed_cidrs=[f"{site.outsider.v4}/32"])
    cloud.sync()
    with cloud.outsider() as stranger:
        wait_for(lambda: site.outsider.ask(lb.vip, 80), "the router to answer ARP")
        assert admitted([site.outsider, stranger, site.near], lb.vip) == [site.outsider]


def test_too_many_ranges_are_refused(site):
    ranges = [f"10.{n}.0.0/24" for n in range(101)]
    with pytest.raises(exceptions.HttpException, match=r"501.*100 ranges"):
        site.lb(listener(80, pool(member(site.a)), allowed_cidrs=ranges))
