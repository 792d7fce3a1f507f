"""One VIP in front of two clusters, with the real cloud and packets."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from ovn_lb_provider.k8s.multicluster import api
from ovn_lb_provider.k8s.multicluster.hub import owner_uid
from ovn_lb_provider.k8s.runtime.kube import ENDPOINT_SLICE, SERVICE
from ovn_lb_provider.k8s.services.objects import SERVICE_NAME
from sandbox.clusterset import LEADERSHIP
from sandbox.tenant import Tenant
from sandbox.waiting import wait_for
from tests.kube.multicluster.world import (
    A,
    B,
    C,
    becomes,
    export,
    export_headless,
    outages,
    reaches,
    restart,
    short_leases,
    versions,
)
from tests.kube.tap import Tap
from tests.scenario.api import POOL


@pytest.fixture(scope="module")
def site(cloud):
    """The VIPs and a client on one network. On another, a, b and c stand for pods."""
    with Tenant(cloud, cloud.new_project("multicluster"), POOL) as tenant, closing(Tap()) as tap:
        net = tenant.network("10.0.0.0/24", "fd00::/64")
        pod_net = tenant.network("10.0.1.0/24", "fd01::/64")
        tenant.router(net, pod_net)
        pods = {n: tenant.machine(pod_net, n, a) for n, a in zip("abc", (A, B, C), strict=True)}
        for pod in pods.values():
            for served in (80, "tcp"), (81, "tcp"), (80, "udp"):
                pod.serve(*served)
        client, octavia = tenant.machine(net, "client"), tenant.connection.load_balancer
        shared = {"cloud": cloud, "tenant": tenant, "net": net, "pod_net": pod_net, "tap": tap}
        yield SimpleNamespace(client=client, octavia=octavia, **shared, **pods)


@pytest.fixture(scope="module")
def hub_controller(clusterset, site):
    env = site.cloud.environment("multicluster") | site.tap.env
    clusterset.run_hub(env, {"subnet_id": f"{site.net.v4.id},{site.net.v6.id}"})
    yield clusterset.controller
    clusterset.controller.stop()
    assert list(site.octavia.load_balancers()) == []


class Front:
    """The load balancer of one exported Service."""

    def __init__(self, site, member, key):
        self._site, self._member, self._key = site, member, key

    def lbs(self):
        tag = f"ovn-lb-owner={owner_uid(api.hub_name(self._key))}"
        return list(self._site.octavia.load_balancers(tags=tag))

    def has(self, *pools):
        """Wait until Octavia has applied these weights by address, pool by pool."""

        def weights():
            octavia, lbs = self._site.octavia, self.lbs()
            listed = octavia.pools(loadbalancer_id=lbs[0].id) if lbs else ()
            found = [
                {each.address: each.weight for each in octavia.members(pool)}
                for pool in sorted(listed, key=lambda pool: pool.name)
            ]
            return [lb.provisioning_status for lb in self.lbs()] == ["ACTIVE"] and found

        becomes(weights, [p if isinstance(p, dict) else dict.fromkeys(p, 1) for p in pools])
        self._site.cloud.sync()

    @property
    def vip(self):
        return wait_for(lambda: self._member.ips(self._key), "the import's address")[0]

    def answers(self, port=80, protocol="tcp", address=None):
        return set(self._site.client.survey(address or self.vip, port, protocol, 60, timeout=3))


@pytest.fixture
def front(site, two, web):
    return Front(site, two, web)


def test_one_vip_serves_both_clusters_until_neither_exports(hub, site, one, two, web, front):
    export(one, web, A)
    front.has([A])
    vip = front.vip
    assert front.answers() == {"a:80"}

    with site.client.traffic(vip, 80, timeout=3) as seen:
        export(two, web, B)
        front.has([A, B])
        assert front.answers() == {"a:80", "b:80"}
        for member in one, two:
            assert vip in reaches(member, web, "Ready", "Exported")["message"]
            assert member.ips(web) == [vip]
    assert None not in seen

    one.kube.delete(api.SERVICE_EXPORT, web)
    front.has([B])
    assert (front.vip, front.answers()) == (vip, {"b:80"})
    two.kube.delete(api.SERVICE_EXPORT, web)
    becomes(lambda: one.kube.get(api.SERVICE_IMPORT, web), None)
    assert front.lbs() == []


@pytest.mark.long
def test_a_change_costs_a_hub_write_and_one_per_pool_and_a_restart_none(
    clusterset, hub_controller, site, one, two, web, front
):
    ports = [{"name": "web", "port": 80}, {"name": "dns", "port": 80, "protocol": "UDP"}]
    export(one, web, A, ports=ports)
    export(two, web, B, ports=ports)
    front.has([A, B], [A, B])
    for member in one, two:
        reaches(member, web, "Ready", "Exported")
        becomes(lambda m=member: "Serving" in str(m.kube.get(api.SERVICE_IMPORT, web)), True)

    def hub_writes():
        return one.controller.metric("multicluster_hub_writes_total")

    def timed():
        exported = one.controller.metric("multicluster_export_seconds_count")
        return exported, hub_controller.metric("multicluster_balance_seconds_count")

    site.tap.writes()
    before, written, (exported, balanced) = versions(clusterset), hub_writes(), timed()
    one.set_slice(web, [C], ports)
    front.has([B, C], [B, C])
    assert front.answers() == front.answers(protocol="udp") == {"b:80", "c:80"}
    wait_for(lambda: timed()[0] > exported and timed()[1] > balanced, "the change to be timed")
    after = versions(clusterset)
    assert site.tap.writes() == ["PUT members", "PUT members"]
    assert hub_writes() == written + 1
    changed = [kind for (kind, _), _ in after.items() ^ before.items()]
    assert sorted(changed) == ["EndpointSlice"] * 2 + ["EndpointSliceExport"] * 2

    restart([hub_controller, one.controller, two.controller])
    assert (site.tap.writes(), hub_writes(), versions(clusterset)) == ([], 0, after)


@pytest.mark.long
def test_weights_are_shares_of_clusters_and_zero_drains(site, one, two, web, front):
    export(one, web, A)
    export(two, web, B, C)
    one.weigh(web, 3)
    front.has({A: 6, B: 1, C: 1})
    seen = site.client.survey(front.vip, 80, count=1000, timeout=5)
    assert set(seen) == {"a:80", "b:80", "c:80"}
    assert seen["a:80"] == pytest.approx(750, abs=70)

    def connection_to_a():
        conversation = site.client.connect(front.vip, 80, timeout=3)
        return conversation if conversation.ask() == "a:80" else conversation.close()

    with wait_for(connection_to_a, "a connection to a") as established:
        one.weigh(web, 0)
        front.has({A: 0, B: 1, C: 1})
        assert front.answers() == {"b:80", "c:80"}
        assert established.ask() == "a:80"


@pytest.mark.long
def test_a_second_family_is_added_without_moving_the_vip(site, one, two, web, front):
    export(one, web, A)
    front.has([A])
    vip = front.vip
    export(two, web, B, ipFamilyPolicy="RequireDualStack")
    two.set_slice(web, [site.b.v6], suffix="-v6")
    front.has([A, B, site.b.v6])
    assert "IPv6" in reaches(one, web, "Conflict", "IPFamilyConflict")["message"]
    becomes(lambda: len(one.ips(web)), 2)
    v4, v6 = one.ips(web)
    assert v4 == vip
    assert front.answers(address=v4) == {"a:80", "b:80"}
    assert front.answers(address=v6) == {"b:80"}


@pytest.mark.long
def test_a_conflicting_export_does_not_disturb_the_traffic(site, one, two, web, front):
    export(one, web, A, ports=[{"name": "web", "port": 80}])
    front.has([A])
    rivals = [{"name": "web", "port": 8080}, {"name": "admin", "port": 81}]
    with site.client.traffic(front.vip, 80, timeout=3) as seen:
        export_headless(two, web, B)
        reaches(one, web, "Conflict", "TypeConflict")
        two.kube.delete(SERVICE, web)
        two.set_slice(web, [B], rivals)
        two.add_service(web, ports=rivals)
        reaches(one, web, "Conflict", "PortConflict")
        front.has([A], [B])
    assert set(seen) == {"a:80"}
    assert front.answers(81) == {"b:81"}

    for member in one, two:
        member.kube.delete(SERVICE, web)
        member.add_service(web, clusterIP="None")
    becomes(front.lbs, [])
    becomes(lambda: two.ips(web), [])


@pytest.mark.long
def test_traffic_follows_a_slice_that_is_made_again_or_relabelled(one, two, web, front):
    export(one, web, A)
    export(two, web, B)
    front.has([A, B])
    one.kube.delete(ENDPOINT_SLICE, web)
    one.set_slice(web, [C])
    front.has([B, C])
    assert front.answers() == {"b:80", "c:80"}
    one.kube.patch(ENDPOINT_SLICE, web, {"metadata": {"labels": {SERVICE_NAME: "other"}}})
    front.has([B])
    assert front.answers() == {"b:80"}


@pytest.mark.long
def test_a_restarted_hub_repairs_drift_and_removes_orphans(
    hub, hub_controller, site, one, two, web, front
):
    orphan = Front(site, two, f"{web}-orphan")
    export(one, web, A)
    export(one, f"{web}-orphan", C)
    orphan.has([C])
    front.has([A])
    vip = front.vip
    hub_controller.stop()
    site.octavia.delete_load_balancer(front.lbs()[0], cascade=True)
    one.kube.delete(api.SERVICE_EXPORT, f"{web}-orphan")
    hub.delete(api.SET_SERVICE, api.hub_name(f"{web}-orphan"))
    export(two, web, B)
    becomes(front.lbs, [])
    hub_controller.start()
    front.has([A, B])
    assert front.answers(address=vip) == {"a:80", "b:80"}
    becomes(orphan.lbs, [])


@pytest.mark.long
def test_the_hub_opens_security_groups_and_monitors(hub_controller, site, one, two, web, front):
    def configure(**options):
        subnets = f"{site.net.v4.id},{site.net.v6.id}"
        hub_controller.stop()
        section = {"role": "hub", "subnet_id": subnets, **options}
        hub_controller.configure(multicluster=section, kubernetes=LEADERSHIP)
        hub_controller.start()

    def statuses():
        members = site.octavia.members(next(site.octavia.pools()))
        return sorted(each.operating_status for each in members)

    closed = site.tenant.machine(site.pod_net, "closed", security_groups=[])
    closed.serve(80)
    export(one, web, closed.v4)
    export(two, web, B, sessionAffinity="ClientIP")
    reaches(two, web, "Conflict", "SessionAffinityConflict")
    front.has([closed.v4, B])
    assert front.answers() == {None, "b:80"}
    configure(manage_security_groups=True, health_monitors=True)
    becomes(front.answers, {"closed:80", "b:80"})
    becomes(statuses, ["ONLINE", "ONLINE"])
    closed.stop_serving(80)
    becomes(statuses, ["ERROR", "ONLINE"])
    assert front.answers() == {"b:80"}

    one.kube.delete(api.SERVICE_EXPORT, web)
    becomes(lambda: one.kube.get(api.SERVICE_IMPORT, web)["spec"]["sessionAffinity"], "ClientIP")
    becomes(lambda: (next(site.octavia.pools()).session_persistence or {}).get("type"), "SOURCE_IP")
    configure()
    neutron = site.tenant.connection.network
    becomes(lambda: [*neutron.security_groups(name=f"clusterset/{web}")], [])


@pytest.mark.long
def test_a_cloud_that_fails_is_named_and_the_vip_stays(site, one, web, front):
    export(one, web, A)
    front.has([A])
    vip = front.vip
    site.tap.before = lambda call: call.is_write and 503
    try:
        one.set_slice(web, [B])
        becomes(lambda: one.condition(web, "Ready").get("reason", "").startswith("Cloud"), True)
        assert (front.vip, front.answers()) == (vip, {"a:80"})
    finally:
        site.tap.reset()
    front.has([B])
    reaches(one, web, "Ready", "Exported")


@pytest.mark.long
def test_a_lapsed_cluster_leaves_and_returns(
    clusterset, hub_controller, site, one, two, web, front
):
    export(one, web, A)
    export(two, web, B)
    front.has([A, B])
    with short_leases(clusterset, 5):
        one.relay.cut()
        front.has([B])
        assert front.answers() == {"b:80"}
        assert hub_controller.metric("multicluster_members", state="lapsed") == 1

        site.tap.writes()
        restart([hub_controller])
        assert site.tap.writes() == []

        one.set_slice(web, [C])
        one.relay.mend()
        front.has([B, C])
        assert front.answers() == {"b:80", "c:80"}


@pytest.mark.long
def test_no_outage_of_the_hub_touches_a_pool(clusterset, hub, site, one, two, web, front):
    export(one, web, A)
    export(two, web, B)
    front.has([A, B])
    site.tap.writes()
    with site.client.traffic(front.vip, 80, timeout=5) as seen:
        outages(clusterset)
    assert site.tap.writes() == []
    assert set(seen) == {"a:80", "b:80"}
