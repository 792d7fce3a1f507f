"""Which ports are probed, and from which."""

from dataclasses import replace

import pytest

from ovn_lb_provider.helper import topology as t
from tests.unit.builders import FRONT, World, hosts, lb, member, monitor, planned, served, statuses

A, B = "10.0.0.10", "10.0.0.100"
MODEL = lb(*served(), monitor(), member(A), member(B))
UNPROBED = [
    pytest.param({"project_id": "another"}, id="another project's"),
    pytest.param({"type": "external", "up": False}, id="bare metal or SR-IOV"),
    pytest.param({"type": "virtual", "up": False}, id="a virtual address"),
]


def mapped(wanted):
    return {host for row in wanted.rows for host in row.ip_port_mappings}


@pytest.mark.parametrize("port", UNPROBED)
@pytest.mark.parametrize("verdict", [True, False])
def test_a_port_that_is_never_probed_is_served_whatever_other_checks_find(port, verdict):
    topology = World().machines(A, **port).verdict(A, verdict).machines(B).verdict(B, True)
    wanted = planned(MODEL, topology)
    assert (mapped(wanted), topology.receivers(wanted)) == ({B}, [A, B])
    assert [statuses(MODEL, wanted)[member(each).id] for each in (A, B)] == ["NO_MONITOR", "ONLINE"]


@pytest.mark.parametrize("port", UNPROBED)
def test_the_members_beside_it_are_still_taken_out_and_probed(port):
    topology = World().machines(A, **port).machines(B).verdict(B, False)
    wanted = planned(MODEL, topology)
    assert topology.receivers(wanted) == [A]
    assert any(B in hosts(row.vips[vip]) for row in wanted.rows for vip in row.checks)


@pytest.mark.parametrize("port", UNPROBED)
def test_it_needs_no_probe_port(port):
    wanted = planned(MODEL, World(probes=[]).machines(A, B, **port))
    assert (wanted.probes.subnets, wanted.probes.lacking) == (set(), set())


@pytest.mark.parametrize(
    ("port", "trusted", "probed"),
    [
        ({"project_id": "another"}, "project", {A}),
        ({"project_id": "another"}, "another", set()),
        ({"type": "external"}, "project", set()),
    ],
)
def test_a_trusted_project_may_probe_anothers_port(port, trusted, probed):
    assert mapped(planned(MODEL, World().machines(A, **port), trusted_projects={trusted})) == probed


@pytest.mark.parametrize(
    ("fields", "is_used"),
    [
        pytest.param({}, True, id="the service project's"),
        pytest.param({"project_id": FRONT.project_id}, True, id="the subnet's owner's"),
        pytest.param({"project_id": "another"}, False, id="another project's"),
        pytest.param({"network_id": "elsewhere"}, False, id="on another network"),
        pytest.param({"advertised": True}, False, id="one that answers ARP"),
    ],
)
def test_a_name_alone_does_not_make_a_probe_port(fields, is_used):
    port = t.ProbePort("probe", "front", (FRONT.cidr[2],), project_id="service")
    topology = World(probes=[]).machines(A).add("service", t.SERVICE_PROJECT)
    wanted = planned(MODEL, topology.add(replace(port, **fields), t.PROBE_PORTS, FRONT.id))
    assert (mapped(wanted), wanted.probes.lacking) == (
        ({A}, set()) if is_used else (set(), {FRONT})
    )
