"""What a Service can have in a cloud with nodes, and what it is told in one without."""

import json
from uuid import uuid4

import pytest

from ovn_lb_provider.k8s.runtime.kube import NODE
from sandbox.kube_proxy import KubeProxy
from sandbox.kube_workloads import add_node
from sandbox.pki import bundle, make_pki, sign
from sandbox.web import EchoServer
from tests.kube.services.world import becomes, ours, port
from tests.scenario.api import answers, eventually_answers
from tests.scenario.proxies import eventually_all, get, trusting

CPO = "loadbalancer.openstack.org/"


@pytest.mark.long
def test_with_no_nodes_an_event_says_so_and_the_service_stays(site, driver, service):
    driver.run()
    web = service(pods=[site.a])
    new = service(name="new", pods=[site.b], annotations={f"{CPO}x-forwarded-for": "true"})
    address = web.ready()
    eventually_answers(site.outsider, address, {"a:80"})
    with site.outsider.traffic(address, 80) as seen:
        web.edit({f"{CPO}proxy-protocol": "true"})
        for each in web, new:
            assert "nodes" in each.event("Unsupported", "plain TCP")["message"]
    assert set(seen) == {"a:80"}
    eventually_answers(site.outsider, new.ready(), {"b:80"})
    web.add_pod(site.c)
    web.has_members({site.a: 1, site.c: 1})


@pytest.fixture(scope="module")
def nodes(cloud):
    cloud.add_nodes()
    yield
    cloud.remove_nodes()


@pytest.fixture
def guarded(site):
    """A machine that only a managed security group opens."""
    with site.tenant.machine(site.pod_net, "guarded", security_groups=[]) as machine:
        yield machine


@pytest.mark.usefixtures("nodes")
def test_the_proxy_protocol_then_tls_with_x_forwarded_for(site, driver, service, guarded):
    driver.run(manage_security_groups=True)
    ranges = {"loadBalancerSourceRanges": [f"{site.outsider.v4}/32"]}
    asked = {f"{CPO}proxy-protocol": "true", f"{CPO}connection-limit": "50"}
    with EchoServer(guarded, 8001, proxied=True), EchoServer(guarded, 8000):
        web = service(port(80, 8001), pods=[guarded], annotations=asked, **ranges)
        address = web.ready()
        assert web.get()["status"]["loadBalancer"]["ingress"][0]["ipMode"] == "Proxy"
        eventually_all(
            lambda: get(site.outsider, address).asked["proxy"].split()[2], site.outsider.v4
        )
        assert [each.connection_limit for each in web.octavia.listeners(tags=web.tag)] == [50]

        broken = site.tenant.secret(b"nonsense")
        web.edit({f"{CPO}default-tls-container-ref": broken})
        web.reaches("CloudRefused")
        assert get(site.outsider, address).member == "guarded"

        pki = make_pki(site.cloud.workspace, uuid4().hex)
        secure = {f"{CPO}default-tls-container-ref": site.tenant.secret(bundle(*sign(pki, "web")))}
        secure |= {f"{CPO}proxy-protocol": None, f"{CPO}x-forwarded-for": "true"}
        web.edit(secure, ports=[port(80, 8000)])
        assert web.ready() == address
        eventually_all(
            lambda: get(site.outsider, address, tls=trusting(pki)).asked["x-forwarded-for"],
            site.outsider.v4,
        )
        web.delete()


