"""What we change on Neutron's rows is undone, and what Neutron or an operator put there stays."""

from uuid import UUID

import pytest

from ovn_lb_provider.helper import operations as ops
from tests.functional.neutron import NOTED_MAC

A, B = "10.0.0.10", "10.0.0.100"
OWN, RESTORED_MAC = "172.24.4.2", "02:00:00:00:00:77"
OPTION = "enable-stateless-acl-with-lb"


def distribution(rig):
    nat = rig.nat(OWN)
    return nat["logical_port"], nat["external_mac"]


def centralised(rig, *floating_ips):
    """A has a floating IP of its own, and is the member of a load balancer for each of these."""
    rig.add_gateway()
    rig.neutron.add_floating_ip("router", rig.machines[A].id, A, OWN, distributed=True)
    for each in floating_ips:
        rig.add_floating_ip(rig.lb(A, monitored=False).lb, each)
    rig.settle()
    assert distribution(rig) == ([], [])


def test_the_last_load_balancer_to_need_it_central_distributes_a_floating_ip_again(rig):
    centralised(rig, "172.24.4.1", "172.24.4.3")
    rig.neutron.remove_floating_ip("router", "172.24.4.1")
    rig.settle()
    assert distribution(rig) == ([], [])
    rig.neutron.remove_floating_ip("router", "172.24.4.3")
    rig.settle()
    assert distribution(rig) == (rig.machines[A].id, NOTED_MAC)
    assert "ovn-lb" not in str(rig.nat(OWN)["external_ids"])


def test_the_mac_that_neutron_has_restored_is_kept(rig):
    centralised(rig, "172.24.4.1")
    rig.stop_agent()
    rig.neutron.remove_floating_ip("router", "172.24.4.1")
    restored = {"logical_port": rig.machines[A].id, "external_mac": RESTORED_MAC}
    rig.nb.transact(ops.update("NAT", UUID(rig.nat(OWN)["_uuid"]), **restored))
    rig.start_agent()
    rig.settle()
    assert distribution(rig) == (rig.machines[A].id, RESTORED_MAC)


def test_so_is_one_that_it_restores_between_our_plan_and_our_commit(rig):
    centralised(rig, "172.24.4.1")
    uuid, commit = UUID(rig.nat(OWN)["_uuid"]), rig.agent.core.nb.commit

    def commit_second(operations):
        if NOTED_MAC in str([each for each in operations if each["op"] == "update"]):
            rig.nb.transact(ops.update("NAT", uuid, external_mac=RESTORED_MAC))
        commit(operations)

    rig.agent.core.nb.commit = commit_second
    rig.neutron.remove_floating_ip("router", "172.24.4.1")
    rig.settle()
    assert distribution(rig) == (rig.machines[A].id, RESTORED_MAC)


def test_a_port_forwarding_gives_way_only_while_the_load_balancer_serves_it(rig):
    rig.add_gateway()
    rig.neutron.add_port_forwarding("router", "172.24.4.1:8080", "10.0.0.200:80")
    before = rig.serving("pf-floatingip")
    ids = rig.lb(A, monitored=False, vip_address="10.0.0.200")
    assert rig.row(ids.lb)["vips"]["172.24.4.1:8080"] == f"{A}:80"
    assert rig.serving("pf-floatingip") == [before[0] | {"health_check": {"172.24.4.1:8080": {}}}]

    rig.octavia.delete(ids.lb)
    rig.settle()
    assert rig.serving("pf-floatingip") == before


@pytest.mark.parametrize("operators", [{}, {OPTION: "true"}, {OPTION: "false"}])
def test_a_switchs_option_for_stateless_clients_goes_with_the_last_load_balancer(rig, operators):
    def config():
        switches = rig.nb.rows("Logical_Switch")
        return next(each["other_config"] for each in switches if each["name"] == "neutron-front")

    for key, value in operators.items():
        rig.nb_server.ctl("set", "Logical_Switch", "neutron-front", f"other_config:{key}={value}")
    rig.pretend_ovn("25.09")
    rig.neutron.make_stateless(rig.machines[B].id)
    for ids in [rig.lb(A, monitored=False), rig.lb(A, monitored=False)]:
        assert config()[OPTION] == operators.get(OPTION, "true")
        rig.octavia.delete(ids.lb)
        rig.settle()
    assert config() == operators
