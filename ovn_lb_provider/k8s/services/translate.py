"""Translates a Service into the load balancer that it wants. It only reads from Neutron."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_address, ip_network

from ovn_lb_provider.k8s import GROUP
from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.lb.model import (
    Address,
    Cidr,
    FloatingIp,
    Listener,
    LoadBalancer,
    Member,
    Monitor,
    Vip,
)
from ovn_lb_provider.k8s.lb.subnets import SubnetResolver
from ovn_lb_provider.k8s.runtime.config import Section
from ovn_lb_provider.k8s.runtime.kube import Json
from ovn_lb_provider.k8s.services import annotations, members
from ovn_lb_provider.k8s.services.objects import (
    CLASS,
    DEFAULT_AFFINITY,
    EndpointSlice,
    Node,
    Service,
)

_RANGES_ANNOTATION = "service.beta.kubernetes.io/load-balancer-source-ranges"


@dataclass(frozen=True)
class Translation:
    lb: LoadBalancer
    skipped: Sequence[str]
    """A warning for each thing that the Service asks for and cannot have."""
    problem: Problem | None
    """Why some members are missing. The rest of the load balancer can still be applied."""
    hostname: str | None
    ip_mode: str

    def ingress(self, addresses: Sequence[Address]) -> tuple[Json, ...]:
        if addresses and self.hostname:
            return ({"hostname": self.hostname},)
        return tuple({"ip": str(each), "ipMode": self.ip_mode} for each in addresses)


def is_exposed(service: Service, options: Section) -> bool:
    """Whether this controller fills the Service's `status.loadBalancer`."""
    mine = service.lb_class == CLASS or (service.lb_class is None and options.classless)
    return service.type == "LoadBalancer" and mine


def is_served(service: Service, options: Section) -> bool:
    return bool(service.cluster_ips) and (
        is_exposed(service, options) or bool(options.cluster_ip_subnet_id)
    )


def why_skipped(service: Service, options: Section) -> str | None:
    """Explain why a Service is not served. Return None if nobody would expect it to be."""
    if service.type == "LoadBalancer" and service.cluster_ips:
        if service.lb_class:
            return f"Its loadBalancerClass is {service.lb_class}, not {CLASS}."
        return f"It has no loadBalancerClass. Use {CLASS}, or set [services] classless."
    annotated = any(key in annotations.NAMES for key in service.annotations)
    if not (annotated or options.cluster_ip_subnet_id or service.type == "LoadBalancer"):
        return None
    if service.cluster_ips:
        return f"It has {GROUP} annotations, but its type is {service.type}."
    kind = "An ExternalName" if service.type == "ExternalName" else "A headless"
    return f"{kind} Service has no address to balance."


