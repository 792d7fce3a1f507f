"""The checks that only nodes can run steer traffic that stays in OVN, through the nodes' faults."""

import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from openstack import exceptions

from sandbox.applications import SctpResponder
from sandbox.relay import Relay
from sandbox.tenant import Tenant
from sandbox.waiting import wait_for
from tests.scenario.api import (
    Lb,
    answers,
    eventually_answers,
    held_by,
    listener,
    member,
    monitor,
    pinned_to,
    pool,
)
from tests.scenario.nodes import ADMIN_PORT, checked, checkers, interfaces, nodes_of


def test_an_http_check_steers_traffic_that_keeps_the_clients_address(
    site, cloud, web, ways, ovn_lb
):
    servers = web(site.a), web(site.b)
    http = {"http_method": "HEAD", "url_path": "/well?deep=1", "expected_codes": "200,204"}
    http |= {"http_version": 1.1, "domain_name": "shop.example"}
    lb = site.lb(listener(80, checked(site.a, site.b, **http)))
    a, b, both = lb.member_id(site.a), lb.member_id(site.b), ways(lb)
    lb.expect(dict.fromkeys([a, b, lb.monitors[80], lb.id], "ONLINE"))
    wait_for(lambda: len(checkers(cloud, site.net.v4)) == 2, "both checkers")
    sources = {port.fixed_ips[0]["ip_address"] for port in checkers(cloud, site.net.v4)}
    wanted = {(each, "HEAD /well?deep=1 HTTP/1.1", "shop.example") for each in sources}
    wait_for(lambda: set(servers[0].seen) == wanted, "probes from both checkers")
    assert (len(sources), cloud.sb.ctl("list", "Service_Monitor")) == (2, "")

    servers[0].status, servers[1].status = 302, 204
    lb.expect({a: "ERROR", b: "ONLINE", lb.id: "DEGRADED"})
    cloud.sync()
    site.b.clients.clear()
    assert [answers(*way) for way in both] == [{"b:80"}] * 2
    assert set(site.b.clients) == {site.near.v4, site.outsider.v4}
    assert set(servers[0].seen) == wanted, "a redirect was followed"
    assert "It fails its health check: HTTP status 302." in str(ovn_lb("doctor", lb.id)[1])
    assert ovn_lb("diff", lb.id) == (0, [])

    lb.set(lb.monitors[80], expected_codes="200-399")
    lb.expect({a: "ONLINE"})
    eventually_answers(site.near, lb.vip, {"a:80", "b:80"})
    lb.remove(lb.monitors[80])
    assert checkers(cloud, site.net.v4) == []
    wait_for(lambda: all(interfaces(each) == [[], []] for each in cloud.chassis), "the unplugging")


def test_every_type_of_check_in_both_families(site, cloud, web):
    """Each pool has `a`, which fails after a while, and `c`, which is on another subnet."""
    secure = web(site.a, 8443, tls=True), web(site.c, 8443, tls=True)
    plain = web(site.a), web(site.c)

    def members(port=80, **fields):
        return [member(m, port, family, **fields) for m in (site.a, site.c) for family in (4, 6)]

    def by(kind, protocol="TCP", port=80, monitor_port=None, **fields):
        listed = members(port, **({"monitor_port": monitor_port} if monitor_port else {}))
        check = monitor("UDP" if kind == "UDP-CONNECT" else "TCP", type=kind, **fields)
        return pool(*listed, protocol=protocol, healthmonitor=check)

    pools = {
        1: by("HTTP", monitor_port=ADMIN_PORT),
        2: by("HTTPS", monitor_port=8443, http_version=1.1, domain_name="shop.example"),
        3: by("TLS-HELLO", monitor_port=8443),
        4: by("TCP", monitor_port=81),
        5: by("PING"),
        6: by("UDP-CONNECT", "UDP", 53, monitor_port=54),
        7: by("SCTP", "UDP", 53, monitor_port=3868),
    }
    for each in site.a, site.c:
        each.serve(54, "udp")
    with (
        SctpResponder(site.a.namespace, 3868) as sctp4,
        SctpResponder(site.a.namespace, 3868, socket.AF_INET6) as sctp6,
        SctpResponder(site.c.namespace, 3868),
        SctpResponder(site.c.namespace, 3868, socket.AF_INET6),
    ):
        lb = site.lb(
            *(listener(port, each) for port, each in pools.items()),
            additional_vips=[{"subnet_id": site.net.v6.id}],
        )
        ids = {i: address for port in pools for (address, _), i in lb.members[port].items()}
        lb.expect(dict.fromkeys(ids, "ONLINE"))
        assert secure[0].server_names == {"shop.example", None}
        assert {each.request_line for each in plain[0].seen} == {"GET / HTTP/1.0"}

        plain[0].status = None
        secure[0].__exit__()
        site.a.serve(8443)
        site.a.stop_serving(81)
        site.a.stop_serving(54)
        sctp4.listening = sctp6.listening = False
        with ignoring_pings(site.a):
            lb.expect({i: "ERROR" if ip in site.a.addresses else "ONLINE" for i, ip in ids.items()})
            cloud.sync()
            for vip in lb.vip, lb.additional_vips[0]["ip_address"]:
                assert [answers(site.near, vip, n, count=20) for n in range(1, 6)] == [{"c:80"}] * 5
                assert [answers(site.near, vip, n, "udp", 20) for n in (6, 7)] == [{"c:53"}] * 2
    site.a.stop_serving(8443)
    site.c.stop_serving(54)


