"""OVN's pins lose a client's first packet, so a hash of the source stands in where it can."""

import pytest

from ovn_lb_provider.model.policy import Flavor
from tests.unit.builders import World, lb, member, monitor, planned, rows, served

A, B, C = "10.0.0.10", "10.0.0.100", "10.0.1.10"


@pytest.mark.parametrize(
    ("pool", "flavor", "pinned_for", "hashes_ports"),
    [
        pytest.param({"algorithm": "SOURCE_IP"}, {}, None, False, id="by hash"),
        pytest.param(
            {"algorithm": "SOURCE_IP", "persistence_timeout": 60}, {}, "60", False,
            id="the pool asks for a timeout",
        ),
        pytest.param(
            {"algorithm": "SOURCE_IP"}, {"persistence_timeout": 60}, "60", False,
            id="the flavor asks for a timeout",
        ),
        pytest.param({"algorithm": "SOURCE_IP_PORT"}, {}, "360", True, id="another algorithm"),
    ],
)  # fmt: skip
def test_clients_are_pinned_only_where_the_hash_cannot_serve(
    pool, flavor, pinned_for, hashes_ports
):
    (row,) = planned(lb(*served(persistent=True, **pool), flavor=Flavor(**flavor)), World()).rows
    assert row.options.get("affinity_timeout") == pinned_for
    assert ("tp_src" in row.selection_fields) is hashes_ports


def test_when_a_member_fails_the_last_fills_its_place_in_the_hash():
    model = lb(*served(persistent=True, algorithm="SOURCE_IP"), monitor(), *map(member, [A, B, C]))
    before = planned(model, World().machines(A, B, C))
    (row,) = rows(planned(model, World().machines(A, B, C).verdict(A, False).holding(before)))
    assert row.vips == {"10.0.0.200:80": f"{C}:80,{B}:80"}
