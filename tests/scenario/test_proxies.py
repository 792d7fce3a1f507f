"""HTTP, TLS and L7 policies, served by HAProxy on the nodes behind the VIP in OVN."""

import json
import os
import signal
import socket
import ssl
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from ipaddress import ip_network
from uuid import uuid4

import pytest
from openstack import exceptions

from sandbox.pki import bundle, make_pki, revoke, sign
from sandbox.waiting import wait_for
from sandbox.web import Browser, EchoServer, load
from tests.scenario.api import POOL, Lb, answers, listener, member, pool
from tests.scenario.nodes import interfaces
from tests.scenario.proxies import (
    WEB_PORT,
    eventually_all,
    get,
    instances,
    listed,
    members,
    serving_nodes,
    trusting,
    web_pool,
)


@pytest.fixture
def echo(nodes, site):
    """`a`, `b` and `c` serve HTTP. `echo(machine, port, ...)` starts another server."""
    with ExitStack() as stack:

        def serve(*arguments, **options):
            return stack.enter_context(EchoServer(*arguments, **options))

        serve.servers = {each.name: serve(each, WEB_PORT) for each in (site.a, site.b, site.c)}
        yield serve
        for node in nodes:
            print(node.log.read_text()[-1500:])


@pytest.fixture
def pki(cloud):
    return make_pki(cloud.workspace, uuid4().hex)


def policy(lb, port, rule, **fields):
    policy_id = lb.add("l7policies", listener_id=lb.listeners[port], **fields)
    lb.add(f"l7policies/{policy_id}/rules", **rule)
    return policy_id


def path(value):
    return {"type": "PATH", "compare_type": "STARTS_WITH", "value": value}


def test_http_with_policies_health_and_statistics(site, cloud, echo, ways, ovn_lb):
    headers = {"X-Forwarded-For": "true", "X-Forwarded-Port": "true"}
    lb = site.lb(
        listener(80, web_pool(site.a, site.c, checked=True), insert_headers=headers),
        listener(81, pool(member(site.b, 81))),
        additional_vips=[{"subnet_id": site.net.v6.id}],
    )
    assert members(site.near, lb.vip) == {"a", "c"}
    assert answers(site.near, lb.vip, 81) == {"b:81"}
    serving_nodes(cloud, lb)
    v6 = lb.additional_vips[0]["ip_address"]
    for client, address in [*ways(lb), (site.far, lb.vip), (site.a, lb.vip), (site.near, v6)]:
        asked = [get(client, address).asked for _ in range(6)]
        own = client.v6 if address == v6 else client.v4
        assert {(e["x-forwarded-for"], e["x-forwarded-port"]) for e in asked} == {(own, "80")}

    api = lb.add("pools", protocol="HTTP", lb_algorithm="LEAST_CONNECTIONS")
    lb.add_member(api, member(site.b, WEB_PORT))
    policy(lb, 80, path("/api"), action="REDIRECT_TO_POOL", redirect_pool_id=api)
    closed = policy(lb, 80, path("/api/admin"), action="REJECT")
    assert members(site.near, lb.vip, "/api/admin") == {"b"}
    lb.set(closed, position=1)
    assert [members(site.near, lb.vip, p) for p in ("/api/admin", "/api", "/")] == [
        {403},
        {"b"},
        {"a", "c"},
    ]
    lb.set(closed, action="REDIRECT_TO_URL", redirect_url="https://shop.example/a%20b")
    assert get(site.near, lb.vip, "/api/admin").headers["Location"] == "https://shop.example/a%20b"
    with pytest.raises(exceptions.HttpException):
        lb.add("l7policies", listener_id=lb.listeners[81], action="REJECT")
    lb.remove(closed)

    a = lb.member_id(site.a, port=WEB_PORT)
    lb.expect({a: "ONLINE", lb.listeners[80]: "ONLINE", lb.id: "ONLINE"})
    echo.servers["a"].status = 500
    lb.expect({a: "ERROR", lb.id: "DEGRADED"})
    assert members(site.near, lb.vip) == {"c"}
    assert "HTTP status 500" in str(ovn_lb("doctor", lb.id)[1])
    command = [cloud.octavia_venv / "bin/ovn-lb", "doctor", lb.id, "-f", "json"]
    said = subprocess.run(command, env=cloud.environment("site"), capture_output=True).stdout
    assert (b"fails its health check" in said, b"instance" in said) == (True, False)
    shown = ovn_lb("show", lb.id)[1]
    assert [each["serving"] for each in shown["proxy_instances"]] == [True, True]
    assert ovn_lb("diff", lb.id) == (0, [])

    def connections():
        return lb.call("GET", f"listeners/{lb.listeners[80]}/stats")["stats"]["total_connections"]

    wait_for(lambda: connections() >= 151, "the statistics of all those requests")
    lb.delete()
    assert instances(cloud, lb) == []
    wait_for(lambda: not any(each.proxies() for each in cloud.nodes), "HAProxy to end")
    wait_for(lambda: all(interfaces(each) == [[], []] for each in cloud.chassis), "the unplugging")


