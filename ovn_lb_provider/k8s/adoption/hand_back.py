"""Plans to give load balancers to cloud-provider-openstack. It only reads."""

from collections.abc import Iterator
from functools import partial

from ovn_lb_provider.k8s import GROUP
from ovn_lb_provider.k8s.adoption.cloud_writes import relabel
from ovn_lb_provider.k8s.adoption.inventory import Inventory, Move
from ovn_lb_provider.k8s.adoption.service_writes import is_moving
from ovn_lb_provider.k8s.lb.observed import ADOPTED_TAG, LEFT_TAG, USER_PORT_TAG
from ovn_lb_provider.k8s.lb.ownership import owned_in_neutron, owned_in_octavia
from ovn_lb_provider.k8s.services import annotations, cpo, selection
from ovn_lb_provider.k8s.services.objects import Service
from ovn_lb_provider.openstack import Json

COMMAND = "hand-back"
_OUR_MARKS = "ovn-lb-"
_INTERNAL = annotations.NAMES[f"{GROUP}/internal"][-1]
_OF_SHARING = ("share-with", "allow-sharing-from")


def plan(inventory: Inventory) -> list[Move]:
    """Plan a move for each Service that we serve. Only our tags say what is a Service's."""
    moves: dict[str, Move] = {}
    for service in inventory.services.values():
        is_ours = service.has_finalizer and selection.is_exposed(service, inventory.options)
        if (is_ours and not service.deleting) or is_moving(service, COMMAND):
            lbs = _load_balancers(inventory, service)
            for lb in [*lbs] if lbs else (None,):
                move = moves.setdefault(lb["id"] if lb else service.key, Move([], lb))
                move.services.append(service)
                move.obstacles += [f"{service.key} is on several load balancers."] * (len(lbs) > 1)
    for move in moves.values():
        move.obstacles += _obstacles(inventory, move)
        if move.lb:
            _give_load_balancer(inventory, move, move.lb)
        for service in move.services:
            _give_children(inventory, move, service)
    return [*moves.values()]


def _obstacles(inventory: Inventory, move: Move) -> Iterator[str]:
    options = inventory.options
    if options.cluster_ip_subnet_id:
        yield "cloud-provider-openstack serves no cluster IP."
    if options.classless and options.readdress:
        yield "With classless and readdress, the controller would take it again. Turn one off."
    for service in move.services:
        if not all(each.node_port for each in service.ports):
            yield f"{service.key} needs node ports. Set allocateLoadBalancerNodePorts."


def _load_balancers(inventory: Inventory, service: Service) -> list[Json]:
    owner, octavia = inventory.owner(service.ref.uid), inventory.seen.octavia
    children = (
        e for kind in ("listeners", "pools") for e in owned_in_octavia(octavia, owner, kind)
    )
    ids = {lb["id"] for each in children for lb in each["loadbalancers"]}
    ids |= {each["id"] for each in owned_in_octavia(octavia, owner)}
    return [each for each in inventory.lbs if each["id"] in ids]


def _give_load_balancer(inventory: Inventory, move: Move, lb: Json) -> None:
    """The floating IP goes first and the children last, so that an audit finds no orphan."""
    if lb["provisioning_status"] not in ("ACTIVE", "PENDING_UPDATE"):
        move.obstacles.append(f"The load balancer is {lb['provisioning_status']}.")
    if lb.get("additional_vips"):
        move.notes.append("cloud-provider-openstack will publish only the first VIP.")
    fields: Json = {"tags": sorted({*lb["tags"], *map(inventory.cpo_name, move.services)})}
    if uid := inventory.scope.owner_of(lb):
        owner = inventory.owner(uid)
        host = next((each.key for each in move.services if each.ref.uid == uid), lb["name"])
        marks = {*owner.tags, ADOPTED_TAG, LEFT_TAG, USER_PORT_TAG}
        fields["tags"] = [each for each in fields["tags"] if each not in marks]
        fields["name"] = cpo.name(inventory.cluster_name, host)
        text = f"{cpo.FLOATING_IP_DESCRIPTION} {host} from cluster {inventory.cluster_name}"
        for floating in owned_in_neutron(inventory.seen.neutron, "floatingips", owner):
            _give(inventory, move, "floatingips", floating, description=text[:255])
    move.in_cloud.append(partial(relabel, inventory.octavia, "loadbalancers", lb, **fields))
    for service in move.services:
        move.annotations[service.key] = {cpo.ID_ANNOTATION: lb["id"]}
        if service.ref.uid == uid and not inventory.floating_ip(lb):
            # It would otherwise get a floating IP, and be published at that.
            move.annotations[service.key][_INTERNAL] = "true"
            move.notes.append(f"{service.key} has no floating IP, so it is marked as internal.")


def _give_children(inventory: Inventory, move: Move, service: Service) -> None:
    owner = inventory.owner(service.ref.uid)
    for kind, added in ("listeners", [inventory.cpo_name(service)]), ("pools", []):
        for each in owned_in_octavia(inventory.seen.octavia, owner, kind):
            tags = [tag for tag in each["tags"] if not tag.startswith(_OUR_MARKS)] + added
            move.in_cloud.append(partial(relabel, inventory.octavia, kind, each, tags=tags))
    for group in owned_in_neutron(inventory.seen.neutron, "security-groups", owner):
        name = cpo.group_name(service.ref.uid, service.key)
        _give(inventory, move, "security-groups", group, name=name, description="")
    pinned = move.annotations.get(service.key, {})
    move.annotations[service.key] = {**_in_its_words(move, service), **pinned}


def _in_its_words(move: Move, service: Service) -> dict[str, str]:
    """Repeat our annotations under cloud-provider-openstack's keys, where it has any."""
    repeated: dict[str, str] = {}
    for ours, *theirs in annotations.NAMES.values():
        if ours in service.annotations and ours.removeprefix(f"{GROUP}/") not in _OF_SHARING:
            repeated |= dict.fromkeys(theirs, service.annotations[ours])
            move.notes += [f"{service.key}: {ours} will have no effect."] * (not theirs)
    return repeated


def _give(inventory: Inventory, move: Move, collection: str, obj: Json, **fields: str) -> None:
    neutron, body = inventory.neutron, {collection.removesuffix("s").replace("-", "_"): fields}
    marks = [each for each in obj["tags"] if each.startswith(_OUR_MARKS)]
    move.in_cloud.append(partial(neutron.call, "PUT", f"{collection}/{obj['id']}", body))
    move.in_cloud.append(partial(neutron.tag, collection, obj, (), drop=marks))
