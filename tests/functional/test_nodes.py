"""The agent's side of the channel, with the test in the place of `ovn-lb-node`."""

import http.client
import itertools
import json
import re
import ssl
from contextlib import closing
from dataclasses import replace
from uuid import uuid4

import pytest
from octavia_lib.api.drivers.exceptions import UnsupportedOptionError

from ovn_lb_provider.config import NodeApiSettings
from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.helper.topology import CAN_PROXY, HOST, IS_ALIVE
from ovn_lb_provider.node_protocol import MAX_REQUEST_BYTES, tls_context
from ovn_lb_provider.ovsdb.endpoint import Tls
from sandbox.pki import make_pki, sign
from sandbox.services import accepts
from sandbox.waiting import wait_for
from tests.functional.neutron import PROJECT
from tests.functional.octavia import LISTENER, MEMBER, MONITOR, POOL
from tests.functional.rig import Ids, Rig

A, B = "10.0.0.10", "10.0.0.100"


class Node:
    def __init__(self, rig, name, pki=None):
        key, certificate = sign(pki or rig.pki, name)
        self.context = tls_context(Tls(key, certificate, rig.pki.ca_cert), for_agent=False)
        self.name, self.port = name, rig.settings.node_api.port
        self.session, self.checkers, self.sequence = "", [], itertools.count()

    def post(self, path, body):
        data = body if isinstance(body, bytes) else json.dumps(body)
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self.context)
        with closing(connection):
            connection.request("POST", path, data)
            response = connection.getresponse()
            return response.status, response.read()

    def poll(self, **fields):
        """With no revision, so that it is answered at once. Returns the ids of the checks."""
        poll = {"versions": [1], "release": "test", "session": self.session, **fields}
        status, body = self.post("/poll", poll)
        assert status == 200, body
        self.work = json.loads(body)
        self.session, self.checkers = self.work["session"], self.work["checkers"]
        pools = [pool for each in self.checkers for pool in each["pools"]]
        self.ids = {check["address"]: check["id"] for pool in pools for check in pool["checks"]}
        return self.ids

    def report(self, verdicts, **fields):
        report = {"session": self.session, "sequence": next(self.sequence), "verdicts": verdicts}
        return self.post("/v1/verdicts", report | fields)[0]

    def says(self, vote, *addresses):
        assert self.report({self.ids[each]: [vote, "refused"] for each in addresses}) == 204


@pytest.fixture
def rig(workspace):
    pki = make_pki(workspace, uuid4().hex)
    tls = Tls(pki.server_key, pki.server_cert, pki.ca_cert)
    api = NodeApiSettings("127.0.0.1", workspace.reserve_port(), tls)
    with Rig(workspace, node_api=api, node_timeout=600) as made:
        made.pki = pki
        made.nb.transact(ops.insert("NB_Global", None))
        wait_for(lambda: accepts(api.port), "the node API")
        yield made


def join(rig, name):
    rig.sb_server.ctl("chassis-add", name, "geneve", f"192.0.2.{ord(name)}")
    rig.sb_server.ctl("set", "Chassis", name, f"hostname=host-{name}")
    assert rig.agent.index.wait_for(lambda now: now.first(HOST, name), 30)
    (node := Node(rig, name)).poll()
    assert rig.agent.index.wait_for(lambda now: now.first(IS_ALIVE, name), 30)
    return node


def checked(rig, *addresses, ids=None, **monitor):
    ids = ids or Ids(addresses)
    rig.octavia.create_lb(
        rig.front,
        (LISTENER, {"listener_id": ids.listener, "default_pool_id": ids.pool}),
        (POOL, {"pool_id": ids.pool}),
        (MONITOR, {"healthmonitor_id": ids.monitor, "pool_id": ids.pool, "type": "HTTP"} | monitor),
        *(
            (MEMBER, {"member_id": each, "pool_id": ids.pool, "address": address})
            for address, each in ids.members.items()
        ),
        loadbalancer_id=ids.lb,
    )
    rig.settle()
    return ids


def checkers(rig):
    return [each for each in list(rig.neutron.all_ports.values()) if "checker" in each.name]


def expect(rig, ids, *statuses):
    wait_for(lambda: rig.operating(*ids.members.values()) == list(statuses), f"{statuses}")
    rig.settle()


@pytest.fixture
def served(rig):
    """Two nodes that have their work, and have found both members up."""
    nodes = join(rig, "x"), join(rig, "y")
    ids = checked(rig, A, B)
    for node in nodes:
        wait_for(node.poll, "work")
        node.says("up", A, B)
    expect(rig, ids, "ONLINE", "ONLINE")
    return ids, *nodes


def test_a_check_is_refused_until_a_node_has_joined(rig):
    with pytest.raises(UnsupportedOptionError, match="operator can add nodes"):
        checked(rig, A)
    join(rig, "x")
    assert rig.backends(checked(rig, A).lb) == [f"{A}:80"]