def test_tls_and_no_request_is_lost_over_changes_restarts_and_a_failover(site, cloud, echo, pki):
    refs = {name: site.tenant.secret(bundle(*sign(pki, name))) for name in ("old", "new", "other")}
    secure = {"default_tls_container_ref": refs["old"], "sni_container_refs": [refs["other"]]}
    lb = site.lb(listener(443, web_pool(site.a), protocol="TERMINATED_HTTPS", **secure))
    tls, nodes = {"tls": trusting(pki), "port": 443}, serving_nodes(cloud, lb, 443)

    def shown(name=None):
        with Browser(site.near, lb.vip, name=name, **tls) as browser:
            assert browser.get().member
            return browser.certificate_name

    assert (shown(), shown("other")) == ("old", "other")
    with load(site.near, lb.vip, **tls) as seen:
        lb.set(lb.listeners[443], default_tls_container_ref=refs["new"])
        assert {(shown(), shown("other")) for _ in range(5)} == {("new", "other")}
        lb.add_member(lb.pools[443], member(site.b, WEB_PORT))
        masters = [each.proxies() for each in nodes]
        for node in nodes:
            node.kill()
            node.launch()
        lb.remove(lb.member_id(site.a, 443, WEB_PORT))
        assert [each.proxies() for each in nodes] == masters
        assert members(site.near, lb.vip, **tls) == {"b"}
        before = {each.id for each in instances(cloud, lb)}
        cloud.admin.load_balancer.failover_load_balancer(lb.id)
        lb.settle()
        wait_for(lambda: before.isdisjoint(e.id for e in instances(cloud, lb)), "new ones", 60)
    assert set(seen) == {200}
    lb.set(lb.listeners[443], sni_container_refs=[])
    eventually_all(lambda: {shown("other") for _ in range(5)}, {"new"})
    assert "PRIVATE KEY" not in cloud.nb.ctl("list", "Load_Balancer")
    assert not [
        e for e in cloud.log("driver-agent").parent.iterdir() if b"PRIVATE KEY" in e.read_bytes()
    ]


def test_persistence_the_proxy_protocol_and_source_ranges(site, cloud, echo):
    echo(site.a, 8001, proxied=True)
    by_app = {"type": "APP_COOKIE", "cookie_name": "session"}
    lb = site.lb(
        listener(80, web_pool(site.a, site.b, session_persistence={"type": "HTTP_COOKIE"})),
        listener(81, web_pool(site.a, site.b, session_persistence=by_app)),
        listener(82, web_pool(site.a, site.b, session_persistence={"type": "SOURCE_IP"})),
        listener(83, web_pool(site.a, port=8001, protocol="PROXY", checked=True), protocol="TCP"),
        listener(84, web_pool(site.a), allowed_cidrs=[f"{site.far.v4}/32"]),
    )
    serving_nodes(cloud, lb)
    for port in 80, 81:
        first = get(site.near, lb.vip, "/login", port=port)
        cookie = {"Cookie": "; ".join(e.split(";")[0] for e in first.headers.get_all("Set-Cookie"))}
        wait_for(
            lambda c=cookie, p=port, m=first.member: (
                members(site.near, lb.vip, "/", c, port=p) == {m}
            ),
            "both instances to know the cookie",
        )
        assert members(site.near, lb.vip, port=port) == {"a", "b"}
    assert len(members(site.near, lb.vip, port=82)) == 1
    words = get(site.near, lb.vip, port=83).asked["proxy"].split()
    assert (words[:4], words[5]) == (["PROXY", "TCP4", site.near.v4, lb.vip], "83")
    lb.expect({lb.member_id(site.a, 83, 8001): "ONLINE"})
    assert members(site.far, lb.vip, port=84, count=5) == {"a"}
    for address in lb.vip, *listed(cloud, lb, 84):
        with pytest.raises((ConnectionError, TimeoutError)):
            get(site.near, address, port=84, timeout=0.5)


