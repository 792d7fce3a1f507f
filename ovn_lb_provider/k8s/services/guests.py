"""Which Services ask to share a load balancer, and which let them."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from ovn_lb_provider.k8s import GROUP
from ovn_lb_provider.k8s.lb.model import LoadBalancer, Sharing
from ovn_lb_provider.k8s.runtime.informer import Informer
from ovn_lb_provider.k8s.services import cpo
from ovn_lb_provider.k8s.services.annotations import text_of
from ovn_lb_provider.k8s.services.objects import ID_ANNOTATION, Service

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def admits(host: Service, guest: Service) -> bool:
    listed = text_of(host.annotations, "allow-sharing-from").replace(",", " ").split()
    return "*" in listed or guest.ref.namespace in (host.ref.namespace, *listed)


class Guests:
    def __init__(self, services: Informer[Service], by_uid: Callable[[str], list[Service]]) -> None:
        self._services, self._by_uid = services, by_uid
        self._interested_in = services.index(_interests)

    def with_sharing(self, lb: LoadBalancer, service: Service, wish: str | None) -> LoadBalancer:
        def consents(uid: str) -> bool | None:
            return next((admits(host, service) for host in self._by_uid(uid)), None)

        def is_welcome(uid: str) -> bool | None:
            return next((admits(service, guest) for guest in self._by_uid(uid)), None)

        lb, namespace = replace(lb, admits=is_welcome), service.ref.namespace
        by_our_key = bool(service.annotations.get(f"{GROUP}/share-with", "").strip())
        # Where cloud-provider-openstack has been, its key is its own note, and nobody's wish.
        is_note = service.has_cpo_finalizer or cpo.ADDRESS_ANNOTATION in service.annotations
        if not wish or (is_note and not by_our_key):
            return lb
        if _UUID.fullmatch(wish):
            sharing = Sharing(f"load balancer {wish}", namespace, lb_id=wish)
        else:
            host = self._services.get(key := _key(wish, service))
            # A host that is not ready may have a load balancer that lacks its floating IP.
            uid = host.ref.uid if host and (host.ready or host.ingress) else None
            sharing = Sharing(f"the address of {key}", namespace, owner_uid=uid)
        return replace(
            lb, sharing=replace(sharing, consents=consents, only_when_new=not by_our_key)
        )

    def concerned(self, old: Service | None, new: Service | None) -> set[str]:
        """Return the UIDs of the Services whose sharing this change may affect."""
        versions = [each for each in (old, new) if each]
        terms = {term for e in versions for term in (e.key, e.annotations.get(ID_ANNOTATION, ""))}
        uids = {each.ref.uid for term in terms for each in self._interested_in(term)}
        uids -= {each.ref.uid for each in versions}
        if len({text_of(each.annotations, "allow-sharing-from") for each in versions}) > 1:
            uids.add(versions[-1].ref.uid)
        return uids


def _interests(service: Service) -> Iterator[str]:
    """Yield what a guest has asked for, and where it is."""
    if wish := text_of(service.annotations, "share-with").lower():
        asked = wish if _UUID.fullmatch(wish) else _key(wish, service)
        yield from {asked, service.annotations.get(ID_ANNOTATION, asked)}


def _key(name: str, service: Service) -> str:
    return name if "/" in name else f"{service.ref.namespace}/{name}"
