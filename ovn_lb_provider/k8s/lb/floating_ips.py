"""Keeps an owner's floating IP. Only one that the controller allocated is ever released."""

from collections.abc import Collection
from contextlib import suppress
from ipaddress import ip_address
from typing import Any

from ovn_lb_provider.errors import ApiError, ApiRefused
from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.lb.model import Address, FloatingIp, LoadBalancer
from ovn_lb_provider.k8s.lb.observed import ObservedVip
from ovn_lb_provider.k8s.lb.ownership import Owner, neutron_collections, owned_in_neutron
from ovn_lb_provider.k8s.lb.subnets import SubnetResolver
from ovn_lb_provider.k8s.runtime.kube import Json
from ovn_lb_provider.openstack.neutron import Neutron

COLLECTION = "floatingips"
KEEP_TAG = "ovn-lb-keep"
"""Marks a floating IP to keep. As a tag, it outlives a Service that is deleted by force."""


class FloatingIps:
    def __init__(self, neutron: Neutron, subnets: SubnetResolver, owner: Owner) -> None:
        self._neutron, self._subnets, self._owner = neutron, subnets, owner

    def ensure(
        self, lb: LoadBalancer, vip: ObservedVip, own_ports: Collection[str], adopted: bool = False
    ) -> Address | None:
        """Attach the wanted floating IP to the VIP, and only then give up any other.

        It may be moved from one of `own_ports`, the owner's VIP ports. If the VIP port is the
        user's, so is a floating IP that the user has attached to it. An `adopted` load balancer
        keeps the one that it has, wherever that is from.
        """
        wanted = lb.floating
        owned = owned_in_neutron(self._neutron, COLLECTION, self._owner)
        attached = self._list(port_id=vip.port_id)
        foreign = [each for each in attached if self._owner.scope.owner_of(each) != self._owner.uid]
        # For a moment after it starts, Neutron hides everything. That must not cost the address.
        owned += [e for e in attached if e not in foreign and e["id"] not in _ids(owned)]
        chosen = None
        if wanted and wanted.address:
            chosen = self._requested(wanted, owned, own_ports)
        elif adopted and attached and not lb.internal:
            chosen = attached[0]
        elif lb.port_id and foreign:
            chosen = foreign[0] if wanted else None
            attached = [each for each in attached if each not in foreign]
        elif wanted:
            chosen = self._reusable(wanted, owned) or self._allocate(wanted, owned)

        keeping = _ids([chosen] if chosen else [])
        for each in attached:
            if each["id"] not in keeping:
                self._associate(each, None)
        if chosen and chosen["port_id"] != vip.port_id:
            self._associate(chosen, vip)
        for each in owned:
            if each["id"] in keeping:
                self.mark(each, lb.keep_floating)
            else:
                self._release_or_keep(each, lb.keep_floating)
        return ip_address(chosen["floating_ip_address"]) if chosen else None

    def release(self, keep: bool | None, still_used: Collection[str] = ()) -> None:
        """Release them all, except those on the ports of load balancers that guests still use."""
        for each in owned_in_neutron(self._neutron, COLLECTION, self._owner):
            if each["port_id"] not in still_used:
                self._release_or_keep(each, keep)
            elif keep is not None:
                self.mark(each, keep)

    def mark(self, floating: Json, keep: bool) -> None:
        tags = [*self._owner.tags, *[KEEP_TAG] * keep]
        self._neutron.tag(COLLECTION, floating, tags, drop=[KEEP_TAG])

    def attached_to(self, vip: ObservedVip) -> Json | None:
        return next(iter(self._list(port_id=vip.port_id)), None)

    def _list(self, **filters: Any) -> list[Json]:
        supported = COLLECTION in neutron_collections(self._neutron)
        return self._neutron.list(COLLECTION, **filters) if supported else []

    def _requested(self, wanted: FloatingIp, owned: list[Json], own_ports: Collection[str]) -> Json:
        found = self._list(floating_ip_address=str(wanted.address))
        if not found:
            missing = f"This project has no floating IP {wanted.address}"
            if not (wanted.network_id or wanted.preferred):
                raise Problem("FloatingIPUnavailable", f"{missing}.")
            try:
                return self._allocate(wanted, owned)
            except ApiError as error:
                if not error.status:
                    raise
                message = f"{missing}, and could not allocate it. {error}"
                raise Problem("FloatingIPUnavailable", message) from error
        (chosen, *_) = found
        if chosen["port_id"] not in (None, *own_ports):
            message = f"The floating IP {wanted.address} is taken by port {chosen['port_id']}."
            raise Problem("FloatingIPUnavailable", message)
        if self._owner.scope.owner_of(chosen) not in (None, self._owner.uid):
            message = f"The floating IP {wanted.address} was allocated for another Service."
            raise Problem("FloatingIPUnavailable", message)
        return chosen

    def _reusable(self, wanted: FloatingIp, owned: list[Json]) -> Json | None:
        subnet = self._subnets.subnet(wanted.subnet_id) if wanted.subnet_id else None
        fitting = (
            each
            for each in sorted(owned, key=lambda each: not each["port_id"])
            if wanted.preferred is not None
            or wanted.network_id in (None, each["floating_network_id"])
            if not subnet or ip_address(each["floating_ip_address"]) in subnet.cidr
        )
        return next(fitting, None)

    def _allocate(self, wanted: FloatingIp, owned: list[Json]) -> Json:
        """Create a floating IP, and append it to `owned`."""
        if wanted.preferred == ():
            message = "No subnet of the external network fits floating-subnet and its tags."
            raise Problem("FloatingIPUnavailable", message)
        *first, last = wanted.preferred or [(wanted.network_id, wanted.subnet_id)]
        for place in first:
            # That subnet may be full.
            with suppress(ApiRefused):
                made = self._create(*place, wanted.address)
                break
        else:
            made = self._create(*last, wanted.address)
        self._owner.info("Created", f"Allocated the floating IP {made['floating_ip_address']}.")
        owned.append(made)
        return made

    def _create(self, network_id: str | None, subnet_id: str | None, ip: Address | None) -> Json:
        fields = {
            "floating_network_id": network_id,
            "subnet_id": subnet_id,
            "floating_ip_address": ip and str(ip),
            "description": self._owner.description,
        }
        body = {"floatingip": {name: value for name, value in fields.items() if value}}
        made: Json = self._neutron.call("POST", COLLECTION, body)["floatingip"]
        return made

    def _associate(self, floating: Json, vip: ObservedVip | None) -> None:
        address = floating["floating_ip_address"]
        if vip:
            fixed = str(vip.address)
            self._neutron.update(COLLECTION, floating, port_id=vip.port_id, fixed_ip_address=fixed)
            self._owner.info("Updated", f"Attached the floating IP {address} to {fixed}.")
        else:
            self._neutron.update(COLLECTION, floating, port_id=None)
            self._owner.info("Updated", f"Detached the floating IP {address}.")

    def _release_or_keep(self, floating: Json, keep: bool | None) -> None:
        address, path = floating["floating_ip_address"], f"{COLLECTION}/{floating['id']}"
        if KEEP_TAG in floating["tags"] if keep is None else keep:
            # Remove the tags last. After a crash, they still name the owner and say to keep it.
            self._neutron.call("PUT", path, {"floatingip": {"description": ""}})
            self._neutron.tag(COLLECTION, floating, (), drop=[*self._owner.tags, KEEP_TAG])
            self._owner.info("Updated", f"Left the floating IP {address} to the project.")
        else:
            self._neutron.call("DELETE", path)
            self._owner.info("Deleted", f"Released the floating IP {address}.")


def _ids(objects: list[Json]) -> set[str]:
    return {each["id"] for each in objects}
