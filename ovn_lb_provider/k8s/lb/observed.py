"""A load balancer as it exists in Octavia."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from ipaddress import ip_address
from typing import NamedTuple

from typing_extensions import Self

from ovn_lb_provider.k8s.lb.model import Address, LoadBalancer
from ovn_lb_provider.k8s.lb.refusals import Feature, features_in
from ovn_lb_provider.k8s.runtime.kube import Json

USER_PORT_TAG = "ovn-lb-borrows-port"
"""Tags a load balancer whose VIP port the user supplied, which Octavia's API does not show."""
ADOPTED_TAG = "ovn-lb-adopted"
"""Tags one that another controller made. It keeps its provider and its addresses."""
LEFT_TAG = "ovn-lb-owner-left"
"""Tags one that its owner has left to its guests. The last of them deletes it."""


class ObservedVip(NamedTuple):
    subnet_id: str
    address: Address
    port_id: str


@dataclass(frozen=True)
class ObservedLoadBalancer:
    id: str
    provider: str
    status: str
    enabled: bool
    vips: tuple[ObservedVip, ...]
    tags: tuple[str, ...] = ()
    name: str = ""
    flavor_id: str | None = None
    zone: str | None = None

    @classmethod
    def parse(cls, lb: Json) -> Self:
        rows = [(lb["vip_subnet_id"], lb["vip_address"], lb["vip_port_id"])] + [
            (vip["subnet_id"], vip["ip_address"], vip.get("port_id") or lb["vip_port_id"])
            for vip in lb.get("additional_vips") or ()
        ]
        vips = tuple(ObservedVip(subnet, ip_address(ip), port) for subnet, ip, port in rows if ip)
        status, enabled = lb["provisioning_status"], lb["admin_state_up"]
        rest = tuple(lb["tags"]), lb["name"], lb.get("flavor_id"), lb.get("availability_zone")
        return cls(lb["id"], lb["provider"], status, enabled, vips, *rest)

    @property
    def by_family(self) -> dict[int, ObservedVip]:
        return {vip.address.version: vip for vip in reversed(self.vips)}

    @property
    def busy(self) -> bool:
        return self.status.startswith("PENDING_")

    def can_become(self, wanted: LoadBalancer) -> bool:
        """Whether updates can make it `wanted`. Octavia cannot change the provider or the VIPs."""
        present, own_port = self.by_family, USER_PORT_TAG not in self.tags
        return (
            self.provider == wanted.provider
            and present.keys() == {vip.family for vip in wanted.vips}
            and all(v.subnet.id == present[v.family].subnet_id for v in wanted.vips if v.binding)
            and all(vip.address in (None, present[vip.family].address) for vip in wanted.vips)
            and (wanted.port_id == self.vips[0].port_id if wanted.port_id else own_port)
        )

    def conflicts_with(self, wanted: LoadBalancer) -> bool:
        """Whether it holds an address or a port that its replacement needs."""
        needed = {(vip.subnet.id, vip.address) for vip in wanted.vips}
        return any(
            (vip.subnet_id, vip.address) in needed or vip.port_id == wanted.port_id
            for vip in self.vips
        )


@dataclass(frozen=True)
class ObservedChildren:
    """One owner's objects, as Octavia returns them. Members and monitors are keyed by pool id."""

    listeners: Sequence[Json] = ()
    pools: Sequence[Json] = ()
    members: Mapping[str, Sequence[Json]] = field(default_factory=dict)
    monitors: Mapping[str, Json] = field(default_factory=dict)
    others: Sequence[Json] = ()
    """The listeners and pools of those with whom it shares the load balancer."""

    @cached_property
    def features(self) -> set[Feature]:
        """Those in use. A provider that serves one does not lack it, whatever else it refuses."""
        return {*features_in([*self.listeners, *self.pools, *self.monitors.values()])}
