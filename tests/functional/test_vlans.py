"""No row is on a VLAN's switch without the ACLs that keep its `localnet` ports untracked."""

import pytest

from sandbox.waiting import wait_for

A = "10.0.0.10"


@pytest.fixture
def lb(rig):
    """Its router is on the network `vlan`, and not on `elsewhere`."""
    for n, name in enumerate(["vlan", "elsewhere"], 5):
        rig.neutron.add_network(name, f"10.0.{n}.0/24", provider=True)
    rig.neutron.link("router", "vlan")
    return rig.lb(A, monitored=False).lb


def untracked(rig):
    groups = [
        ports for name, (ports, _) in rig.port_groups().items() if name.endswith("_localnets")
    ]
    return set().union(*groups)


def test_the_acls_come_and_go_with_the_attachment(rig, lb):
    assert ("vlan" in rig.row(lb)["attached_to"], untracked(rig)) == (True, {"provnet-vlan"})
    assert {(acl["direction"], acl["action"]) for acl in rig.nb.rows("ACL")} == {
        ("from-lport", "allow-stateless"),
        ("to-lport", "allow-stateless"),
    }
    rig.neutron.unlink("router", "vlan")
    rig.settle()
    assert ("vlan" in rig.row(lb)["attached_to"], untracked(rig)) == (False, set())


def test_they_follow_the_networks_segments(rig, lb):
    rig.neutron.add_segment("vlan", "provnet-second")
    wait_for(lambda: untracked(rig) == {"provnet-vlan", "provnet-second"}, "the further segment")

    rig.neutron.add_segment("vlan", "provnet-third")
    rig.neutron.remove_segment("vlan", "provnet-vlan")
    wait_for(lambda: untracked(rig) == {"provnet-second", "provnet-third"}, "the exchange")


def test_a_network_that_loses_its_last_segment_and_gains_another_is_followed(rig, lb):
    rig.neutron.remove_segment("vlan", "provnet-vlan")
    wait_for(lambda: not untracked(rig), "the ACLs to go")
    rig.neutron.add_segment("vlan", "provnet-second")
    wait_for(lambda: untracked(rig) == {"provnet-second"}, "the new segment")


def test_neither_a_restart_nor_a_command_finds_anything_to_change(rig, lb):
    before = rig.versions()
    rig.stop_agent()
    rig.start_agent()
    rig.settle()
    assert rig.versions() == before
    assert [each["State"] for each in rig.cli("list")[1]] == ["in sync"]
    assert rig.cli("diff")[:2] == (0, [])


def test_handing_back_leaves_no_row_on_the_vlan(rig, lb):
    rig.stop_agent()
    assert rig.cli("hand-back", "--confirm")[0] == 0
    (row,) = rig.serving(lb)
    assert (row["attached_to"], untracked(rig)) == ({"router", "front", "back"}, set())
