"""Chooses a Service's networks: those of its VIPs, its floating IP and its members."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from ipaddress import ip_address

from ovn_lb_provider.errors import BadConfiguration
from ovn_lb_provider.k8s import GROUP
from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.lb.model import Address, FloatingIp, Subnet, Vip
from ovn_lb_provider.k8s.lb.option_checks import as_option_error
from ovn_lb_provider.k8s.lb.subnets import SubnetResolver
from ovn_lb_provider.k8s.runtime.config import Section
from ovn_lb_provider.k8s.services.annotations import Annotations
from ovn_lb_provider.k8s.services.floating_subnets import Test
from ovn_lb_provider.k8s.services.objects import Service

_CLASS_KEYS = (
    *("subnet-id", "network-id", "member-subnet-id", "floating-network-id"),
    *("floating-subnet-id", "floating-subnet", "floating-subnet-tags"),
)


@functools.cache
def classes(listed: tuple[str, ...]) -> Mapping[str, Annotations]:
    """Parse `[services] classes`. Each is a name, and then annotations as `key=value`."""
    parsed = {}
    for name, *words in map(str.split, filter(str.strip, listed)):
        pairs = [each.partition("=") for each in words]
        if "=" in name or not pairs or not all(k in _CLASS_KEYS and v for k, _, v in pairs):
            raise BadConfiguration(
                f"[services] classes: {name!r} is not a name followed by key=value, with a comma "
                f"before the next class. The keys are {', '.join(_CLASS_KEYS)}."
            )
        with as_option_error("[services] classes"):
            parsed[name] = Annotations.parse({f"{GROUP}/{key}": text for key, _, text in pairs})
    return parsed


class Networks:
    """An annotation wins over a class, and that over an option.

    What `network-id`, `floating-subnet` and a class choose is only for a new address.
    """

    def __init__(
        self,
        service: Service,
        settings: Annotations,
        options: Section,
        resolver: SubnetResolver,
        warn: Callable[[str], object],
    ) -> None:
        self._service, self._settings, self._options = service, settings, options
        self._resolver, self._warn = resolver, warn
        known = classes(tuple(options.classes))
        self._class = known.get(settings.class_ or "", Annotations())
        if settings.class_ and settings.class_ not in known:
            warn(f"[services] classes has no {settings.class_!r}, so the usual networks are used.")

    def addresses(self, exposed: bool) -> tuple[tuple[Vip, ...], FloatingIp | None]:
        vips = self._cluster_vips() if self._options.cluster_ip_subnet_id else self._vips()
        return self._apply_requested_ip(vips) if exposed else (vips, None)

    def member_subnets(self) -> list[Subnet]:
        ids = self._settings.member_subnet_id or self._class.member_subnet_id or ()
        return [self._resolver.subnet(each) for each in ids]

    def _cluster_vips(self) -> tuple[Vip, ...]:
        if self._settings.subnet_id or self._settings.port_id or self._settings.share_with:
            self._warn(
                "The VIP is the cluster IP, so subnet-id, port-id and share-with do nothing."
            )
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
        settings, resolver, binding = self._settings, self._resolver, True
        if settings.port_id and not settings.subnet_id:
            named = resolver.subnets_of_port(settings.port_id)
        elif not settings.subnet_id and (preferred := self._preferred_subnets()):
            named, binding = preferred, False
        else:
            named = [*map(resolver.subnet, settings.subnet_id or self._options.subnet_id)]
        if not named:
            raise Problem("UnknownSubnet", f"The port {settings.port_id} has no address.")
        vips, missing = [], []
        for family in self._service.families:
            subnet = next((each for each in named if each.cidr.version == family), None)
            if subnet := subnet or resolver.only_subnet(named[0].network_id, family):
                vips.append(Vip(subnet, binding=binding))
            else:
                missing.append(
                    f"IPv{family} is not served: no subnet is named for it, and network "
                    f"{named[0].network_id} does not have exactly one."
                )
        if not vips:
            raise Problem("UnknownSubnet", " ".join(missing))
        for message in missing:
            self._warn(message)
        return tuple(vips)

    def _preferred_subnets(self) -> list[Subnet]:
        ids = () if self._settings.network_id else self._class.subnet_id or ()
        if not ids and (network_id := self._settings.network_id or self._class.network_id):
            ids = tuple(each["id"] for each in self._resolver.on_network(network_id))
            if not ids:
                self._warn(
                    f"This project sees no subnet on network {network_id}, so it is not used."
                )
        subnets = [self._resolver.subnet(each) for each in ids]
        return [] if subnets and self._needs_the_usual_subnets(subnets) else subnets

    def _needs_the_usual_subnets(self, preferred: list[Subnet]) -> bool:
        """Whether the Service has or asks for an address that the preferred ones cannot give."""
        address, usual = (
            self._requested_address(),
            map(self._resolver.subnet, self._options.subnet_id),
        )
        families = {each.version for each in self._service.published}
        return not families <= {each.cidr.version for each in preferred} or bool(
            address and any(address in each.cidr for each in usual if each not in preferred)
        )

    def _apply_requested_ip(
        self, vips: tuple[Vip, ...]
    ) -> tuple[tuple[Vip, ...], FloatingIp | None]:
        """Make a loadBalancerIP the VIP if it is in the VIP's subnet, or else the floating IP."""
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
        return vips, None if settings.internal else self._floating(address)

    def _floating(self, address: Address | None) -> FloatingIp | None:
        settings, usual = self._settings, self._options.floating_network_id
        network_id = self._external_network(settings)
        wanted = FloatingIp(network_id or usual, settings.floating_subnet_id, address)
        if not settings.floating_subnet_id:
            wanted = replace(wanted, preferred=self._preferred_places(network_id))
        return wanted if wanted.network_id or wanted.preferred or address else None

    def _preferred_places(
        self, network_id: str | None
    ) -> tuple[tuple[str, str | None], ...] | None:
        chosen = Annotations() if network_id else self._class
        of_class = self._external_network(chosen)
        network_id = network_id or of_class or self._options.floating_network_id
        tests = _tests(self._settings) or ([] if chosen.floating_subnet_id else _tests(chosen))
        if tests and network_id:
            subnets = (e for e in self._resolver.on_network(network_id) if e["ip_version"] == 4)
            return tuple((network_id, e["id"]) for e in subnets if all(test(e) for test in tests))
        return ((of_class, chosen.floating_subnet_id),) if of_class else None

    def _external_network(self, settings: Annotations) -> str | None:
        if settings.floating_subnet_id and not settings.floating_network_id:
            return self._resolver.subnet(settings.floating_subnet_id).network_id
        return settings.floating_network_id

    def _requested_address(self) -> Address | None:
        text = self._service.requested_ip.strip()
        try:
            return ip_address(text) if text else None
        except ValueError:
            message = f"The loadBalancerIP must be an IP address, not {text[:80]!r}."
            raise Problem("InvalidService", message) from None


def _tests(settings: Annotations) -> list[Test]:
    return [each for each in (settings.floating_subnet, settings.floating_subnet_tags) if each]