def test_verdicts_steer_and_outlast_the_agent_which_then_writes_nothing(rig, served):
    ids, x, y = served
    x.says("down", A, B)
    y.says("down", B)
    expect(rig, ids, "ONLINE", "ERROR")
    assert (rig.backends(ids.lb), rig.row(ids.lb)["health_check"]) == ([f"{A}:80"], {})

    before, work = (rig.versions(), len(rig.octavia.messages), checkers(rig)), x.checkers
    rig.stop_agent()
    assert rig.cli("diff")[:2] == (0, [])
    rig.neutron.failing = {"ports", "subnets"}
    rig.start_agent()
    wait_for(lambda: accepts(x.port), "the node API")
    assert x.report({x.ids[B]: ["up", ""]}) == 409
    x.poll()
    x.says("down", A, B)
    rig.neutron.failing = set()
    rig.settle()
    assert ((rig.versions(), len(rig.octavia.messages), checkers(rig)), x.checkers) == (
        before,
        work,
    )


def test_what_is_refused_changes_nothing(rig, served, workspace):
    ids, x, y = served
    idle, down = join(rig, "z"), {x.ids[A]: ["down", "refused"]}
    y.says("down", A)
    rig.settle()
    before = rig.versions(), rig.nb.rows("NB_Global")

    for context in Node(rig, "x", make_pki(workspace, uuid4().hex)).context, _anonymous(rig):
        stranger = Node(rig, "x")
        stranger.context = context
        with pytest.raises((ssl.SSLError, ConnectionError)):
            stranger.report(down, session=x.session)
    poll = {"versions": [1], "release": ""}
    assert Node(rig, "no-chassis").post("/poll", poll)[0] == 403
    assert [
        idle.report(down),
        idle.report(down, session=x.session),
        x.report(down | {"of-another-node": ["down", ""]}),
        x.report(down, sequence=-1),
    ] == [409] * 4
    assert [
        x.report({x.ids[A]: ["down", "two\nlines"]}),
        x.report({x.ids[A]: ["sideways", ""]}),
        x.report([down]),
        x.post("/v1/verdicts", b'{"session": "\xff"}')[0],
        x.post("/v1/verdicts", b'{"later": ' + b"[" * 100_000)[0],
        x.post("/poll", b"")[0],
        x.post("/poll", poll | {"versions": [2]})[0],
    ] == [400] * 7
    assert x.report(down, padding="x" * MAX_REQUEST_BYTES) == 413
    rig.settle()
    assert (rig.versions(), rig.nb.rows("NB_Global")) == before
    assert x.report(down) == 204
    expect(rig, ids, "ERROR", "ONLINE")


def _anonymous(rig):
    return ssl.create_default_context(cafile=rig.pki.ca_cert)


def test_a_later_node_is_spoken_to_in_the_version_that_both_have(rig, served):
    _, x, _ = served
    assert x.poll(versions=[2, 1], from_a_later_release=True)
    assert x.work["version"] == 1
    assert x.report({}, from_a_later_release=True) == 204


def test_a_node_that_has_its_work_is_told_only_of_a_change(rig, served):
    ids, x, _ = served
    poll = {"versions": [1], "release": "test", "session": x.session}
    before = rig.versions(), rig.nb.rows("NB_Global")
    assert x.post("/poll", poll | {"revision": x.work["revision"]})[0] == 204
    assert (rig.versions(), rig.nb.rows("NB_Global")) == before
    rig.octavia.delete(ids.members[B])
    wait_for(lambda: x.post("/poll", poll | {"revision": x.work["revision"]})[0] == 200, "work")
    assert list(x.poll()) == [A]


def test_a_silent_node_loses_its_say_and_then_its_checker(rig, served):
    ids, x, y = served
    z, moved = join(rig, "z"), {each.id for each in checkers(rig)}
    rig.stop_agent()
    rig.settings = replace(rig.settings, node_timeout=2)
    rig.start_agent()
    wait_for(lambda: accepts(x.port), "the node API")
    x.poll()
    x.says("down", A)
    wait_for(lambda: x.poll() and z.poll(), "the checker to move")
    assert {each.id for each in checkers(rig)} == moved
    assert rig.operating(ids.members[A]) == ["ERROR"]
    assert [each["State"] for each in rig.cli("node", "list")[1]] == ["up", "down", "up"]
    assert rig.cli("node", "forget", y.name, table=True)[0] == 0
    assert [each["Name"] for each in rig.cli("node", "list")[1]] == ["x", "z"]


def test_a_node_that_can_plug_nothing_in_counts_as_down(rig, served):
    _, x, y = served
    z = join(rig, "z")
    rig.stop_agent()
    rig.settings = replace(rig.settings, node_timeout=2)
    rig.start_agent()
    wait_for(lambda: accepts(x.port), "the node API")
    wait_for(lambda: [y.poll(trouble="no bridge"), x.poll(), z.poll()][-1], "the checker to move")
    assert [each["State"] for each in rig.cli("node", "list")[1]] == ["up", "down", "up"]


