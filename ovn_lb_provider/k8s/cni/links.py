"""Creates and configures network interfaces, on the node and in a pod's namespace."""

import ctypes
import errno
import fcntl
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from ipaddress import ip_interface
from pathlib import Path
from typing import Any, NamedTuple

from pyroute2 import IPRoute, NetlinkError, netns

from ovn_lb_provider.k8s.cni.protocol import CniError, Code
from ovn_lb_provider.k8s.ports.podport import Wiring

# pyroute2's own search for libc needs a compiler and a writable /tmp.
_LIBC = ctypes.CDLL(None, use_errno=True)
_OWN_NAMESPACE = Path("/proc/self/ns/net")
_NO_NAMESPACE = errno.ENOENT, errno.ESRCH, errno.EISDIR, errno.ENOTDIR, errno.EINVAL
_IFF_UP, _IFF_NOARP = 0x1, 0x80
_IFA_F_NODAD = 0x2
_RTNH_F_ONLINK = 0x4
_SIOCETHTOOL, _ETHTOOL_STXCSUM = 0x8946, 0x17


class Link(NamedTuple):
    number: int
    name: str
    mac: str
    up: bool
    alias: str
    kind: str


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


class NodeLinks(Links):
    def add_veth(self, name: str, pod: "PodLinks", ifname: str, wiring: Wiring) -> Link:
        with _explained(f"make the veth {name}"):
            peer = {"ifname": ifname, "net_ns_fd": pod.descriptor}
            self._netlink.link("add", ifname=name, kind="veth", mtu=wiring.mtu, peer=peer)
            # Otherwise the node would have a link-local address that the pod can reach.
            ipv6 = {"attrs": [("IFLA_INET6_ADDR_GEN_MODE", 1)]}
            with _explained("turn IPv6 off", ignoring=errno.EAFNOSUPPORT):
                self._netlink.link("set", ifname=name, af_spec={"attrs": [("AF_INET6", ipv6)]})
            # Under a userspace datapath the node's kernel sees the pod's frames too, and would
            # answer for the node's addresses, drawing traffic past OVN.
            flags = _IFF_UP | _IFF_NOARP
            self._netlink.link("set", ifname=name, flags=flags, change=flags)
            return _link(self._netlink.link("get", ifname=name)[0])

    def add_vlan(self, parent: Link, pod: "PodLinks", ifname: str, wiring: Wiring) -> None:
        # The kernel checks the name against the node's links, which may well have an eth0.
        interim = f"ovn-lb-v{wiring.vlan}"
        pod.delete(interim)
        try:
            self._netlink.link(
                "add",
                ifname=interim,
                kind="vlan",
                link=parent.number,
                vlan_id=wiring.vlan,
                net_ns_fd=pod.descriptor,
            )
        except NetlinkError as error:
            what = f"VLAN {wiring.vlan} on {parent.name}"
            if error.code == errno.EEXIST:
                raise CniError(Code.TRY_AGAIN_LATER, f"an earlier pod still has {what}") from None
            cause = os.strerror(error.code)
            if error.code == errno.EOPNOTSUPP:
                cause = "the kernel lacks 802.1Q; load 8021q, or put the trunk on an OVS bridge"
            raise CniError(Code.CANNOT_WIRE, f"cannot make {what}: {cause}") from None
        pod.rename(interim, ifname)


class PodLinks(Links):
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

    def configure(self, name: str, wiring: Wiring) -> None:
        with _explained(f"configure {name}"):
            self._netlink.link("set", ifname=name, address=wiring.mac, mtu=wiring.mtu)
            self._netlink.link("set", ifname=name, state="up")
            (index,) = self._netlink.link_lookup(ifname=name)
        for address in wiring.addresses:
            with _explained(f"add the address {address}"):
                # No duplicate address detection: Neutron has made sure that it is unique.
                fields = {"address": str(address.ip), "prefixlen": address.network.prefixlen}
                self._netlink.addr("add", index=index, flags=_IFA_F_NODAD, **fields)
        for to, via in wiring.routes:
            family = socket.AF_INET if to.version == 4 else socket.AF_INET6
            hop: dict[str, object] = {"gateway": str(via), "flags": _RTNH_F_ONLINK}
            if via.is_unspecified:
                hop = {"scope": "link"}
            with _explained(f"add a route to {to} via {via}", ignoring=errno.EEXIST):
                self._netlink.route("add", family=family, dst=str(to), oif=index, **hop)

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
def node_links() -> Iterator[NodeLinks]:
    with closing(IPRoute()) as netlink:
        yield NodeLinks(netlink)


@contextmanager
def pod_links(path: str) -> Iterator[PodLinks]:
    """Open a pod's network namespace. The process enters it only to open sockets there."""
    with ExitStack() as stack:
        home = stack.enter_context(_OWN_NAMESPACE.open("rb"))
        try:
            inside = stack.enter_context(Path(path).open("rb"))
            netns.setns(inside.fileno(), libc=_LIBC)
        except OSError as error:
            if error.errno not in _NO_NAMESPACE:
                raise
            raise CniError(Code.UNKNOWN_CONTAINER, f"{path} is no network namespace") from None
        try:
            if os.path.sameopenfile(home.fileno(), inside.fileno()):
                raise CniError(Code.INVALID_ENVIRONMENT, "CNI_NETNS is the node's own namespace")
            netlink = stack.enter_context(closing(IPRoute()))
            # pyroute2 opens its socket on first use.
            netlink.link("get", index=1)
            ioctls = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        finally:
            netns.setns(home.fileno(), libc=_LIBC)
        yield PodLinks(netlink, inside.fileno(), ioctls)


def _link(message: Any) -> Link:
    return Link(
        message["index"],
        message.get("IFLA_IFNAME"),
        message.get("IFLA_ADDRESS") or "",
        bool(message["flags"] & _IFF_UP),
        message.get("IFLA_IFALIAS") or "",
        message.get_nested("IFLA_LINKINFO", "IFLA_INFO_KIND") or "",
    )


@contextmanager
def _explained(action: str, ignoring: int | None = None) -> Iterator[None]:
    try:
        yield
    except NetlinkError as error:
        if error.code != ignoring:
            raise CniError(
                Code.CANNOT_WIRE, f"cannot {action}: {os.strerror(error.code)}"
            ) from None
