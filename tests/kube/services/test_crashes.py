"""The controller dies, or loses its Lease, and nothing is leaked or doubled."""

import queue
from collections import Counter

import pytest

from ovn_lb_provider.k8s import NAME, NAMESPACE
from ovn_lb_provider.k8s.runtime.kube import LEASE
from ovn_lb_provider.k8s.services.objects import FINALIZER
from sandbox.kube_controller import KubeController
from sandbox.waiting import wait_for
from tests.kube.services.world import TIMEOUT, becomes, ours, port
from tests.scenario.api import eventually_answers


@pytest.fixture
def stumble(driver, tap):
    """Runs the controller until `done()`, killing it as each cloud write lands, before it learns
    the result. Returns the writes.
    """
    killed = queue.SimpleQueue()

    def kill(call):
        if call.is_write:
            driver.crash()
            killed.put(str(call))

    def run(done):
        writes, tap.after = [], kill
        driver.process.launch()
        while wait_for(lambda: not killed.empty() or done(), "a write", TIMEOUT):
            if killed.empty():
                break
            writes.append(killed.get())
            driver.process.launch()
        tap.after = lambda call: None
        return writes

    return run


@pytest.mark.long
def test_a_kill_after_every_write_of_a_life(site, driver, service, stumble, tap):
    def note_finalizers(call):
        if call.is_write:
            finalizers.append(web.get()["metadata"].get("finalizers"))

    driver.run()
    driver.process.stop()
    web, finalizers, tap.before = service(selector=None), [], note_finalizers
    web.set_endpoints([site.a.v4])
    writes = stumble(lambda: web.condition.get("reason") == "Ready")
    assert writes == ["POST loadbalancers", "POST floatingips", "PUT floatingips", "PUT tags"]
    assert web.belongings() == (1, 1, 0)
    eventually_answers(site.outsider, web.addresses[0], {"a:80"})

    driver.process.stop()
    web.delete(wait=False)
    assert stumble(lambda: not web.get()) == ["DELETE loadbalancers", "DELETE floatingips"]
    assert finalizers == [[FINALIZER]] * 6


@pytest.mark.long
def test_a_kill_after_every_write_of_edits_and_a_rebuild(site, driver, service, stumble):
    def edit(done, annotations=None, **spec):
        driver.process.stop()
        web.edit(annotations, **spec)
        writes = stumble(lambda: done() and web.condition.get("reason") == "Ready")
        assert max(Counter(w for w in writes if "security" not in w).values()) <= 2
        return writes

    driver.run(manage_security_groups=True)
    driver.process.stop()
    web = service(pods=[site.a])
    assert edit(lambda: web.addresses).count("POST security-groups") == 1
    (address,), first = web.addresses, web.lb_id

    def rules():
        (group,) = web.neutron.security_groups(tags=web.tag)
        return [rule["port_range_min"] for rule in group.security_group_rules]

    edit(lambda: rules() == [81], ours(health_monitor="true"), ports=[port(8080, 81)])
    eventually_answers(site.outsider, address, {"a:81"}, 8080)
    edit(lambda: web.lb_id != first and len(web.lbs()) == 1, ours(subnet_id=site.pod_net.v4.id))
    assert (web.belongings(), web.addresses) == ((1, 1, 1), [address])
    eventually_answers(site.outsider, address, {"a:81"}, 8080)

    driver.process.stop()
    web.delete(wait=False)
    assert "DELETE security-groups" in stumble(lambda: not web.get())


@pytest.mark.long
def test_a_create_that_lands_after_its_senders_death_is_not_kept_twice(site, driver, service, tap):
    def hold_the_first(call):
        if str(call) == "POST loadbalancers":
            tap.before = lambda call: None
            driver.crash()
            driver.process.start()
            web.ready()
            tap.after = lambda landed: landed is call and late.append(call)

    late, tap.before = [], hold_the_first
    driver.run(audit_interval=2)
    web = service(pods=[site.a])
    wait_for(lambda: late, "the first create", TIMEOUT)
    (address,), kept = web.addresses, web.lb_id
    becomes(lambda: [lb.id for lb in web.lbs()], [kept])
    eventually_answers(site.outsider, address, {"a:80"})


@pytest.mark.long
def test_a_standby_takes_over_and_the_old_leader_writes_no_more(cluster, driver, service, tap):
    def holder():
        return cluster.admin.get(LEASE, f"{NAMESPACE}/{NAME}")["spec"]["holderIdentity"]

    driver.run()
    becomes(lambda: driver.process.metric("leader"), 1)
    driver.process.stop()
    assert holder() == ""
    assert driver.process.log.read_text().endswith("Stopped\n")

    sections = {"services": driver.defaults, "kubernetes": {"lease_duration": 6}}
    with KubeController(cluster, driver.env, **sections) as old:
        becomes(lambda: old.metric("leader"), 1)
        with KubeController(cluster, driver.env, **sections) as new:
            assert (new.get("/healthz"), new.metric("leader")) == ((200, "ok\n"), 0)
            old.pause()
            web = service(annotations=ours(internal="true"))
            becomes(lambda: new.metric("leader"), 1)
            old.resume()
            becomes(lambda: old.running, False)
            assert "the Lease is lost" in old.log.read_text()
            web.ready()
            assert tap.writes() == ["POST loadbalancers"]
            assert new.metric("openstack_requests_total", method="POST") == 1
