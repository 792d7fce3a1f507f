"""One project's load balancer leaves another project alone.

tests/unit/test_isolation.py holds the same over random topologies.
"""

import configparser
from pathlib import Path

import pytest
from openstack import exceptions

from sandbox.waiting import wait_for
from tests.scenario.api import (
    Lb,
    answers,
    eventually_answers,
    listener,
    member,
    monitor,
    nat_of,
    pool,
    share,
)


def test_a_vip_takes_nothing_from_a_server_at_the_same_address(street, tenant, rival):
    servers = [tenant.machine(street.home, "server", f"10.21.{n}.50") for n in (0, 1)]
    client = tenant.machine(street.shared, "client", chassis=1)
    thief = rival.machine(street.shared, "thief", chassis=1)
    thief.run("ip", "route", "add", "10.21.0.0/23", "via", street.entrance)
    thief.serve(80)
    for server in servers:
        for port in 80, 81, 82:
            server.serve(port)

    Lb(
        rival,
        street.lookalike.v4,
        listener(80, pool(member(thief))),
        listener(81, pool(member(thief)), allowed_cidrs=["192.0.2.0/24"]),
        listener(82, pool()),
        vip_address="10.21.0.50",
        additional_vips=[{"subnet_id": street.lookalike.subnets[1].id, "ip_address": "10.21.1.50"}],
    )
    own = rival.machine(street.lookalike, "own")
    for server in servers:
        assert answers(own, server.v4) == {"thief:80"}
        for port in 80, 81, 82:
            assert answers(client, server.v4, port) == {f"server:{port}"}


@pytest.mark.long
def test_replies_through_an_appliance_survive_a_guests_vip_as_the_manual_says(tenant, rival, cloud):
    net = tenant.network("10.22.0.0/24", is_port_security_enabled=False)
    share(tenant, net, rival)
    tenant.router(net)
    client, appliance, server = (
        tenant.machine(net, name, chassis=n) for n, name in enumerate(["client", "box", "server"])
    )
    with appliance.namespace.entered():
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        for each in Path("/proc/sys/net/ipv4/conf").glob("*/send_redirects"):
            each.write_text("0")
    server.run("ip", "route", "add", client.v4, "via", appliance.v4)
    own = rival.machine(net, "own", chassis=1)
    for each in server, own:
        each.serve(80)
    eventually_answers(client, server.v4, {"server:80"})

    cloud.nb.ctl("set", "NB_Global", ".", "options:use_ct_inv_match=false")
    try:
        ranges = [f"{client.v4}/32"]
        lb = Lb(rival, net.v4, listener(80, pool(member(own)), allowed_cidrs=ranges))
        eventually_answers(client, lb.vip, {"own:80"})
        assert answers(client, server.v4) == {"server:80"}
        assert server.ask(lb.vip, 80) is None
    finally:
        cloud.nb.ctl("remove", "NB_Global", ".", "options", "use_ct_inv_match")


def test_listing_a_neighbours_machine_changes_neither_its_floating_ip_nor_its_check(
    street, tenant, rival, cloud, ovn_lb
):
    server = tenant.machine(street.shared, "server", chassis=1)
    server.serve(80)
    server.serve(81)
    own = tenant.floating_ip(server.port.id)
    theirs = Lb(tenant, street.home.v4, listener(80, pool(member(server), monitored=True)))
    theirs.expect({theirs.member_id(server): "ONLINE"})

    def rows():
        columns = "--columns=_uuid,port,options,src_ip"
        return nat_of(cloud, own), cloud.sb.ctl(columns, "list", "Service_Monitor")

    before = rows()
    assert len(before[0]) == 2
    slow = monitor(delay=3600, timeout=3600, max_retries_down=10)
    lb = Lb(
        rival,
        street.lookalike.v4,
        *(listener(n, pool(member(server, n), healthmonitor=slow)) for n in (80, 81)),
    )
    address = rival.floating_ip(lb.vip_port_id).floating_ip_address
    wait_for(lambda: address in cloud.nb.ctl("list", "Load_Balancer"), "the floating IP")
    cloud.sync()
    assert rows() == before
    assert answers(cloud.outsider(), own.floating_ip_address) == {"server:80"}
    assert lb.operating(lb.member_id(server)) == ["NO_MONITOR"]
    assert "belongs to another project" in str(ovn_lb("doctor", lb.id)[1])

    # Neutron looks at our rows again whenever a floating IP is associated.
    tenant.connection.network.update_ip(own, port_id=None)
    tenant.connection.network.update_ip(own, port_id=server.port.id)
    assert len(nat_of(cloud, own)) == 2
    server.stop_serving(80)
    theirs.expect({theirs.member_id(server): "ERROR"})


