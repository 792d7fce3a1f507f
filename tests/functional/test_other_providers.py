"""With `allow_filtering = false`, Octavia lists other providers' load balancers as well."""

import pytest

from sandbox.waiting import wait_for

A = "10.0.0.10"


def test_one_is_left_alone_even_while_it_is_pending(rig):
    rig.stop_agent()
    foreign, ours = rig.lb(A, settle=False), rig.lb(A, settle=False)
    rig.nb.transact({"op": "delete", "table": "Load_Balancer", "where": []})
    rig.octavia.foreign.add(foreign.lb)
    rig.start_agent()
    rig.agent.verify(foreign.lb)
    wait_for(lambda: ours.lb not in rig.octavia.pending(), "the audit to finish ours")
    assert rig.agent.queue.wait_until_idle(30)
    code, outcomes, _ = rig.cli("sync", "--remove-orphans")

    assert (code, [each["Object"] for each in outcomes]) == (0, [ours.lb])
    assert (rig.record(foreign.lb), rig.serving(foreign.lb)) == (None, [])
    assert foreign.lb not in str(rig.octavia.messages)
    assert f"ovn-lb-vip-{foreign.lb}" in rig.neutron.provider_ports()


@pytest.mark.parametrize("by", ["the audit", "sync"])
def test_one_that_was_wrongly_adopted_loses_our_rows_and_nothing_of_its_own(rig, by):
    port = rig.neutron.create_port("front", rig.front.id, name="octavia-lb", project_id="project")
    (addresses,) = [
        r["addresses"] for r in rig.nb.rows("Logical_Switch_Port") if r["name"] == port.id
    ]
    ids = rig.lb(A, port_id=port.id)
    rig.octavia.update(ids.listener, allowed_cidrs=["10.0.0.0/8"])
    rig.settle()
    rig.stop_agent()
    rig.octavia.foreign.add(ids.lb)
    rig.octavia.messages.clear()

    if by == "sync":
        (line,) = rig.cli("diff")[1]
        assert (line["What"], "provider" in line["Now"]) == ("cannot be compared", True), line
        assert rig.cli("sync")[0] == 0
    else:
        rig.start_agent()
    wait_for(rig.is_clean, "the record, the rows, the ACLs and the probe port to go")
    (row,) = [each for each in rig.nb.rows("Logical_Switch_Port") if each["name"] == port.id]
    assert (row["addresses"], rig.octavia.messages) == (addresses, [])
