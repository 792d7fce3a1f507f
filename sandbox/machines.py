"""Stand-ins for virtual machines: a network namespace each, served by this process's threads."""

import contextlib
import errno
import ipaddress
import itertools
import logging
import random
import socket
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from typing import Protocol

from openstack.network.v2.port import Port
from typing_extensions import Self

from sandbox.namespaces import Namespace
from sandbox.networks import Net
from sandbox.wire import Conversation, Server

LOG = logging.getLogger(__name__)
LOG.addHandler(logging.NullHandler())  # Silent, except in pytest's report of a failure.

_SYSCTLS = {
    # Addresses are static, and usable at once.
    "ipv6/conf/default/accept_dad": 0,
    "ipv6/conf/default/accept_ra": 0,
    # Every datagram to a closed port is refused, health probes included.
    "ipv4/icmp_ratelimit": 0,
    "ipv6/icmp/ratelimit": 0,
}
_SOCKET_TYPES = {"tcp": socket.SOCK_STREAM, "udp": socket.SOCK_DGRAM}
_SOURCE_PORTS = range(32768, 61000)
_MOST_AT_ONCE = 100


class Outlet(Protocol):
    """What a machine's cable leads to: a chassis, or the physical network."""

    def plug(self, guest: Namespace, port_id: str | None) -> str:
        """Give `guest` an eth0. Returns the cable's name."""

    def unplug(self, cable: str) -> None: ...