def test_hand_back_refuses_a_proxied_listener_and_changes_nothing(rig):
    join(rig, "x").poll(max_proxies=5)
    assert rig.agent.index.wait_for(lambda now: now.first(CAN_PROXY), 30)
    rig.stop_agent()
    rig.octavia.create_lb(rig.front, (LISTENER, {"protocol": "HTTP"}))
    before = rig.versions()
    code, _, said = rig.cli("hand-back", "--confirm")
    assert (code, "HTTP on port 80 is served by proxies" in said) == (1, True)
    assert rig.versions() == before


def test_draining(rig, served):
    def node(*arguments):
        code, _, said = rig.cli("node", *arguments, table=True)
        # The agent shares this process, and so the command's log.
        return code, re.findall(r"(?m)^(?:\w |No node).*", said)[0]

    assert node("drain", "host-x") == (0, "x is drained, and has no work.")
    assert node("drain", "y") == (1, "y is drained, but keeps its work until another node is up.")
    assert node("drain", "w") == (2, "No node is named 'w'. There are: x, y.")
    assert node("forget", "x")[0] == 2
    assert [each.device_id for each in checkers(rig)] == [f"{PROJECT}/y"]
    assert node("undrain", "x")[0] == 0
    wait_for(lambda: [each.device_id for each in checkers(rig)] == [f"{PROJECT}/x"], "the move")


def test_load_balancers_share_checkers_and_checks_and_the_last_removes_them(rig, served):
    first, x, _ = served
    second = checked(rig, A)
    expect(rig, second, "ONLINE")
    assert (len(x.poll()), len(checkers(rig))) == (2, 2)
    rig.octavia.delete(first.lb)
    rig.settle()
    assert len(checkers(rig)) == 2
    rig.octavia.delete(second.lb)
    rig.wait_until_unlocked()
    assert checkers(rig) == []
    rig.settle()
    assert rig.is_clean()


def test_a_lost_answer_of_neutrons_makes_no_third_checker(rig):
    nodes = join(rig, "x"), join(rig, "y")
    ids = rig.lb(A, monitored=False)
    rig.neutron.losing_answers = {"create_port"}
    rig.octavia.create(MONITOR, ids.lb, pool_id=ids.pool, type="PING")
    for node in nodes:
        wait_for(node.poll, "work")
    assert rig.agent.nodes.subnets.wait_until_idle(30)
    assert len(checkers(rig)) == 2


def test_a_tenants_port_that_looks_like_a_checker_is_left_alone_and_gets_no_work(rig, served):
    _, x, _ = served
    real = checkers(rig)[0]
    fields = {"name": real.name, "device_id": f"{PROJECT}/x", "device_owner": real.device_owner}
    forged = rig.neutron.create_port("back", rig.back.id, project_id=PROJECT, **fields)
    rig.settle()
    assert rig.agent.nodes.subnets.wait_until_idle(30)
    x.poll()
    assert (len(x.checkers), forged in checkers(rig)) == (1, True)


def test_what_nodes_leave_in_ovn_and_neutron(rig, served):
    """A later release finds them by these strings, and a later node is sent the same JSON."""
    ids, x, _ = served
    (row,) = rig.serving(f"{ids.lb}-node-checks")
    marks, port = row["external_ids"], rig.machines[A].id
    stored = json.loads(marks.pop(f"ovn-lb:checks:front-0/{ids.pool}"))
    assert marks == {
        "ovn-lb:row": f"{ids.lb}/node-checks",
        "ovn-lb:purpose": "node-checks",
        f"ovn-lb:verdict:{ids.members[A]}": f"{port} ONLINE",
        f"ovn-lb:verdict:{ids.members[B]}": f"{rig.machines[B].id} ONLINE",
    }
    assert x.checkers[0]["pools"] == [stored]
    check = {"address": A, "id": x.ids[A], "mac": "02:00:00:00:00:03", "port": 80}
    assert check | {"proxy_protocol": 0, "tls": False} in stored.pop("checks")
    assert stored == json.loads(
        """{"project_id": "project", "network_id": "front", "subnet_id": "front-0",
        "inside": "10.0.0.0",
        "router": "10.0.0.1", "routes": [["0.0.0.0/0", "10.0.0.1"]],
        "settings": {"type": "HTTP", "delay": 5, "timeout": 3, "rise": 2, "fall": 4,
        "http_method": "GET", "url_path": "/", "expected_codes": "200", "http_version": 1.0,
        "domain_name": ""}}"""
    )
    rig.cli("node", "drain", "y", table=True)
    assert rig.nb.rows("NB_Global")[0]["external_ids"] == {
        "ovn-lb:checkers-owner": "service",
        "ovn-lb:drained-node:y": "true",
        **dict.fromkeys(["ovn-lb:node:x", "ovn-lb:node:y"], '{"alive": true, "release": "test"}'),
    }
    assert [(each.name, each.device_owner, each.device_id) for each in checkers(rig)] == [
        ("ovn-lb-checker-front-0", "ovn-lb:checker", "project/x")
    ]
