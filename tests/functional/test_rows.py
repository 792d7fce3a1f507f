"""What the agent writes, when it writes nothing, and what it leaves alone."""

import json
from uuid import uuid4

import pytest
from octavia_lib.api.drivers.exceptions import DriverError, UnsupportedOptionError

from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.helper.topology import HEALTH_KNOWN
from ovn_lb_provider.model.policy import Policy
from sandbox.waiting import wait_for
from tests.functional.octavia import MEMBER
from tests.functional.rig import Rig, content

A, B, C = "10.0.0.10", "10.0.0.100", "10.0.1.10"


def spy_on_commits(rig):
    commits, commit = [], rig.agent.core.nb.commit
    rig.agent.core.nb.commit = lambda operations: commits.append(operations) or commit(operations)
    return commits


def test_a_second_pass_writes_nothing_anywhere(rig):
    ids = rig.lb(A, C, additional=[rig.front6])
    vip = rig.octavia.db[ids.lb].fields
    rig.neutron.add_floating_ip("router", vip["vip_port_id"], vip["vip_address"], "172.24.4.1")
    rig.neutron.add_floating_ip("router", rig.machines[A].id, A, "172.24.4.2", distributed=True)
    rig.verdicts("online", A)
    rig.verdicts("offline", C)
    rig.settle()
    before = rig.versions(), len(rig.octavia.messages), rig.neutron.calls.copy()

    rig.stop_agent()
    rig.start_agent()
    rig.settle()
    rig.agent.verify(ids.lb)
    rig.settle()
    assert (rig.versions(), len(rig.octavia.messages), rig.neutron.calls) == before


def test_a_batch_is_one_transaction_and_its_neutron_calls_do_not_grow(rig):
    ids = rig.lb(A)
    calls = []
    for size in 2, 200:
        rig.neutron.calls.clear()
        commits = spy_on_commits(rig)
        members = [{"address": f"10.0.1.{n + 10}", "protocol_port": size} for n in range(size)]
        rig.octavia.batch(ids.pool, [*members, {"address": A, "protocol_port": 80}])
        rig.settle()
        assert sum('"vips", "insert"' in json.dumps(each) for each in commits) == 1
        assert len(rig.backends(ids.lb)) == size + 1
        calls.append(rig.neutron.calls["subnets"])
    assert calls[0] == calls[1]


def test_a_change_in_the_cloud_wakes_only_the_load_balancers_that_it_concerns(rig, monkeypatch):
    concerned, _ = rig.lb(A), rig.lb(B)
    woken, add = set(), rig.agent.queue.add
    monkeypatch.setattr(
        rig.agent.queue, "add", lambda key, **how: woken.add(key) or add(key, **how)
    )
    rig.neutron.boot(rig.front, "10.0.0.50")
    rig.neutron.add_network("elsewhere", "10.0.0.0/24")
    rig.neutron.add_router("other", "elsewhere")
    rig.settle()
    assert not woken
    rig.verdicts("offline", A)
    rig.settle()
    assert woken == {concerned.lb}


def test_health_sends_only_the_operating_statuses_that_changed(rig):
    ids = rig.lb(A, B)
    rig.verdicts("online", A, B)
    rig.settle()
    rig.octavia.messages.clear()
    rig.verdicts("offline", A)
    rig.settle()
    (message,) = rig.octavia.messages
    assert {ref.id: tuple(status) for ref, status in message.items()} == {
        ids.members[A]: (None, "ERROR"),
        **dict.fromkeys([ids.pool, ids.listener, ids.lb], (None, "DEGRADED")),
    }


def test_requests_finish_and_health_stands_still_while_the_southbound_is_down(rig):
    ids = rig.lb(A, B)
    rig.verdicts("online", A)
    rig.verdicts("offline", B)
    rig.settle()
    rig.stop_agent()
    rig.sb_server.kill()
    rig.agent = rig.new_agent().__enter__()
    rig.octavia.create(MEMBER, ids.lb, pool_id=ids.pool, address=C)
    rig.wait_until_unlocked()
    assert rig.operating(*ids.members.values()) == ["ONLINE", "ERROR"]

    rig.sb_server.start()
    rig.verdicts("online", B)
    assert rig.agent.index.wait_for(lambda topology: topology.first(HEALTH_KNOWN), 30)
    rig.settle()
    assert rig.operating(*ids.members.values()) == ["ONLINE", "ONLINE"]


@pytest.mark.parametrize(
    "edit",
    [
        "clear Load_Balancer {row} vips",
        "clear Load_Balancer {row} ip_port_mappings",
        "clear Load_Balancer {row} health_check",
        "clear Load_Balancer {row} external_ids",
        "set Load_Balancer {row} name=other protocol=udp options:skip_snat=true",
        "set Load_Balancer_Health_Check {check} options:interval=99",
        "ls-lb-del neutron-front",
        "ls-lb-add neutron-elsewhere {row}",
        "lb-del {row}",
    ],
)
def test_an_edit_by_hand_is_undone(rig, edit):
    rig.neutron.add_network("elsewhere", "10.0.5.0/24")
    ids = rig.lb(A)
    before = rig.row(ids.lb)
    (check,) = rig.nb.rows("Load_Balancer_Health_Check")
    rig.nb_server.ctl(*edit.format(row=before["_uuid"], check=check["_uuid"]).split())
    rig.settle()
    assert [*map(content, rig.serving(ids.lb))] == [content(before)]