class Machine:
    """A host on `net`: behind the Neutron port `port`, or without one on the physical network."""

    def __init__(
        self,
        outlet: Outlet,
        name: str,
        net: Net,
        mac: str,
        addresses: Sequence[str],
        port: Port | None,
    ) -> None:
        self.name = name
        self.addresses = list(addresses)
        self.clients: Counter[str] = Counter()
        self._port = port
        self._outlet = outlet
        self._servers: dict[tuple[int, str], Server] = {}
        # A source port that came round again would follow its old connection-tracking entry.
        self._requests = itertools.count(random.randrange(len(_SOURCE_PORTS)))
        self.namespace = Namespace(_SYSCTLS)
        self._cable: str | None = outlet.plug(self.namespace, port.id if port else None)

        gateways = {_version(a): net.subnet_of(a).gateway_ip for a in reversed(self.addresses)}
        self.namespace.ip(
            "link set lo up",
            f"link set eth0 address {mac} mtu {net.network.mtu} up",
            *(f"address add {net.interface(address)} dev eth0 nodad" for address in self.addresses),
            *(f"route add default via {gateway}" for gateway in gateways.values() if gateway),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Machine {self.name} {' '.join(self.addresses)}>"

    @property
    def port(self) -> Port:
        if self._port is None:
            raise LookupError(f"{self.name} has no Neutron port")
        return self._port

    @property
    def v4(self) -> str:
        return self._first_address(4)

    @property
    def v6(self) -> str:
        return self._first_address(6)

    @property
    def namespace_path(self) -> str:
        """For `nsenter --net=`."""
        return self.namespace.path

    def serve(self, port: int, protocol: str = "tcp") -> None:
        """Answer "<name>:<port>" on every address."""
        sockets = [self._bind(address, port, protocol) for address in self.addresses]
        self._servers[port, protocol.lower()] = Server(sockets, f"{self.name}:{port}", self.clients)

    def stop_serving(self, port: int, protocol: str | None = None) -> None:
        """Close a port and its connections, for one protocol or by default for both."""
        wanted = [protocol.lower()] if protocol else _SOCKET_TYPES
        served = [(port, name) for name in wanted if (port, name) in self._servers]
        if not served:
            raise LookupError(f"{self.name} is not serving port {port}")
        for key in served:
            self._servers.pop(key).close()

    def connect(
        self,
        address: str,
        port: int,
        protocol: str = "tcp",
        timeout: float = 1,
        source_port: int = 0,
    ) -> Conversation:
        """Connect, by default from a new port. Raises ConnectionRefusedError or TimeoutError."""
        anywhere = "::" if _version(address) == 6 else "0.0.0.0"
        bind = partial(self._bind, anywhere, protocol=protocol)
        client = bind(source_port) if source_port else self._bind_to_a_new_port(bind)
        client.settimeout(timeout)
        try:
            client.connect((address, port))
        except OSError:
            client.close()
            raise
        return Conversation(client)

    def ask(
        self,
        address: str,
        port: int,
        protocol: str = "tcp",
        timeout: float = 1,
        source_port: int = 0,
    ) -> str | None:
        """Who answers one request on a new connection, if anyone does."""
        try:
            with self.connect(address, port, protocol, timeout, source_port) as conversation:
                return conversation.ask()
        except OSError:
            return None

    def survey(
        self, address: str, port: int, protocol: str = "tcp", count: int = 30, timeout: float = 1
    ) -> Counter[str | None]:
        """The answers to `count` concurrent requests, each on a new connection."""
        self._warm_up(address, port, protocol)
        with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
            asked = [pool.submit(self.ask, address, port, protocol, timeout) for _ in range(count)]
        return Counter(request.result() for request in asked)

    @contextlib.contextmanager
    def traffic(
        self, address: str, port: int, protocol: str = "tcp", timeout: float = 1
    ) -> Iterator[Counter[str | None]]:
        """Count the answers to a request every 20 ms, for as long as the block runs."""
        self._warm_up(address, port, protocol)
        seen: Counter[str | None] = Counter()
        done = threading.Event()

        def keep_asking() -> None:
            while True:
                began = datetime.now()
                seen[answer := self.ask(address, port, protocol, timeout)] += 1
                if answer is None:
                    text = "%s had no answer from %s between %s and %s"
                    LOG.warning(text, self.name, address, began.time(), datetime.now().time())
                if done.wait(0.02):
                    return

        with ThreadPoolExecutor(1) as pool:
            asking = pool.submit(keep_asking)
            try:
                yield seen
            finally:
                done.set()
            asking.result()

    def run(self, program: str, *arguments: str) -> str:
        """Run a command in the machine's namespace, and return its output."""
        return self.namespace.run(program, *arguments)

    def unplug(self) -> None:
        """Pull the cable for good. The machine falls silent, and its Neutron port goes down."""
        cable, self._cable = self._cable, None
        if cable:
            self._outlet.unplug(cable)

    def close(self) -> None:
        try:
            self.unplug()
        finally:
            self.release()

    def release(self) -> None:
        """Free the threads and the namespace without a word to the chassis, which may be down."""
        self._cable = None
        while self._servers:
            self._servers.popitem()[1].close()
        self.namespace.close()

    def _warm_up(self, address: str, port: int, protocol: str) -> None:
        # After its third unanswered ARP request, the kernel asks no more and fails what is queued.
        self.namespace.ip(f"neighbour flush to {address} nud incomplete")
        # A router loses the first packets to a neighbour whose MAC address it has yet to learn.
        self.ask(address, port, protocol, timeout=0.2)

    def _bind_to_a_new_port(self, bind: Callable[[int], socket.socket]) -> socket.socket:
        """Pass over the ports that the kernel has given to another program on this machine."""
        while True:
            try:
                return bind(_SOURCE_PORTS[next(self._requests) % len(_SOURCE_PORTS)])
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise

    def _bind(self, address: str, port: int, protocol: str) -> socket.socket:
        family = socket.AF_INET6 if _version(address) == 6 else socket.AF_INET
        with self.namespace.entered():
            bound = socket.socket(family, _SOCKET_TYPES[protocol.lower()])
        if bound.type == socket.SOCK_STREAM:
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind((address, port))
        return bound

    def _first_address(self, version: int) -> str:
        for address in self.addresses:
            if _version(address) == version:
                return address
        raise LookupError(f"{self.name} has no IPv{version} address")


def _version(address: str) -> int:
    return ipaddress.ip_address(address).version
