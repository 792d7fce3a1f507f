"""Floating IPs, additional VIPs and a user's own port."""

import pytest

from sandbox.waiting import wait_for
from tests.scenario.api import Lb, answers, eventually_answers, listener, member, nat_of, pool

pytestmark = pytest.mark.every_octavia


def vips(cloud, lb):
    return cloud.nb.ctl("get", "Load_Balancer", lb.id, "vips")


def test_a_floating_ip_is_followed_also_while_the_agent_is_down(site, cloud, outage):
    neutron = site.tenant.connection.network
    first = site.lb(listener(80, pool(member(site.a))))
    second = site.lb(listener(80, pool(member(site.c))))
    floating = site.tenant.floating_ip(first.vip_port_id)
    address = floating.floating_ip_address
    eventually_answers(site.outsider, address, {"a:80"})

    outage("driver-agent")
    neutron.update_ip(floating, port_id=None)
    neutron.update_ip(floating, port_id=second.vip_port_id)
    cloud.start("driver-agent")
    eventually_answers(site.outsider, address, {"c:80"})
    assert address not in vips(cloud, first)

    neutron.update_ip(floating, port_id=None)
    wait_for(lambda: address not in vips(cloud, second), "the floating IP to go")


@pytest.mark.long
def test_a_floating_ip_on_an_additional_vip(site):
    lb = site.lb(
        listener(80, pool(member(site.a), member(site.b, family=6), monitored=True)),
        subnet=site.net.v6,
        additional_vips=[{"subnet_id": site.net.v4.id, "ip_address": "10.0.0.223"}],
    )
    (additional,) = lb.additional_vips
    floating = site.tenant.floating_ip(additional["port_id"]).floating_ip_address
    assert answers(site.near, lb.vip) == {"b:80"}
    assert answers(site.near, "10.0.0.223") == {"a:80"}
    eventually_answers(site.outsider, floating, {"a:80"})


def test_a_users_own_port_serves_and_is_handed_back_as_it_was(site, cloud):
    neutron = site.tenant.connection.network
    port = site.tenant.port(site.net, "10.0.0.224", name="mine")
    floating = site.tenant.floating_ip(port.id).floating_ip_address

    def published():
        return cloud.nb.ctl("lsp-get-addresses", port.id)

    before = published()
    lb = site.lb(
        listener(80, pool(member(site.a), member(site.b, family=6), monitored=True)),
        vip_port_id=port.id,
        additional_vips=[{"subnet_id": site.net.v6.id}],
    )
    # An older Octavia does not show the port.
    assert (lb.vip, lb.additional_vips[0].get("port_id", port.id)) == ("10.0.0.224", port.id)
    assert answers(site.near, lb.vip) == {"a:80"}
    assert answers(site.near, lb.additional_vips[0]["ip_address"]) == {"b:80"}
    assert answers(site.outsider, floating) == {"a:80"}

    # Any update makes Neutron publish the addresses again.
    neutron.update_port(port, description="touched")
    wait_for(lambda: not published().strip(), "the addresses to be hidden again")

    lb.delete()
    after = neutron.get_port(port.id)
    assert (after.name, after.device_id, after.device_owner) == ("mine", "", "")
    assert published() == before
    assert "ovn-lb" not in cloud.nb.ctl("get", "Logical_Switch_Port", port.id, "external_ids")


@pytest.mark.long
def test_a_members_distributed_floating_ip_is_central_just_while_needed(site, cloud):
    neutron = site.tenant.connection.network
    lbs = [site.lb(listener(80, pool(member(site.a)))) for _ in range(2)]
    members = [lbs[0].add_member(lbs[0].pools[80], member(site.b))]
    own = site.tenant.floating_ip(site.b.port.id, fixed_ip_address=site.b.v4)

    def nat():
        return nat_of(cloud, own)

    distributed = nat()
    assert len(distributed) == 2

    floating = [site.tenant.floating_ip(lb.vip_port_id) for lb in lbs]
    members.append(lbs[1].add_member(lbs[1].pools[80], member(site.b)))
    for each in floating:
        eventually_answers(site.outsider, each.floating_ip_address, {"a:80", "b:80"})
    assert nat() == []
    assert answers(site.outsider, own.floating_ip_address) == {"b:80"}

    lbs[0].remove(members[0])
    assert nat() == []
    lbs[1].remove(members[1])
    assert nat() == distributed

    lbs[0].add_member(lbs[0].pools[80], member(site.b))
    assert nat() == []
    neutron.delete_ip(floating[0])
    # If Neutron restores it first, it has the MAC of the member's port.
    wait_for(lambda: len(nat()) == 2, "the floating IP to be distributed again")
    eventually_answers(site.outsider, own.floating_ip_address, {"b:80"})
    neutron.delete_ip(own)


@pytest.mark.long
def test_the_qos_policy_is_applied_to_the_vip_port(site, cloud):
    neutron = cloud.admin.network
    first, second = (neutron.create_qos_policy(name=name, is_shared=True) for name in "12")
    lb = site.lb(vip_qos_policy_id=first.id)
    assert neutron.get_port(lb.vip_port_id).qos_policy_id == first.id
    lb.set(lb.id, vip_qos_policy_id=second.id)
    lb.set(lb.id, name="renamed")
    assert neutron.get_port(lb.vip_port_id).qos_policy_id == second.id
    lb.set(lb.id, vip_qos_policy_id=None)
    assert neutron.get_port(lb.vip_port_id).qos_policy_id is None


def test_a_vip_on_the_provider_network_is_served_by_the_members_router(site, cloud):
    lb = site.lb(
        listener(80, pool(member(site.a), member(site.c), monitored=True)), subnet=cloud.public.v4
    )
    assert lb.id not in cloud.nb.ctl("ls-lb-list", f"neutron-{cloud.public.id}")
    assert answers(site.outsider, lb.vip) == {"a:80", "c:80"}
    assert answers(site.far, lb.vip) == {"a:80", "c:80"}


@pytest.mark.long
def test_a_member_on_the_provider_network_is_reached_through_the_gateway(tenant, cloud):
    net = tenant.network("10.6.0.0/24")
    tenant.router(net, gateway=True)
    client, outside = tenant.machine(net, "client"), tenant.machine(cloud.public, "outside")
    outside.serve(80)
    lb = Lb(tenant, net.v4, listener(80, pool({"address": outside.v4, "protocol_port": 80})))
    assert not cloud.nb.ctl("ls-lb-list", f"neutron-{cloud.public.id}").strip()
    assert answers(client, lb.vip) == {"outside:80"}