@pytest.mark.usefixtures("nodes", "kube_proxy")
def test_under_the_local_policy_the_monitor_follows_a_pod_with_no_controller(
    cluster, site, driver, service, guarded
):
    driver.run(members="nodes", manage_security_groups=True)
    guarded.serve(80)
    add_node(cluster.admin, "node-guarded", guarded.addresses)
    quick = ours(internal="true", health_monitor_delay="1", health_monitor_timeout="1")
    ranges = {"loadBalancerSourceRanges": [f"{site.client.v4}/32"]}
    try:
        with KubeProxy(cluster, "node-guarded", guarded):
            web = service(pods=[site.a], annotations=quick, **ranges)
            vip = web.ready()
            web.edit(externalTrafficPolicy="Local")
            becomes(lambda: statuses(web), ["ERROR", "ERROR", "ERROR", "ONLINE"])
            assert answers(site.client, vip) == {"a:80"}

            driver.process.stop()
            web.add_pod(guarded)
            web.end_pod(site.a)
            eventually_answers(site.client, vip, {"guarded:80"})
            assert guarded.clients.keys() == {site.client.v4}

            driver.process.start()
            web.edit(externalTrafficPolicy="Cluster")
            becomes(lambda: statuses(web), ["NO_MONITOR"] * 4)
            web.delete()
    finally:
        cluster.admin.delete(NODE, "node-guarded")


def statuses(web):
    return sorted(each.operating_status for each in web.octavia.members(web.pool()))


@pytest.mark.long
@pytest.mark.usefixtures("nodes", "kube_proxy")
def test_under_the_local_policy_the_only_pod_moves_with_no_failed_request(site, driver, service):
    driver.run(members="nodes")
    web = service(pods=[site.a], externalTrafficPolicy="Local")
    address = web.ready()
    becomes(lambda: statuses(web), ["ERROR", "ERROR", "ONLINE"])
    eventually_answers(site.outsider, address, {"a:80"})
    with site.outsider.traffic(address, 80) as seen:
        web.add_pod(site.b)
        web.end_pod(site.a, grace=30)
        eventually_answers(site.outsider, address, {"b:80"})
    assert set(seen) == {"a:80", "b:80"}


@pytest.fixture
def zone(cloud, nodes):
    """Neutron then takes the routers' gateways off the chassis, so no client is outside."""

    def offer(text):
        cloud.chassis[0].ovs.ctl(
            "set", "Open_vSwitch", ".", f'external_ids:ovn-cms-options="{text}"'
        )

    offer("enable-chassis-as-gw,availability-zones=z")
    becomes(lambda: '\\"z\\"' in cloud.nb.ctl("list", "NB_Global"), True)
    yield
    offer("enable-chassis-as-gw")


@pytest.mark.long
@pytest.mark.usefixtures("zone")
def test_a_flavor_a_zone_and_networks_count_only_for_a_new_load_balancer(site, driver, service):
    octavia = site.cloud.admin.load_balancer
    data = {"flavor_data": json.dumps({"proxy": True}), "provider_name": "ovn", "name": "proxy"}
    flavor = octavia.create_flavor(
        name="proxy", flavor_profile_id=octavia.create_flavor_profile(**data).id
    )
    data = {
        "availability_zone_data": '{"chassis_zone": "z"}',
        "provider_name": "ovn",
        "name": "any",
    }
    profile = octavia.create_availability_zone_profile(**data)
    octavia.create_availability_zone(name="any", availability_zone_profile_id=profile.id)
    driver.run(classes=f"pods network-id={site.pod_net.id} floating-subnet=pub*")
    asked = {"flavor-id": flavor.id, "availability-zone": "any", "class": "pods"}
    asked = {CPO + key: text for key, text in (asked | {"timeout-client-data": "900"}).items()}
    old, new = service(name="old", pods=[site.a]), service(pods=[site.a], annotations=asked)
    odd = service(name="odd", annotations={f"{CPO}flavor-id": str(uuid4())})
    address = new.ready()
    (lb,) = new.lbs()
    eventually_answers(site.client, lb.vip_address, {"a:80"})
    assert [each.floating_ip_address for each in new.neutron.ips(tags=new.tag)] == [address]
    assert (lb.flavor_id, lb.availability_zone, lb.vip_subnet_id) == (
        flavor.id,
        "any",
        site.pod_net.v4.id,
    )
    assert [each.timeout_client_data for each in new.octavia.listeners(tags=new.tag)] == [900]

    before = old.ready(), old.lb_id
    old.edit(asked)
    old.event("Unsupported", "was made with no flavor")
    assert (old.ready(), old.lb_id) == before
    odd.event("Unsupported", "without the flavor")
    odd.ready()
