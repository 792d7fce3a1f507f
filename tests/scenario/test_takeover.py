"""From the real ovn-octavia-provider to us and back, under continuous traffic."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from sandbox import peers
from sandbox.waiting import wait_for
from tests.scenario.api import Lb, answers, eventually_answers, listener, member, monitor, pool


@pytest.fixture
def switch(cloud, site, monkeypatch):
    """Changes the provider. Ours is back before the site's load balancers are deleted."""
    incumbent = cloud.octavia_series.with_incumbent() if cloud.octavia_series else peers.incumbent()
    monkeypatch.setattr(Lb, "patient", True)
    yield lambda theirs: cloud.restart_octavia(incumbent if theirs else None)
    cloud.restart_octavia()


def step_by_step(site, **fields):
    """The incumbent reports a one-call create as done too early."""
    lb = site.lb(**fields)
    lb.listeners[80] = lb.add("listeners", protocol="TCP", protocol_port=80)
    lb.pools[80] = lb.add(
        "pools", listener_id=lb.listeners[80], protocol="TCP", lb_algorithm="SOURCE_IP_PORT"
    )
    return lb


def wait_for_passing_probes(cloud, *machines):
    """The incumbent's probe port can win a member's first ARP, which fails it for a minute."""

    def passes(machine):
        machine.run("ip", "neighbour", "flush", "all")
        return cloud.sb.ctl("find", "Service_Monitor", f'ip="{machine.v4}"', "status=online")

    wait_for(lambda: all(map(passes, machines)), "the incumbent's probes to pass")


@pytest.mark.long
@pytest.mark.timeout(900)
def test_taking_over_and_handing_back_lose_no_request(site, cloud, switch, ovn_lb, footprint):
    before = footprint()
    switch(theirs=True)
    web, bare = step_by_step(site, name="web"), site.lb()
    a, b = (web.add_member(web.pools[80], member(each)) for each in (site.a, site.b))
    check = web.add("healthmonitors", pool_id=web.pools[80], **monitor(timeout=3, delay=3))
    wait_for_passing_probes(cloud, site.a, site.b)
    floating = site.tenant.floating_ip(web.vip_port_id).floating_ip_address
    ways = [(site.far, web.vip), (site.outsider, floating)]
    # 11.0 gives the VIP port an owner, so that it answers ARP in the router's place.
    is_owned = bool(site.tenant.connection.network.get_port(web.vip_port_id).device_owner)
    ways += [] if is_owned else [(site.near, web.vip)]
    for client, address in ways:
        eventually_answers(client, address, {"a:80", "b:80"})
    assert not is_owned or answers(site.near, web.vip, count=2) == {None}

    rows = cloud.nb.ctl("list", "Load_Balancer")
    code, changes = ovn_lb("diff")
    assert (code, cloud.nb.ctl("list", "Load_Balancer")) == (1, rows)
    assert (f"VIP port {web.vip_port_id}" in [each["What"] for each in changes]) == is_owned
    assert not [each for each in changes if each["What"].endswith("backends")]
    assert ovn_lb("sync")[0] == 2
    cloud.mariadb.sql(
        "UPDATE octavia.load_balancer SET provisioning_status = 'PENDING_UPDATE' "
        f"WHERE id = '{bare.id}'"
    )

    with ExitStack() as stack:
        held = [stack.enter_context(client.connect(address, 80)) for client, address in ways * 3]
        holders = [each.ask() for each in held]
        seen = [stack.enter_context(c.traffic(address, 80, timeout=5)) for c, address in ways]

        switch(theirs=False)
        bare.settle()
        wait_for(lambda: {e["State"] for e in ovn_lb("list")[1]} == {"in sync"}, "the adoption")
        # It has tried before, and would keep the VIP port's MAC for up to a minute.
        cloud.sync()
        site.near.run("ip", "neighbour", "flush", "all")
        eventually_answers(site.near, web.vip, {"a:80", "b:80"})
        assert [each.ask() for each in held] == holders
        assert ovn_lb("diff") == ovn_lb("doctor", "web") == (0, [])
        ours = site.lb(listener(80, pool(member(site.c), monitored=True)))
        ours.expect({ours.member_id(site.c): "ONLINE"})
        seen.append(stack.enter_context(site.far.traffic(ours.vip, 80, timeout=5)))

        cloud.stop("octavia-api")
        cloud.stop("driver-agent")
        assert ovn_lb("hand-back", "--confirm")[0] == 0
        switch(theirs=True)
        assert [each.ask() for each in held] == holders
    assert [set(each) for each in seen] == [{"a:80", "b:80"}] * len(ways) + [{"c:80"}]

    # The incumbent carries on with what it made, and with what we made.
    site.b.stop_serving(80)
    web.expect({a: "ONLINE", b: "ERROR"})
    web.add_member(web.pools[80], member(site.c))
    for client, address in ways:
        eventually_answers(client, address, {"a:80", "c:80"})
    added = ours.add_member(ours.pools[80], member(site.a))
    eventually_answers(site.far, ours.vip, {"a:80", "c:80"})
    ours.remove(added)
    eventually_answers(site.far, ours.vip, {"c:80"})
    web.remove(check)
    for each in web, bare, ours:
        each.delete()
    wait_for(lambda: footprint() == before, "the incumbent to clean up")


@pytest.mark.long
def test_both_repair_commands_rebuild_from_nothing(tenant, cloud, ovn_lb):
    net = tenant.network("10.8.0.0/24")
    tenant.router(net)
    closed = tenant.connection.network.create_security_group(name="nothing")
    server, client = tenant.machine(net, "a"), tenant.machine(net, "client")
    shut = tenant.machine(net, "b", security_groups=[closed.id])
    server.serve(80)
    shut.serve(80)
    lb = Lb(
        tenant,
        net.v4,
        listener(80, pool(member(server))),
        listener(81, pool(member(shut), monitored=True)),
    )
    lb.expect({lb.member_id(shut, 81): "ONLINE"})
    code, (finding,) = ovn_lb("doctor", lb.id)
    assert (code, "security groups admit nobody" in finding["Cause"]) == (1, True)

    neutrons = [Path(sys.executable).with_name("neutron-ovn-db-sync-util")]
    neutrons += ["--config-file", cloud.neutron_conf, "--ovn-neutron_sync_mode=repair"]
    neutrons += ["--sync_plugin=octavia_ovn_sync", "--octavia-config-file", cloud.octavia_conf]
    for repair in (
        lambda: ovn_lb(program="octavia-ovn-db-sync-util")[0],
        lambda: subprocess.run(neutrons, env=cloud.environment()).returncode,
    ):
        # With no trace of it left, the agent would find it only at its next audit.
        owner = f'external_ids:"ovn-lb:load-balancer"={lb.id}'
        (acl,) = cloud.nb.ctl("--bare", "--columns=_uuid", "find", "ACL", owner).split()
        group = cloud.nb.ctl("--bare", "--columns=name", "find", "Port_Group", f"acls{{>=}}{acl}")
        record = f"ovn-lb-record-{lb.id}"
        cloud.nb.ctl(
            "lb-del",
            lb.id,
            "--",
            "lb-del",
            record,
            "--",
            "remove",
            "Port_Group",
            group.strip(),
            "acls",
            acl,
        )
        cloud.sync()
        assert answers(client, lb.vip, count=2) == {None}
        assert repair() == 0
        eventually_answers(client, lb.vip, {"a:80"})
