"""Clients with a stateless security group are balanced only on a switch that has an option."""

import pytest

from ovn_lb_provider.cli import paths
from ovn_lb_provider.helper import topology as t
from tests.unit.builders import World, lb, member, planned, served

MODEL = lb(*served(), member("10.0.0.10"))


def world(version, group="stateless"):
    topology = World().running(*version).router("r", "front", "back").switch("apart")
    for network in "back", "apart":
        topology.add(("default", group), t.SECURITY_GROUPS_ON, network)
    return topology.add(True, t.IS_STATELESS, "stateless")


@pytest.mark.parametrize(
    ("topology", "with_option", "named_by_the_doctor"),
    [
        pytest.param(world((25, 9)), {"back"}, [], id="where they are"),
        pytest.param(world((25, 9), "stateful"), set(), [], id="not without need"),
        pytest.param(world((25, 3)), set(), ["network back"], id="OVN is too old"),
        pytest.param(world((25, 9)).shared("back"), set(), ["network back"], id="not for others"),
    ],
)
def test_they_are_served_or_the_doctor_says_why_not(topology, with_option, named_by_the_doctor):
    wanted = planned(MODEL, topology)
    assert wanted.stateless_networks == with_option
    findings = paths.findings(MODEL, wanted, topology)
    assert [each.subject for each in findings if "stateless" in each.cause] == named_by_the_doctor
