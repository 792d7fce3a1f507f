"""Finds the load balancer that cloud-provider-openstack keeps for a Service.

Whoever edits a Service can write its annotations, and two clusters of a project can have one name.
So those only suggest where to look. What counts is what the Service's editor cannot write.
"""

from collections.abc import Iterator
from ipaddress import ip_address

from ovn_lb_provider.k8s.adoption.inventory import Inventory
from ovn_lb_provider.k8s.lb.ownership import has_owner
from ovn_lb_provider.k8s.lb.sharing import CPO_PREFIX
from ovn_lb_provider.k8s.services import cpo
from ovn_lb_provider.k8s.services.objects import Service
from ovn_lb_provider.openstack import Json


def find(inventory: Inventory, service: Service) -> tuple[Json | None, list[str]]:
    """Return the load balancer, or else why each that might be the Service's is not."""
    named = service.annotations.get(cpo.ID_ANNOTATION, "").strip()
    tagged = inventory.seen.octavia.list(
        "listeners", tags=inventory.owner(service.ref.uid).tags[-1]
    )
    begun = {lb["id"] for listener in tagged for lb in listener["loadbalancers"]}
    doubts, proven = [], []
    for lb in inventory.lbs:
        if lb["id"] in begun or inventory.scope.owner_of(lb) == service.ref.uid:
            # An earlier run has proved it.
            return lb, []
        if lb["id"] == named or is_host(inventory, service, lb):
            if doubt := next(_doubts(inventory, service, lb), None):
                doubts.append(f"Load balancer {lb['id']} is not that of {service.key}: {doubt}")
            else:
                proven.append(lb)
    if len(proven) > 1:
        return None, [f"{service.key} is on {' and on '.join(each['id'] for each in proven)}."]
    if not (proven or doubts) and (named or service.ingress):
        return None, [
            f"This project has no load balancer {named or inventory.cpo_name(service)} for "
            f"{service.key}. Check --cluster-name."
        ]
    return (proven[0], []) if proven else (None, doubts)


def is_host(inventory: Inventory, service: Service, lb: Json) -> bool:
    names = inventory.cpo_name(service), cpo.legacy_name(service.ref.uid)
    return lb["name"] in names or inventory.scope.owner_of(lb) == service.ref.uid


def listeners_of(inventory: Inventory, service: Service, lb: Json) -> list[Json]:
    """A listener has its Service's tag. One with none is the host's."""

    def is_its(listener: Json) -> bool:
        if has_owner(listener["tags"]):
            return inventory.scope.owner_of(listener) == service.ref.uid
        names = [each for each in listener["tags"] if each.startswith(CPO_PREFIX)]
        return inventory.cpo_name(service) in names if names else is_host(inventory, service, lb)

    return [each for each in inventory.seen.octavia.listeners(lb["id"]) if is_its(each)]


def pools_of(inventory: Inventory, service: Service, lb: Json) -> list[Json]:
    ids = {each["default_pool_id"] for each in listeners_of(inventory, service, lb)}
    return [each for each in inventory.seen.octavia.pools(lb["id"]) if each["id"] in ids]


def _doubts(inventory: Inventory, service: Service, lb: Json) -> Iterator[str]:
    if has_owner(lb["tags"]):
        yield "it belongs to another Service of an ovn-lb-kube."
    if not (is_host(inventory, service, lb) or listeners_of(inventory, service, lb)):
        yield (
            f"its name is {lb['name']!r}, and no listener has the tag "
            f"{inventory.cpo_name(service)}. Check --cluster-name."
        )
    addresses = {ip_address(each) for each in (lb["vip_address"], inventory.address(lb))}
    if not service.ingress:
        yield "the Service shows no address."
    if service.published and addresses.isdisjoint(service.published):
        yield f"it is at {inventory.address(lb)}, and the Service shows {service.published[0]}."
    members = {
        (ip_address(member["address"]), member["protocol_port"])
        for pool in pools_of(inventory, service, lb)
        for member in inventory.octavia.members(pool)
    }
    ours = {
        (address, port.node_port)
        for node in inventory.nodes
        for address in node.addresses
        for port in service.ports
    }
    # An editor can write endpoints, so they count only beside the address in the status.
    for each in inventory.slices[service.key] if service.published else ():
        ours |= {(one.address, port) for one in each.endpoints for port in each.ports.values()}
    if (members or not service.published) and members.isdisjoint(ours):
        yield "no member is a node port or an endpoint of the Service in this cluster."
