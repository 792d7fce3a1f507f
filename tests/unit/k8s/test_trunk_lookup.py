"""Which of the trunks that an admin sees at an address is the node's."""

from ipaddress import ip_address
from types import SimpleNamespace

import pytest

from ovn_lb_provider.k8s.lb.rest import Rest
from ovn_lb_provider.k8s.ports.store import PortStore


@pytest.mark.parametrize(
    ("owner", "subnet_id", "found"),
    [("pods", None, 1), ("own", None, 1), ("stranger", None, 0), ("stranger", "nodes", 1)],
)
def test_another_projects_trunk_counts_only_on_the_named_subnet(
    monkeypatch, owner, subnet_id, found
):
    parent = {
        "id": "parent",
        "project_id": owner,
        "status": "ACTIVE",
        "mac_address": "02:00:00:00:00:01",
        "fixed_ips": [{"ip_address": "10.0.0.5"}],
        "trunk_details": {"trunk_id": "trunk"},
    }
    monkeypatch.setattr(Rest, "list", lambda *_, **__: [parent])
    neutron = PortStore(SimpleNamespace(network=None, current_project_id="own"), "cluster")
    assert len(neutron.trunks_at([ip_address("10.0.0.5")], subnet_id, "pods")) == found
