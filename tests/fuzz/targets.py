"""The parsers that we wrote. A target takes bytes, and raises if its parser does wrong with them.

A map is given as lines of `key=value`. Each target's seeds are what the product itself writes.
"""

import json
from contextlib import suppress
from dataclasses import replace

import msgspec

from ovn_lb_provider import node_protocol
from ovn_lb_provider.agent.node_sessions import NodeSessions
from ovn_lb_provider.agent.statistics import ListenerStatistics
from ovn_lb_provider.errors import CorruptRecord, NewerRecord, Rejected
from ovn_lb_provider.helper import preview, syntax
from ovn_lb_provider.helper import topology as t
from ovn_lb_provider.helper.diff import diff
from ovn_lb_provider.k8s.cni import protocol as cni_protocol
from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.services.annotations import NAMES, keeps_floating_ip
from ovn_lb_provider.k8s.services.translate import RANGES_ANNOTATION
from ovn_lb_provider.model.options import ListenerOptions
from ovn_lb_provider.model.proxy import ProxyState, Statistics
from ovn_lb_provider.model.record import Record
from ovn_lb_provider.ovsdb import parser, records
from ovn_lb_provider.ovsdb.index import Index
from ovn_lb_provider.takeover.adoption import NORTHBOUND
from tests.unit import builders, test_node_checks, test_proxies, test_record
from tests.unit.builders import lb, member, monitor, planned, served, uuid
from tests.unit.k8s import service_builders, test_cni_protocol

TARGETS = {}
"""By name: the function, and its seeds."""


def _target(*seeds):
    def register(function):
        TARGETS[function.__name__] = function, [_as_bytes(each) for each in seeds]
        return function

    return register


def _as_bytes(seed):
    if isinstance(seed, dict):
        return "\n".join(f"{key}={value}" for key, value in seed.items()).encode()
    return seed if isinstance(seed, bytes) else msgspec.json.encode(seed)


def _as_map(data):
    """OVSDB and Kubernetes hand over only UTF-8, and OVSDB no NUL."""
    lines = data.decode(errors="ignore").replace("\0", "").split("\n")
    return dict(line.partition("=")[::2] for line in lines)


_OPTIONS = ListenerOptions(connection_limit=5)
_RULED = test_proxies.RULED.with_children(
    [replace(each, options=_OPTIONS) for each in test_proxies.RULED.listeners.values()]
)


@_target(records.encode(test_record.STAMPED), records.encode(Record(_RULED)))
def record(data):
    """With a checksum that fits, as a faulty writer would leave it."""
    stored = _as_map(data)
    stored["checksum"] = records._checksum(stored)
    records.vip_port_ids(stored), records.accepted_at(stored), [*records.statuses("lb", stored)]
    try:
        decoded = records.decode("lb", stored)
    except (CorruptRecord, NewerRecord):
        return
    again = records.encode(decoded)
    assert records.encode(records.decode("lb", again)) == again


_MODELS = lb(*served(), monitor(), member("10.0.0.10")), test_node_checks.HTTP, test_proxies.WEB
_INHERITED = {
    "neutron:vip": "10.0.0.200",
    "neutron:vip_port_id": "vip-10.0.0.200",
    "enabled": "True",
    "listener_l": "80:pool_p",
    "pool_p": "member_m_10.0.0.10:80_front4,member_n_fd00::a:80_front6",
    "vips/10.0.0.200:80": "10.0.0.10:80,[fd00::a]:80",
    "ip_port_mappings/10.0.0.10": "port-10.0.0.10:10.0.0.2",
}
_FORWARDING = {"neutron:device_owner": "port_forwarding_plugin", "vips/1.1.1.1:80": "10.0.0.200:80"}
_ELSEWHERE = {
    syntax.NODE + "x": '{"alive": true, "release": "1", "proxies": [5, false, ["east"]]}',
    syntax.HIDDEN: '["lb", ["fa:16:3e:00:00:01 10.0.0.200"]]',
    syntax.OVERRIDES: f"lb/{uuid('row')}",
    syntax.NEW_UNTIL + "p/10.0.0.10/80": "1",
    "neutron:cidrs": "10.0.0.200/24 fd00::c8/64",
    "neutron:mtu": "1442",
}


def _world():
    world, spec = test_proxies.cloud()
    test_proxies.instance(world, spec, "x", 51)
    return world


def _own_rows():
    for model in _MODELS:
        for row in planned(model, _world()).rows:
            listed = {f"vips/{vip}": backends for vip, backends in row.vips.items()}
            yield {**row.external_ids, syntax.ROW: f"lb/{row.key}", **listed}


