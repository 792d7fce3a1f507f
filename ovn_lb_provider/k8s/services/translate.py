"""Translates a Service into the load balancer that it wants. It only reads from Neutron."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_network

from ovn_lb_provider.cidrs import Cidr
from ovn_lb_provider.k8s import GROUP
from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.lb.model import (
    Address,
    Listener,
    LoadBalancer,
    Member,
    Monitor,
    NodeCheck,
    Proxying,
    Vip,
)
from ovn_lb_provider.k8s.lb.subnets import SubnetResolver
from ovn_lb_provider.k8s.runtime.config import Section
from ovn_lb_provider.k8s.runtime.kube import Json
from ovn_lb_provider.k8s.services import annotations, members
from ovn_lb_provider.k8s.services.networks import Networks
from ovn_lb_provider.k8s.services.objects import (
    DEFAULT_AFFINITY,
    EndpointSlice,
    Node,
    Service,
)
from ovn_lb_provider.k8s.services.selection import is_exposed

RANGES_ANNOTATION = "service.beta.kubernetes.io/load-balancer-source-ranges"
_NODE_MONITOR = Monitor(delay=3, timeout=2)
"""Quicker than others, because a node gets no traffic for its first pod until it has passed."""


@dataclass(frozen=True)
class Translation:
    lb: LoadBalancer
    skipped: Sequence[str]
    """A warning for each thing that the Service asks for and cannot have."""
    problem: Problem | None
    """Why some members are missing. The rest of the load balancer can still be applied."""
    hostname: str | None
    ip_mode: str | None

    def ingress(
        self, addresses: Sequence[Address], proxying: Proxying | None = None
    ) -> tuple[Json, ...]:
        if addresses and self.hostname:
            return ({"hostname": self.hostname},)
        # kube-proxy would take the cluster's own clients past the proxy, to pods that expect one.
        needs_proxy = proxying and (proxying.protocol or proxying.certificate_ref)
        mode = self.ip_mode or ("Proxy" if needs_proxy else "VIP")
        return tuple({"ip": str(each), "ipMode": mode} for each in addresses)


class Translator:
    """Translates one Service. Raises a `Problem` if the Service is invalid."""

    def __init__(self, service: Service, options: Section, resolver: SubnetResolver) -> None:
        self._service, self._options, self._resolver = service, options, resolver
        self._exposed = is_exposed(service, options)
        given = service.annotations
        if not self._exposed:
            # Other annotations are for whichever controller gives it an external load balancer.
            given = {key: text for key, text in given.items() if key.startswith(f"{GROUP}/")}
        self._skipped = [
            f"The annotation {key} has no effect." for key in annotations.ignored(given)
        ]
        self.settings = annotations.Annotations.parse(given, self._skipped.append)
        self._networks = Networks(service, self.settings, options, resolver, self._skipped.append)

    def translate(self, slices: Sequence[EndpointSlice], nodes: Collection[Node]) -> Translation:
        service, options, settings = self._service, self._options, self.settings
        on_cluster_ips = bool(options.cluster_ip_subnet_id)
        vips, floating = self._networks.addresses(self._exposed)
        listeners, problem = self._with_member_subnets(self._listeners(slices, nodes, vips), vips)
        tcp = any(port.protocol == "TCP" for port in service.ports)
        if tcp and service.affinity not in (None, DEFAULT_AFFINITY):
            self._skipped.append("Octavia takes no sessionAffinity timeout for TCP ports.")
        limits = settings.with_prefix("timeout_") | settings.with_prefix("connection_limit")
        proxying = Proxying(
            settings.proxy_protocol or None,
            bool(settings.x_forwarded_for),
            settings.default_tls_container_ref,
        )
        lb = LoadBalancer(
            name=service.key,
            vips=vips,
            listeners=listeners,
            provider=settings.provider or options.provider,
            port_id=None if on_cluster_ips else settings.port_id,
            floating=floating,
            keep_floating=bool(settings.keep_floating_ip),
            algorithm=settings.algorithm,
            affinity=service.affinity,
            monitor=self._monitor(Monitor(), by_default=options.health_monitors),
            limits=tuple(limits.items()),
            source_ranges=self._source_ranges(),
            # A cluster IP's clients reach the pods already, and a group would admit everybody.
            manage_security_group=options.manage_security_groups and self._exposed,
            internal=bool(settings.internal),
            proxying=proxying if tcp and proxying != Proxying() else None,
            node_check=self._node_check(),
            flavor_id=settings.flavor_id,
            zone=settings.availability_zone,
            rebuilds_adopted=bool(settings.provider),
            drains=options.drain,
            max_members=options.max_members,
        )
        return Translation(lb, self._skipped, problem, settings.hostname, settings.ip_mode)

    @property
    def _members_are_pods(self) -> bool:
        usual = "pods" if self._options.cluster_ip_subnet_id else self._options.members
        return bool((self.settings.members or usual) == "pods")

    def _listeners(
        self, slices: Sequence[EndpointSlice], nodes: Collection[Node], vips: tuple[Vip, ...]
    ) -> list[Listener]:
        service = replace(self._service, families=tuple(vip.family for vip in vips))
        selector, subnets = self.settings.node_selector, self._networks.member_subnets()
        listeners = []
        for port in service.ports:
            if self._members_are_pods:
                found = members.pods(port, slices, service.families, service.publish_not_ready)
            elif port.node_port:
                found = members.nodes(service, port, slices, nodes, selector, subnets)
            else:
                message = (
                    f"The port {port.protocol}:{port.port} has no node port. Set "
                    f"allocateLoadBalancerNodePorts, or the annotation {GROUP}/members to pods."
                )
                raise Problem("InvalidService", message)
            found = frozenset(each for each in found if each.weight or self._options.drain)
            listeners.append(Listener(port.protocol, port.port, found))
        return listeners

    def _with_member_subnets(
        self, listeners: list[Listener], vips: tuple[Vip, ...]
    ) -> tuple[tuple[Listener, ...], Problem | None]:
        addresses = {member.address for each in listeners for member in each.members}
        by_family = {subnet.cidr.version: subnet for subnet in self._networks.member_subnets()}
        subnet_of = {each: by_family.get(each.version) for each in addresses}
        unknown: set[Address] = set()
        if self._options.network_mode == "layer2":
            unnamed = {address for address, subnet in subnet_of.items() if subnet is None}
            found = self._resolver.member_subnets(unnamed, vips[0].subnet.network_id)
            subnet_of |= found
            unknown = unnamed - found.keys()

        def placed(these: frozenset[Member]) -> frozenset[Member]:
            known = (each for each in these if each.address not in unknown)
            return frozenset(replace(each, subnet=subnet_of[each.address]) for each in known)

        listed = ", ".join(sorted(map(str, unknown))[:5])
        message = f"{len(unknown)} members are left out, having no single Neutron port: {listed}."
        located = tuple(replace(each, members=placed(each.members)) for each in listeners)
        return located, Problem("UnknownMemberSubnet", message) if unknown else None

    def _node_check(self) -> NodeCheck | None:
        port = None if self._members_are_pods else self._service.health_check_port
        monitor = self._monitor(_NODE_MONITOR, by_default=True)
        return NodeCheck(port, monitor) if port and monitor else None

    def _monitor(self, usual: Monitor, by_default: bool) -> Monitor | None:
        wanted, prefix = self.settings.health_monitor, "health_monitor_"
        if not (by_default if wanted is None else wanted):
            return None
        given = self.settings.with_prefix(prefix)
        return replace(usual, **{name.removeprefix(prefix): value for name, value in given.items()})

    def _source_ranges(self) -> frozenset[Cidr] | None:
        annotated = self._service.annotations.get(RANGES_ANNOTATION, "").split(",")
        texts = [text.strip() for text in self._service.source_ranges or annotated if text.strip()]
        if not (texts and self._exposed):
            return None
        try:
            return frozenset(ip_network(text, strict=False) for text in texts)
        except ValueError as error:
            raise Problem("InvalidService", f"A source range is not valid: {error}.") from None
