"""What the tests of proxied listeners share."""

import ssl
from contextlib import suppress

from sandbox.waiting import wait_for
from sandbox.web import Browser
from tests.scenario.api import member, monitor, pool

WEB_PORT = 8000


def web_pool(*machines, port=WEB_PORT, checked=False, **fields):
    fields = {"protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN", **fields}
    if checked:
        fields["healthmonitor"] = monitor(type="HTTP", url_path="/health")
    return pool(*(member(each, port) for each in machines), **fields)


def get(client, address, path="/", headers=None, port=80, **options):
    with Browser(client, address, port, **options) as browser:
        return browser.get(path, headers)


def members(client, address, path="/", headers=None, count=20, **options):
    """Who answers, each on a new connection. A status stands for HAProxy's own answer."""
    answers = (get(client, address, path, headers, **options) for _ in range(count))
    return {each.member or each.status for each in answers}


def trusting(pki):
    context = ssl.create_default_context(cafile=pki.ca_cert)
    context.check_hostname = False
    return context


def instances(cloud, lb):
    return list(cloud.admin.network.ports(name=f"ovn-lb-proxy-{lb.id}"))


def listed(cloud, lb, port=80):
    """The addresses that OVN gives new connections to."""
    vips = cloud.nb.ctl("--bare", "--columns=vips", "find", "Load_Balancer", f"name={lb.id}")
    found = dict(each.split("=") for each in vips.split()).get(f"{lb.vip}:{port}", "")
    return {each.partition(":")[0] for each in found.split(",") if each}


def serving_nodes(cloud, lb, port=80):
    """Wait until two instances serve and no other is left, and return their nodes."""

    def settled():
        ports = instances(cloud, lb)
        addresses = {ip["ip_address"] for each in ports for ip in each.fixed_ips}
        return len(ports) == len(addresses & listed(cloud, lb, port)) == 2 and ports

    hosts = {each.binding_host_id for each in wait_for(settled, "two instances", 90)}
    cloud.sync()
    return [n for c, n in zip(cloud.chassis, cloud.nodes, strict=True) if c.host in hosts]


def eventually_all(ask, wanted):
    last = []

    def attempt():
        try:
            last[:] = [ask()]
        except OSError as error:
            last[:] = [error]
        return last == [wanted]

    with suppress(TimeoutError):
        wait_for(attempt, "every request to succeed", 30)
    assert last == [wanted], last
