"""From cloud-provider-openstack and back, at the same address."""

import pytest

from ovn_lb_provider.k8s.runtime.kube import SERVICE
from ovn_lb_provider.k8s.services.cpo import FINALIZER, ID_ANNOTATION
from ovn_lb_provider.k8s.services.objects import CLASS
from tests.kube.services import cpo
from tests.kube.services.world import becomes, ours, port
from tests.scenario.api import answers, eventually_answers

pytestmark = pytest.mark.usefixtures("kube_proxy")


@pytest.fixture
def theirs(site, service):
    """Makes a Service with no class. Whatever still has the other finalizer in the end loses it."""
    made = []

    def make(*ports, **fields):
        made.append(service(*ports, **{"pods": [site.a], "loadBalancerClass": None, **fields}))
        return made[-1]

    yield make
    for each in made:
        if FINALIZER in (each.get() or {"metadata": {}})["metadata"].get("finalizers", ()):
            cpo.forget(each)


def nodes(site):
    return site.a, site.b, site.c


def is_gone(web, lb):
    return not (
        list(web.octavia.load_balancers(id=lb.id)) or list(web.neutron.ports(id=lb.vip_port_id))
    )


def would_get_a_second(obj):
    """Whether a running cloud-provider-openstack would take it for a new Service of its own."""
    is_theirs = obj["spec"].get("type") == "LoadBalancer" and "loadBalancerClass" not in obj["spec"]
    return is_theirs and ID_ANNOTATION not in obj["metadata"].get("annotations", {})


def test_there_and_back_and_there_again_with_no_failed_request(site, driver, theirs, tap):
    driver.run(members="nodes", manage_security_groups=True)
    web = theirs(loadBalancerSourceRanges=["172.24.0.0/16"])
    lb, address = cpo.serve(web, nodes(site), group=True)
    eventually_answers(site.outsider, address, {"a:80"})
    before = web.get()
    tap.writes()
    status, said = driver.command("adopt", web.key)
    assert (status, f"{lb.id} at {address}: can be adopted" in said) == (0, True)
    assert (tap.writes(), web.get()) == ([], before)

    with site.outsider.traffic(address, 80, timeout=5) as seen:
        assert driver.command("adopt", web.key, "--apply")[0] == 0
        assert (web.ready(), web.lb_id, web.belongings()) == (address, lb.id, (1, 1, 1))
        assert web.get()["spec"] == before["spec"] | {"loadBalancerClass": CLASS}

        assert driver.command("hand-back", web.key, "--apply")[0] == 0
        now = web.get()
        assert (now["spec"], now["status"], web.belongings()) == (
            before["spec"],
            before["status"],
            (0, 0, 0),
        )
        assert (now["metadata"]["finalizers"], now["metadata"]["annotations"][ID_ANNOTATION]) == (
            [FINALIZER],
            lb.id,
        )
        back = site.tenant.settle(lb)
        assert (back.name, back.tags) == (lb.name, lb.tags)

        assert driver.command("adopt", web.key, "--apply")[0] == 0
        assert web.ready() == address
    assert set(seen) == {"a:80"}
    history = [obj for _, obj in web.kube.watch(SERVICE, before["metadata"]["resourceVersion"], 1)]
    assert {each["spec"].get("type") for each in history} >= {"LoadBalancer", "NodePort"}
    assert not [each for each in history if would_get_a_second(each)]
    web.delete()
    assert is_gone(web, lb)
    assert not list(web.neutron.ips(floating_ip_address=address))
    assert web.neutron.get_port(site.a.port.id).security_group_ids == [site.tenant.open_group]


@pytest.mark.long
def test_without_adoption_a_service_is_left_alone_until_the_operator_asks(
    site, driver, theirs, tap
):
    driver.run(members="nodes")
    web, inner = theirs(), theirs(name="inner")
    _, address = cpo.serve(web, nodes(site))
    lb, vip = cpo.serve(inner, nodes(site), public=False, vip_subnet_id=site.pod_net.v4.id)
    tap.writes()
    driver.run(members="nodes", classless=True)
    web.event("NotAdopted", "ovn-lb-kube adopt")
    assert (web.addresses, tap.writes()) == ([address], [])

    assert driver.command("adopt", inner.key, "--apply")[0] == 0
    assert (inner.ready(), inner.belongings()) == (vip, (1, 0, 0))
    assert (inner.lb_id, inner.get()["spec"].get("loadBalancerClass")) == (lb.id, None)

    driver.run(members="nodes", classless=True, readdress=True)
    assert web.ready() != address
    assert "would take it again" in driver.command("hand-back", web.key, "--apply")[1]
    web.edit(type="ClusterIP")
    becomes(lambda: web.get()["metadata"].get("finalizers"), None)


@pytest.mark.long
def test_handing_back_keeps_a_private_service_private_and_needs_node_ports(site, driver, theirs):
    driver.run(floating_network_id="")
    web = theirs(loadBalancerClass=CLASS, allocateLoadBalancerNodePorts=False)
    vip = web.ready()
    assert "needs node ports" in driver.command("hand-back", web.key, "--apply")[1]
    web.edit(allocateLoadBalancerNodePorts=True)
    assert driver.command("hand-back", web.key, "--apply")[0] == 0
    internal = "service.beta.kubernetes.io/openstack-internal-load-balancer"
    assert web.get()["metadata"]["annotations"][internal] == "true"
    assert driver.command("adopt", web.key, "--apply")[0] == 0
    assert web.ready() == vip


