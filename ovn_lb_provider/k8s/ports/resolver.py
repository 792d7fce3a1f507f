"""Works out which pool serves a pod. Neutron's answers are cached until the next clean-up."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from ovn_lb_provider.k8s.lb.model import Address
from ovn_lb_provider.k8s.ports.errors import PortRequestError, refusal
from ovn_lb_provider.k8s.ports.model import Groups, PodNetwork, PoolKey, PoolPort, Trunk
from ovn_lb_provider.k8s.ports.objects import Node, PortRequest, driver_of
from ovn_lb_provider.k8s.ports.options import PortOptions
from ovn_lb_provider.k8s.ports.podport import Wiring
from ovn_lb_provider.k8s.ports.store import PortStore


class PoolResolver:
    """Caches networks, trunks and groups. It has no lock: a race costs only a second look-up."""

    def __init__(self, store: PortStore, options: PortOptions) -> None:
        self._store, self._options = store, options
        self._networks: dict[tuple[str, ...], PodNetwork] = {}
        self._trunks: dict[frozenset[Address], Trunk] = {}
        self._groups: set[str] = set()

    def key(self, node: Node, subnet_ids: tuple[str, ...]) -> PoolKey:
        driver, network = driver_of(self._options, node), self.network(subnet_ids)
        nested = self._options.on_trunks(driver)
        return PoolKey(
            node.ref.name,
            driver,
            network.project_id,
            network.id,
            tuple(subnet.id for subnet in network.subnets),
            host="" if nested else node.host,
            trunk_id=self._trunk(node).id if nested else "",
            secured=network.secured,
        )

    def groups(self, port_request: PortRequest) -> Groups:
        """Return the groups if they exist, so that one pod's typo cannot fail a shared fill."""
        if port_request.groups is None:
            return self.network(port_request.subnet_ids).default_groups
        if unknown := port_request.groups - self._groups:
            self._store.require_groups(unknown)
            self._groups |= unknown
        return port_request.groups

    def network(self, subnet_ids: tuple[str, ...]) -> PodNetwork:
        networks = self._networks
        if subnet_ids not in networks:
            networks |= self._read_network(subnet_ids)
        return networks[subnet_ids]

    def wiring(self, port: PoolPort) -> Wiring:
        parent_mac = None
        if trunk_id := port.key.trunk_id:
            known = [trunk for trunk in self._trunks.copy().values() if trunk.id == trunk_id]
            for trunk in known or self._store.trunks([port.id]):
                parent_mac = trunk.mac
            if not parent_mac:
                raise PortRequestError(f"the port {port.id} has left the trunk {trunk_id}")
        subnet_ids = port.key.subnet_ids
        known_prefixes = [subnet.prefix for subnet in self.network(subnet_ids).subnets]
        if not all(any(each in prefix for prefix in known_prefixes) for each in port.addresses):
            # The network has gained a SLAAC subnet since it was read.
            self._networks |= self._read_network(subnet_ids)
        return Wiring.for_port(port, self.network(subnet_ids), parent_mac)

    def keys_in_use(
        self, nodes: Iterable[Node], subnet_ids: Collection[tuple[str, ...]]
    ) -> set[PoolKey]:
        """Read the networks again, and return the pools that would serve pods on these nodes."""
        # Replaced as a whole, so that pods are served meanwhile, and if Neutron fails.
        networks: dict[tuple[str, ...], PodNetwork] = {}
        for ids in subnet_ids:
            with suppress(PortRequestError):
                networks |= self._read_network(ids)
        existing = [ids for ids in subnet_ids if ids in networks]
        self._networks = networks
        keys: set[PoolKey] = set()
        for node in nodes:
            with suppress(PortRequestError):
                keys.update(self.key(node, ids) for ids in existing)
        return keys

    def keep_trunks(self, seen: Iterable[Trunk]) -> None:
        """Forget the trunks that are not among these, or are no longer at their node's address."""
        by_id = {trunk.id: trunk for trunk in seen}
        self._trunks = {
            addresses: by_id[trunk.id]
            for addresses, trunk in self._trunks.copy().items()
            if trunk.id in by_id and addresses & by_id[trunk.id].addresses
        }

    def invalidate(self, error: Exception, trunk_id: str = "") -> None:
        """Drop from the cache whatever the error says that Neutron no longer has."""
        if refusal(error) == "TrunkNotFound":
            self.keep_trunks(each for each in self._trunks.copy().values() if each.id != trunk_id)
        elif refusal(error) == "SecurityGroupNotFound":
            self._groups = set()

    def _read_network(self, subnet_ids: tuple[str, ...]) -> dict[tuple[str, ...], PodNetwork]:
        """Read a network. Key it also by all its pod subnets, SLAAC ones included, as pools do."""
        network = self._store.network(subnet_ids)
        return {subnet_ids: network, tuple(subnet.id for subnet in network.subnets): network}

    def _trunk(self, node: Node) -> Trunk:
        if trunk := self._trunks.get(node.addresses):
            return trunk
        subnet_id = self._options.node_subnet_id
        project_id = self.network(self._options.subnet_ids).project_id
        found = self._store.trunks_at(node.addresses, subnet_id, project_id)
        if len(found) != 1:
            addresses = ", ".join(sorted(map(str, node.addresses))) or "none"
            problem = "several trunks; set [ports] node_subnet_id" if found else "no trunk"
            if not (found or subnet_id):
                problem += "; set [ports] node_subnet_id if it is in another project"
            raise PortRequestError(
                f"the internal addresses of the node {node.ref.name} ({addresses}) "
                f"belong to {problem}"
            )
        self._trunks[node.addresses] = found[0]
        return found[0]