@pytest.mark.long
def test_the_owner_of_a_network_cannot_take_a_guests_port_for_a_vip(street, tenant, rival):
    guest, port = rival.machine(street.shared, "guest"), rival.port(street.shared)
    guest.serve(80)
    for taken in guest.port, port:
        with pytest.raises(exceptions.HttpException, match="belongs to another project"):
            Lb(tenant, street.shared.v4, listener(80, pool()), vip_port_id=taken.id)
    assert answers(tenant.machine(street.shared, "client"), guest.v4) == {"guest:80"}


@pytest.mark.long
def test_a_public_address_that_was_given_up_serves_its_next_owner(site, rival, cloud):
    lb = site.lb(listener(80, pool(member(site.a))), subnet=cloud.public.v4)
    assert answers(site.outsider, lb.vip) == {"a:80"}
    site.tenant.connection.network.delete_port(lb.vip_port_id)
    lb.expect({lb.id: "ERROR"})

    net = rival.network("10.22.0.0/24")
    rival.router(net, gateway=True)
    heir = rival.machine(net, "heir")
    heir.serve(80)
    floating = cloud.admin.network.create_ip(
        floating_network_id=cloud.public.id,
        floating_ip_address=lb.vip,
        port_id=heir.port.id,
        project_id=rival.connection.current_project_id,
    )
    for client in cloud.outsider(), site.near:
        eventually_answers(client, lb.vip, {"heir:80"})
    cloud.admin.network.delete_ip(floating)


@pytest.mark.long
def test_a_port_that_is_named_like_a_probe_port_does_not_become_the_source(
    street, tenant, rival, cloud
):
    name = f"ovn-lb-vip-probe-{street.shared.v4.id}"
    forged = rival.port(street.shared, name=name, device_id=name)
    server = tenant.machine(street.shared, "server")
    server.serve(80)
    lb = Lb(tenant, street.home.v4, listener(80, pool(member(server), monitored=True)))
    lb.expect({lb.member_id(server): "ONLINE"})
    source = cloud.sb.ctl("--bare", "--columns=src_ip", "list", "Service_Monitor").strip()
    assert source != forged.fixed_ips[0]["ip_address"]


def test_what_would_overload_ovn_for_everybody_is_refused(site, footprint):
    before = footprint()
    endless = monitor(delay=2**31 - 1, timeout=2**31 - 1)
    with pytest.raises(exceptions.HttpException, match=r"501.*86400 seconds at most"):
        site.lb(listener(80, pool(member(site.a), healthmonitor=endless)))
    assert footprint() == before


@pytest.mark.long
def test_another_providers_load_balancer_is_left_alone_when_filters_are_ignored(
    site, cloud, footprint, request
):
    request.addfinalizer(cloud.restart_octavia)
    cloud.restart_octavia(ovn_options={"audit_interval": "1"})
    config = configparser.ConfigParser(interpolation=None)
    config.read(cloud.octavia_conf)
    config["api_settings"]["allow_filtering"] = "false"
    config["api_settings"]["enabled_provider_drivers"] += ",noop_driver:Another provider"
    with cloud.octavia_conf.open("w") as file:
        config.write(file)
    cloud.stop("octavia-api")
    cloud.start("octavia-api")

    before = footprint()
    other = Lb(site.tenant, site.net.v4, provider="noop_driver", wait=False)

    def audits():
        return cloud.log("octavia-api").read_text().count("provider=ovn")

    done = audits()
    wait_for(lambda: audits() > done + 5, "some audits")
    assert footprint() == before
    assert other.get()["provisioning_status"] == "PENDING_CREATE"
    cloud.mariadb.sql(
        f"UPDATE octavia.load_balancer SET provisioning_status = 'DELETED' WHERE id = '{other.id}'"
    )
    cloud.admin.network.delete_port(other.vip_port_id)
