"""Another project's ports and networks. tests/unit/test_isolation.py has the general property."""

from ipaddress import ip_address, ip_network

import pytest
from octavia_lib.api.drivers.exceptions import UnsupportedOptionError

from ovn_lb_provider.helper.topology import Route, SubnetRoutes
from ovn_lb_provider.model.policy import Policy
from sandbox.waiting import wait_for
from tests.functional.neutron import ANOTHER, PROJECT, SERVICE
from tests.functional.rig import Rig

A, THEIRS = "10.0.0.10", "10.0.5.10"
OURS = {"front", "back", "router"}


def their_port(rig, name="theirs", **fields):
    return rig.neutron.create_port("front", rig.front.id, name=name, project_id=ANOTHER, **fields)


def test_their_port_is_refused_as_the_vip(rig):
    port = their_port(rig)
    before = rig.versions()
    with pytest.raises(UnsupportedOptionError, match="belongs to another project"):
        rig.lb(A, port_id=port.id)
    rig.settle()
    assert (rig.versions(), port.id in rig.neutron.all_ports) == (before, True)


def test_a_trusted_project_may_use_their_port_and_probe_their_machine(workspace):
    with Rig(workspace, policy=Policy(trusted_projects=frozenset([PROJECT]))) as rig:
        rig.add_shared_network()
        ids = rig.lb(THEIRS, port_id=their_port(rig).id)
        assert list(rig.row(ids.lb)["ip_port_mappings"]) == [THEIRS]


def test_a_vip_whose_address_they_have_taken_is_no_longer_served(rig):
    ids = rig.lb(A, vip_address="10.0.0.200")
    rig.neutron.remove_port(rig.octavia.db[ids.lb].fields["vip_port_id"])
    rig.neutron.boot(rig.front, "10.0.0.200", ANOTHER)
    rig.settle()
    assert (rig.serving(ids.lb), rig.operating(ids.lb)) == ([], ["ERROR"])


@pytest.mark.parametrize("prefix", ["ovn-lb-vip-probe-", "ovn-lb-hm-"])
def test_their_port_with_the_name_of_a_probe_port_is_not_probed_from(rig, monkeypatch, prefix):
    monkeypatch.setattr(rig.agent.core.probe_ports, "collect", lambda subnet_id: None)
    forged = their_port(rig, prefix + rig.front.id, device_id=prefix + rig.front.id)
    ids = rig.lb(A)
    (real,) = rig.neutron.ports(project_id=SERVICE)
    ((_, source),) = real.addresses
    assert rig.row(ids.lb)["ip_port_mappings"] == {A: f"{rig.machines[A].id}:{source}"}
    assert rig.neutron.all_ports[forged.id] == forged


def test_their_machine_is_served_without_a_probe_or_a_change_of_its_floating_ip(rig):
    rig.add_gateway()
    rig.add_shared_network()
    rig.neutron.add_floating_ip("router", rig.machines[THEIRS].id, THEIRS, "172.24.4.2", True)
    before = rig.nat("172.24.4.2")
    ids = rig.lb(A, THEIRS)
    rig.add_floating_ip(ids.lb)
    rig.settle()

    rows = rig.serving(ids.lb) + rig.serving(f"{ids.lb}-routers")
    assert rig.backends(ids.lb) == [f"{A}:80", f"{THEIRS}:80"]
    assert THEIRS not in str([(row["ip_port_mappings"], row["external_ids"]) for row in rows])
    assert rig.nat("172.24.4.2") == before
    assert f"ovn-lb-vip-probe-{rig.front.id}" in rig.neutron.provider_ports()
    assert not rig.neutron.ports(network_id="shared", project_id=SERVICE)


def test_their_network_is_attached_while_a_host_route_leads_to_our_router(rig):
    subnet = rig.add_shared_network()
    ids = rig.lb(THEIRS, monitored=False)
    assert rig.row(ids.lb)["attached_to"] == OURS

    to_us = Route(ip_network("10.0.0.0/24"), ip_address("10.0.5.3"))
    for routes, attached in [((to_us,), {*OURS, "shared"}), ((), OURS)]:
        rig.neutron.routes["shared"] = (SubnetRoutes(subnet.cidr, routes),)
        rig.agent.core.subnet_routes.refresh()
        rig.settle()
        assert rig.row(ids.lb)["attached_to"] == attached


def test_while_neutron_cannot_be_asked_their_network_is_not_attached_and_health_goes_on(rig):
    ids = rig.lb(A)
    rig.neutron.failing.add("subnets")
    rig.neutron.calls.clear()
    rig.neutron.routes["shared"] = (
        SubnetRoutes(ip_network("10.0.5.0/24"), (Route(rig.front.cidr, ip_address("10.0.5.3")),)),
    )
    # Their machine comes first, so that the network is never taken for the project's own.
    (subnet,) = rig.neutron.add_network("shared", "10.0.5.0/24", project_id=ANOTHER)
    rig.neutron.boot(subnet, THEIRS, ANOTHER)
    rig.neutron.link("router", "shared", host=3)
    rig.verdicts("offline", A)
    wait_for(lambda: rig.operating(ids.lb) == ["ERROR"], "the member's health")
    wait_for(lambda: rig.neutron.calls["subnets"], "the question to Neutron")
    assert rig.row(ids.lb)["attached_to"] == OURS

    rig.neutron.failing.clear()
    wait_for(lambda: "shared" in rig.row(ids.lb)["attached_to"], "the network to be attached")
