"""Today's controller takes up what a release's controller stored: it rewrites none of it, changes
it on request, and removes all of it in the end.
"""

import subprocess
from contextlib import closing
from types import SimpleNamespace

import pytest
import yaml

from ovn_lb_provider.k8s import NAME
from ovn_lb_provider.k8s.multicluster import api
from ovn_lb_provider.k8s.ports.podport import POD_PORT
from ovn_lb_provider.k8s.runtime.kube import POD, key_of
from ovn_lb_provider.k8s.runtime.manifests import NAMESPACE
from sandbox.clusterset import LEADERSHIP, ClusterSet
from sandbox.kube import Kubernetes, printed_manifests
from sandbox.kube_controller import KubeController
from sandbox.kube_workloads import add_node
from sandbox.settings import VENV
from sandbox.tenant import Tenant
from sandbox.waiting import wait_for
from tests import surface
from tests.kube.multicluster import world as multicluster
from tests.kube.ports.site import Site, await_sizes
from tests.kube.services.world import Svc, becomes, ours, port
from tests.kube.tap import Tap
from tests.scenario.api import POOL, eventually_answers

pytestmark = pytest.mark.long


@pytest.fixture(scope="module", params=surface.RELEASES)
def release(request, tmp_path_factory):
    """The variables that make `ovn-lb-kube` run a release's code, and what it prints."""
    if not surface.in_history(request.param):
        pytest.skip(f"this tree's history lacks {request.param}")
    checkout = surface.unpack(request.param, tmp_path_factory.mktemp("release"))
    env = {"PYTHONPATH": str(checkout)}
    command = [VENV / "bin" / NAME, "manifests"]
    printed = [*yaml.safe_load_all(subprocess.check_output(command, env=env))]
    assert any(checkout.rglob("k8s/__pycache__")), "the release's code was not the one to run"
    crds = [each for each in printed if each["kind"] == "CustomResourceDefinition"]
    return SimpleNamespace(env=env, crds=crds, manifests=printed)


@pytest.fixture(scope="module")
def site(cloud):
    with Tenant(cloud, cloud.new_project("upgrade"), POOL) as tenant:
        net = tenant.network("10.0.0.0/24")
        tenant.router(net, gateway=True)
        a, b, client = (tenant.machine(net, name) for name in ("a", "b", "client"))
        for machine in a, b:
            machine.serve(80)
        env = cloud.environment("upgrade")
        yield SimpleNamespace(cloud=cloud, tenant=tenant, net=net, env=env, a=a, b=b, client=client)


@pytest.fixture
def tap():
    with closing(Tap()) as made:
        yield made


@pytest.fixture
def cluster(release):
    with Kubernetes() as kubernetes:
        kubernetes["main"].install()
        kubernetes["main"].apply(release.crds)
        yield kubernetes["main"]


def await_passes(controller, queue, count):
    def done():
        return controller.metric("reconciles_total", controller=queue, result="done") >= count

    wait_for(done, f"{count} passes of {queue}", 60)


def test_services(release, cluster, site, tap):
    options = {
        "subnet_id": site.net.v4.id,
        "floating_network_id": site.cloud.public.id,
        "members": "pods",
        "manage_security_groups": True,
        "audit_interval": 2,
    }
    add_node(cluster.admin, "node-a", site.a.addresses)
    own_port = site.tenant.port(site.net)
    with KubeController(cluster, site.env | release.env, services=options):
        tuned = ours(health_monitor="true", timeout_client_data="9000")
        web = Svc(
            cluster, site, "default/web", port(80), port(53, protocol="UDP"), annotations=tuned
        )
        borrower = ours(port_id=own_port.id, keep_floating_ip="true")
        kept = Svc(cluster, site, "default/kept", annotations=borrower)
        web.add_pod(site.a)
        for pool in "TCP:80", "UDP:53":
            web.has_members({site.a: 1}, pool)
        address, kept_address = web.ready(), kept.ready()
        becomes(web.belongings, (1, 1, 1))
        becomes(lambda: len(web.neutron.get_port(site.a.port.id).security_group_ids), 2)
    stored = web.get(), kept.get()

    cluster.install()
    with KubeController(cluster, site.env | tap.env, services=options) as today:
        await_passes(today, "services", 2)
        await_passes(today, "services-audit", 2)
        assert (tap.writes(), (web.get(), kept.get())) == ([], stored)

        web.add_pod(site.b)
        eventually_answers(site.cloud.outsider(), address, {"a:80", "b:80"})
        assert "PUT members" in tap.writes()
        for each in web, kept:
            each.delete()
            assert each.belongings() == (0, 0, 0)
    assert [each.floating_ip_address for each in web.neutron.ips()] == [kept_address]
    assert web.neutron.find_port(own_port.id)


