"""Through the real Octavia API: from the request until everything is ACTIVE and in OVN."""

import os
import re
import selectors
import shutil
import socket
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median
from typing import Any, NamedTuple
from unittest import mock

from openstack import exceptions

from benchmarks import report
from sandbox import peers
from sandbox.apis import OCTAVIA_TABLES
from sandbox.cloud import Cloud
from sandbox.tenant import Tenant

RUNS = {10: 5, 100: 1, 300: 1}
"""By the number of members."""
_STEPS = "create", "replace", "delete"
_MONITOR = {"type": "TCP", "delay": 30, "timeout": 10, "max_retries": 3}
_UNFINISHED = "provisioning_status NOT IN ('ACTIVE', 'DELETED')"
_STALLED_SECONDS = 30
_ADDITIONS = 5
_MOST_WAITING = 500
_NOT_BLOCKING = socket.SOCK_STREAM | socket.SOCK_NONBLOCK
_MOST_CONNECTIONS_A_SECOND = 5000


class Result(NamedTuple):
    seconds: float
    answered: float
    """Until the API's answer. Nearly all of that is Octavia's own work."""
    in_ovn: float
    neutron_calls: int
    """Octavia's own included."""
    our_neutron_calls: int
    stalled: bool


Series = dict[tuple[int, str], Result]


class _Site:
    """A routed network with a port for each member. Only `server` is a machine, and answers."""

    def __init__(self, tenant: Tenant) -> None:
        self.tenant, self.net = tenant, tenant.network("10.0.0.0/16")
        # Under the incumbent, a client in the VIP's own subnet gets no answer.
        tenant.router(self.net, clients := tenant.network("10.1.0.0/24"))
        self.client = tenant.machine(clients, "client")
        self.server = tenant.machine(self.net, "server")
        self.server.serve(80)
        print("Making the members' ports", flush=True)
        body = [{"network_id": self.net.id, "security_groups": []}] * (max(RUNS) // 10)
        ports = [p for _ in range(15) for p in tenant.connection.network.create_ports(body)]
        self.addresses = [port.fixed_ips[0]["ip_address"] for port in ports]

    def connect_until_accepted(self, vip: str, rate: float) -> None:
        """Begin `rate` connections a second. Each has a source port, and so a hash, of its own."""
        began, begun = time.monotonic(), 0
        waiting: deque[socket.socket] = deque()
        with self.client.namespace.entered(), selectors.DefaultSelector() as selector:
            while not any(_is_connected(key.fileobj) for key, _ in selector.select(0.002)):
                if (seconds := time.monotonic() - began) > _STALLED_SECONDS:
                    raise TimeoutError("the new member got no connection")
                while begun < seconds * rate:
                    waiting.append(new := socket.socket(type=_NOT_BLOCKING))
                    new.connect_ex((vip, 80))
                    selector.register(new, selectors.EVENT_WRITE)
                    begun += 1
                    if len(waiting) > _MOST_WAITING:
                        selector.unregister(waiting[0])
                        waiting.popleft().close()
        for each in waiting:
            each.close()


def _is_connected(client: Any) -> bool:
    return not client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)


class _State(NamedTuple):
    unfinished: str
    served: set[str]
    other_signs_of_life: object


