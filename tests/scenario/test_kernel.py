"""What needs the kernel datapath, SCTP or 802.1Q, on a chassis that runs under QEMU."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from sandbox import guest_image
from sandbox.guest import PYTHON
from sandbox.guest_machine import GuestMachine
from sandbox.guest_wire import REFUSED
from sandbox.kernel_chassis import KernelChassis
from sandbox.tenant import Tenant
from sandbox.waiting import wait_for
from tests.scenario.api import listener, member, monitor, pool

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not guest_image.SUPPORTED, reason=guest_image.UNSUPPORTED),
    # The first test also waits for the guest to be downloaded and to boot.
    pytest.mark.timeout(900),
]

STICKY = {"type": "SOURCE_IP"}
SLOW = 5
"""Seconds to wait for an answer through the emulated processor."""

ADD_VLAN_LINK = """
import json, sys
from ovn_lb_provider.k8s.ports.podport import Wiring
from ovn_lb_provider.links import guest_links, host_links

wiring = Wiring.of(json.load(sys.stdin))
with host_links() as node, open(sys.argv[1], "rb") as file, guest_links(file) as pod:
    node.add_vlan(node.with_mac(wiring.parent_mac)[0], pod, "eth0", wiring.vlan)
    pod.configure("eth0", wiring.mac, wiring.mtu, wiring.addresses, wiring.routes)
"""


@pytest.fixture(scope="module")
def kernel(cloud, shared_site):
    """The chassis, with a client and two servers on the site's networks."""
    site = shared_site
    with KernelChassis(cloud) as chassis, Tenant(cloud, site.tenant.connection) as tenant:

        def port(net):
            return tenant.port(net, security_group_ids=[tenant.open_group])

        kernel = SimpleNamespace(
            chassis=chassis,
            tenant=tenant,
            port=port,
            inner=lambda net, name: chassis.machine(net, name, port(net)),
            client=tenant.machine(site.net, "client", chassis=chassis),
            k=tenant.machine(site.net, "k", chassis=chassis),
            far_k=tenant.machine(site.far_net, "far_k", chassis=chassis),
        )
        for server in kernel.k, kernel.far_k:
            server.serve(80)
            server.serve(53, "udp")
        yield kernel


@pytest.fixture(scope="module")
def sctp(kernel, shared_site):
    """Machines inside the guest: a server and a client on each network."""
    net, far_net = shared_site.net, shared_site.far_net
    places = {"s": net, "far_s": far_net, "near": net, "far": far_net}
    made = SimpleNamespace(**{name: kernel.inner(where, name) for name, where in places.items()})
    for server in made.s, made.far_s:
        server.serve(9001, "sctp")
    return made


@pytest.fixture(autouse=True)
def _forget_neighbours(kernel):
    """An earlier test's probe port may be this one's VIP."""
    kernel.client.run("ip", "neighbour", "flush", "all")


def dual_stack(site, *listeners):
    """A load balancer's VIPs, by IP family."""
    lb = site.lb(*listeners, additional_vips=[{"subnet_id": site.net.v6.id}])
    return {4: lb.vip, 6: lb.additional_vips[0]["ip_address"]}


def both_families(port, *machines):
    return [member(each, port, family) for each in machines for family in (4, 6)]


def test_sctp_is_balanced_in_both_families_and_from_a_member(site, sctp):
    members = both_families(9001, sctp.s, sctp.far_s)
    vips = dual_stack(site, listener(9000, pool(*members, protocol="SCTP")))
    seen = {
        (client.name, family): set(client.survey(vip, 9000, "sctp", count=20))
        for client in (sctp.near, sctp.far, sctp.s)
        for family, vip in vips.items()
    }
    assert seen == {way: {"s:9001", "far_s:9001"} for way in seen}


