"""Gives each checker and proxy a network namespace, whose only interface is on OVN's bridge.

The namespaces have no names, and so end with the last process that holds them, however that ends.
What is left in Open vSwitch's database is removed at the next start.
"""

import asyncio
import errno
import math
import socket
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ipaddress import ip_address, ip_interface, ip_network
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

from oslo_log import log

from ovn_lb_provider import links
from ovn_lb_provider.errors import ProviderError, Rejected
from ovn_lb_provider.node import metrics
from ovn_lb_provider.node.neighbours import announce
from ovn_lb_provider.node_protocol import Work, checks_of
from ovn_lb_provider.ovsdb.local_switch import Interface, LocalSwitch

LOG = log.getLogger(__name__)

T = TypeVar("T")

_OURS = "ovn-lb-node", "port"
"""The external id of our interfaces."""
_INSIDE = "eth0"
_PROBES_MTU = 1280
"""Every network carries that much, and probes need no more."""
_LOOK_SECONDS, _EAGER_SECONDS, _CLAIM_SECONDS = 1, 0.1, 30
_RETRY_SECONDS, _ANNOUNCE_SECONDS = 5, 2
_TURNED_OFF = "ipv6/conf/default/accept_ra", "ipv6/conf/default/accept_redirects"
"""In each namespace. Port security would drop what came from an address of the kernel's choice."""


class Wiring(NamedTuple):
    port_id: str
    mac: str
    addresses: tuple[str, ...]
    routes: tuple[tuple[str, str], ...]
    mtu: int = _PROBES_MTU
    lasting: bool = False
    """A proxy's, which outlives this process."""

    @property
    def name(self) -> str:
        return f"olb{self.port_id.replace('-', '')[:12]}"


def wirings(work: Work) -> dict[Wiring, dict[str, str]]:
    """Return what to plug in, each with the MACs of the neighbours that it probes."""
    wanted = [
        *(
            Wiring(c.port_id, c.mac, (*c.addresses,), c.pools[0].routes or ())
            for c in work.checkers
        ),
        *(
            Wiring(p.port_id, p.mac, (*p.addresses,), (*p.routes,), p.mtu, True)
            for p in work.proxies
        ),
    ]
    macs: dict[str, dict[str, str]] = defaultdict(dict)
    for port_id, pool in checks_of(work):
        macs[port_id] |= {each.address: each.mac for each in pool.checks if each.mac}
    return {each: macs[each.port_id] for each in wanted}


class Namespace:
    def __init__(self, wiring: Wiring, file: BinaryIO, home: BinaryIO) -> None:
        self.wiring, self.file, self._home = wiring, file, home
        self.addresses = {each.partition("/")[0] for each in wiring.addresses}
        self.neighbours: dict[str, str] = {}
        self.made_at = time.monotonic()
        self.ready_since = math.inf
        self.announced_at = -math.inf

    def open_socket(self, family: int, kind: int, protocol: int) -> socket.socket:
        if self.file.closed:
            raise OSError(errno.ENODEV, "the checker has gone")
        with links.inside(self.file, self._home):
            return socket.socket(family, kind, protocol)

    @property
    def is_due_to_announce(self) -> bool:
        """As it becomes ready, and then a few times more, because a broadcast can be lost."""
        now = time.monotonic()
        is_new = (
            self.ready_since <= now and self.announced_at < self.ready_since + _ANNOUNCE_SECONDS
        )
        return is_new and now >= self.announced_at + _LOOK_SECONDS

    def announce(self) -> None:
        self.announced_at = time.monotonic()
        announce(self.open_socket, _INSIDE, self.wiring.mac, self.addresses)