@pytest.mark.long
def test_client_certificates_re_encryption_and_a_deleted_secret(site, cloud, echo, pki):
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server.load_cert_chain(pki.server_cert, pki.server_key)
    echo(site.a, 8443, tls=server)
    own, ca = map(site.tenant.secret, (bundle(*sign(pki, "shop")), pki.ca_cert.read_bytes()))
    inner = web_pool(site.a, port=8443, checked=True, tls_enabled=True, ca_tls_container_ref=ca)
    # Octavia's one-call create answers 500 without these.
    inner |= {"tls_ciphers": "HIGH", "tls_versions": ["TLSv1.3"], "alpn_protocols": ["http/1.1"]}
    outer = {"protocol": "TERMINATED_HTTPS", "default_tls_container_ref": own}
    outer |= {"client_authentication": "MANDATORY", "client_ca_tls_container_ref": ca}
    outer |= {"insert_headers": {"X-SSL-Client-Has-Cert": "true"}, "hsts_max_age": 60}
    lb = site.lb(listener(443, inner, **outer))
    known = trusting(pki)
    known.load_cert_chain(pki.client_cert, pki.client_key)
    answer = get(site.near, lb.vip, port=443, tls=known)
    assert (answer.member, answer.asked["x-ssl-client-has-cert"]) == ("a", "1")
    assert answer.headers["Strict-Transport-Security"] == "max-age=60;"
    with pytest.raises((ssl.SSLError, ConnectionError)):
        get(site.near, lb.vip, port=443, tls=trusting(pki))

    nodes = serving_nodes(cloud, lb, 443)
    site.tenant.connection.key_manager.delete_secret(own.rpartition("/")[2])
    cloud.kill("driver-agent")
    cloud.start("driver-agent")
    for node in nodes:
        for master in node.proxies():
            os.killpg(master, signal.SIGKILL)
    eventually_all(lambda: members(site.near, lb.vip, port=443, tls=known), {"a"})
    lb.delete()
    assert instances(cloud, lb) == []


@pytest.mark.long
def test_every_connection_is_counted_once_over_reloads_and_restarts(site, cloud, echo):
    lb = site.lb(listener(80, web_pool(site.a)))
    nodes, made = serving_nodes(cloud, lb), 0

    def counted():
        return lb.call("GET", f"listeners/{lb.listeners[80]}/stats")["stats"]["total_connections"]

    def restart_nodes():
        for node in nodes:
            node.stop()
            node.start()

    def restart_agent():
        cloud.kill("driver-agent")
        cloud.start("driver-agent")

    def reload():
        lb.set(lb.listeners[80], timeout_client_data=50_000 + made)

    def fail_over():
        cloud.admin.load_balancer.failover_load_balancer(lb.id)
        lb.settle()

    for change in reload, reload, restart_nodes, restart_agent, fail_over:
        with ThreadPoolExecutor() as pool:
            changing = pool.submit(change)
            while not changing.done():
                made += get(site.near, lb.vip).status == 200
            changing.result()
        wait_for(lambda made=made: counted() >= made, f"{made} connections after {change}")
        assert counted() == made


@pytest.mark.long
def test_what_haproxy_refuses_holds_up_no_other_change(site, cloud, echo, ovn_lb):
    lb = site.lb(listener(80, web_pool(site.a)))
    refusing = policy(lb, 80, path("/admin"), action="REJECT")
    # Python, by which Octavia checks it, takes this one. PCRE does not.
    bad = {"type": "PATH", "compare_type": "REGEX", "value": r"\u00e9"}
    rule = lb.add(f"l7policies/{refusing}/rules", **bad)
    assert (lb.get(rule)["provisioning_status"], *lb.operating(rule)) == ("ERROR", "ERROR")
    assert "regex" in cloud.log("driver-agent").read_text().partition(f"refuses {rule}")[2]
    lb.add_member(lb.pools[80], member(site.b, WEB_PORT))
    lb.remove(lb.member_id(site.a, port=WEB_PORT))
    assert [members(site.near, lb.vip, each) for each in ("/", "/admin")] == [{"b"}, {403}]

    before = {each.id for each in instances(cloud, lb)}
    cloud.admin.load_balancer.failover_load_balancer(lb.id)
    lb.settle()
    assert lb.get(rule)["provisioning_status"] == "ERROR"
    wait_for(lambda: before.isdisjoint(e.id for e in instances(cloud, lb)), "new ones", 60)
    assert [members(site.near, lb.vip, each) for each in ("/", "/admin")] == [{"b"}, {403}]
    assert rule in str(ovn_lb("doctor", lb.id)[1])
    lb.remove(rule)
    assert ovn_lb("doctor", lb.id)[0] == 0


