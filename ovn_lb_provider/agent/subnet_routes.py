"""The gateways and host routes of shared networks, which only Neutron knows."""

import time
from collections.abc import Iterable

from ovn_lb_provider.errors import ProviderError, Unavailable
from ovn_lb_provider.helper.topology import SUBNET_ROUTES, SWITCH
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.ovsdb.index import Index

_LONGEST_REST_SECONDS = 30


class SubnetRoutesCache:
    """Keeps them in the index, so that a change wakes whoever planned with them."""

    def __init__(self, neutron: Neutron, index: Index) -> None:
        self._neutron = neutron
        self._index = index
        self._rests_until = 0.0

    def learn(self, network_ids: Iterable[str]) -> None:
        """Fails at once if Neutron was just slow to fail: health must not queue for it."""
        for network_id in network_ids:
            if (began := time.monotonic()) < self._rests_until:
                raise Unavailable("Neutron failed a moment ago.")
            try:
                subnets = self._neutron.subnet_routes([network_id])[network_id]
            except ProviderError:
                now = time.monotonic()
                self._rests_until = now + min(5 * (now - began), _LONGEST_REST_SECONDS)
                raise
            key = SUBNET_ROUTES, network_id
            self._index.update({key: {key: subnets}})

    def refresh(self) -> None:
        """OVN shows no change of a host route, so ask again for all that are known."""
        for (network_id,) in self._index.scan(SUBNET_ROUTES):
            with self._index.view() as topology:
                exists = topology.first(SWITCH, network_id)
            if exists:
                self.learn([str(network_id)])
            else:
                self._index.update({(SUBNET_ROUTES, network_id): {}})
