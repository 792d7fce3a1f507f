"""Network namespaces and their interfaces, for a pod's CNI plugin and for a node's checkers."""

import ctypes
import errno
import fcntl
import os
import socket
import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from ipaddress import (
    IPv4Address,
    IPv4Interface,
    IPv4Network,
    IPv6Address,
    IPv6Interface,
    IPv6Network,
    ip_interface,
)
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pyroute2 import IPRoute, NetlinkError

from ovn_lb_provider.errors import Rejected, Unavailable

# The os module has setns and unshare only from Python 3.12.
_LIBC = ctypes.CDLL(None, use_errno=True)
_CLONE_NEWNET = 0x40000000
_NUD_PERMANENT = 0x80
_IFF_UP, _IFF_NOARP = 0x1, 0x80
_IFA_F_NODAD = 0x2
_RTNH_F_ONLINK = 0x4
_SIOCETHTOOL, _ETHTOOL_STXCSUM = 0x8946, 0x17

Interface = IPv4Interface | IPv6Interface
Route = tuple[IPv4Network | IPv6Network, IPv4Address | IPv6Address]


class Link(NamedTuple):
    number: int
    name: str
    mac: str
    up: bool
    alias: str
    kind: str
    mtu: int


class Links:
    """The interfaces of one network namespace."""

    def __init__(self, netlink: Any) -> None:
        self._netlink = netlink

    def get(self, name: str) -> Link | None:
        with _explained(f"look up {name}", ignoring=errno.ENODEV):
            return _link(self._netlink.link("get", ifname=name)[0])
        return None

    def with_mac(self, mac: str) -> list[Link]:
        """List the interfaces with this MAC, oldest first: a parent comes before its VLAN links."""
        return sorted(link for link in map(_link, self._netlink.get_links()) if link.mac == mac)

    def delete(self, name: str) -> None:
        with _explained(f"delete {name}", ignoring=errno.ENODEV):
            self._netlink.link("del", ifname=name)


class HostLinks(Links):
    def add_veth(self, name: str, guest: "GuestLinks", ifname: str, mtu: int) -> Link:
        with _explained(f"make the veth {name}"):
            peer = {"ifname": ifname, "net_ns_fd": guest.descriptor}
            self._netlink.link("add", ifname=name, kind="veth", mtu=mtu, peer=peer)
            # Otherwise the host would have a link-local address that the guest can reach.
            ipv6 = {"attrs": [("IFLA_INET6_ADDR_GEN_MODE", 1)]}
            with _explained("turn IPv6 off", ignoring=errno.EAFNOSUPPORT):
                self._netlink.link("set", ifname=name, af_spec={"attrs": [("AF_INET6", ipv6)]})
            # Under a userspace datapath the host's kernel sees the guest's frames too, and would
            # answer for the host's addresses, drawing traffic past OVN.
            flags = _IFF_UP | _IFF_NOARP
            self._netlink.link("set", ifname=name, flags=flags, change=flags)
            return _link(self._netlink.link("get", ifname=name)[0])

    def add_vlan(self, parent: Link, guest: "GuestLinks", ifname: str, vlan: int) -> None:
        # The kernel checks the name against the host's links, which may well have an eth0.
        interim, where = f"ovn-lb-v{vlan}", {"link": parent.number, "net_ns_fd": guest.descriptor}
        guest.delete(interim)
        try:
            self._netlink.link("add", ifname=interim, kind="vlan", vlan_id=vlan, **where)
        except NetlinkError as error:
            what = f"VLAN {vlan} on {parent.name}"
            if error.code == errno.EEXIST:
                raise Unavailable(f"an earlier pod still has {what}") from None
            cause = os.strerror(error.code)
            if error.code == errno.EOPNOTSUPP:
                cause = "the kernel lacks 802.1Q; load 8021q, or put the trunk on an OVS bridge"
            raise Rejected(f"cannot make {what}: {cause}") from None
        guest.rename(interim, ifname)