@contextmanager
def ignoring_pings(machine):
    def ignore(value):
        with machine.namespace.entered():
            for name in "ipv4/icmp_echo_ignore_all", "ipv6/icmp/echo_ignore_all":
                Path("/proc/sys/net", name).write_text(value)

    ignore("1")
    try:
        yield
    finally:
        ignore("0")


def test_ovn_keeps_its_checks_beside_a_monitor_address_and_a_host_outside(site, cloud, web):
    outside = cloud.outsider()
    outside.serve(80)
    far_away = {"address": outside.v4, "protocol_port": 80, "subnet_id": site.net.v4.id}
    by_proxy = member(site.b, monitor_address=site.c.v4, monitor_port=81)
    lb = site.lb(listener(80, pool(member(site.a), by_proxy, far_away, monitored=True)))
    a, b, host = lb.member_id(site.a), lb.member_id(site.b), lb.member_id(outside)
    lb.expect(dict.fromkeys([a, b, host], "ONLINE"))
    assert cloud.sb.ctl("--bare", "--columns=ip", "list", "Service_Monitor").split() == [site.a.v4]
    eventually_answers(site.near, lb.vip, {"a:80", "b:80", "outsider:80"})

    site.c.stop_serving(81)
    site.a.stop_serving(80)
    lb.expect({a: "ERROR", b: "ERROR", host: "ONLINE"})
    eventually_answers(site.near, lb.vip, {"outsider:80"})
    outside.stop_serving(80)
    site.a.serve(80)
    lb.set(b, monitor_address=None, monitor_port=None)
    lb.expect({a: "ONLINE", b: "ONLINE", host: "ERROR"})
    eventually_answers(site.near, lb.vip, {"a:80", "b:80"})


@pytest.mark.long
def test_awkward_subnets_and_a_deleted_udp_server(tenant, cloud, nodes):
    """The kernel refuses the host route, and the router comes only after the checks."""
    neutron, net = tenant.connection.network, tenant.network("10.4.0.0/24")
    other = tenant.network("10.4.1.0/24")
    neutron.update_subnet(
        net.v4,
        gateway_ip=None,
        host_routes=[{"destination": "10.9.0.0/16", "nexthop": "10.4.0.255"}],
    )
    a, b, c = (tenant.machine(where, n) for where, n in [(net, "a"), (net, "b"), (other, "c")])
    for each in a, b, c:
        each.serve(53, "udp")
        each.serve(80)
    by_c = member(a, monitor_address=c.v4)
    udp = pool(member(a, 53), member(b, 53), protocol="UDP", monitored=True)
    lb = Lb(tenant, net.v4, listener(80, pool(by_c, monitored=True)), listener(53, udp))
    lb.expect({lb.member_id(a): "ERROR", lb.member_id(b, 53, 53): "ONLINE"})
    mtus = {each.namespace.run("ip", "link", "show", "br-int").split()[4] for each in cloud.chassis}
    assert mtus == {"1500"}

    gone = lb.member_id(b, 53, 53)
    b.unplug()
    cloud.admin.network.delete_port(b.port)
    neutron.update_subnet(net.v4, gateway_ip="10.4.0.1")
    tenant.router(net, other)
    lb.expect({lb.member_id(a): "ONLINE", gone: "ERROR"})
    row = "--columns=external_ids", "find", "Load_Balancer", f"name={lb.id}-node-checks"
    wait_for(lambda: "ERROR probes fail: unreachable" in cloud.nb.ctl(*row), "the nodes' verdict")


