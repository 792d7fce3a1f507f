"""The gateways and host routes of shared and of checked networks, which only Neutron knows."""

from collections.abc import Collection, Iterable, Iterator

from ovn_lb_provider.helper import routing
from ovn_lb_provider.helper.topology import (
    INTERFACES_ON,
    NODE_CHECKS,
    PROXY_PORTS,
    SUBNET_ROUTES,
    SWITCH,
    Key,
)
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
        self.fetch(unknown)

    def refresh(self) -> None:
        """Ask again about all that are known. OVN shows no change of a host route."""
        known = {str(network_id) for (network_id,) in self._index.scan(SUBNET_ROUTES)}
        with self._index.view() as topology:
            gone = {each for each in known if not topology.first(SWITCH, each)}
        self._index.update({(SUBNET_ROUTES, each): {} for each in gone})
        self.fetch(known - gone)

    def outdated_by(self, keys: Iterable[Key]) -> Iterator[str]:
        """Yield the known networks that have had a change of routers, checks or proxies."""
        for key in (each for each in keys if each[0] in (INTERFACES_ON, NODE_CHECKS, PROXY_PORTS)):
            with self._index.view() as topology:
                found = topology.first(key[0], key[1])  # type: ignore[arg-type]
                network_id = found.network_id if found else str(key[1])
                is_known = topology.first(SUBNET_ROUTES, network_id) is not None
            if is_known:
                yield network_id

    def fetch(self, network_ids: Collection[str]) -> None:
        facts = {(SUBNET_ROUTES, k): v for k, v in self._neutron.subnet_routes(network_ids).items()}
        self._index.update({key: {key: subnets} for key, subnets in facts.items()})