def test_a_nodes_sctp_probe_tells_a_real_server_from_a_closed_port(site, sctp, nodes):
    members = both_families(9001, sctp.s) + both_families(9002, sctp.far_s)
    check = monitor(type="SCTP", timeout=SLOW, delay=SLOW)
    lb = site.lb(
        listener(9000, pool(*members, protocol="SCTP", healthmonitor=check)),
        additional_vips=[{"subnet_id": site.net.v6.id}],
    )
    listed = lb.members[9000].items()
    lb.expect({each: "ONLINE" if port == 9001 else "ERROR" for (_, port), each in listed}, 90)
    lb.cloud.sync()
    for vip in lb.vip, lb.additional_vips[0]["ip_address"]:
        assert sctp.near.survey(vip, 9000, "sctp", count=10) == {"s:9001": 10}


def test_sctp_obeys_source_ranges(site, sctp):
    served = pool(member(sctp.s, 9001), protocol="SCTP")
    lb = site.lb(listener(9000, served, allowed_cidrs=[f"{sctp.far.v4}/32"]))
    assert sctp.far.survey(lb.vip, 9000, "sctp", count=3) == {"s:9001": 3}
    assert sctp.near.survey(lb.vip, 9000, "sctp", count=1) == {None: 1}


def test_an_empty_sctp_pool_refuses_at_once(site, sctp):
    lb = site.lb(listener(9000, pool(protocol="SCTP")))
    for client in sctp.near, sctp.far:
        assert client.survey(lb.vip, 9000, "sctp", count=2) == {REFUSED: 2}


def padded_answers(client, address, size, count=20, timeout=SLOW):
    """Who answers datagrams of `size` bytes, each from a new port. An answer is as long."""
    seen = set()
    for _ in range(count):
        with client.connect(address, 53, "udp", timeout) as conversation:
            seen.add(conversation.ask(size))
    return seen


@pytest.mark.parametrize("family", [4, 6])
def test_fragmented_datagrams_are_balanced_and_answered(site, kernel, family):
    members = both_families(53, kernel.k, kernel.far_k)
    vip = dual_stack(site, listener(53, pool(*members, protocol="UDP")))[family]
    for size in 100, 3000, 20000:
        assert padded_answers(kernel.client, vip, size) == {"k:53", "far_k:53"}, size


def test_fragments_cross_a_tunnel(site, kernel):
    lb = site.lb(listener(53, pool(member(site.a, 53), protocol="UDP")))
    assert padded_answers(kernel.client, lb.vip, 3000, count=5) == {"a:53"}


def test_fragments_do_not_get_past_source_ranges(site, kernel):
    served = pool(member(kernel.k, 53), protocol="UDP")
    lb = site.lb(listener(53, served, allowed_cidrs=[f"{kernel.client.v4}/32"]))
    assert padded_answers(kernel.client, lb.vip, 3000, count=3) == {"k:53"}
    assert padded_answers(kernel.far_k, lb.vip, 3000, count=1) == {None}
    assert kernel.k.clients[kernel.far_k.v4] == 0


def sticky_udp(site, kernel, algorithm):
    members = member(kernel.k, 53), member(kernel.far_k, 53)
    served = pool(*members, protocol="UDP", lb_algorithm=algorithm, session_persistence=STICKY)
    # Port 80 is not persistent. A request to it settles ARP and leaves no pin.
    lb = site.lb(listener(53, served), listener(80, pool(member(kernel.k))))
    assert kernel.client.ask(lb.vip, 80, timeout=SLOW) == "k:80"
    return lb


def in_turn(client, address, port, protocol, count=20):
    return [client.ask(address, port, protocol, SLOW) for _ in range(count)]


def test_a_pin_keeps_a_client_with_one_member_and_costs_its_first_datagram(site, kernel):
    lb = sticky_udp(site, kernel, "SOURCE_IP_PORT")
    first, *rest = in_turn(kernel.client, lb.vip, 53, "udp")
    assert set(rest) in ({"k:53"}, {"far_k:53"})
    assert first is None