def test_backups_draining_persistence_and_refusal_follow_a_nodes_verdict(site, cloud, web):
    servers = {each.name: web(each) for each in (site.a, site.b, site.c)}
    with_backup = checked(site.a, site.c)
    with_backup["members"][1]["backup"] = True
    sticky = checked(site.a, site.b) | {"session_persistence": {"type": "SOURCE_IP"}}
    weighted = checked(site.a, site.b, site.c)
    weighted["members"][1]["weight"] = 9
    lb = site.lb(listener(80, sticky), listener(81, with_backup), listener(82, weighted))
    lb.expect({i: "ONLINE" for port in lb.members for i in lb.members[port].values()})
    assert answers(site.near, lb.vip, 81) == {"a:80"}

    first = pinned_to(site.near, lb.vip)
    servers[first[0]].status = 503
    eventually_answers(site.near, lb.vip, {"a:80", "b:80"} - {first})
    servers["a"].status, servers["b"].status = 503, 200
    eventually_answers(site.near, lb.vip, {"c:80"}, 81)
    lb.expect({lb.member_id(site.a, 82): "ERROR", lb.member_id(site.b, 82): "ONLINE"})
    cloud.sync()
    shares = site.near.survey(lb.vip, 82, count=200)
    assert (set(shares), shares["b:80"] > 3 * shares["c:80"]) == ({"b:80", "c:80"}, True)

    with held_by(site.near, lb.vip, "b:80", 82) as connection:
        lb.set(lb.member_id(site.b, 82), weight=0)
        assert (answers(site.near, lb.vip, 82), connection.ask()) == ({"c:80"}, "b:80")
    servers["c"].status = 503
    lb.expect({lb.pools[81]: "ERROR"})
    cloud.sync()
    with pytest.raises(ConnectionRefusedError):
        site.near.connect(lb.vip, 81)


def test_probes_obey_security_groups_and_checkers_come_back_and_go(tenant, cloud, web, ovn_lb):
    neutron, net = tenant.connection.network, tenant.network("10.6.0.0/24")
    router = tenant.router(net)
    closed = neutron.create_security_group(name="closed")
    with tenant.machine(net, "a", security_groups=[closed.id], chassis=1) as a:
        web(a)
        lb = Lb(tenant, net.v4, listener(80, checked(a, timeout=1)))
        lb.expect({lb.member_id(a): "ERROR"})
        assert "Admit 10.6.0.0/24 to TCP port 8080" in str(ovn_lb("doctor", lb.id)[1])
        command = [cloud.octavia_venv / "bin/ovn-lb", "doctor", lb.id, "-f", "json"]
        said = subprocess.run(command, env=cloud.environment("demo"), capture_output=True).stdout
        assert b"Admit 10.6.0.0/24 to TCP port 8080" in said

        rule = {"security_group_id": closed.id, "direction": "ingress"}
        neutron.create_security_group_rule(**rule, remote_ip_prefix="10.6.0.0/24")
        lb.expect({lb.member_id(a): "ONLINE"})
        deleted = {each.id for each in checkers(cloud, net.v4)}
        for port_id in deleted:
            neutron.delete_port(port_id)
        nodes_of(cloud, net.v4)
        assert deleted.isdisjoint(each.id for each in checkers(cloud, net.v4))
        lb.expect({lb.monitors[80]: "ONLINE", lb.member_id(a): "ONLINE"})
        assert "went down" not in cloud.log("driver-agent").read_text().rpartition("came back")[2]

        with pytest.raises(exceptions.HttpException, match="link-local"):
            lb.set(lb.member_id(a), monitor_address="169.254.0.9")
        lb.delete()
    cloud.admin.network.delete_port(a.port)
    neutron.remove_interface_from_router(router, subnet=net.v4.id)
    neutron.delete_subnet(net.v4.id)
    neutron.delete_security_group(closed)


