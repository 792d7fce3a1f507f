"""Tells a port's neighbours its MAC.

Neutron hands addresses out again, and a member may still have the MAC of the last port that had
this one. It would not learn better from our ARP requests, because OVN answers those for it.
"""

import socket
import struct
from collections.abc import Iterable
from ipaddress import ip_address

from ovn_lb_provider.node.probes import OpenSocket

_ETH_P_IP, _ETH_P_ARP, _BROADCAST = 0x0800, 0x0806, b"\xff" * 6
_ADVERTISEMENT, _OVERRIDE = 136, 0x20


def announce(open_socket: OpenSocket, interface: str, mac: str, addresses: Iterable[str]) -> None:
    """Send a gratuitous ARP request (RFC 5227) or a neighbour advertisement (RFC 4861) for each."""
    own = bytes.fromhex(mac.replace(":", ""))
    for address in map(ip_address, addresses):
        ip = address.packed
        if address.version == 4:
            request = struct.pack("!HHBBH", 1, _ETH_P_IP, 6, 4, 1) + own + ip + bytes(6) + ip
            with open_socket(socket.AF_PACKET, socket.SOCK_DGRAM, 0) as sock:
                sock.sendto(request, (interface, _ETH_P_ARP, 0, 0, _BROADCAST))
        else:
            advertisement = struct.pack("!B3xB3x", _ADVERTISEMENT, _OVERRIDE) + ip + b"\2\1" + own
            with open_socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6) as sock:
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, interface.encode())
                sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, 255)
                sock.bind((str(address), 0))
                sock.sendto(advertisement, ("ff02::1", 0))
