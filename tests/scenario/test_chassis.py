"""A chassis dies, or only seems to. `b` is alone on chassis 2."""

import re
from contextlib import contextmanager

import pytest

from sandbox.waiting import wait_for
from tests.scenario.api import answers, eventually_answers, listener, member, monitor, pool


@pytest.fixture
def doomed(cloud, site):
    """Chassis 2. Every chassis is back, with its ports, when the test ends."""
    yield cloud.chassis[2]
    for each in cloud.chassis:
        each.controller.resume()
        each.vswitchd.resume()
        each.power_on()
    cloud.nb.ctl("wait-until", "Logical_Switch_Port", site.b.port.id, "up=true")
    cloud.sync()


def tell_controller(cloud, chassis, command):
    (control,) = (cloud.workspace.path / chassis.name).glob(f"*.{chassis.controller.pid}.ctl")
    cloud.workspace.ovn.run("ovs-appctl", f"--target={control}", command)


def dead_agents(cloud):
    return [each.host for each in cloud.admin.network.agents() if not each.is_alive]


def test_a_dead_chassis_loses_its_traffic_to_the_others_and_gets_it_back(
    site, cloud, doomed, ways, ovn_lb
):
    lb = site.lb(
        listener(80, pool(member(site.a), member(site.b), monitored=True)),
        listener(81, pool(member(site.b), member(site.c, backup=True), monitored=True)),
        listener(53, pool(member(site.a, 53), member(site.b, 53), protocol="UDP", monitored=True)),
    )
    on_it = [lb.member_id(site.b), lb.member_id(site.b, 81), lb.member_id(site.b, 53, 53)]
    both = ways(lb)
    lb.expect(dict.fromkeys([*on_it, lb.member_id(site.a), lb.member_id(site.c, 81)], "ONLINE"))

    doomed.power_off()
    lb.expect(dict.fromkeys(on_it, "ERROR") | {lb.id: "DEGRADED"}, timeout=60)
    cloud.sync()
    for way in both:
        assert answers(*way) == {"a:80"}
        assert answers(*way, 81) == {"c:80"}
        assert answers(*way, 53, "udp") == {"a:53"}
    code, findings = ovn_lb("doctor", lb.id)
    assert (code, f"Its chassis {doomed.name} does not answer" in str(findings)) == (1, True)
    assert set(dead_agents(cloud)) <= {doomed.host}

    doomed.power_on()
    lb.expect(dict.fromkeys([*on_it, lb.id], "ONLINE"))
    if "redirect-type=bridged" in cloud.nb.ctl("list", "Logical_Router_Port"):
        # Neutron 22.0 sets that. No machine of a restarted chassis then reaches the gateway.
        tell_controller(cloud, doomed, "recompute")
    for way in both:
        eventually_answers(*way, {"a:80", "b:80"})
        eventually_answers(*way, {"b:80"}, 81)
    assert not dead_agents(cloud)


@pytest.mark.every_ovn
@pytest.mark.parametrize("end", ["pause", pytest.param("kill", marks=pytest.mark.long)])
def test_a_chassis_whose_switch_has_stopped_is_dead_though_its_controller_runs(
    site, cloud, doomed, end
):
    """Over UDP, where a probe that a frozen switch swallows has passed."""
    if end == "kill" and re.search(
        r"version is : \[23\.03\.[0-2]-", doomed.controller.log.read_text()
    ):
        pytest.skip("before 23.03.3, ovn-controller confirms flows for a switch that is gone")
    members = member(site.a, 53), member(site.b, 53)
    lb = site.lb(listener(53, pool(*members, protocol="UDP", monitored=True)))
    a, b = lb.member_id(site.a, 53, 53), lb.member_id(site.b, 53, 53)
    lb.expect({a: "ONLINE", b: "ONLINE"})

    def has_canary():
        return "nw_src=127." in doomed.ofctl("dump-flows").replace("127.0.0.0/8", "")

    # From here on, no other flow has to change there.
    wait_for(has_canary, "a round of the heartbeat")
    cloud.sync()
    getattr(doomed.vswitchd, end)()
    lb.expect({a: "ONLINE", b: "ERROR"}, timeout=60)
    eventually_answers(site.near, lb.vip, {"a:53"}, 53, "udp")

    doomed.vswitchd.resume()
    doomed.power_on()
    lb.expect({b: "ONLINE"})
    eventually_answers(site.near, lb.vip, {"a:53", "b:53"}, 53, "udp")


