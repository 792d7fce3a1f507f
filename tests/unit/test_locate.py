from dataclasses import replace
from unittest.mock import Mock

import pytest

from ovn_lb_provider.errors import Unavailable
from ovn_lb_provider.model.locate import locate
from tests.unit.builders import BACK, FRONT, lb, member, served

TWIN = replace(BACK, id="twin4", network_id="twin")


class Subnets:
    def __init__(self, *routed):
        self.routed, self.calls = routed, 0

    def subnets(self, ids):
        self.calls += 1
        return [each for each in (FRONT, BACK, TWIN) if each.id in ids]

    def subnets_on(self, network_id):
        self.calls += 1
        return [FRONT]

    def subnets_routed_to(self, network_id, project_id):
        self.calls += 1
        return self.routed


@pytest.mark.parametrize(
    ("address", "declared", "routed", "expected"),
    [
        pytest.param("10.0.1.5", "twin4", [BACK], TWIN, id="declared"),
        pytest.param("10.0.0.5", None, [], FRONT, id="on the VIP's network"),
        pytest.param("10.0.1.5", None, [BACK, BACK], BACK, id="routed"),
        pytest.param("10.0.1.5", None, [BACK, TWIN], None, id="ambiguous"),
        pytest.param("10.0.1.5", None, [], None, id="unknown"),
        pytest.param("10.0.1.5", "front4", [BACK], BACK, id="behind the declared subnet"),
        pytest.param("192.0.2.1", "front4", [BACK], FRONT, id="outside the cloud"),
        pytest.param("192.0.2.1", "gone", [], None, id="the declared subnet is gone"),
    ],
)
def test_a_members_subnet(address, declared, routed, expected):
    backend = member(address, subnet=None, declared_subnet_id=declared)
    assert (
        locate(lb(*served(), backend), None, Subnets(*routed)).members[backend.id].subnet
        == expected
    )


def test_lookups_do_not_grow_with_members_and_are_not_repeated():
    members = [member(f"10.0.1.{n}", subnet=None, declared_subnet_id="front4") for n in range(200)]
    source, model = Subnets(BACK), lb(*served(), *members)
    located = locate(model, None, source)
    assert source.calls == 3
    assert locate(model, located, source) == located
    assert source.calls == 3


def test_a_member_that_was_not_found_is_looked_for_again():
    backend = member("10.0.1.5", subnet=None, declared_subnet_id=None)
    lost = locate(lb(*served(), backend), None, Subnets())
    assert lost.members[backend.id].subnet is None
    assert locate(lost, lost, Mock(**{"subnets_on.side_effect": Unavailable})) == lost
    assert locate(lost, lost, Subnets(BACK)).members[backend.id].subnet == BACK