def test_a_release_and_todays_parts_never_lead_at_once(release, cluster, site):
    def leaders():
        found = [each.metric("leader") for each in (*parts, old)]
        assert not (found[-1] and any(found[:-1]))
        return found

    sections = {"services": {"subnet_id": site.net.v4.id}, "kubernetes": {"lease_duration": 3}}
    parts = [KubeController(cluster, site.env, name, **sections) for name in ("services", "ports")]
    with KubeController(cluster, site.env | release.env, **sections) as old, parts[0], parts[1]:
        assert leaders() == [0, 0, 1]
        old.kill()
        becomes(leaders, [1, 1, 0])
        old.start()
        parts[0].stop()
        assert leaders() == [0, 1, 0]
        parts[1].stop()
        becomes(leaders, [0, 0, 1])


def test_a_releases_pods_all_end_though_no_successor_is_ready(release):
    """A successor may need a port from the pools, which wait for the release's Lease."""

    def pods():
        return {key_of(each) for each in cluster.admin.list(POD, NAMESPACE)}

    with Kubernetes() as kubernetes:
        cluster = kubernetes["main"]
        cluster.apply(release.manifests)
        becomes(lambda: len(pods()), 2)
        old, ready = pods(), {"conditions": [{"type": "Ready", "status": "True"}]}
        for each in old:
            cluster.admin.patch(POD, each, {"status": ready}, "status")
        cluster.kubectl("-n", NAMESPACE, "rollout", "status", f"deployment/{NAME}", "--timeout=1m")
        cluster.apply(printed_manifests())
        becomes(lambda: pods() & old, set())


def test_port_pools(release, cluster, cloud):
    def state():
        revisions = {each.id: each.revision_number for each in site.ports().values()}
        return site.answer("show"), site.kube.list(POD_PORT), revisions

    options = {"driver": "multi", "name_ports": True, "cleanup_interval": 2}
    with Tenant(cloud, cloud.user) as tenant, Site(cluster, tenant) as site:
        nodes = site.node(), site.vm()[0]
        with site.controller(env=release.env, **options) as old:
            pods = [site.pod(node) for node in nodes]
            for node in nodes:
                await_sizes(old, node, held=1, idle=1)
            becomes(lambda: {*pods} <= {each.name for each in site.ports().values()}, True)
            stored = state()

        cluster.install()
        with site.controller(**options) as today:
            await_passes(today, "pods", len(pods))
            await_passes(today, "pool-cleanup", 2)
            assert state() == stored

            idle = {each["portID"] for each in stored[0]["ports"] if each["state"] == "idle"}
            assert {site.port_id(site.pod(node)) for node in nodes} == idle
            for pod in site.kube.list(POD_PORT):
                site.remove(f"default/{pod['metadata']['name']}")
            for node in nodes:
                await_sizes(today, node, held=0)
            site.answer("free")
            becomes(site.ports, {})


def without_imports(versions):
    """Each gains the field internalTrafficPolicy."""
    return {key: version for key, version in versions.items() if key[0] != "ServiceImport"}


def test_several_clusters(release, site, tap):
    web, headless = "default/web", "default/headless"
    options = {"subnet_id": site.net.v4.id}
    octavia = site.tenant.connection.load_balancer

    with ClusterSet("one") as clusters:
        (one,) = clusters.members
        for cluster in clusters.hub, one.cluster:
            cluster.apply(release.crds)
        one.controller.stop()
        member = {"role": "member", "cluster_id": "one", "hub_kubeconfig": one.hub_kubeconfig}
        with KubeController(one.cluster, release.env, multicluster=member, kubernetes=LEADERSHIP):
            clusters.run_hub(site.env | release.env, options)
            multicluster.export(one, web, site.a.v4)
            multicluster.export_headless(one, headless, site.b.v4)
            for key in web, headless:
                multicluster.reaches(one, key, "Ready", "Exported")
            multicluster.sees(one, headless, one=[site.b.v4])
            (vip,) = wait_for(lambda: one.ips(web), "the import's address")
            eventually_answers(site.client, vip, {"a:80"})
            becomes(lambda: [lb.provisioning_status for lb in octavia.load_balancers()], ["ACTIVE"])
        clusters.controller.stop()
        stored = without_imports(multicluster.versions(clusters))

        for cluster in clusters.hub, one.cluster:
            cluster.install("--part=multicluster")
        clusters.run_hub(site.env | tap.env, options)
        one.controller.start()
        await_passes(clusters.controller, "multicluster-hub", 2)
        for queue in "exports", "slices", "imports":
            await_passes(one.controller, f"multicluster-{queue}", 2)
        assert (tap.writes(), without_imports(multicluster.versions(clusters))) == ([], stored)
        assert one.ips(web) == [vip]

        one.set_slice(web, [site.b.v4])
        eventually_answers(site.client, vip, {"b:80"})
        assert "PUT members" in tap.writes()
        for key in web, headless:
            one.kube.delete(api.SERVICE_EXPORT, key)
        becomes(lambda: list(octavia.load_balancers()), [])
        becomes(lambda: one.kube.list(api.SERVICE_IMPORT), [])