class GuestLinks(Links):
    def __init__(self, netlink: Any, descriptor: int, ioctls: socket.socket) -> None:
        super().__init__(netlink)
        self.descriptor, self._ioctls = descriptor, ioctls

    def rename(self, old: str, new: str) -> None:
        with _explained(f"rename {old}"):
            (index,) = self._netlink.link_lookup(ifname=old)
            self._netlink.link("set", index=index, ifname=new)

    def label(self, name: str, alias: str) -> None:
        with _explained(f"label {name}"):
            self._netlink.link("set", ifname=name, ifalias=alias)

    def configure(
        self, name: str, mac: str, mtu: int, addresses: Iterable[Interface], routes: Iterable[Route]
    ) -> None:
        with _explained(f"configure {name}"):
            self._netlink.link("set", ifname=name, address=mac, mtu=mtu)
            self._netlink.link("set", ifname=name, state="up")
            (index,) = self._netlink.link_lookup(ifname=name)
        for address in addresses:
            with _explained(f"add the address {address}"):
                # No duplicate address detection: Neutron has made sure that it is unique.
                fields = {"address": str(address.ip), "prefixlen": address.network.prefixlen}
                self._netlink.addr("add", index=index, flags=_IFA_F_NODAD, **fields)
        for route in routes:
            self.add_route(name, route)

    def add_route(self, name: str, route: Route) -> None:
        """Of two routes to one destination, the first stands."""
        (to, via), (index,) = route, self._netlink.link_lookup(ifname=name)
        family = socket.AF_INET if to.version == 4 else socket.AF_INET6
        hop: dict[str, object] = {"gateway": str(via), "flags": _RTNH_F_ONLINK}
        if via.is_unspecified:
            hop = {"scope": "link"}
        with _explained(f"add a route to {to} via {via}", ignoring=errno.EEXIST):
            self._netlink.route("add", family=family, dst=str(to), oif=index, **hop)

    def start_loopback(self) -> None:
        with _explained("start lo"):
            self._netlink.link("set", ifname="lo", state="up")

    def set_neighbours(self, name: str, old: Mapping[str, str], new: Mapping[str, str]) -> None:
        """Fix the MAC of each address. Such entries take no room in the kernel's ARP table."""
        (index,) = self._netlink.link_lookup(ifname=name)
        for address in old.keys() - new.keys():
            with _explained(f"forget the neighbour {address}", ignoring=errno.ENOENT):
                self._netlink.neigh("del", ifindex=index, dst=address)
        for address, mac in new.items() - old.items():
            with _explained(f"set the neighbour {address}"):
                fields = {"dst": address, "lladdr": mac, "state": _NUD_PERMANENT}
                self._netlink.neigh("replace", ifindex=index, **fields)

    def addresses(self, link: Link) -> set[str]:
        found = self._netlink.get_addr(index=link.number)
        return {str(ip_interface(f"{a.get('IFA_ADDRESS')}/{a['prefixlen']}")) for a in found}

    def has_route(self, destination: str) -> bool:
        address, _, length = destination.partition("/")
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return any(
            route["dst_len"] == int(length) and route.get("RTA_DST") in (None, address)
            for route in self._netlink.get_routes(family=family, table=254)
        )

    def compute_checksums(self, name: str) -> None:
        """Turn off checksum offload, because a userspace datapath does not fill checksums in."""
        command = ctypes.create_string_buffer(struct.pack("II", _ETHTOOL_STXCSUM, 0))
        request = struct.pack("16sP", name.encode(), ctypes.addressof(command))
        fcntl.ioctl(self._ioctls, _SIOCETHTOOL, request.ljust(40, b"\0"))


@contextmanager
def host_links() -> Iterator[HostLinks]:
    with closing(IPRoute()) as netlink:
        yield HostLinks(netlink)


@contextmanager
def guest_links(namespace: BinaryIO) -> Iterator[GuestLinks]:
    """Open another namespace's interfaces. The thread enters it only to make sockets there."""
    with ExitStack() as stack:
        with own_namespace() as home, inside(namespace, home):
            netlink = stack.enter_context(closing(IPRoute()))
            # pyroute2 opens its socket on first use.
            netlink.link("get", index=1)
            ioctls = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        yield GuestLinks(netlink, namespace.fileno(), ioctls)


def own_namespace() -> BinaryIO:
    return Path("/proc/thread-self/ns/net").open("rb", buffering=0)


def new_namespace() -> BinaryIO:
    """Make a namespace with no name. It goes, with its interfaces, once nothing has it open."""
    with own_namespace() as home:
        _check(_LIBC.unshare(_CLONE_NEWNET))
        try:
            return own_namespace()
        finally:
            _check(_LIBC.setns(home.fileno(), _CLONE_NEWNET))


@contextmanager
def inside(namespace: BinaryIO, home: BinaryIO) -> Iterator[None]:
    """Move this thread into a namespace, and then home. Sockets stay where they were made."""
    _check(_LIBC.setns(namespace.fileno(), _CLONE_NEWNET))
    try:
        yield
    finally:
        _check(_LIBC.setns(home.fileno(), _CLONE_NEWNET))


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _link(message: Any) -> Link:
    return Link(
        message["index"],
        message.get("IFLA_IFNAME"),
        message.get("IFLA_ADDRESS") or "",
        bool(message["flags"] & _IFF_UP),
        message.get("IFLA_IFALIAS") or "",
        message.get_nested("IFLA_LINKINFO", "IFLA_INFO_KIND") or "",
        message.get("IFLA_MTU"),
    )


@contextmanager
def _explained(action: str, ignoring: int | None = None) -> Iterator[None]:
    try:
        yield
    except NetlinkError as error:
        if error.code != ignoring:
            raise Rejected(f"cannot {action}: {os.strerror(error.code)}") from None