class Namespaces:
    """Netlink and OVSDB block, so one other thread does those. All else is on the event loop."""

    def __init__(self, switch: LocalSwitch, bridge: str) -> None:
        self._switch, self._bridge, self._home = switch, bridge, links.own_namespace()
        self._wanted: dict[Wiring, dict[str, str]] | None = None
        """Each with its neighbours' MACs. None until an agent has said."""
        self._namespaces: dict[str, Namespace] = {}
        self._changed, self._looked = asyncio.Event(), asyncio.Condition()
        self._thread = ThreadPoolExecutor(1, "wiring")
        self._complaints: set[str] = set()
        self._failed: dict[Wiring, tuple[float, str]] = {}
        """When each may be tried again, and why it failed."""
        self._silence = self._trouble = ""

    @property
    def trouble(self) -> str:
        """Why no port at all works on this host."""
        return self._silence or self._trouble

    def update(
        self,
        wanted: dict[Wiring, dict[str, str]],
        left_running: Callable[[str], tuple[Wiring, BinaryIO] | None],
    ) -> None:
        """`left_running` opens the namespace of a proxy that is older than this process."""
        self._wanted = {}
        for wiring, neighbours in wanted.items():
            known = self._namespaces.get(wiring.port_id)
            if wiring.lasting and not known and (found := left_running(wiring.port_id)):
                known = self._namespaces[wiring.port_id] = Namespace(*found, self._home)
            # A proxy that needs other wiring is replaced, and keeps its own until then.
            self._wanted[known.wiring if known and wiring.lasting else wiring] = neighbours
        self._changed.set()

    def ready(self, port_id: str) -> Namespace | None:
        found = self._namespaces.get(port_id)
        return found if found and found.ready_since < math.inf else None

    async def wait_until_ready(self, port_id: str, timeout: float) -> None:
        async def wait() -> None:
            async with self._looked:
                await self._looked.wait_for(lambda: self.ready(port_id))

        if not self.ready(port_id):
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(wait(), timeout)

    async def run(self) -> None:
        """Keep the host as the work wants it, whatever else changes it."""
        while True:
            self._changed.clear()
            await self._converge()
            async with self._looked:
                self._looked.notify_all()
            unready = [each for port, each in self._namespaces.items() if not self.ready(port)]
            ready = len(self._namespaces) - len(unready)
            metrics.CHECKERS.labels("ready").set(ready)
            metrics.CHECKERS.labels("waiting").set(max(0, len(self._wanted or ()) - ready))
            eager = any(time.monotonic() - each.made_at < _CLAIM_SECONDS for each in unready)
            waking = asyncio.get_running_loop().call_later(
                _EAGER_SECONDS if eager else _LOOK_SECONDS, self._changed.set
            )
            await self._changed.wait()
            waking.cancel()

    async def close(self) -> None:
        if self._wanted:
            self._wanted = {k: v for k, v in self._wanted.items() if k.lasting}
        await self._converge()

    async def _converge(self) -> None:
        complaints: list[str] = []

        async def attempt(call: Callable[..., T], *arguments: Any) -> T | None:
            try:
                return await asyncio.wrap_future(self._thread.submit(call, *arguments))
            except Exception as error:  # noqa: BLE001 - one port must never stop the others
                known = isinstance(error, OSError | ProviderError)
                complaints.append(str(error) if known else repr(error))
                return None

        async def plug(wiring: Wiring) -> Namespace | None:
            if wiring in self._failed:
                complaints.append(self._failed[wiring][1])
                return None
            if not (made := await attempt(self._plug, wiring)):
                self._failed[wiring] = time.monotonic() + _RETRY_SECONDS, complaints[-1]
            return made

        self._failed = {k: v for k, v in self._failed.items() if v[0] > time.monotonic()}
        has_bridge = await attempt(self._switch.bridge, self._bridge)
        interfaces = await attempt(self._switch.interfaces_with, *_OURS) if has_bridge else None
        trouble = complaints[:]
        # A silent switch stops the ports that are ready too, which a silent database does not.
        silence = await attempt(self._switch.silence, self._bridge) if has_bridge else None
        self._silence = silence or ""
        if silence:
            complaints.append(silence)
        if self._wanted is None:
            for name in [k for k, each in (interfaces or {}).items() if each.error]:
                await attempt(self._unplug, name)
        elif interfaces is not None:
            for port_id, namespace in list(self._namespaces.items()):
                interface = interfaces.get(namespace.wiring.name)
                if namespace.wiring not in self._wanted or not interface or interface.error:
                    self._namespaces.pop(port_id).file.close()
                elif complaint := self._note_readiness(namespace, interface):
                    complaints.append(complaint)
                    trouble.append(complaint)
                elif namespace.is_due_to_announce:
                    await attempt(namespace.announce)
            for name in interfaces.keys() - {n.wiring.name for n in self._namespaces.values()}:
                await attempt(self._unplug, name)
            for wiring, neighbours in list(self._wanted.items()):
                kept = self._namespaces.get(wiring.port_id) or await plug(wiring)
                if kept:
                    self._namespaces[wiring.port_id] = kept
                    if kept.neighbours != neighbours:
                        await attempt(_set_neighbours, kept, neighbours)
        for complaint in sorted(set(complaints) - self._complaints):
            LOG.warning("Ports cannot be plugged in: %s", complaint)
        self._complaints = set(complaints)
        self._trouble = trouble[0] if trouble and not any(map(self.ready, self._namespaces)) else ""

    def _note_readiness(self, namespace: Namespace, interface: Interface) -> str | None:
        now = time.monotonic()
        if interface.forwarding and interface.ids.get("ovn-installed") == "true":
            namespace.ready_since = min(namespace.ready_since, now)
            return None
        namespace.ready_since = math.inf
        if now - namespace.made_at < _CLAIM_SECONDS:
            return None
        return (
            f"ovn-controller does not claim the port {namespace.wiring.port_id}. Is it running, "
            "and is this node's certificate for this chassis?"
        )

    def _plug(self, wiring: Wiring) -> Namespace:
        bridge = self._switch.bridge(self._bridge)
        addresses = [ip_interface(each) for each in wiring.addresses]
        routes = [(ip_network(to), ip_address(via)) for to, via in wiring.routes]
        ids = dict([_OURS]) | {"iface-id": wiring.port_id, "attached-mac": wiring.mac}
        self._unplug(wiring.name)
        file = links.new_namespace()
        try:
            with links.inside(file, self._home), suppress(FileNotFoundError):
                for name in _TURNED_OFF:
                    Path("/proc/sys/net", name).write_text("0")
            with links.host_links() as host, links.guest_links(file) as guest:
                # Open vSwitch gives a bridge's internal ports the smallest MTU of the others.
                own = host.get(bridge.name)
                host.add_veth(
                    wiring.name, guest, _INSIDE, max(own.mtu if own else 1500, wiring.mtu)
                )
                if bridge.userspace:
                    guest.compute_checksums(_INSIDE)
                guest.configure(_INSIDE, wiring.mac, wiring.mtu, addresses, ())
                # The kernel tells itself by it that nobody has answered ARP.
                guest.start_loopback()
                for route in routes:
                    try:
                        guest.add_route(_INSIDE, route)
                    except Rejected as error:
                        LOG.warning("The port %s lacks a route: %s", wiring.port_id, error)
            self._switch.add(bridge, wiring.name, ids, None)
        except BaseException:
            file.close()
            raise
        LOG.info("Plugged in the port %s, as %s", wiring.port_id, ", ".join(wiring.addresses))
        return Namespace(wiring, file, self._home)

    def _unplug(self, name: str) -> None:
        self._switch.remove(name)
        with links.host_links() as host:
            host.delete(name)


def _set_neighbours(namespace: Namespace, neighbours: dict[str, str]) -> None:
    with links.guest_links(namespace.file) as guest:
        guest.set_neighbours(_INSIDE, namespace.neighbours, neighbours)
    namespace.neighbours = neighbours
