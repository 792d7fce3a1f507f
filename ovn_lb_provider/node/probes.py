"""One probe of each type. A probe resolves no name, follows no redirect, and reads little."""

import asyncio
import errno
import fcntl
import random
import re
import socket
import ssl
import struct
import termios
from collections.abc import Awaitable, Callable
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from secrets import token_bytes
from typing import NamedTuple

from ovn_lb_provider.model.checks import ECHO_REPLY, HTTP_TYPES, Check, CheckSettings, status_codes
from ovn_lb_provider.node import packets

OpenSocket = Callable[[int, int, int], socket.socket]
"""Makes a socket in the checker's namespace, from a family, a type and a protocol."""

MAX_ANSWER_BYTES = 16384
_STATUS_LINE = re.compile(rb"HTTP/\d(?:\.\d)? +(\d{3})[ \r\n]")
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_TLS_ANSWERS = b"\x15\x03", b"\x16\x03"
"""How an alert and a handshake begin. A server that wants more of its clients still speaks TLS."""
_IPPROTO_SCTP = 132
_RECVERR = {socket.AF_INET: (socket.IPPROTO_IP, 11), socket.AF_INET6: (socket.IPPROTO_IPV6, 25)}
_REFUSALS = {errno.ECONNREFUSED, errno.ECONNRESET, errno.EPIPE, errno.EPROTO, errno.ENOPROTOOPT}
_NO_WAY = {errno.EHOSTUNREACH, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EACCES, errno.ETIMEDOUT}

_ANY_CERTIFICATE = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
"""Octavia's monitors verify none. What is asked is whether the member is well."""
_ANY_CERTIFICATE.check_hostname, _ANY_CERTIFICATE.verify_mode = False, ssl.CERT_NONE


class Evidence(Enum):
    ANSWER = auto()
    SILENCE = auto()
    """It counts only if this node was working meanwhile."""
    NONE = auto()
    """This node could not send the probe."""


class Result(NamedTuple):
    passed: bool
    cause: str = ""
    evidence: Evidence = Evidence.ANSWER


_PASSED = Result(True)


async def probe(
    settings: CheckSettings,
    check: Check,
    open_socket: OpenSocket,
    timeout: float,
    tls: ssl.SSLContext | None = None,
) -> Result:
    if settings.type not in _PROBES:
        return Result(False, "a type of check that this release lacks", Evidence.NONE)
    kind, protocol, run = _PROBES[settings.type]
    if check.tls and kind == socket.SOCK_STREAM:
        run = partial(_https, tls=tls or _ANY_CERTIFICATE)
    family = socket.AF_INET6 if ":" in check.address else socket.AF_INET
    if protocol == socket.IPPROTO_ICMP and family == socket.AF_INET6:
        protocol = socket.IPPROTO_ICMPV6
    try:
        with open_socket(family, kind, protocol) as sock:
            sock.setblocking(False)
            with suppress(asyncio.TimeoutError):
                return await asyncio.wait_for(run(sock, settings, check), timeout)
            return _judge_silence(sock)
    except ssl.SSLCertVerificationError as error:
        return Result(False, error.verify_message[:60])
    except ssl.SSLError:
        return Result(False, "the TLS handshake failed")
    except OSError as error:
        if error.errno in _REFUSALS or isinstance(error, ConnectionError):
            refused = error.errno not in (errno.ECONNRESET, errno.EPIPE, None)
            return Result(False, "refused" if refused else "the connection was reset")
        if error.errno in _NO_WAY:
            return Result(False, "unreachable", Evidence.SILENCE)
        return Result(False, str(error.strerror), Evidence.NONE)


def _judge_silence(sock: socket.socket) -> Result:
    """A UDP server need not answer. But a datagram that is still here waits for ARP in vain."""
    is_udp = sock.type == socket.SOCK_DGRAM
    if is_udp and any(fcntl.ioctl(sock, termios.TIOCOUTQ, bytes(4))):
        return Result(False, "unreachable", Evidence.SILENCE)
    return Result(is_udp, "timed out", Evidence.SILENCE)


async def _tcp(sock: socket.socket, settings: CheckSettings, check: Check) -> Result:
    # It ends with a reset. After a FIN, conntrack would keep each probe for two minutes.
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    loop = asyncio.get_running_loop()
    await loop.sock_connect(sock, (check.address, check.port))
    if check.proxy_protocol:
        ends = sock.getsockname()[:2], (check.address, check.port)
        await loop.sock_sendall(sock, packets.proxy_header(check.proxy_protocol, *ends))
    return _PASSED


async def _http(sock: socket.socket, settings: CheckSettings, check: Check) -> Result:
    loop = asyncio.get_running_loop()
    await _tcp(sock, settings, check)
    await loop.sock_sendall(sock, packets.http_request(settings, check))
    return await _judge_answer(partial(loop.sock_recv, sock), settings)


async def _https(
    sock: socket.socket,
    settings: CheckSettings,
    check: Check,
    tls: ssl.SSLContext = _ANY_CERTIFICATE,
) -> Result:
    await _tcp(sock, settings, check)
    reader, writer = await asyncio.open_connection(
        sock=sock.dup(),
        ssl=tls,
        server_hostname=_server_name(settings),
        ssl_handshake_timeout=settings.timeout + 1,
        limit=MAX_ANSWER_BYTES,
    )
    try:
        if settings.type not in HTTP_TYPES:
            return _PASSED
        writer.write(packets.http_request(settings, check))
        return await _judge_answer(reader.read, settings)
    finally:
        writer.transport.abort()


def _server_name(settings: CheckSettings) -> str:
    """Return the name for SNI, or none if the domain name is no host's."""
    is_host = re.fullmatch(r"([A-Za-z0-9_-]{1,63}\.)*[A-Za-z0-9_-]{1,63}\.?", settings.domain_name)
    return settings.domain_name.removesuffix(".") if is_host else ""


async def _judge_answer(read: Callable[[int], Awaitable[bytes]], settings: CheckSettings) -> Result:
    """Read up to the final status, past any informational ones."""
    answer, start = b"", 0
    while len(answer) < MAX_ANSWER_BYTES and (more := await read(MAX_ANSWER_BYTES - len(answer))):
        answer += more
        while line := _STATUS_LINE.match(answer, start):
            if (status := int(line[1])) in status_codes(settings.expected_codes):
                return _PASSED
            if status >= 200:
                return Result(False, f"HTTP status {status}")
            if not (end := _END_OF_HEAD.search(answer, start)):
                break
            start = end.end()
        if not b"HTTP/".startswith(answer[start : start + 5]):
            break
    return Result(False, "the answer is not HTTP" if answer else "closed without an answer")


async def _tls_hello(sock: socket.socket, settings: CheckSettings, check: Check) -> Result:
    loop, hello = asyncio.get_running_loop(), ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        _ANY_CERTIFICATE.wrap_bio(ssl.MemoryBIO(), hello).do_handshake()
    await _tcp(sock, settings, check)
    await loop.sock_sendall(sock, hello.read())
    answer = b""
    while len(answer) < 2 and (more := await loop.sock_recv(sock, MAX_ANSWER_BYTES)):
        answer += more
    return _PASSED if answer.startswith(_TLS_ANSWERS) else Result(False, "the answer is not TLS")


async def _udp(sock: socket.socket, settings: CheckSettings, check: Check) -> Result:
    # Otherwise the kernel passes on only that a port is closed, and not that a host is gone.
    sock.setsockopt(*_RECVERR[sock.family], 1)
    sock.connect((check.address, check.port))
    sock.send(b"")
    await asyncio.get_running_loop().sock_recv(sock, 1)
    return _PASSED


async def _ping(sock: socket.socket, settings: CheckSettings, check: Check) -> Result:
    family, token = 6 if sock.family == socket.AF_INET6 else 4, token_bytes(4)
    reply = bytes([ECHO_REPLY[family]])
    request = packets.echo_request(family, token)
    await _exchange(sock, check, request, lambda p: p[:1] == reply and p[4:8] == token)
    return _PASSED


async def _sctp(sock: socket.socket, settings: CheckSettings, check: Check) -> Result:
    """Begin an association by hand, because many hosts forbid the kernel's SCTP module.

    The server keeps no state for it, so there is nothing to close.
    """
    tag = random.randrange(1, 1 << 32).to_bytes(4, "big")
    request = packets.sctp_init(random.randrange(32768, 61000), check.port, tag)
    answer = await _exchange(sock, check, request, lambda p: len(p) > 12 and p[4:8] == tag)
    return _PASSED if answer[12] == packets.SCTP_INIT_ACK else Result(False, "refused")


async def _exchange(
    sock: socket.socket, check: Check, request: bytes, is_answer: Callable[[bytes], bool]
) -> bytes:
    """Send on a raw socket, which then gets all of the protocol's packets from that address."""
    sock.connect((check.address, 0))
    sock.send(request)
    while True:
        packet = await asyncio.get_running_loop().sock_recv(sock, 128)
        if sock.family == socket.AF_INET:
            packet = packet[(packet[0] & 0xF) * 4 :]
        if is_answer(packet):
            return packet
        # A read that finds a packet does not yield, and a flood must not hold up the others.
        await asyncio.sleep(0)


_Probe = Callable[[socket.socket, CheckSettings, Check], Awaitable[Result]]
_PROBES: dict[str, tuple[int, int, _Probe]] = {
    "HTTP": (socket.SOCK_STREAM, 0, _http),
    "HTTPS": (socket.SOCK_STREAM, 0, _https),
    "PING": (socket.SOCK_RAW, socket.IPPROTO_ICMP, _ping),
    "SCTP": (socket.SOCK_RAW, _IPPROTO_SCTP, _sctp),
    "TCP": (socket.SOCK_STREAM, 0, _tcp),
    "TLS-HELLO": (socket.SOCK_STREAM, 0, _tls_hello),
    "UDP-CONNECT": (socket.SOCK_DGRAM, 0, _udp),
}