@pytest.mark.long
def test_a_flood_of_a_costly_regular_expression_harms_only_its_owner(site, cloud, echo, flavor):
    everywhere = flavor(instances=3)
    victim = site.lb(listener(80, web_pool(site.a)), flavor_id=everywhere)
    owner = site.lb({"protocol": "HTTP", "protocol_port": 80}, flavor_id=everywhere)
    costly = {"type": "PATH", "compare_type": "REGEX", "value": "^/(a+)+$"}
    policy(owner, 80, costly, action="REJECT")
    masters = [each.proxies() for each in cloud.nodes]
    with load(site.near, victim.vip) as seen:
        said = site.far.run("wrk", "-t1", "-c200", "-d15", f"http://{owner.vip}/{'a' * 60}b")
        victim.add_member(victim.pools[80], member(site.b, WEB_PORT))
    print(said)
    assert set(seen) == {200}
    assert all(each & node.proxies() for each, node in zip(masters, cloud.nodes, strict=True))
    eventually_all(lambda: members(site.near, owner.vip), {503})


@pytest.mark.long
def test_probes_use_the_pools_own_tls(site, cloud, echo, pki):
    files = {each.name: sign(pki, each.name) for each in (site.a, site.b)}
    for each in site.a, site.b:
        server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pki.ca_cert)
        server.load_cert_chain(*reversed(files[each.name]))
        server.verify_mode = ssl.CERT_REQUIRED
        echo(each, 8443, tls=server)
    secrets = {
        "tls_container_ref": bundle(pki.client_key, pki.client_cert),
        "ca_tls_container_ref": pki.ca_cert.read_bytes(),
        "crl_container_ref": revoke(pki, files["b"][1]).read_bytes(),
    }
    lb = site.lb(listener(80, web_pool(site.a, site.b, port=8443, checked=True)))
    refs = {name: site.tenant.secret(payload) for name, payload in secrets.items()}
    lb.set(lb.pools[80], tls_enabled=True, **refs)
    a, b = (lb.member_id(each, port=8443) for each in (site.a, site.b))
    lb.expect({a: "ONLINE", b: "ERROR"})
    assert members(site.near, lb.vip) == {"a"}
    with pytest.raises(exceptions.HttpException, match="names no cipher"):
        lb.set(lb.pools[80], tls_ciphers="NOSUCH")


@pytest.mark.long
def test_a_connection_limit_time_outs_and_version_2_of_the_proxy_protocol(site, echo, flavor):
    echo(site.a, 8001, proxied=True)
    second = web_pool(site.a, port=8001, protocol="PROXYV2", checked=True)
    lb = site.lb(
        listener(80, web_pool(site.a), connection_limit=1),
        listener(81, pool(member(site.a, 81)), timeout_client_data=300, timeout_member_data=300),
        listener(82, second, protocol="TCP"),
        flavor_id=flavor(instances=1, proxy=True),
    )
    with Browser(site.near, lb.vip, 80) as only:
        assert only.get().member == "a"
        with pytest.raises(TimeoutError):
            get(site.near, lb.vip, timeout=1)
    assert get(site.near, lb.vip).member == "a"
    with site.near.namespace.entered(), socket.create_connection((lb.vip, 81), 20) as idle:
        assert idle.recv(1) == b""
    assert get(site.near, lb.vip, port=82).asked["proxy"] == f"{site.near.v4} {lb.vip}"
    lb.expect({lb.member_id(site.a, 82, 8001): "ONLINE"})


@pytest.mark.long
def test_a_tcp_pool_is_proxied_while_it_has_a_member_of_the_other_family(site, cloud, echo):
    lb = site.lb(listener(80, pool(member(site.a))))
    with site.near.traffic(lb.vip, 80) as seen:
        other = lb.add_member(lb.pools[80], member(site.b, family=6))
        serving_nodes(cloud, lb)
    assert (None in seen, answers(site.near, lb.vip)) == (False, {"a:80", "b:80"})
    lb.remove(other)
    assert (listed(cloud, lb), answers(site.near, lb.vip)) == ({site.a.v4}, {"a:80"})


