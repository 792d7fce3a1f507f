"""What a Service's clients see."""

from ipaddress import ip_address

import pytest

from ovn_lb_provider.k8s.runtime.kube import NODE
from tests.kube.services.world import becomes, ours, port
from tests.scenario.api import answers, eventually_answers


def test_a_service_answers_follows_its_ports_and_leaves_nothing(site, driver, service):
    driver.run()
    web = service(port(80), port(80, protocol="UDP"), pods=[site.a, site.b])
    address = web.ready()
    web.has_members({site.a: 1, site.b: 1})
    eventually_answers(site.outsider, address, {"a:80", "b:80"})
    assert answers(site.outsider, address, 80, "udp") == {"a:80", "b:80"}
    assert site.outsider.v4 in site.a.clients
    (lb,) = web.lbs()
    assert web.lb_id == lb.id
    names = {each.name for each in web.octavia.members(web.pool())}
    assert names == {f"{web.key}-a:80", f"{web.key}-b:80"}
    web.event("Created", lb.id, kind="Normal")

    web.edit(ports=[port(80), port(8080, 81)])
    web.has_members({site.a: 1, site.b: 1}, pool="TCP:8080")
    eventually_answers(site.outsider, address, {"a:81", "b:81"}, 8080)
    assert web.pool("UDP:80") is None

    web.delete()
    assert web.belongings() == (0, 0, 0)
    assert not list(web.neutron.ports(id=lb.vip_port_id))
    assert lb.id not in site.cloud.nb.ctl("list", "Load_Balancer")


@pytest.mark.long
@pytest.mark.usefixtures("kube_proxy")
def test_node_ports_follow_the_policy_and_the_exclusion_label(cluster, site, driver, service):
    driver.run()
    web = service(pods=[site.c], annotations=ours(members="nodes", internal="true"))
    vip = web.ready()
    site.c.clients.clear()
    eventually_answers(site.client, vip, {"c:80"})
    answers(site.client, vip, count=60)
    assert {site.a.v4, site.b.v4} <= site.c.clients.keys()

    def exclude(value):
        labels = {"node.kubernetes.io/exclude-from-external-load-balancers": value}
        cluster.admin.patch(NODE, "node-c", {"metadata": {"labels": labels}})

    exclude("")
    web.has_members({site.a: 1, site.b: 1})
    exclude(None)
    web.edit(externalTrafficPolicy="Local")
    web.has_members({site.c: 1})
    assert "add nodes" in web.event("Unsupported", "healthCheckNodePort")["message"]
    site.c.clients.clear()
    assert (web.ready(), answers(site.client, vip)) == (vip, {"c:80"})
    assert site.c.clients.keys() == {site.client.v4}


def test_a_rolling_update_fails_no_request_and_drains(site, driver, service):
    driver.run()
    web = service(pods=[site.a])
    address = web.ready()
    eventually_answers(site.outsider, address, {"a:80"})
    with site.outsider.traffic(address, 80, timeout=5) as seen:
        for old, new in (site.a, site.b), (site.b, site.c):
            with site.outsider.connect(address, 80, timeout=5) as lasting:
                assert lasting.ask() == f"{old.name}:80"
                web.add_pod(new)
                web.end_pod(old, grace=300)
                web.has_members({old: 0, new: 1})
                assert answers(site.outsider, address) == {f"{new.name}:80"}
                assert lasting.ask() == f"{old.name}:80"
            web.end_pod(old)
        web.has_members({site.c: 1})
    assert set(seen) == {"a:80", "b:80", "c:80"}

    web.end_pod(site.c)
    web.has_members({})


@pytest.mark.long
def test_replacing_every_endpoint_leaves_no_gap(site, driver, service, tap):
    driver.run()
    web = service(selector=None, annotations=ours(internal="true"))
    web.set_endpoints([site.a.v4])
    vip = web.ready()
    web.has_members({site.a: 1})
    tap.writes()
    with site.client.traffic(vip, 80, timeout=5) as seen:
        web.set_endpoints([site.b.v4])
        web.has_members({site.b: 1})
        becomes(lambda: "b:80" in seen, True)
    assert set(seen) == {"a:80", "b:80"}
    assert tap.writes() == ["PUT members"]