@pytest.mark.long
def test_checkers_that_lose_a_slaac_address_or_port_security_harm_no_node(tenant, cloud, nodes):
    neutron, net = tenant.connection.network, tenant.network("10.5.0.0/24")
    slaac = {"ip_version": 6, "ipv6_address_mode": "slaac", "ipv6_ra_mode": "slaac"}
    a = tenant.machine(net, "a")
    v6 = neutron.create_subnet(network_id=net.id, cidr="fd05::/64", **slaac)
    lb = Lb(tenant, net.v4, listener(80, pool(member(a), healthmonitor=monitor(type="PING"))))
    lb.expect({lb.member_id(a): "ONLINE"})
    neutron.delete_subnet(v6)
    for port in checkers(cloud, net.v4):
        cloud.admin.network.update_port(port, security_groups=[], port_security_enabled=False)
    with ignoring_pings(a):
        lb.expect({lb.member_id(a): "ERROR"})
    lb.expect({lb.member_id(a): "ONLINE"})
    assert all(each.running for each in nodes)


@pytest.mark.long
def test_a_project_cannot_borrow_anothers_checkers_on_a_shared_network(
    street, tenant, rival, cloud, web
):
    neutron, subnet = tenant.connection.network, street.shared.v4
    group = neutron.create_security_group(name="only-our-checkers")
    with tenant.machine(street.shared, "a", security_groups=[group.id]) as a:
        server, ours = web(a), Lb(tenant, subnet, listener(80, checked(a, timeout=1)))
        nodes_of(cloud, subnet)
        for port in checkers(cloud, subnet):
            source = {"remote_ip_prefix": f"{port.fixed_ips[0]['ip_address']}/32"}
            neutron.create_security_group_rule(
                security_group_id=group.id, direction="ingress", **source
            )
        ours.expect({ours.member_id(a): "ONLINE"})
        theirs = Lb(rival, subnet, listener(80, checked(a, timeout=1, url_path="/theirs")))
        theirs.expect({theirs.member_id(a): "ERROR"})
        assert {each.request_line for each in server.seen} == {"GET / HTTP/1.0"}
        assert ours.operating(ours.member_id(a)) == ["ONLINE"]
    cloud.admin.network.delete_port(a.port)
    neutron.delete_security_group(group)


@pytest.mark.long
def test_a_chassis_with_a_checker_is_powered_off(cloud, nodes):
    """On a VLAN, with the members and the client on the one chassis that has no checker."""
    vlan = {"provider_network_type": "vlan", "provider_physical_network": "public"}
    with Tenant(cloud, cloud.admin) as admin:
        admin.router(net := admin.network("10.8.0.0/24", provider_segmentation_id=88, **vlan))
        listed = [{"address": f"10.8.0.{n}", "protocol_port": 80} for n in (250, 251)]
        ports = [admin.port(net, each["address"]) for each in listed]
        check = monitor(type="HTTP", timeout=1, max_retries_down=2)
        lb = Lb(admin, net.v4, listener(80, pool(*listed, healthmonitor=check)))
        doomed, other = (nodes.index(each) for each in nodes_of(cloud, net.v4)[::-1])
        (home,) = {0, 1, 2} - {doomed, other}
        a, b = (
            admin.machine(net, n, port=p, chassis=home) for n, p in zip("ab", ports, strict=True)
        )
        client = admin.machine(net, "client", chassis=home)
        for each in a, b:
            each.serve(80)
        lb.expect({lb.member_id(a): "ONLINE", lb.member_id(b): "ONLINE"})
        cloud.chassis[doomed].power_off()
        try:
            b.stop_serving(80)
            lb.expect({lb.member_id(a): "ONLINE", lb.member_id(b): "ERROR"}, timeout=60)
            eventually_answers(client, lb.vip, {"a:80"})
            wait_for(lambda: nodes[home].metric("checkers", state="ready"), "the third node", 60)
        finally:
            cloud.chassis[doomed].power_on()
        wait_for(lambda: interfaces(cloud.chassis[doomed]) == [[], []], "its old checker to go")
        assert lb.operating(lb.member_id(a)) == ["ONLINE"]