def test_a_deleted_probe_port_is_made_again(rig):
    ids = rig.lb(A)
    (port,) = rig.neutron.ports(name="ovn-lb-vip-probe-front-0")
    rig.neutron.remove_port(port.id)
    rig.settle()
    assert rig.neutron.ports(name="ovn-lb-vip-probe-front-0")
    assert list(rig.row(ids.lb)["ip_port_mappings"]) == [A]


@pytest.mark.parametrize(
    "damage",
    [
        "set Load_Balancer {record} external_ids:balancer=nonsense",
        "remove Load_Balancer {record} external_ids pool:{pool}",
        "remove Load_Balancer {record} external_ids listener:{listener}",
        "clear Load_Balancer {record} external_ids",
        "set Load_Balancer {record} name=renamed",
        "lb-del {record}",
    ],
)
@pytest.mark.parametrize("agent_up", [True, False])
def test_a_damaged_record_is_rebuilt_from_octavia(rig, damage, agent_up):
    ids = rig.lb(A)
    before = rig.row(ids.lb)
    if not agent_up:
        rig.stop_agent()
    command = damage.replace(":{", "\\:{").format(
        record=f"ovn-lb-record-{ids.lb}", pool=ids.pool, listener=ids.listener
    )
    rig.nb_server.ctl(*command.split())
    if agent_up:
        rig.settle()
        assert rig.row(ids.lb) == before
    rig.octavia.create(MEMBER, ids.lb, pool_id=ids.pool, address=B)
    if not agent_up:
        rig.start_agent()
    rig.settle()
    assert rig.backends(ids.lb) == [f"{A}:80", f"{B}:80"]


def test_a_record_from_a_later_release_is_reported_and_left_alone(rig, caplog):
    newer, other = rig.lb(A), rig.lb(A)
    rig.nb_server.ctl("set", "Load_Balancer", f"ovn-lb-record-{newer.lb}", "external_ids:format=5")
    before = rig.record(newer.lb), rig.row(newer.lb)
    with pytest.raises(DriverError, match="Upgrade ovn-lb-provider"):
        rig.octavia.delete(newer.members[A])
    rig.octavia.delete(other.lb)
    rig.settle()
    assert (rig.record(newer.lb), rig.row(newer.lb)) == before
    assert "has format 5" in caplog.text


def test_what_others_put_on_a_switch_stays(rig):
    foreign = uuid4()
    rig.nb.transact(ops.insert("Load_Balancer", foreign, name="theirs", vips={"10.0.0.9": A}))
    rig.nb_server.ctl("ls-lb-add", "neutron-front", "theirs")
    before = rig.serving("theirs")
    rig.octavia.delete(rig.lb(A).lb)
    rig.settle()
    assert rig.serving("theirs") == before


def test_a_switch_that_neutron_made_again_gets_its_load_balancers_back(rig):
    ids = rig.lb(A, monitored=False)
    rig.neutron.remove_network("back")
    rig.settle()
    assert rig.row(ids.lb)["attached_to"] == {"front", "router"}
    rig.neutron.add_network("back", "10.0.1.0/24")
    rig.settle()
    assert rig.row(ids.lb)["attached_to"] == {"front", "back", "router"}


def test_a_probe_port_goes_with_the_last_machine_that_it_probes(rig):
    ids = rig.lb(A, C)
    rig.neutron.remove_port(rig.machines[C].id)
    wait_for(lambda: "ovn-lb-vip-probe-back-0" not in rig.neutron.provider_ports(), "collection")
    rig.settle()
    assert rig.operating(ids.members[C]) == ["ERROR"]


def test_too_many_members_are_refused_before_neutron_is_asked(rig):
    ids = rig.lb(A)
    members = [{"address": A, "protocol_port": port} for port in range(1, 1002)]
    rig.neutron.calls.clear()
    with pytest.raises(UnsupportedOptionError, match="1000 members at most"):
        rig.octavia.batch(ids.pool, members)
    assert not rig.neutron.calls
    rig.octavia.batch(ids.pool, members[:1000])
    rig.settle()
    assert len(rig.backends(ids.lb)) == 1000


def test_so_is_what_would_cost_ovn_too_much(workspace):
    with Rig(workspace, policy=Policy(max_cost=42)) as rig:
        ids = rig.lb(A)
        before = rig.versions(), rig.neutron.calls.copy()
        with pytest.raises(UnsupportedOptionError, match="42 entries at most"):
            rig.octavia.create(MEMBER, ids.lb, pool_id=ids.pool, address=C)
        assert (rig.versions(), rig.neutron.calls) == before


def test_an_update_keeps_the_ranges_and_persistence_that_it_does_not_mention(rig):
    ids = rig.lb(A, monitored=False)
    for object_id, fields in [
        (ids.listener, {"allowed_cidrs": ["10.0.0.0/8"]}),
        (ids.pool, {"session_persistence": {"type": "SOURCE_IP"}}),
        (ids.listener, {"name": "renamed"}),
        (ids.pool, {"name": "renamed"}),
    ]:
        rig.octavia.update(object_id, **fields)
        rig.settle()
    assert rig.row(ids.lb)["options"]["affinity_timeout"] == "360"
    assert rig.port_groups()
