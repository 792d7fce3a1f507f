"""OVN's verdicts reach Octavia's statuses, and steer traffic on every front end."""

import pytest

from sandbox.waiting import wait_for
from tests.scenario.api import Lb, answers, eventually_answers, listener, member, monitor, pool

pytestmark = pytest.mark.every_octavia


def test_health_rises_through_every_level_and_comes_back(site):
    lb = site.lb(listener(80, pool(member(site.a), member(site.b), monitored=True)))
    a, b = lb.member_id(site.a), lb.member_id(site.b)
    parents = [lb.pools[80], lb.listeners[80], lb.id]
    lb.expect(dict.fromkeys([a, b, *parents], "ONLINE"))

    # The addresses end in .10 and .100, and one must not be taken for the other.
    site.a.stop_serving(80)
    lb.expect({a: "ERROR", b: "ONLINE"} | dict.fromkeys(parents, "DEGRADED"))
    site.b.stop_serving(80)
    lb.expect(dict.fromkeys([a, b, *parents], "ERROR"))
    assert lb.get()["provisioning_status"] == "ACTIVE"

    site.a.serve(80)
    site.b.serve(80)
    lb.expect(dict.fromkeys([a, b, *parents], "ONLINE"))
    eventually_answers(site.near, lb.vip, {"a:80", "b:80"})


@pytest.mark.long
def test_a_shared_member_fails_in_just_the_load_balancers_that_use_that_port(site):
    first, second, other_port = (
        site.lb(listener(80, pool(member(site.a, port), monitored=True))) for port in (80, 80, 81)
    )
    other_port.expect({other_port.member_id(site.a, 80, 81): "ONLINE"})
    site.a.stop_serving(80)
    first.expect({first.member_id(site.a): "ERROR"})
    second.expect({second.member_id(site.a): "ERROR"})
    assert other_port.operating(other_port.id) == ["ONLINE"]


@pytest.mark.long
def test_a_dead_member_is_avoided_on_every_front_end(site):
    members = [member(each, 80, family) for each in (site.a, site.c) for family in (4, 6)]
    lb = site.lb(
        listener(80, pool(*members, monitored=True)),
        additional_vips=[{"subnet_id": site.net.v6.id}],
    )
    lb.add("listeners", protocol="TCP", protocol_port=8080, default_pool_id=lb.pools[80])
    floating = site.tenant.floating_ip(lb.vip_port_id).floating_ip_address
    front_ends = [
        (site.near, lb.vip, 80),
        (site.near, lb.vip, 8080),
        (site.near, lb.additional_vips[0]["ip_address"], 80),
        (site.outsider, floating, 80),
        (site.outsider, floating, 8080),
    ]
    for client, address, port in front_ends:
        eventually_answers(client, address, {"a:80", "c:80"}, port)

    site.a.stop_serving(80)
    lb.expect({lb.members[80][address, 80]: "ERROR" for address in site.a.addresses})
    lb.cloud.sync()
    for client, address, port in front_ends:
        assert answers(client, address, port) == {"c:80"}


def test_a_member_is_in_error_until_its_port_appears_and_after_it_goes(site):
    ghost = {"address": "10.0.0.77", "protocol_port": 80, "subnet_id": site.net.v4.id}
    lb = site.lb(listener(80, pool(member(site.a), ghost, monitored=True)))
    ghost_id = lb.members[80]["10.0.0.77", 80]
    assert lb.operating(ghost_id) == ["ERROR"]
    assert answers(site.near, lb.vip) == {"a:80"}

    with site.tenant.machine(site.net, "late", "10.0.0.77") as late:
        late.serve(80)
        lb.expect({ghost_id: "ONLINE"})
        eventually_answers(site.near, lb.vip, {"a:80", "late:80"})
    site.tenant.cloud.admin.network.delete_port(late.port)
    lb.expect({ghost_id: "ERROR"})
    eventually_answers(site.near, lb.vip, {"a:80"})


def test_a_disabled_or_deleted_monitor_stops_probing(site, cloud):
    lb = site.lb(listener(80, pool(member(site.a), member(site.b), monitored=True)))
    a, monitor_id = lb.member_id(site.a), lb.monitors[80]
    site.a.stop_serving(80)
    lb.expect({a: "ERROR"})

    lb.set(monitor_id, admin_state_up=False)
    assert lb.operating(a, monitor_id, lb.id) == ["NO_MONITOR", "OFFLINE", "ONLINE"]
    assert not cloud.sb.ctl("list", "Service_Monitor")
    assert answers(site.near, lb.vip) == {"b:80", None}

    lb.set(monitor_id, admin_state_up=True)
    lb.expect({a: "ERROR", monitor_id: "ONLINE"})
    lb.remove(monitor_id)
    assert lb.operating(a, lb.id) == ["NO_MONITOR", "ONLINE"]
    assert not cloud.sb.ctl("list", "Service_Monitor")


def test_updating_one_field_of_a_monitor_keeps_the_others(site, cloud):
    lb = site.lb(listener(80, pool(member(site.a))))
    fields = monitor(delay=7, timeout=5, max_retries=2, max_retries_down=4)
    lb.set(lb.add("healthmonitors", pool_id=lb.pools[80], **fields), delay=9)
    options = cloud.sb.ctl("--bare", "--columns=options", "list", "Service_Monitor").split()
    assert options == ["failure_count=4", "interval=9", "success_count=2", "timeout=5"]


@pytest.mark.long
def test_load_balancers_racing_for_a_probe_port_share_one_and_the_last_removes_it(site, footprint):
    before = footprint()
    lbs = [site.lb(listener(80, pool(member(site.c)))) for _ in range(3)]
    monitors = [
        lb.add("healthmonitors", wait=False, pool_id=lb.pools[80], **monitor()) for lb in lbs
    ]
    for lb in lbs:
        lb.settle()
        lb.expect({lb.member_id(site.c): "ONLINE"})

    def probe_ports():
        name = f"ovn-lb-vip-probe-{site.far_net.v4.id}"
        return list(site.tenant.cloud.admin.network.ports(name=name))

    assert len(probe_ports()) == 1
    lbs[0].remove(monitors[0])
    lbs[1].delete()
    assert len(probe_ports()) == 1
    lbs[2].remove(lbs[2].member_id(site.c))
    assert not probe_ports()
    lbs[0].delete()
    lbs[2].delete()
    assert footprint() == before


@pytest.mark.long
def test_ten_cold_starts_of_a_monitor_cause_no_false_outage(tenant, cloud):
    """Each start makes a new probe port and new service monitors, under continuous traffic."""
    net = tenant.network("10.5.0.0/24")
    tenant.router(net)
    a, b, client = (tenant.machine(net, name) for name in ("a", "b", "client"))
    a.serve(80)
    b.serve(80)
    lb = Lb(tenant, net.v4, listener(80, pool(member(a), member(b))))
    members = [lb.member_id(a), lb.member_id(b)]
    statuses = set()

    def online():
        now = lb.operating(*members)
        statuses.update(now)
        return now == ["ONLINE", "ONLINE"]

    with client.traffic(lb.vip, 80) as seen:
        for _ in range(10):
            monitor_id = lb.add("healthmonitors", pool_id=lb.pools[80], **monitor())
            wait_for(online, "both members to be ONLINE")
            lb.remove(monitor_id)
            assert not list(cloud.admin.network.ports(name=f"ovn-lb-vip-probe-{net.v4.id}"))
    assert set(seen) == {"a:80", "b:80"}
    assert "ERROR" not in statuses