class Watched:
    """A load balancer with a sound member `a`, and `b`, whose application can fail."""

    def __init__(self, site, cloud, web):
        self.site, self.cloud = site, cloud
        self.servers = web(site.a), web(site.b)
        self.lb = site.lb(listener(80, checked(site.a, site.b, timeout=1, max_retries_down=2)))
        self.a, self.b = self.lb.member_id(site.a), self.lb.member_id(site.b)
        self.nodes = nodes_of(cloud, site.net.v4)
        self.lb.expect({self.a: "ONLINE", self.b: "ONLINE"})

    def follows_b(self):
        """It is taken out when it fails, and comes back when it passes."""
        self.servers[1].status = 500
        self.lb.expect({self.b: "ERROR"}, timeout=60)
        eventually_answers(self.site.near, self.lb.vip, {"a:80"})
        self.servers[1].status = 200
        self.lb.expect({self.b: "ONLINE"})
        eventually_answers(self.site.near, self.lb.vip, {"a:80", "b:80"})

    def has_two_checkers(self):
        del self.servers[0].seen[:]
        wait_for(lambda: len({each.client for each in self.servers[0].seen}) == 2, "probes", 60)


@pytest.fixture
def watched(site, cloud, web, nodes):
    """The test fails if a request does, or if `a` is ever taken out."""
    made = Watched(site, cloud, web)
    with site.near.traffic(made.lb.vip, 80, timeout=5) as seen:
        yield made
    for node in nodes:
        node.resume()
        node.reconnect()
        node.start()
    assert set(seen) == {"a:80", "b:80"}
    log = cloud.log("driver-agent").read_text()
    assert not [line for line in log.splitlines() if made.a in line and "went down" in line]
    for chassis in cloud.chassis:
        mark = f'external_ids:"ovn-lb:node:{chassis.name}"'
        wait_for(lambda mark=mark: "true" in cloud.nb.ctl("get", "NB_Global", ".", mark), "a node")


@pytest.mark.long
def test_one_node_is_frozen_and_the_other_cut_off_and_a_third_takes_over(watched, ovn_lb):
    frozen, cut_off = watched.nodes
    frozen.pause()
    cut_off.cut_off()
    watched.follows_b()
    assert sorted(each["State"] for each in ovn_lb("node", "list")[1]) == ["down", "down", "up"]
    assert "do not poll the active agent" in str(ovn_lb("doctor", "--control-plane"))
    frozen.resume()
    cut_off.reconnect()
    watched.has_two_checkers()
    watched.follows_b()


@pytest.mark.long
def test_with_all_nodes_and_the_agent_killed_verdicts_stay_and_nothing_leaks(watched, cloud, nodes):
    lb, ports = watched.lb, {each.id for each in checkers(cloud, watched.site.net.v4)}
    before = [interfaces(each) for each in cloud.chassis]
    watched.servers[1].status = 500
    lb.expect({watched.b: "ERROR"})
    for node in nodes:
        node.kill()
    cloud.kill("driver-agent")
    cloud.start("driver-agent")
    lb.expect({lb.monitors[80]: "ERROR", watched.a: "ONLINE", watched.b: "ERROR"})
    assert answers(watched.site.near, lb.vip) == {"a:80"}
    assert [interfaces(each)[0] for each in cloud.chassis] == [[]] * 3

    for node in nodes:
        node.launch()
    watched.has_two_checkers()
    lb.expect({lb.monitors[80]: "ONLINE", watched.b: "ERROR"})
    watched.follows_b()
    assert {each.id for each in checkers(cloud, watched.site.net.v4)} == ports
    assert sorted(map(interfaces, cloud.chassis)) == sorted(before)


