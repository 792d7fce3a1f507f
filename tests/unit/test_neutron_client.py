"""Neutron's policy hides everything from the first requests after its start."""

from types import SimpleNamespace

import pytest

from ovn_lb_provider.clients.neutron import Neutron
from ovn_lb_provider.errors import Unavailable

SUBNET = SimpleNamespace(id="a", network_id="net", cidr="10.0.0.0/24", project_id="p")


def waking(hidden):
    calls = []

    def subnets(**filters):
        calls.append(filters)
        return iter([SUBNET] * (len(calls) > hidden and "a" in filters.get("id", "a")))

    neutron = Neutron(None)
    neutron._api = SimpleNamespace(subnets=subnets)
    return neutron


@pytest.mark.parametrize("ask", [lambda n: n.subnets(["a"]), lambda n: n.subnets_on("net")])
def test_an_empty_answer_is_not_believed(ask):
    assert [each.id for each in ask(waking(hidden=1))] == ["a"]
    with pytest.raises(Unavailable):
        ask(waking(hidden=2))


def test_a_subnet_that_is_gone_is_reported_so():
    assert waking(hidden=0).subnets(["gone"]) == []
