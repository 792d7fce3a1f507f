"""The gateways and host routes of shared and of checked networks, which only Neutron knows."""

from collections.abc import Collection

from ovn_lb_provider.helper import routing
from ovn_lb_provider.helper.topology import SUBNET_ROUTES, SWITCH
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.ovsdb.index import Index


class SubnetRoutesCache:
    """Keeps them in the index, so that a change wakes whoever planned with them."""

    def __init__(self, neutron: Neutron, index: Index) -> None:
        self._neutron = neutron
        self._index = index

    def learn(self, network_ids: Collection[str]) -> None:
        """Ask Neutron about those that nobody else has asked about meanwhile."""
        with self._index.view() as topology:
            unknown = [n for n in network_ids if routing.subnet_routes(n, topology) is None]
        self._fetch(unknown)

    def refresh(self) -> None:
        """Ask again about all that are known. OVN shows no change of a host route."""
        known = {str(network_id) for (network_id,) in self._index.scan(SUBNET_ROUTES)}
        with self._index.view() as topology:
            gone = {each for each in known if not topology.first(SWITCH, each)}
        self._index.update({(SUBNET_ROUTES, each): {} for each in gone})
        self._fetch(known - gone)

    def _fetch(self, network_ids: Collection[str]) -> None:
        facts = {(SUBNET_ROUTES, k): v for k, v in self._neutron.subnet_routes(network_ids).items()}
        self._index.update({key: {key: subnets} for key, subnets in facts.items()})
