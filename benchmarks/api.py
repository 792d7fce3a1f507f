"""Through the real Octavia API: from the request until everything is ACTIVE and in OVN."""

import re
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any, NamedTuple

from openstack import exceptions

from benchmarks import report
from sandbox import peers
from sandbox.apis import OCTAVIA_TABLES
from sandbox.cloud import Cloud
from sandbox.networks import Net
from sandbox.tenant import Tenant

RUNS = {10: 3, 100: 1, 300: 1}
"""By the number of members."""
_STEPS = "create", "batch", "delete"
_MONITOR = {"type": "TCP", "delay": 30, "timeout": 10, "max_retries": 3}
_UNFINISHED = "provisioning_status NOT IN ('ACTIVE', 'DELETED')"
_STALLED_SECONDS = 30


class Result(NamedTuple):
    seconds: float
    answered: float
    """Until the API's answer. Nearly all of that is Octavia's own work."""
    in_ovn: float
    neutron_calls: int
    """Octavia's own included."""
    our_neutron_calls: int
    stalled: bool


class _State(NamedTuple):
    unfinished: str
    mapped: set[str]
    other_signs_of_life: object


class _Run:
    """Each step sends its request, and returns the addresses that OVN should then have."""

    def __init__(self, tenant: Tenant, net: Net, addresses: list[str], size: int) -> None:
        self._tenant, self._cloud, self._net = tenant, tenant.cloud, net
        self._before, self._after = addresses[:size], addresses[size // 10 : size + size // 10]
        self._lb_id = self._pool_id = ""

    def create(self) -> list[str]:
        pool = {"protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT", "name": "pool"}
        whole = pool | {"members": self._members(self._before), "healthmonitor": _MONITOR}
        listener = {"protocol": "TCP", "protocol_port": 80, "default_pool": whole}
        body = {"vip_subnet_id": self._net.v4.id, "listeners": [listener]}
        made = self._call("POST", "loadbalancers", {"loadbalancer": body})["loadbalancer"]
        self._lb_id, self._pool_id = made["id"], made["pools"][0]["id"]
        return self._before

    def batch(self) -> list[str]:
        self._call("PUT", f"pools/{self._pool_id}/members", {"members": self._members(self._after)})
        return self._after

    def delete(self) -> list[str]:
        self._call("DELETE", f"loadbalancers/{self._lb_id}?cascade=true", None)
        return []

    def measure(self, step: str) -> Result:
        log = self._cloud.log("neutron")
        offset, began = log.stat().st_size, time.monotonic()
        addresses = getattr(self, step)()
        answered = time.monotonic()
        in_ovn, ended, stalled = self._wait(set(addresses))
        calls = re.findall(rb"^REQ .*", log.read_bytes()[offset:], re.MULTILINE)
        ours = sum(b"ovn-lb-provider" in each for each in calls)
        return Result(ended - began, answered - began, in_ovn - began, len(calls), ours, stalled)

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

    def _wait(self, addresses: set[str]) -> tuple[float, float, bool]:
        """When OVN had it, and when it ended. One that stalls ends at its last sign of life."""
        began = alive = in_ovn = time.monotonic()
        state = None
        while time.monotonic() - alive < _STALLED_SECONDS:
            before, state = state, self._state()
            if state != before:
                alive = time.monotonic()
            if before is None or state.mapped != before.mapped:
                in_ovn = alive
            if state.mapped == addresses and not state.unfinished:
                return in_ovn, alive, False
            time.sleep(max(0.03, (time.monotonic() - began) / 50))
        mend = f"SET provisioning_status = 'ACTIVE' WHERE {_UNFINISHED};"
        self._cloud.mariadb.sql("".join(f"UPDATE octavia.{each} {mend}" for each in OCTAVIA_TABLES))
        return in_ovn, alive, True

    def _state(self) -> _State:
        """By SQL, because polling the API for hundreds of members would be most of the work."""
        selects = (f"SELECT id FROM octavia.{each} WHERE {_UNFINISHED}" for each in OCTAVIA_TABLES)
        query = f"SELECT COUNT(*) FROM octavia.member; {' UNION '.join(selects)}"
        members, _, unfinished = self._cloud.mariadb.sql(query).partition("\n")
        find = "--bare", "--columns=ip_port_mappings", "find", "Load_Balancer"
        mapped = re.findall(r"([\d.]+)=", self._cloud.nb.ctl(*find, f"name={self._lb_id}"))
        return _State(unfinished, set(mapped), (members, self._cloud.log("neutron").stat().st_size))


def _series(run: Callable[[int], _Run]) -> dict[tuple[int, str], Result]:
    """Medians. `stalled` says whether any run did."""

    def once(size: int) -> dict[str, Result]:
        each = run(size)
        return {step: each.measure(step) for step in _STEPS}

    once(min(RUNS))  # Warms Octavia up.
    found = {}
    for size, count in RUNS.items():
        print(f"{size} members", flush=True)
        runs = [once(size) for _ in range(count)]
        for step in _STEPS:
            *figures, stalled = zip(*(each[step] for each in runs), strict=True)
            found[size, step] = Result._make([*map(median, figures), any(stalled)])
    return found


def main(peer: bool = True) -> dict[str, tuple[float, float]]:
    venv, most = peers.incumbent() if peer else None, max(RUNS)
    with Cloud(progress=print) as cloud:
        tenant = Tenant(cloud, cloud.user)
        net = tenant.network("10.0.0.0/16")
        tenant.router(net)
        print("Making the members' ports", flush=True)
        body = [{"network_id": net.id, "security_groups": []}] * (most // 10)
        ports = [p for _ in range(11) for p in tenant.connection.network.create_ports(body)]
        run = partial(_Run, tenant, net, [port.fixed_ips[0]["ip_address"] for port in ports])
        ours = _series(run)
        _show("Ours", ours)
        if not venv:
            return {}
        cloud.restart_octavia(venv)
        theirs = _series(run)
    _show("The incumbent", theirs)
    return {
        f"Real API, {most} members: {step}": (ours[most, step].seconds, theirs[most, step].seconds)
        for step in _STEPS
    }


def _show(provider: str, results: dict[tuple[int, str], Result]) -> None:
    headings = "Seconds", "Answered", "In OVN", "Neutron calls", "Of them ours", "Stalled"
    report.table(
        f"{provider}, from the request until all is ACTIVE",
        ["Members", "Step", *headings],
        [[*key, *result] for key, result in results.items()],
    )