@_target(_INHERITED, _FORWARDING, _ELSEWHERE, *_own_rows())
def rows(data):
    """The incumbent's rows, and our own after any edit. Nothing in them may gain a backend."""
    given, world = _as_map(data), _world()
    maps = {each: syntax.suffixed(given, f"{each}/") for each in ("vips", "ip_port_mappings")}
    for name in "Load_Balancer", "Load_Balancer_Health_Check", "Logical_Switch_Port", "NB_Global":
        row = dict.fromkeys(NORTHBOUND[name].columns.split(), ()) | maps
        row |= {"name": "lb", "type": "", "vip": "", "options": {}, "external_ids": given}
        row |= {"protocol": ["tcp"]}
        for key, fact in NORTHBOUND[name].facts(uuid(name), row):
            if key[0] is not t.OVN_VERSION:
                world.facts[key] = [fact]
    for model in _MODELS:
        wanted = planned(model, world)
        for row in builders.rows(wanted):
            backends = {host for each in row.vips.values() for host in builders.hosts(each)}
            assert backends <= {"10.0.0.10", "10.0.0.51"}
        builders.statuses(model, wanted), preview.changes(wanted, world)
        json.dumps(diff(wanted, world), ensure_ascii=False).encode()


_STATE = ProxyState(True, "r", (("rule", "why"),), "r", "why", ("p/80",))
_REPORT = node_protocol.Report("s", 1, {}, {"i51": _STATE}, {"i51": {"p/80": Statistics(1, 2)}})


@_target(_REPORT, node_protocol.Poll([1], "1.1.0", "s", "r", 5, "trouble"))
def node(data):
    """What a node sends. Whatever is taken goes into OVN and the log, so it must be plain text."""
    with suppress(Rejected):
        poll = node_protocol.decode(data, node_protocol.Poll)
        assert (poll.release + poll.trouble).isprintable()
    index, world = Index(), _world()
    world.add(world.first(t.PROXY_PORTS, "lb"), t.PROXIES_ON, "x")
    index.update({key: {key: found[0]} for key, found in world.facts.items() if found})
    sessions = NodeSessions(index, ListenerStatistics(None, None, None, index))
    work = sessions.work("x", "", "", 1)
    with suppress(Rejected):
        report = node_protocol.decode(data, node_protocol.Report)
        report.session = work.session
        sessions.take("x", report)
        with index.view() as topology:
            for row in planned(test_proxies.WEB, topology).rows:
                assert "".join([*row.external_ids, *row.external_ids.values()]).isprintable()


_TEXTS = "true", "5", service_builders.V4.id, "a=b,c", "!~pub.*", "&a,b", "ns/web", "10.0.0.0/8"


@_target(
    *({keys[-1]: text} for keys in NAMES.values() for text in _TEXTS), {RANGES_ANNOTATION: "::/0"}
)
def annotations(data):
    given = _as_map(data)
    keeps_floating_ip(given)
    with suppress(Problem):
        pods = service_builders.endpoint_slice(service_builders.endpoint(1))
        service_builders.translated(
            service_builders.service(given), [pods], [service_builders.node(1)]
        )


_ATTACHMENTS = {"cni.dev/valid-attachments": [{"containerID": "c", "ifname": "eth0"}]}
_CONFIG = {"cniVersion": "1.1.0", "timeout": 5, "prevResult": {"ips": [{}]}, **_ATTACHMENTS}


@_target(
    *(
        test_cni_protocol.VARIABLES | {"CNI_COMMAND": each, "stdin": json.dumps(_CONFIG)}
        for each in ("ADD", "DEL", "GC")
    )
)
def cni(data):
    given = {"CNI_COMMAND": "ADD", "stdin": ""} | _as_map(data)
    with suppress(cni_protocol.CniError):
        request = cni_protocol.Request.parse(given, cni_protocol.decode(given["stdin"].encode()))
        # These go into paths, and into Open vSwitch's database.
        for text in request.kubeconfig, request.ovsdb_socket, request.bridge, request.network:
            assert b"\0" not in text.encode()
        if request.command == "ADD":
            json.dumps(request.result(test_cni_protocol.WIRING, "m"), allow_nan=False)
            _ = request.pod


@_target(b'{"id":1,"result":[{"rows":[{"name":"a\\"}\\\\"}]}],"error":null} {')
def ovsdb(data):
    """Fed in pieces, it finds what the standard library finds in one piece."""
    text, reader = data.decode(errors="ignore"), parser.Parser()
    for at in range(0, len(text), 7):
        if not reader.is_done():
            reader.feed(text[at : at + 7])
    if reader.is_done() and isinstance(found := reader.finish(), dict):
        assert found.keys() == json.JSONDecoder().raw_decode(text.lstrip())[0].keys()