class Translator:
    """Translates one Service. Raises a `Problem` if the Service is invalid."""

    def __init__(self, service: Service, options: Section, resolver: SubnetResolver) -> None:
        self._service, self._options, self._resolver = service, options, resolver
        self._exposed = is_exposed(service, options)
        given = service.annotations
        if not self._exposed:
            # Other annotations are for whichever controller gives it an external load balancer.
            given = {key: text for key, text in given.items() if key.startswith(f"{GROUP}/")}
        self._settings = annotations.Annotations.parse(given)
        self._skipped = [
            f"The annotation {key} has no effect." for key in annotations.ignored(given)
        ]

    def translate(self, slices: Sequence[EndpointSlice], nodes: Collection[Node]) -> Translation:
        service, options, settings = self._service, self._options, self._settings
        on_cluster_ips = bool(options.cluster_ip_subnet_id)
        vips = self._cluster_vips() if on_cluster_ips else self._vips()
        vips, floating = self._apply_requested_ip(vips)
        listeners, problem = self._with_member_subnets(self._listeners(slices, nodes, vips), vips)
        tcp = any(port.protocol == "TCP" for port in service.ports)
        if tcp and service.affinity not in (None, DEFAULT_AFFINITY):
            self._skipped.append("Octavia takes no sessionAffinity timeout for TCP ports.")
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
            monitor=self._monitor(),
            timeouts=tuple(settings.with_prefix("timeout_").items()),
            source_ranges=self._source_ranges(),
            # A cluster IP's clients reach the pods already, and a group would admit everybody.
            manage_security_group=options.manage_security_groups and self._exposed,
        )
        return Translation(lb, self._skipped, problem, settings.hostname, settings.ip_mode or "VIP")

    def _cluster_vips(self) -> tuple[Vip, ...]:
        if self._settings.subnet_id or self._settings.port_id:
            self._skipped.append("The VIP is the cluster IP, so subnet-id and port-id do nothing.")
        subnets = [self._resolver.subnet(each) for each in self._options.cluster_ip_subnet_id]
        subnet_of = {
            ip: subnet
            for subnet in subnets
            for ip in self._service.cluster_ips
            if ip in subnet.cidr
        }
        if outside := [str(ip) for ip in self._service.cluster_ips if ip not in subnet_of]:
            message = f"No subnet in [services] cluster_ip_subnet_id holds {' or '.join(outside)}."
            raise Problem("UnknownSubnet", message)
        return tuple(Vip(subnet_of[ip], ip) for ip in self._service.cluster_ips)

    def _vips(self) -> tuple[Vip, ...]:
        """Choose each IP family's subnet: the named one, or the only one on the same network."""
        settings, resolver = self._settings, self._resolver
        if settings.port_id and not settings.subnet_id:
            named = resolver.subnets_of_port(settings.port_id)
        else:
            named = [*map(resolver.subnet, settings.subnet_id or self._options.subnet_id)]
        if not named:
            raise Problem("UnknownSubnet", f"The port {settings.port_id} has no address.")
        vips, missing = [], []
        for family in self._service.families:
            subnet = next((each for each in named if each.cidr.version == family), None)
            if subnet := subnet or resolver.only_subnet(named[0].network_id, family):
                vips.append(Vip(subnet))
            else:
                missing.append(
                    f"IPv{family} is not served: no subnet is named for it, and network "
                    f"{named[0].network_id} does not have exactly one."
                )
        if not vips:
            raise Problem("UnknownSubnet", " ".join(missing))
        self._skipped += missing
        return tuple(vips)

    def _apply_requested_ip(
        self, vips: tuple[Vip, ...]
    ) -> tuple[tuple[Vip, ...], FloatingIp | None]:
        """Make a loadBalancerIP the VIP if it is in the VIP's subnet, or else the floating IP."""
        if not self._exposed:
            return vips, None
        settings, address = self._settings, self._requested_address()
        for vip in vips:
            if address and address in vip.subnet.cidr and vip.address in (None, address):
                vips = tuple(Vip(vip.subnet, address) if each is vip else each for each in vips)
                if address.version == 4:
                    return vips, None
                address = None
        has_ipv4 = any(vip.family == 4 for vip in vips)
        if address and (settings.internal or address.version == 6 or not has_ipv4):
            subnets = " or ".join(str(vip.address or vip.subnet.cidr) for vip in vips)
            message = (
                f"The loadBalancerIP {address} cannot be a floating IP, and is not in {subnets}."
            )
            raise Problem("InvalidService", message)
        if settings.internal:
            return vips, None
        network_id = settings.floating_network_id
        if settings.floating_subnet_id and not network_id:
            network_id = self._resolver.subnet(settings.floating_subnet_id).network_id
        network_id = network_id or self._options.floating_network_id
        floating = FloatingIp(network_id, settings.floating_subnet_id, address)
        return vips, floating if network_id or address else None

    def _requested_address(self) -> Address | None:
        text = self._service.requested_ip.strip()
        try:
            return ip_address(text) if text else None
        except ValueError:
            message = f"The loadBalancerIP must be an IP address, not {text[:80]!r}."
            raise Problem("InvalidService", message) from None

    def _listeners(
        self, slices: Sequence[EndpointSlice], nodes: Collection[Node], vips: tuple[Vip, ...]
    ) -> list[Listener]:
        service = replace(self._service, families=tuple(vip.family for vip in vips))
        usual = "pods" if self._options.cluster_ip_subnet_id else self._options.members
        listeners = []
        for port in service.ports:
            if (self._settings.members or usual) == "pods":
                found = members.pods(port, slices, service.families, service.publish_not_ready)
            elif port.node_port:
                found = members.nodes(service, port, slices, nodes, self._settings.node_selector)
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
        named = [self._resolver.subnet(each) for each in self._settings.member_subnet_id or ()]
        by_family = {subnet.cidr.version: subnet for subnet in named}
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

    def _monitor(self) -> Monitor | None:
        wanted, prefix = self._settings.health_monitor, "health_monitor_"
        if not (self._options.health_monitors if wanted is None else wanted):
            return None
        given = self._settings.with_prefix(prefix)
        return Monitor(**{name.removeprefix(prefix): value for name, value in given.items()})

    def _source_ranges(self) -> frozenset[Cidr] | None:
        annotated = self._service.annotations.get(_RANGES_ANNOTATION, "").split(",")
        texts = [text.strip() for text in self._service.source_ranges or annotated if text.strip()]
        if not (texts and self._exposed):
            return None
        try:
            return frozenset(ip_network(text, strict=False) for text in texts)
        except ValueError as error:
            raise Problem("InvalidService", f"A source range is not valid: {error}.") from None
