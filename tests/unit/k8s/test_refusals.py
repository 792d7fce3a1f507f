"""What a refusal is taken to be about."""

from ipaddress import ip_network

import pytest

from ovn_lb_provider.errors import ApiError
from ovn_lb_provider.k8s.lb.model import LoadBalancer, Proxying, Vip
from ovn_lb_provider.k8s.lb.refusals import Feature, suspects
from tests.unit.k8s.service_builders import V4

GUARDED = {"source_ranges": frozenset([ip_network("192.0.2.0/24")]), "manage_security_group": True}


@pytest.mark.parametrize(
    ("fields", "status", "said", "new", "blamed"),
    [
        (GUARDED, 501, "", ["source_ranges"], ["source_ranges"]),
        (GUARDED, 500, "", ["source_ranges"], []),
        (GUARDED | {"manage_security_group": False}, 501, "", ["source_ranges"], []),
        (GUARDED | {"provider": "a vendor's"}, 501, "", ["source_ranges"], []),
        (
            GUARDED | {"proxying": Proxying("PROXY")},
            501,
            "",
            ["source_ranges", "proxying"],
            ["proxying"],
        ),
        ({}, 400, "Invalid flavor_id", ["flavor_id", "zone"], ["flavor_id"]),
        ({}, 400, "Invalid certificate", ["flavor_id", "proxying"], []),
        ({}, 501, "availability zone", ["node_check", "zone"], ["zone", "node_check"]),
    ],
)
def test_only_what_can_be_done_without_is_suspected(fields, status, said, new, blamed):
    lb, error = LoadBalancer("web", (Vip(V4),), (), **fields), ApiError("Octavia", said, status)
    assert [each.name for each in suspects(error, lb, [Feature[e] for e in new])] == blamed
