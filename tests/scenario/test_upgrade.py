"""From what the release 847ae03 really wrote to today's rows, under continuous traffic."""

from contextlib import ExitStack

import pytest

from sandbox import peers
from sandbox.waiting import wait_for
from tests.scenario.api import (
    Lb,
    answers,
    eventually_answers,
    held_by,
    listener,
    member,
    monitor,
    nat_of,
    pool,
)

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


@pytest.fixture
def upgrade(cloud, ovn_lb):
    """The old release runs until this is called."""

    def run():
        assert "ovn-lb:row" not in cloud.nb.ctl("list", "Load_Balancer")
        cloud.restart_octavia()
        wait_for(lambda: {each["State"] for each in ovn_lb("list")[1]} == {"in sync"}, "the agent")
        cloud.sync()

    cloud.restart_octavia(peers.release("847ae03"))
    yield run
    cloud.restart_octavia()


def test_no_request_and_no_connection_is_lost(site, ways, flavor, ovn_lb, upgrade):
    a, b, c = member(site.a), member(site.b), member(site.c)
    patient = monitor(max_retries_down=5)
    plain = site.lb(
        listener(
            80,
            pool(a, b | {"weight": 2}, healthmonitor=patient),
            allowed_cidrs=["0.0.0.0/1", "172.0.0.0/8"],
        ),
        listener(81, pool(a, c | {"backup": True}, healthmonitor=patient)),
        listener(53, pool(member(site.a, 53), member(site.b, 53), protocol="UDP")),
    )
    cutting = site.lb(listener(80, pool(a, b)), flavor_id=flavor(cut_connections=True))
    draining = site.lb(listener(80, pool(a, b)))
    everyway = [way for lb in (plain, cutting, draining) for way in ways(lb)]
    held = {held_by(*way, name): name for way in everyway for name in ("a:80", "b:80")}
    held |= {held_by(*way, "b:53", 53, "udp"): "b:53" for way in everyway[:2]}
    draining.set(draining.member_id(site.b), weight=0)

    with ExitStack() as stack:
        seen = [stack.enter_context(c.traffic(address, 80, timeout=5)) for c, address in everyway]
        seen += [stack.enter_context(c.traffic(to, 81, timeout=5)) for c, to in everyway[:2]]
        upgrade()
        assert [each.ask() for each in held] == list(held.values())
    assert [set(each) for each in seen] == [{"a:80", "b:80"}] * 4 + [{"a:80"}] * 4
    assert ovn_lb("diff") == (0, [])

    cutting.remove(cutting.member_id(site.b))
    wait_for(lambda: list(held)[5].ask() is None, "the cut")
    assert list(held)[4].ask() == "a:80"


def test_what_harmed_another_project_is_corrected(street, tenant, rival, cloud, upgrade):
    server = tenant.machine(street.home, "server", "10.21.0.50")
    client, listed = (
        tenant.machine(street.shared, name, chassis=1) for name in ("client", "listed")
    )
    thief = rival.machine(street.shared, "thief")
    thief.run("ip", "route", "add", "10.21.0.0/23", "via", street.entrance)
    for each in server, listed, thief:
        each.serve(80)
    own = tenant.floating_ip(listed.port.id)
    lb = Lb(
        rival,
        street.lookalike.v4,
        listener(80, pool(member(thief))),
        listener(81, pool(member(listed), monitored=True)),
        # Whichever verdict the flood of probes leaves behind then stands for a day.
        listener(82, pool(member(thief), healthmonitor=monitor(delay=2**31 - 1))),
        vip_address=server.v4,
    )
    rival.floating_ip(lb.vip_port_id)
    wait_for(lambda: not nat_of(cloud, own), "the neighbour's floating IP to be centralised")
    assert "server:80" not in answers(client, server.v4)

    upgrade()
    eventually_answers(client, server.v4, {"server:80"})
    assert len(nat_of(cloud, own)) == 2
    checks = cloud.sb.ctl("--bare", "--columns=logical_port,options", "list", "Service_Monitor")
    assert (listed.port.id in checks, "interval=86400" in checks) == (False, True)
    assert answers(rival.machine(street.lookalike, "own"), lb.vip) == {"thief:80"}