class _Run:
    """Each step sends its request, and returns the addresses that OVN should then have."""

    def __init__(self, site: _Site, size: int, monitored: bool) -> None:
        self._site, self._cloud = site, site.tenant.cloud
        self._before, self._after = site.addresses[:size], site.addresses[size // 2 :][:size]
        self._monitor = {"healthmonitor": _MONITOR} if monitored else {}
        self._lb_id = self._pool_id = self._vip = ""

    def create(self) -> list[str]:
        pool = {"protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT", "name": "pool"}
        whole = pool | {"members": self._members(self._before)} | self._monitor
        listener = {"protocol": "TCP", "protocol_port": 80, "default_pool": whole}
        body = {"vip_subnet_id": self._site.net.v4.id, "listeners": [listener]}
        made = self._call("POST", "loadbalancers", {"loadbalancer": body})["loadbalancer"]
        self._lb_id, self._pool_id = made["id"], made["pools"][0]["id"]
        self._vip = made["vip_address"]
        return self._before

    def replace(self) -> list[str]:
        self._call("PUT", f"pools/{self._pool_id}/members", {"members": self._members(self._after)})
        return self._after

    def delete(self) -> list[str]:
        self._call("DELETE", f"loadbalancers/{self._lb_id}?cascade=true", None)
        return []

    def add_a_live_member(self) -> float:
        """Return the seconds from the answer until it accepts a connection. Then delete it."""
        path, live = f"pools/{self._pool_id}/members", self._site.server.v4
        self._cloud.sync()
        self._cloud.ovn.forget_connections()
        made = self._call("POST", path, {"member": self._members([live])[0]})["member"]
        began, rate = time.monotonic(), min(100 * len(self._before), _MOST_CONNECTIONS_A_SECOND)
        self._site.connect_until_accepted(self._vip, rate)
        seconds = time.monotonic() - began
        self._wait({*self._before, live})
        self._call("DELETE", f"{path}/{made['id']}", None)
        self._wait({*self._before})
        return seconds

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
            {"address": a, "protocol_port": 80, "subnet_id": self._site.net.v4.id}
            for a in addresses
        ]

    def _call(self, method: str, path: str, body: object) -> Any:
        response = self._site.tenant.connection.load_balancer.request(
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
            if before is None or state.served != before.served:
                in_ovn = alive
            if state.served == addresses and not state.unfinished:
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
        column = "ip_port_mappings" if self._monitor else "vips"
        find = "--bare", f"--columns={column}", "find", "Load_Balancer", f"name={self._lb_id}"
        served = {*re.findall(r"10\.0\.\d+\.\d+", self._cloud.nb.ctl(*find))}
        served &= {*self._site.addresses, self._site.server.v4}
        return _State(unfinished, served, (members, self._cloud.log("neutron").stat().st_size))


def _series(site: _Site, monitored: bool) -> Series:
    """Medians. `stalled` says whether any run did."""

    def once(size: int) -> dict[str, Result]:
        run = _Run(site, size, monitored)
        return {step: run.measure(step) for step in _STEPS}

    once(min(RUNS))  # Warms Octavia up.
    found = {}
    for size, count in RUNS.items():
        runs = [once(size) for _ in range(count)]
        for step in _STEPS:
            *figures, stalled = zip(*(each[step] for each in runs), strict=True)
            found[size, step] = Result._make([*map(median, figures), any(stalled)])
    return found


def _first_packets(site: _Site, size: int) -> list[float]:
    run = _Run(site, size, monitored=False)
    run.measure("create")
    seconds = [run.add_a_live_member() for _ in range(_ADDITIONS)]
    run.measure("delete")
    return [median(seconds), max(seconds)]


def _provider(name: str, site: _Site) -> Series:
    """Print a provider's tables, and return its results without a monitor."""
    plain = _series(site, False)
    _show(f"{name}, with no monitor", plain)
    _show(f"{name}, with a monitor", _series(site, True))
    report.table(
        f"{name}: seconds from the API's answer until a new member accepts a connection",
        ["Members", f"Median of {_ADDITIONS}", "Slowest"],
        ([size, *_first_packets(site, size)] for size in RUNS),
    )
    return plain


@contextmanager
def _with_get_orm(cloud: Cloud) -> Iterator[None]:
    """Run a copy of Octavia whose `_decrement_quota` reads one row, and not the whole tree."""
    (installed,) = cloud.octavia_venv.glob("lib/*/site-packages/octavia")
    copy = shutil.copytree(installed, cloud.workspace.path / "patched/octavia")
    file = copy / "api/drivers/driver_agent/driver_updater.py"
    before, after = file.read_text().split("repo.get(lock_session,")
    file.write_text(f"{before}repo.get_orm(lock_session,{after}")
    with mock.patch.dict(os.environ, PYTHONPATH=str(copy.parent)):
        cloud.restart_octavia()
    yield
    cloud.restart_octavia()


def main(peer: bool = True) -> dict[str, tuple[float, float]]:
    venv, most = peers.incumbent() if peer else None, max(RUNS)
    with Cloud(progress=print) as cloud:
        site = _Site(Tenant(cloud, cloud.user))
        ours = _provider("Ours", site)
        with _with_get_orm(cloud):
            _show("Ours, with no monitor, and get_orm in Octavia", _series(site, False))
        if not venv:
            return {}
        cloud.restart_octavia(venv)
        theirs = _provider("The incumbent", site)
    return {
        f"Real API, {most} members: {step}": (ours[most, step].seconds, theirs[most, step].seconds)
        for step in _STEPS
    }


def _show(provider: str, results: Series) -> None:
    headings = "Seconds", "Answered", "In OVN", "Neutron calls", "Of them ours", "Stalled"
    report.table(
        f"{provider}, from the request until all is ACTIVE",
        ["Members", "Step", *headings],
        [[*key, *result] for key, result in results.items()],
    )