@pytest.mark.long
def test_dual_stack_is_served_on_both_families(site, driver, service):
    driver.run()
    web = service(pods=[site.a], ipFamilyPolicy="RequireDualStack", ipFamilies=["IPv6", "IPv4"])
    web.ready()
    web.has_members({site.a.v4: 1, site.a.v6: 1})
    v6, v4 = web.addresses
    assert (v6[:6], v4[:7]) == ("fd00::", "172.24.")
    eventually_answers(site.outsider, v4, {"a:80"})
    assert answers(site.client, v6) == {"a:80"}


@pytest.mark.long
def test_affinity_monitors_and_sctp_reach_the_provider(site, driver, service):
    driver.run()
    ports = port(80), port(80, protocol="SCTP")
    asked = ours(internal="true", health_monitor="true", timeout_client_data="9")
    web = service(*ports, pods=[site.a, site.b], annotations=asked)
    vip = web.ready()
    web.event("Unsupported", "SCTP:80 has no monitor")
    web.event("Unsupported", "timeouts and connection limits do not apply")
    web.has_members({site.a: 1, site.b: 1}, pool="SCTP:80")
    eventually_answers(site.client, vip, {"a:80", "b:80"})

    web.edit(sessionAffinity="ClientIP")
    becomes(lambda: (web.pool().session_persistence or {}).get("type"), "SOURCE_IP")
    becomes(lambda: len(answers(site.client, vip) - {None}), 1)
    web.edit(ours(health_monitor=None), sessionAffinity="None", sessionAffinityConfig=None)
    becomes(lambda: (web.pool().session_persistence, web.pool().health_monitor_id), (None, None))
    eventually_answers(site.client, vip, {"a:80", "b:80"})


@pytest.mark.long
def test_cluster_ips_are_vips_by_opt_in(cluster, site, driver, service):
    net = site.tenant.network()
    neutron = site.tenant.connection.network
    # The API server allocates from the low addresses too, so the router takes the last.
    subnet = neutron.create_subnet(
        network_id=net.id,
        ip_version=4,
        cidr=cluster.service_cidrs[0],
        gateway_ip="10.96.255.254",
        is_dhcp_enabled=False,
    )
    neutron.add_interface_to_router(site.router, subnet=subnet.id)
    driver.run(cluster_ip_subnet_id=subnet.id)
    plain = {"type": "ClusterIP", "loadBalancerClass": None}
    web = service(pods=[site.a], **plain)
    service(name="headless", clusterIP="None", **plain).event("Skipped", "headless", "Normal")
    assert web.ready() is None
    cluster_ip, lb_id = web.get()["spec"]["clusterIP"], web.lb_id
    eventually_answers(site.client, cluster_ip, {"a:80"})

    web.edit(type="LoadBalancer", loadBalancerClass="ovn-lb.openstack.org/ovn")
    becomes(lambda: len(web.addresses), 1)
    eventually_answers(site.outsider, web.addresses[0], {"a:80"})
    assert web.lb_id == lb_id

    driver.process.stop()
    web.edit(type="ExternalName", externalName="example.org", clusterIP=None, clusterIPs=None)
    web.edit(type="ClusterIP", externalName=None, clusterIP="10.96.0.77")
    driver.process.start()
    becomes(lambda: [lb.vip_address for lb in web.lbs()], ["10.96.0.77"])
    eventually_answers(site.client, "10.96.0.77", {"a:80"})

    driver.run()
    becomes(lambda: list(web.octavia.load_balancers()), [])


@pytest.mark.long
def test_a_pool_that_no_single_request_holds_is_served_and_followed(site, driver, service, tap):
    def has(first, count):
        addresses = [str(ip_address("10.8.0.1") + n) for n in range(first, first + count)]
        web.set_endpoints(addresses, pod="long" * 60)
        return dict.fromkeys(addresses, 1)

    driver.run(max_members=300)
    web = service(selector=None, annotations=ours(internal="true"))
    web.has_members(has(0, 295))
    web.has_members(has(25, 275))
    assert all("long" in each.name for each in web.octavia.members(web.pool()))
    has(25, 303)
    web.event("Unsupported", "A pool holds 300 members")
    becomes(lambda: len(web.pool().members), 300)
    assert max(len(call.body) for call in tap.calls) > 100_000