@pytest.mark.long
def test_backups_weights_the_other_family_and_prometheus(site, cloud, echo, pki):
    mixed = web_pool(checked=True)
    mixed["members"] = [
        member(site.a, WEB_PORT, family=6, weight=3),
        member(site.b, WEB_PORT),
        member(site.c, WEB_PORT, backup=True),
    ]
    lb = site.lb(listener(80, mixed), {"protocol": "PROMETHEUS", "protocol_port": 9100})
    serving_nodes(cloud, lb)
    lb.expect(dict.fromkeys(lb.members[80].values(), "ONLINE"))
    with Browser(site.near, lb.vip, 80) as browser:
        assert Counter(browser.get().member for _ in range(40)) == {"a": 30, "b": 10}
    echo.servers["a"].status = echo.servers["b"].status = 500
    eventually_all(lambda: members(site.near, lb.vip), {"c"})
    page = get(site.near, lb.vip, "/metrics", port=9100)
    assert (page.status, page.headers.get_content_type()) == (200, "text/plain")
    certificate = site.tenant.secret(bundle(*sign(pki, "metrics")))
    lb.add(
        "listeners",
        protocol="PROMETHEUS",
        protocol_port=9101,
        default_tls_container_ref=certificate,
    )
    eventually_all(
        lambda: get(site.near, lb.vip, "/metrics", port=9101, tls=trusting(pki)).status, 200
    )


@pytest.mark.long
def test_an_external_vip_a_flavor_and_a_pool_that_moves_to_proxies(site, cloud, echo, flavor):
    outer = site.lb(listener(80, web_pool(site.a, site.c)), subnet=cloud.public.v4)
    serving_nodes(cloud, outer)
    eventually_all(lambda: members(site.outsider, outer.vip, timeout=1), {"a", "c"})

    three = site.lb(listener(80, pool(member(site.a))), flavor_id=flavor(proxy=True, instances=3))
    wait_for(lambda: len(listed(cloud, three)) == 3, "three instances")
    cloud.sync()
    assert answers(site.near, three.vip) == {"a:80"}

    lb = site.lb(listener(80, pool(member(site.a), member(site.b))))
    with site.near.traffic(lb.vip, 80) as seen:
        lb.set(lb.pools[80], lb_algorithm="LEAST_CONNECTIONS")
        serving_nodes(cloud, lb)
    assert set(seen) == {"a:80", "b:80"}
    lb.set(lb.pools[80], lb_algorithm="SOURCE_IP_PORT")
    assert listed(cloud, lb) == {site.a.v4, site.b.v4}
    wait_for(lambda: not instances(cloud, lb), "the instances to go")


@pytest.mark.long
def test_a_zone_chooses_the_nodes(site, cloud, echo):
    octavia, chosen = cloud.admin.load_balancer, cloud.chassis[2]
    chosen.ovs.ctl(
        "set", "Open_vSwitch", ".", 'external_ids:ovn-cms-options="availability-zones=z"'
    )
    for name in "z", "empty":
        data = json.dumps({"chassis_zone": name})
        profile = octavia.create_availability_zone_profile(
            name=name, provider_name="ovn", availability_zone_data=data
        )
        octavia.create_availability_zone(name=name, availability_zone_profile_id=profile.id)
    wait_for(lambda: '\\"z\\"' in cloud.nb.ctl("list", "NB_Global"), "the node's zone")
    lb = site.lb(listener(80, web_pool(site.a)), availability_zone="z")
    assert [each.binding_host_id for each in instances(cloud, lb)] == [chosen.host]
    assert members(site.near, lb.vip) == {"a"}
    with pytest.raises(exceptions.HttpException, match="No node in the availability zone empty"):
        site.lb(listener(80, web_pool(site.a)), availability_zone="empty")


def test_members_that_remember_an_earlier_holder_of_an_instances_address_learn_better(
    tenant, cloud, echo
):
    tenant.router(net := tenant.network("10.5.0.0/24", "fd05::/64"))
    four, six, client = (tenant.machine(net, name) for name in ("four", "six", "client"))
    for server, subnet in (four, net.v4), (six, net.v6):
        echo(server, WEB_PORT)
        addresses = (ip_network(subnet.cidr)[n] for n in POOL)
        stale = "dev eth0 lladdr 02:00:00:00:00:01 nud reachable"
        server.namespace.ip(*(f"neighbour replace {each} {stale}" for each in addresses))
    both = web_pool() | {"members": [member(four, WEB_PORT), member(six, WEB_PORT, family=6)]}
    lb = Lb(tenant, net.v4, listener(80, both))
    serving_nodes(cloud, lb)
    assert members(client, lb.vip, timeout=3) == {"four", "six"}