def test_hashing_by_source_keeps_a_client_with_one_member_and_loses_nothing(site, kernel):
    lb = sticky_udp(site, kernel, "SOURCE_IP")
    assert set(in_turn(kernel.client, lb.vip, 53, "udp")) in ({"k:53"}, {"far_k:53"})


def test_a_pin_serves_every_tcp_connection_and_ends_with_its_member(site, kernel, cloud):
    members = member(kernel.k), member(site.a), member(site.c)
    lb = site.lb(listener(80, pool(*members, session_persistence=STICKY)))
    by_answer = {f"{each.name}:80": each for each in (kernel.k, site.a, site.c)}
    (pinned,) = set(in_turn(kernel.client, lb.vip, 80, "tcp"))
    lb.remove(lb.member_id(by_answer.pop(pinned)))
    moved = set(in_turn(kernel.client, lb.vip, 80, "tcp"))
    assert moved <= set(by_answer)
    # 23.03 makes no new pin until the old one has expired.
    assert len(moved) == 1 or cloud.ovn.version == "23.03"


def test_a_udp_client_on_one_socket_moves_to_a_replacement_member(site, kernel):
    lb = site.lb(listener(53, pool(member(kernel.k, 53), protocol="UDP")))
    with kernel.client.connect(lb.vip, 53, "udp", SLOW) as conversation:
        assert conversation.ask() == "k:53"
        lb.batch(lb.pools[53], member(kernel.far_k, 53))
        wait_for(lambda: conversation.ask() == "far_k:53", "the replacement to answer")


@pytest.fixture
def pod(cloud, site, kernel):
    """A pod on the far network, on VLAN 7 of a near machine. The CNI plugin's code links it."""
    neutron, guest = site.tenant.connection.network, kernel.chassis.guest
    node, port = kernel.inner(site.net, "node"), kernel.port(site.far_net)
    subport = {"port_id": port.id, "segmentation_type": "vlan", "segmentation_id": 7}
    with ExitStack() as cleanup:
        trunk = neutron.create_trunk(port_id=node.port.id, sub_ports=[subport])
        cleanup.callback(neutron.delete_trunk, trunk)
        # Neutron keeps a trunk whose parent is bound.
        cleanup.callback(cloud.admin.network.update_port, node.port.id, binding_host_id="")
        pod = GuestMachine(guest, "pod", port)
        status = {
            "portID": port.id,
            "mac": port.mac_address,
            "mtu": site.far_net.network.mtu,
            "addresses": [site.far_net.interface(pod.v4)],
            "routes": [{"destination": "0.0.0.0/0", "gateway": site.far_net.v4.gateway_ip}],
            "vlanID": subport["segmentation_id"],
            "parentMAC": node.port.mac_address,
        }
        node.run(PYTHON, "-c", ADD_VLAN_LINK, pod.path, stdin=json.dumps(status))
        cloud.nb.ctl("wait-until", "Logical_Switch_Port", port.id, "up=true")
        yield pod


def test_a_pod_on_a_trunks_vlan_is_a_member_and_a_client(site, kernel, pod):
    pod.serve(80)
    lb = site.lb(listener(80, pool(member(pod), member(site.a), monitored=True)))
    lb.set(lb.monitors[80], delay=SLOW, timeout=SLOW)
    lb.expect(dict.fromkeys(lb.members[80].values(), "ONLINE"))
    site.tenant.cloud.sync()
    for client in kernel.client, site.near, site.far, pod:
        seen = client.survey(lb.vip, 80, count=20, timeout=SLOW)
        assert set(seen) == {"pod:80", "a:80"}, client.name

    pod.ip("link set eth0 down")
    lb.expect({lb.member_id(pod): "ERROR"})
    site.tenant.cloud.sync()
    assert set(site.near.survey(lb.vip, 80)) == {"a:80"}