@pytest.mark.long
@pytest.mark.parametrize("end", ["exit", "deletion"])
def test_a_chassis_that_leaves_takes_its_members_out_until_they_pass(site, cloud, doomed, end):
    lb = site.lb(listener(80, pool(member(site.a), member(site.b), monitored=True)))
    b = lb.member_id(site.b)
    lb.expect({b: "ONLINE"})
    if end == "exit":
        tell_controller(cloud, doomed, "exit")
        wait_for(lambda: not doomed.controller.running, "the controller to exit")
        doomed.power_off()
    else:
        doomed.power_off()
        cloud.sb.ctl("chassis-del", doomed.name)
    lb.expect({b: "ERROR"})
    cloud.sync()
    assert answers(site.near, lb.vip) == {"a:80"}

    # The host comes back before its server does.
    site.b.stop_serving(80)
    with site.near.traffic(lb.vip, 80, timeout=5) as seen:
        doomed.power_on()
        cloud.nb.ctl("wait-until", "Logical_Switch_Port", site.b.port.id, "up=true")
        count = seen.total()
        wait_for(lambda: seen.total() > count + 200, "more requests")
    assert set(seen) == {"a:80"}
    site.b.serve(80)
    lb.expect({b: "ONLINE"})
    eventually_answers(site.near, lb.vip, {"a:80", "b:80"})


@contextmanager
def frozen(*services):
    for each in services:
        each.pause()
    try:
        yield
    finally:
        for each in services:
            each.resume()


@pytest.mark.long
@pytest.mark.parametrize("names", ["northd", "sb", "controller-1 controller-2"])
def test_our_own_outage_takes_nobody_out(site, cloud, names):
    patient = monitor(max_retries_down=3)
    lb = site.lb(listener(80, pool(member(site.a), member(site.b), healthmonitor=patient)))
    members = lb.member_id(site.a), lb.member_id(site.b)
    lb.expect(dict.fromkeys(members, "ONLINE"))
    row = cloud.nb.ctl("list", "Load_Balancer", lb.id)
    statuses = set()

    def watch(requests):
        """Each takes at least 20 ms, so 2,000 outlast the detection of a dead chassis."""
        goal = seen.total() + requests
        wait_for(
            lambda: statuses.update(lb.operating(*members)) or seen.total() > goal,
            "requests",
            timeout=120,
            interval=0.5,
        )

    with site.near.traffic(lb.vip, 80, timeout=5) as seen:
        with frozen(*map(cloud.service, names.split())):
            watch(2000)
        watch(400)
    assert (set(seen), statuses) == ({"a:80", "b:80"}, {"ONLINE"})
    assert cloud.nb.ctl("list", "Load_Balancer", lb.id) == row
    assert not dead_agents(cloud)


def test_a_member_whose_port_was_never_up_gets_nothing_until_it_passes(site):
    port = site.tenant.port(site.net, "10.0.0.78")
    unborn = {"address": "10.0.0.78", "protocol_port": 80, "subnet_id": site.net.v4.id}
    lb = site.lb(listener(80, pool(member(site.a), unborn, monitored=True)))
    member_id = lb.members[80]["10.0.0.78", 80]
    assert lb.operating(member_id) == ["ERROR"]

    with site.near.traffic(lb.vip, 80, timeout=5) as seen:
        late = site.tenant.machine(site.net, "late", port=port, chassis=2)
        count = seen.total()
        wait_for(lambda: seen.total() > count + 40, "more requests")
    assert set(seen) == {"a:80"}
    with late:
        late.serve(80)
        lb.expect({member_id: "ONLINE"})
        eventually_answers(site.near, lb.vip, {"a:80", "late:80"})


@pytest.mark.every_ovn
def test_rows_that_go_and_come_back_while_northd_is_paused_still_serve(site, cloud, monkeypatch):
    toggled, replaced = (site.lb(listener(80, pool(member(site.b)))) for _ in range(2))
    with frozen(cloud.ovn.northd), monkeypatch.context() as patch:
        patch.setattr(cloud, "sync", lambda: None)
        toggled.set(toggled.id, admin_state_up=False)
        toggled.set(toggled.id, admin_state_up=True)
        replaced.remove(replaced.listeners[80])
        replaced.add(
            "listeners", protocol="TCP", protocol_port=80, default_pool_id=replaced.pools[80]
        )
        cloud.nb.ctl("lb-del", f"ovn-lb-record-{toggled.id}")
        cloud.nb.ctl("wait-until", "Load_Balancer", f"ovn-lb-record-{toggled.id}")
    cloud.sync()
    assert answers(site.near, toggled.vip) == answers(site.near, replaced.vip) == {"b:80"}