@pytest.mark.long
def test_no_annotation_gains_anothers_load_balancer(site, driver, theirs):
    driver.run(members="nodes")
    victim, thief, twin = theirs(name="victim"), theirs(name="thief"), theirs(name="twin")
    lb, address = cpo.serve(victim, nodes(site))
    cpo.mark(thief, lb.id, address)
    status, said = driver.command("adopt", thief.key, "--apply")
    assert (status, f"is not that of {thief.key}" in said) == (1, True)

    # Another cluster of the same name has a Service of the same name.
    cpo.serve(twin, [site.client])
    assert "no member is a node port" in driver.command("adopt", twin.key, "--apply")[1]
    victim.octavia.create_pool(
        loadbalancer_id=lb.id, name="spare", protocol="TCP", lb_algorithm="SOURCE_IP"
    )
    assert "would delete pool spare" in driver.command("adopt", victim.key, "--apply")[1]
    assert "--cluster-name" in driver.command("adopt", victim.key, "--cluster-name=other")[1]
    assert [each.belongings() for each in (victim, thief, twin)] == [(0, 0, 0)] * 3
    assert driver.command("adopt", "no-namespace")[0] == 2


@pytest.mark.long
def test_a_shared_one_moves_whole_and_with_the_owners_consent(site, driver, theirs):
    driver.run(members="nodes")
    host, guest = theirs(), theirs(port(81), name="default/guest")
    lb, address = cpo.serve(host, nodes(site))
    cpo.serve(guest, nodes(site), on=lb)
    assert f"name {guest.key} too" in driver.command("adopt", host.key)[1]
    assert "allow-sharing-from=default" in driver.command("adopt", "--apply")[1]
    host.edit(ours(allow_sharing_from="default"))
    eventually_answers(site.outsider, address, {"a:81"}, 81)
    with site.outsider.traffic(address, 81, timeout=5) as seen:
        for command in "adopt", "hand-back", "adopt":
            assert driver.command(command, "--apply")[0] == 0
        assert host.ready() == guest.ready() == address
        host.delete()
        assert (
            driver.command("hand-back", "--apply")[0] == driver.command("adopt", "--apply")[0] == 0
        )
        assert guest.ready() == address
    assert (set(seen), answers(site.outsider, address)) == ({"a:81"}, {None})
    guest.delete()
    assert (is_gone(guest, lb), list(guest.neutron.ips(floating_ip_address=address))) == (True, [])


@pytest.mark.long
def test_a_users_load_balancer_and_floating_ip_stay(site, driver, theirs):
    driver.run()
    web, own = theirs(), site.tenant.load_balancer(name="mine", vip_subnet_id=site.net.v4.id)
    _, address = cpo.serve(web, nodes(site), on=own)
    assert "never delete it" in driver.command("adopt", "--apply")[1]
    becomes(
        lambda: [
            each.protocol_port
            for each in web.octavia.members(next(web.octavia.pools(tags=web.tag)))
        ],
        [80],
    )
    assert driver.command("hand-back", "--apply")[0] == driver.command("adopt", "--apply")[0] == 0
    assert web.ready() == address
    web.delete()
    left = site.tenant.settle(own)
    assert (left.name, left.listeners, left.pools) == ("mine", [], [])
    assert [each.port_id for each in web.neutron.ips(floating_ip_address=address)] == [
        own.vip_port_id
    ]


@pytest.mark.long
def test_an_adoption_that_stops_after_any_write_is_finished_by_the_next(site, driver, theirs, tap):
    driver.run(members="nodes", manage_security_groups=True, audit_interval=1)
    web = theirs(externalTrafficPolicy="Local")
    lb, address = cpo.serve(web, [site.a], group=True)
    eventually_answers(site.outsider, address, {"a:80"})
    with site.outsider.traffic(address, 80, timeout=5) as seen:
        for command in "adopt", "hand-back", "adopt":
            for _ in range(12):
                tap.before, tap.after = lambda call: None, fail_from_now_on(tap)
                if driver.command(command, web.key, "--apply")[0] == 0:
                    break
            tap.reset()
        assert (web.ready(), web.lb_id, web.belongings()) == (address, lb.id, (1, 1, 1))
    assert set(seen) == {"a:80"}
    (group,) = web.neutron.security_groups(tags=web.tag)
    assert "0.0.0.0/0" in [each["remote_ip_prefix"] for each in group.security_group_rules]


def fail_from_now_on(tap):
    def after(call):
        if call.is_write and getattr(tap, "last", None) != (call.path, call.body):
            tap.last, tap.before = (call.path, call.body), lambda call: call.is_write and 500

    return after


@pytest.mark.long
def test_a_deletion_that_hangs_is_finished(site, driver, theirs):
    driver.run(members="nodes", audit_interval=1)
    web = theirs()
    lb, _ = cpo.serve(web, nodes(site))
    web.kube.delete(SERVICE, web.key)
    assert driver.command("adopt", "--apply")[0] == 0
    becomes(lambda: (web.get(), is_gone(web, lb), web.belongings()), (None, True, (0, 0, 0)))
