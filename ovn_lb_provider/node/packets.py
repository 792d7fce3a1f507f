"""The bytes that probes send. Pure."""

import struct
from urllib.parse import quote

from ovn_lb_provider.model.checks import ECHO_REQUEST, Check, CheckSettings

SCTP_INIT_ACK, SCTP_ABORT = 2, 6
_SCTP_INIT = 1
_URL_SYNTAX = "/?&=%:;@!$'()*+,[]"


def http_request(settings: CheckSettings, check: Check) -> bytes:
    """Write the request. Whatever the user's text holds, it stays within its own field."""
    path = quote(settings.url_path.partition("#")[0], safe=_URL_SYNTAX)
    address = f"[{check.address}]" if ":" in check.address else check.address
    host = quote(settings.domain_name, safe="") or f"{address}:{check.port}"
    method = quote(settings.http_method, safe="")
    lines = [
        f"{method} {path or '/'} HTTP/{'1.1' if settings.http_version > 1 else '1.0'}",
        f"Host: {host}",
        "User-Agent: ovn-lb-node",
        "Connection: close",
        *["Content-Length: 0"] * (method in ("POST", "PUT", "PATCH")),
    ]
    return "\r\n".join([*lines, "", ""]).encode()


def proxy_header(version: int, source: tuple[str, int], destination: tuple[str, int]) -> bytes:
    """Write the PROXY protocol's header for our own connection. Version 2 calls that LOCAL."""
    if version == 2:
        return b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0"
    family = "TCP6" if ":" in source[0] else "TCP4"
    return f"PROXY {family} {source[0]} {destination[0]} {source[1]} {destination[1]}\r\n".encode()


def echo_request(family: int, token: bytes) -> bytes:
    """Write an ICMP echo whose id and number are the token's 4 bytes. In IPv6 the kernel sums."""
    total = (ECHO_REQUEST[family] << 8) + sum(struct.unpack("!HH", token))
    return struct.pack("!BBH", ECHO_REQUEST[family], 0, 0xFFFF - (total % 0xFFFF or 0xFFFF)) + token


def sctp_init(source_port: int, port: int, tag: bytes) -> bytes:
    """Write the first packet of an association (RFC 9260). The answer's header has the `tag`."""
    header = struct.pack("!HHI", source_port, port, 0)
    chunk = struct.pack("!BBH4sIHHI", _SCTP_INIT, 0, 20, tag, 65535, 1, 1, 1)
    return header + struct.pack("<I", crc32c(header + bytes(4) + chunk)) + chunk


def crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF
