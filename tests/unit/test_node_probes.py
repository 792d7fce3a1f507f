"""Probes against servers on loopback. tests/scenario/test_nodes.py has those on raw sockets."""

import asyncio
import errno
import socket
import threading
from contextlib import contextmanager, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ovn_lb_provider.model.checks import Check, CheckSettings, Vote, status_codes
from ovn_lb_provider.node import packets
from ovn_lb_provider.node.probes import MAX_ANSWER_BYTES, Evidence, probe
from ovn_lb_provider.node.tally import Tally
from ovn_lb_provider.node.timing import Pacer

OK = b"HTTP/1.1 200 OK\r\n\r\n"
EARLY = b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"


@contextmanager
def answering(*chunks, for_ever=b""):
    def serve():
        with suppress(OSError), listener.accept()[0] as connection:
            connection.recv(4096)
            for chunk in chunks:
                connection.sendall(chunk)
            while for_ever:
                connection.sendall(for_ever)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]


def run(kind, port, timeout=20, open_socket=socket.socket, **fields):
    asked = CheckSettings(kind, 1, 20, 1, 1, **fields), Check("id", "127.0.0.1", port)
    return asyncio.run(probe(*asked, open_socket, timeout))


@pytest.mark.parametrize(
    ("kind", "chunks", "cause"),
    [
        ("HTTP", [OK], ""),
        ("HTTP", [b"HTTP/1.0 200\n\n"], ""),
        ("HTTP", [bytes([each]) for each in EARLY + OK], ""),
        ("HTTP", [b"HTTP/1.1 301 Moved\r\nLocation: /\r\n\r\n"], "HTTP status 301"),
        ("HTTP", [b"HTTP/1.1 2000 OK\r\n\r\n"], "the answer is not HTTP"),
        ("HTTP", [b"SSH-2.0-x\r\n" + OK], "the answer is not HTTP"),
        ("HTTP", [], "closed without an answer"),
        ("HTTPS", [OK], "the TLS handshake failed"),
        ("TLS-HELLO", [b"\x16", b"\x03\x03"], ""),
        ("TLS-HELLO", [b"\x15\x03\x03"], ""),
        ("TLS-HELLO", [OK], "the answer is not TLS"),
        ("TCP", [], ""),
    ],
)
def test_an_answer_is_judged(kind, chunks, cause):
    with answering(*chunks) as port:
        assert run(kind, port) == (not cause, cause, Evidence.ANSWER)


@pytest.mark.parametrize(
    ("head", "for_ever", "passed"),
    [(OK, b"x" * 999, True), (b"", EARLY, False), (EARLY[:-2], b"A: b\r\n", False)],
)
def test_an_endless_answer_is_read_only_so_far(head, for_ever, passed):
    received = []

    class Counting(socket.socket):
        def recv(self, size):
            received.append(len(data := super().recv(size)))
            return data

    with answering(head, for_ever=for_ever) as port:
        result = run("HTTP", port, open_socket=Counting)
    assert (result.passed, result.evidence) == (passed, Evidence.ANSWER)
    assert 0 < sum(received) <= MAX_ANSWER_BYTES


@pytest.mark.parametrize("kind", ["TCP", "HTTP", "HTTPS", "TLS-HELLO", "UDP-CONNECT"])
def test_a_closed_port_refuses(kind):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        assert run(kind, reserved.getsockname()[1]) == (False, "refused", Evidence.ANSWER)


@pytest.mark.parametrize("kind", ["HTTP", "HTTPS", "TLS-HELLO", "UDP-CONNECT"])
def test_silence_fails_all_but_udp(kind):
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(type=2) as udp:
        udp.bind(("127.0.0.1", 0))
        port = (udp if kind == "UDP-CONNECT" else tcp).getsockname()[1]
        assert run(kind, port, 0.05) == (kind == "UDP-CONNECT", "timed out", Evidence.SILENCE)


def test_what_this_node_cannot_do_says_nothing_of_the_member():
    def exhausted(*arguments):
        raise OSError(errno.EMFILE, "Too many open files")

    assert run("TCP", 1, open_socket=exhausted).evidence is Evidence.NONE
    assert run("OF-A-LATER-RELEASE", 1, open_socket=exhausted).evidence is Evidence.NONE


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text(), st.text(), st.text(min_size=1))
def test_users_text_stays_in_its_own_field(path, domain_name, method):
    fields = {"url_path": path, "domain_name": domain_name, "http_method": method}
    request = packets.http_request(CheckSettings("HTTP", 1, 1, 1, 1, **fields), Check("", "::1", 8))
    first, host, *rest = request.decode("ascii").splitlines()
    assert (len(first.split()), len(host.split())) == (3, 2)
    assert [each for each in rest if "Length" not in each] == [
        "User-Agent: ovn-lb-node",
        "Connection: close",
        "",
    ]


def test_the_checksums_are_the_standards():
    assert packets.crc32c(b"123456789") == 0xE3069283
    assert packets.echo_request(4, b"\0\1\0\1").hex() == "0800f7fd00010001"


@pytest.mark.parametrize(
    ("text", "codes"),
    [("200", {200}), ("200, 204", {200, 204}), ("200-202\n", {200, 201, 202}), ("204-200", set())],
)
def test_status_codes(text, codes):
    assert status_codes(text) == codes


@pytest.mark.parametrize(
    ("probes", "vote"),
    [
        ("+", None),
        ("++", Vote.UP),
        ("--", None),
        ("-+-+-", Vote.DOWN),
        ("++--+--", Vote.UP),
        ("++---", Vote.DOWN),
        ("---+-+", Vote.DOWN),
        ("---++", Vote.UP),
        ("++??+??", Vote.UP),
        ("++-?-?-", Vote.DOWN),
        ("++???", Vote.UNSURE),
        ("++--???-", Vote.UNSURE),
        ("???++", Vote.UP),
    ],
)
def test_a_tally(probes, vote):
    tally = Tally(rise=2, fall=3)
    for each in probes:
        tally.count({"+": True, "-": False, "?": None}[each])
    assert tally.vote is vote


def test_a_projects_flood_delays_only_that_project():
    pacer = Pacer(per_second=100)
    waits = [pacer.delay("loud", 10, now=50) for _ in range(100)]
    assert (waits[0], round(waits[-1], 3)) == (0, 9.8)
    assert pacer.delay("quiet", 1, now=50) == pacer.delay("loud", 1, now=61) == 0