def test_a_proxy_gets_no_traffic_once_its_hosts_switch_has_died(tenant, cloud, echo, nodes):
    tenant.router(net := tenant.network("10.6.0.0/24"))
    lb = Lb(tenant, net.v4, listener(80, web_pool()))
    hosts = [nodes.index(each) for each in serving_nodes(cloud, lb)]
    doomed, home = cloud.chassis[max(hosts)], min(hosts)
    server, client = (tenant.machine(net, name, chassis=home) for name in ("a", "client"))
    echo(server, WEB_PORT)
    lb.add_member(lb.pools[80], member(server, WEB_PORT))
    eventually_all(lambda: members(client, lb.vip, timeout=1), {"a"})
    cloud.sync()
    doomed.vswitchd.kill()
    try:
        wait_for(
            lambda: "ovs-vswitchd does not answer" in cloud.log("driver-agent").read_text(), "it"
        )
        eventually_all(lambda: members(client, lb.vip, timeout=1), {"a"})
    finally:
        doomed.power_on()


@pytest.mark.long
def test_a_proxy_is_killed_and_frozen_and_its_node_is_drained_and_dies(site, cloud, echo, nodes):
    lb = site.lb(listener(80, web_pool(site.a, site.c, checked=True)))
    for number in signal.SIGKILL, signal.SIGSTOP:
        node = serving_nodes(cloud, lb)[0]
        (master,) = node.proxies()
        os.killpg(master, number)
        wait_for(lambda n=node, m=master: n.proxies() - {m}, "another HAProxy")
        serving_nodes(cloud, lb)
        assert members(site.near, lb.vip) == {"a", "c"}

    command = [cloud.octavia_venv / "bin/ovn-lb", f"--config-file={cloud.octavia_conf}", "node"]
    name = cloud.chassis[nodes.index(node)].name
    with load(site.near, lb.vip) as seen:
        subprocess.run([*command, "drain", name], check=True)
        wait_for(lambda: not node.proxies(), "its proxy to end")
    subprocess.run([*command, "undrain", name], check=True)
    assert set(seen) == {200}

    doomed = serving_nodes(cloud, lb)[0]
    doomed.power_off()
    eventually_all(lambda: members(site.near, lb.vip, timeout=1), {"a", "c"})
    wait_for(lambda: doomed not in serving_nodes(cloud, lb), "the third node", 60)
    for each in nodes:
        each.power_off()
    lb.expect({lb.listeners[80]: "DEGRADED"})
    for each in nodes:
        each.start()
    lb.expect({lb.listeners[80]: "ONLINE"}, timeout=60)
    eventually_all(lambda: members(site.near, lb.vip, timeout=1), {"a", "c"})


@pytest.mark.long
@pytest.mark.parametrize("cuts", [False, True])
def test_only_cut_connections_frees_a_source_port_that_tried_a_dead_proxy(
    tenant, cloud, nodes, flavor, cuts
):
    tenant.router(net := tenant.network("10.7.0.0/24"))
    lb = Lb(
        tenant, net.v4, listener(80, pool()), flavor_id=flavor(proxy=True, cut_connections=cuts)
    )
    hosts = [nodes.index(each) for each in serving_nodes(cloud, lb)]
    doomed, home = cloud.chassis[max(hosts)], min(hosts)
    server, client = (tenant.machine(net, name, chassis=home) for name in ("a", "client"))
    server.serve(80)
    lb.add_member(lb.pools[80], member(server))
    eventually_all(lambda: answers(client, lb.vip), {"a:80"})
    before = listed(cloud, lb)

    def unanswered(ports):
        with ThreadPoolExecutor(len(ports)) as threads:
            said = threads.map(lambda each: client.ask(lb.vip, 80, source_port=each), ports)
        return [port for port, answer in zip(ports, said, strict=True) if answer is None]

    doomed.power_off()
    try:
        tried = unanswered(range(2000, 2030))
        assert tried
        wait_for(lambda: before - listed(cloud, lb), "the instance to leave the rotation")
        eventually_all(lambda: set(client.survey(lb.vip, 80)), {"a:80"})
        assert unanswered(tried) == ([] if cuts else tried)
    finally:
        doomed.power_on()
