"""What the tests of proxied listeners share."""

import ssl
import threading
from collections import Counter
from contextlib import contextmanager
from http.client import HTTPException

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


@contextmanager
def load(client, address, port=80, **options):
    """Count the statuses and errors of four clients that keep their connections alive."""
    seen, done = Counter(), threading.Event()

    def ask():
        while not done.is_set():
            try:
                with Browser(client, address, port, **options) as browser:
                    for _ in range(50):
                        seen[browser.get().status] += 1
                        if done.wait(0.02):
                            return
            except (OSError, HTTPException) as error:
                seen[repr(error)] += 1

    threads = [threading.Thread(target=ask) for _ in range(4)]
    for each in threads:
        each.start()
    try:
        yield seen
    finally:
        done.set()
        for each in threads:
            each.join()
