"""Reads the cluster and the cloud once, for all the Services that are to change controller."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ovn_lb_provider.k8s.lb.ownership import Owner, Scope, list_in_project, neutron_collections
from ovn_lb_provider.k8s.lb.snapshot import CloudSnapshot
from ovn_lb_provider.k8s.lb.subnets import SubnetResolver
from ovn_lb_provider.k8s.runtime import kube
from ovn_lb_provider.k8s.runtime.config import Section
from ovn_lb_provider.k8s.runtime.kube import Json, Kube, key_of
from ovn_lb_provider.k8s.services import cpo
from ovn_lb_provider.k8s.services.objects import SERVICE_NAME, EndpointSlice, Node, Service
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.openstack.octavia import Octavia


@dataclass
class Move:
    """One load balancer with all its Services in this cluster, which can only move together."""

    services: list[Service]
    lb: Json | None = None
    obstacles: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    annotations: dict[str, dict[str, str | None]] = field(default_factory=dict)
    """What to set on each Service, by its key."""
    in_cloud: list[Callable[[], object]] = field(default_factory=list)
    """The writes, in an order in which stopping after any of them is safe."""


class Inventory:
    """`octavia` and `neutron` are live. `seen` answers from lists that were read at the start."""

    def __init__(
        self, client: Kube, octavia: Octavia, neutron: Neutron, options: Section, cluster_name: str
    ) -> None:
        self.kube, self.octavia, self.neutron, self.options = client, octavia, neutron, options
        self.cluster_name, self.subnets = cluster_name, SubnetResolver(neutron)
        self.scope = Scope(kube.cluster_uid(client), "services")
        self.objects = {key_of(each): each for each in client.list(kube.SERVICE)}
        self.services = {key: Service.parse(each) for key, each in self.objects.items()}
        self.nodes = [Node.parse(each) for each in client.list(kube.NODE)]
        self.slices: dict[str, list[EndpointSlice]] = defaultdict(list)
        for each in map(EndpointSlice.parse, client.list(kube.ENDPOINT_SLICE, labels=SERVICE_NAME)):
            self.slices[each.service_key].append(each)
        self.seen = CloudSnapshot(octavia, neutron)
        self.lbs = list_in_project(self.seen.octavia, "loadbalancers")

    def owner(self, uid: str) -> Owner:
        return Owner(self.scope, uid, lambda *event: None)

    def cpo_name(self, service: Service) -> str:
        return cpo.name(self.cluster_name, service.key)

    def in_neutron(self, collection: str, **query: str) -> list[Json]:
        supported = collection in neutron_collections(self.neutron)
        return list_in_project(self.seen.neutron, collection, **query) if supported else []

    def floating_ip(self, lb: Json) -> Json | None:
        return next(iter(self.in_neutron("floatingips", port_id=lb["vip_port_id"])), None)

    def address(self, lb: Json) -> str:
        floating = self.floating_ip(lb)
        return str(floating["floating_ip_address"] if floating else lb["vip_address"])


def keys(services: Sequence[Service]) -> str:
    return ", ".join(each.key for each in services)
