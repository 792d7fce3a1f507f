"""Through the real Octavia API: from the request until everything is ACTIVE and in OVN."""

import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from openstack import exceptions

from benchmarks import report
from sandbox import peers
from sandbox.cloud import Cloud
from sandbox.networks import Net
from sandbox.tenant import Tenant
from sandbox.waiting import wait_for

SIZES = 10, 100, 300
_STEPS = "create", "batch", "delete"
_MONITOR = {"type": "TCP", "delay": 30, "timeout": 10, "max_retries": 3}

Measured = dict[tuple[int, str], tuple[float, int]]
"""Seconds and Neutron calls, by size and step."""


class _Run:
    def __init__(self, tenant: Tenant, net: Net, addresses: list[str], size: int) -> None:
        self._tenant, self._cloud, self._net = tenant, tenant.cloud, net
        self._before, self._after = addresses[:size], addresses[size // 10 : size + size // 10]
        self._lb_id = self._pool_id = ""

    def create(self) -> None:
        pool = {"protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT", "name": "pool"}
        whole = pool | {"members": self._members(self._before), "healthmonitor": _MONITOR}
        listener = {"protocol": "TCP", "protocol_port": 80, "default_pool": whole}
        body = {"vip_subnet_id": self._net.v4.id, "listeners": [listener]}
        made = self._call("POST", "loadbalancers", {"loadbalancer": body})["loadbalancer"]
        self._lb_id, self._pool_id = made["id"], made["pools"][0]["id"]
        self._wait(self._before)

    def batch(self) -> None:
        self._call("PUT", f"pools/{self._pool_id}/members", {"members": self._members(self._after)})
        self._wait(self._after)

    def delete(self) -> None:
        self._call("DELETE", f"loadbalancers/{self._lb_id}?cascade=true", None)
        self._wait([])

    def _members(self, addresses: list[str]) -> list[dict[str, object]]:
        return [
            {"address": a, "protocol_port": 80, "subnet_id": self._net.v4.id} for a in addresses
        ]

    def _call(self, method: str, path: str, body: object) -> Any:
        response = self._tenant.connection.load_balancer.request(
            f"/lbaas/{path}", method, json=body
        )
        exceptions.raise_from_response(response)
        return response.json() if response.content else None

    def _wait(self, addresses: list[str]) -> None:
        """By SQL, because polling the API for hundreds of members would be most of the work."""
        tables = "load_balancer", "listener", "pool", "member", "health_monitor"
        busy = " UNION ".join(
            f"SELECT id FROM octavia.{each} WHERE provisioning_status NOT IN ('ACTIVE', 'DELETED')"
            for each in tables
        )

        def done() -> bool:
            if self._cloud.mariadb.sql(busy):
                return False
            find = "--bare", "--columns=ip_port_mappings", "find", "Load_Balancer"
            mapped = self._cloud.nb.ctl(*find, f"name={self._lb_id}")
            return set(re.findall(r"([\d.]+)=", mapped)) == set(addresses)

        wait_for(done, "the request", timeout=1800)


def _timed(cloud: Cloud, step: Callable[[], None]) -> tuple[float, int]:
    def calls() -> int:
        return cloud.log("neutron").read_text().count("\nREQ ")

    before, began = calls(), time.monotonic()
    step()
    return time.monotonic() - began, calls() - before


def _series(cloud: Cloud, run: Callable[[int], _Run]) -> Measured:
    """The first round only warms Octavia up."""
    found: Measured = {}
    for size in SIZES[0], *SIZES:
        each = run(size)
        found |= {(size, step): _timed(cloud, getattr(each, step)) for step in _STEPS}
    return found


def main(peer: bool = True) -> dict[str, tuple[float, float]]:
    venv = peers.incumbent() if peer else None
    with Cloud(progress=print) as cloud:
        tenant = Tenant(cloud, cloud.user)
        net = tenant.network("10.0.0.0/16")
        tenant.router(net)
        print("Making the members' ports")
        body = [{"network_id": net.id, "port_security_enabled": False}] * (SIZES[-1] // 10)
        ports = [p for _ in range(11) for p in tenant.connection.network.create_ports(body)]
        run = partial(_Run, tenant, net, [port.fixed_ips[0]["ip_address"] for port in ports])
        ours = _series(cloud, run)
        theirs = dict.fromkeys(ours, (float("nan"), 0))
        if venv:
            cloud.restart_octavia(venv)
            theirs = _series(cloud, run)
    report.table(
        "From the request until all is ACTIVE",
        [
            "Members",
            "Step",
            "Ours, s",
            "Incumbent, s",
            "Ratio",
            "Neutron calls, ours",
            "Incumbent's",
        ],
        [
            [
                *key,
                ours[key][0],
                theirs[key][0],
                theirs[key][0] / ours[key][0],
                ours[key][1],
                theirs[key][1],
            ]
            for key in ours
        ],
    )
    return {
        f"Real API, 300 members: {step}": (ours[300, step][0], theirs[300, step][0])
        for step in _STEPS
    }