@pytest.mark.long
def test_nodes_that_are_starved_of_cpu_take_nobody_out(watched):
    """Each runs for a moment, and then not for longer than a probe's timeout."""
    done = threading.Event()

    def starve():
        while not done.is_set():
            for number, seconds in (signal.SIGSTOP, 1.2), (signal.SIGCONT, 0.002):
                for node in watched.nodes:
                    os.kill(node.pid, number)
                time.sleep(seconds)

    # An answer that is still on its way when a node stops.
    watched.servers[0].latency = 0.05
    starving = threading.Thread(target=starve)
    starving.start()
    count = len(watched.servers[0].seen)
    try:
        wait_for(lambda: len(watched.servers[0].seen) > count + 8, "more probes", 90)
    finally:
        done.set()
        starving.join()
    watched.follows_b()
    assert sum(each.metric("probes_total", result="discarded") for each in watched.nodes)


def test_a_drained_node_hands_its_checker_on_with_its_address(watched, cloud, nodes, ovn_lb):
    subnet, drained = watched.site.net.v4, cloud.chassis[nodes.index(watched.nodes[0])]
    addresses = {each.id: each.fixed_ips for each in checkers(cloud, subnet)}
    command = [cloud.octavia_venv / "bin/ovn-lb", f"--config-file={cloud.octavia_conf}", "node"]
    subprocess.run([*command, "drain", drained.host], check=True)
    wait_for(lambda: interfaces(drained) == [[], []], "the unplugging")
    watched.has_two_checkers()
    listed = {
        e["Name"]: (e["Drained"], e["Checkers"], e["Checks"]) for e in ovn_lb("node", "list")[1]
    }
    assert (listed.pop(drained.name), set(listed.values())) == ((True, 0, 0), {(False, 1, 2)})
    assert {each.id: each.fixed_ips for each in checkers(cloud, subnet)} == addresses
    subprocess.run([*command, "undrain", drained.name], check=True)


@pytest.mark.long
def test_an_agent_that_is_listed_twice_is_used_once_and_a_new_cause_is_told(watched, cloud, ovn_lb):
    node = watched.nodes[0]
    text = node.config_file.read_text()
    with cloud.chassis[cloud.nodes.index(node)].namespace.entered():
        second = Relay(cloud._node_channel[1][0])
    with second:
        node.config_file.write_text(text.replace("agents = ", f"agents = 127.0.0.1:{second.port},"))
        node.stop()
        node.start()
        node.config_file.write_text(text)
        wait_for(lambda: "is passed over: it is also at" in node.log.read_text(), "the warning")
        for status in 503, 404:
            watched.servers[1].status = status
            wait_for(
                lambda s=status: f"status {s}" in cloud.nb.ctl("list", "Load_Balancer"), "it", 60
            )
        node.stop()


@pytest.mark.long
def test_the_nodes_follow_a_failover_of_the_agent(watched, cloud):
    cloud.add_octavia_host()
    try:
        wait_for(lambda: "stands by" in watched.nodes[0].log.read_text(), "the standby")
        cloud.kill("driver-agent")
        watched.follows_b()
        assert watched.a not in cloud.log("driver-agent-2").read_text()
    finally:
        cloud.start("driver-agent")
        cloud.stop("driver-agent-2")
        cloud.stop("octavia-api-2")
    watched.follows_b()


@pytest.mark.long
def test_nodes_whose_own_switch_is_frozen_take_nobody_out(tenant, cloud, web, nodes):
    net = tenant.network("10.7.0.0/24")
    tenant.router(net)
    servers = [tenant.machine(net, f"m{n}", chassis=n) for n in range(3)]
    for each in servers:
        web(each)
    lb = Lb(tenant, net.v4, listener(80, checked(*servers, timeout=1)))
    lb.expect({lb.member_id(each): "ONLINE" for each in servers})
    probing = nodes_of(cloud, net.v4)
    switches = [cloud.chassis[nodes.index(each)].vswitchd for each in probing]

    def discarded():
        return min(each.metric("probes_total", result="discarded") for each in probing)

    wait_for(lambda: all(each.metric("probes_total", result="passed") for each in probing), "both")
    before = discarded()
    for each in switches:
        each.pause()
    try:
        wait_for(lambda: discarded() > before + 12, "probes to be discarded")
        lb.expect({lb.monitors[80]: "ERROR"})
    finally:
        for each in switches:
            each.resume()
    lb.expect({lb.monitors[80]: "ONLINE"})
    assert f"{lb.id} went down: probes" not in cloud.log("driver-agent").read_text()
