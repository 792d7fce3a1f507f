"""What an operator sees of a real cloud: the agent's metrics, its endpoint and its log."""

import re

import pytest

from sandbox import programs
from sandbox.waiting import wait_for
from tests.scenario.api import answers, listener, member, pool
from tests.watching import ALL_UP, Endpoint


@pytest.fixture(scope="module")
def agent(cloud):
    endpoint = Endpoint(cloud.workspace.reserve_port())
    cloud.restart_octavia(ovn_options={"monitoring_port": endpoint.port})
    endpoint.expect({"active": 1} | ALL_UP)
    yield endpoint
    cloud.restart_octavia()


@pytest.fixture
def logged(cloud):
    """`logged(text)` waits for a line of the agent's log, in which `...` stands for anything."""

    def wait(text):
        pattern = re.compile(".*".join(map(re.escape, text.split("..."))))
        wait_for(lambda: pattern.search(cloud.log("driver-agent").read_text()), text)

    return wait


@pytest.mark.every_octavia
def test_a_request_and_a_members_health_show_in_the_log_and_the_metrics(site, cloud, agent, logged):
    lb = site.lb(listener(80, pool(member(site.a), monitored=True)))
    tree = "1 listener, 1 pool, 1 member and 1 health monitor"
    logged(f"Request req-... to create load balancer {lb.id} ({lb.vip}) with {tree} was done in")

    response = site.tenant.connection.load_balancer.post(
        f"/lbaas/pools/{lb.pools[80]}/members", json={"member": member(site.b)}
    )
    b = f"member {response.json()['member']['id']} ({site.b.v4}:80)"
    b += f" in pool {lb.pools[80]} of load balancer {lb.id}"
    logged(f"Request {response.headers['x-openstack-request-id']} to create {b} was done in")
    agent.expect({"members ONLINE": 2, "members ERROR": 0, "pending_requests": 0})

    site.b.stop_serving(80)
    logged(f"The {b} went down: probes fail")
    agent.expect({"members ONLINE": 1, "members ERROR": 1, "load_balancers DEGRADED": 1})
    cloud.sync()
    assert answers(site.near, lb.vip) == {"a:80"}
    site.b.serve(80)
    logged(f"The {b} came back: probes pass again")

    lb.delete()
    logged(f"Request req-... to delete load balancer {lb.id} ... was done in")
    agent.expect({"members ONLINE": 0, "requests_total done": 3, "requests_total error": 0})
    assert [agent.get(path) for path in ("/healthz", "/readyz")] == [(200, "ok\n")] * 2
    assert programs.run("promtool", "check", "metrics", stdin=agent.get("/metrics")[1]) == ""


@pytest.mark.every_ovn
def test_a_frozen_northd_shows_with_no_monitor_and_no_chassis_is_asked(cloud, agent):
    def nb_cfg():
        return cloud.nb.ctl("get", "NB_Global", ".", "nb_cfg")

    cloud.sync()
    before = nb_cfg()
    cloud.ovn.northd.pause()
    try:
        agent.expect_above("northd_lag_seconds", 1)
    finally:
        cloud.ovn.northd.resume()
    agent.expect({"northd_lag_seconds": 0})
    assert nb_cfg() == before


@pytest.mark.long
def test_a_stopped_northd_shows_until_another_starts(cloud, agent, outage):
    outage("northd")
    agent.expect_above("northd_lag_seconds", 1)
    cloud.start("northd")
    agent.expect({"northd_lag_seconds": 0})


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "service"),
    [("neutron", "neutron"), ("octavia-api", "octavia_api"), ("sb", "southbound")],
)
def test_each_outage_shows_under_its_own_name(cloud, agent, outage, name, service):
    outage(name)
    agent.expect(ALL_UP | {f"connection_up {service}": 0})
    assert agent.get("/healthz")[0] == 200
    assert agent.get("/readyz")[0] == (503 if name == "sb" else 200)
    cloud.start(name)
    agent.expect(ALL_UP)


@pytest.mark.long
def test_a_dead_chassis_is_counted_and_named_as_the_cause(site, cloud, agent, logged):
    lb = site.lb(listener(80, pool(member(site.a), member(site.b), monitored=True)))
    b, chassis = lb.member_id(site.b), cloud.chassis[2]
    lb.expect({b: "ONLINE"})
    chassis.power_off()
    try:
        agent.expect({"dead_chassis": 1, "members ERROR": 1}, timeout=60)
        logged(f"The member {b} ... went down: chassis {chassis.name} is dead")
    finally:
        chassis.power_on()
    agent.expect({"dead_chassis": 0, "members ONLINE": 2})
    logged(f"The member {b} ... came back: probes pass again")


@pytest.mark.long
def test_a_standby_is_healthy_and_shows_when_it_takes_over(cloud, agent, outage):
    standby = Endpoint(cloud.workspace.reserve_port())
    cloud.add_octavia_host({"monitoring_port": standby.port})
    try:
        standby.expect({"active": 0} | ALL_UP)
        assert [standby.get(path)[0] for path in ("/healthz", "/readyz")] == [200, 200]
        outage("driver-agent")
        standby.expect({"active": 1})
    finally:
        cloud.stop("octavia-api-2")
        cloud.stop("driver-agent-2")
    cloud.start("driver-agent")
    agent.expect({"active": 1})
