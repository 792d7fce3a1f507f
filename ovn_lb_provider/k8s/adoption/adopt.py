"""Plans the adoption of cloud-provider-openstack's load balancers. It only reads."""

import uuid
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ovn_lb_provider.k8s import GROUP
from ovn_lb_provider.k8s.adoption import evidence
from ovn_lb_provider.k8s.adoption.cloud_writes import relabel
from ovn_lb_provider.k8s.adoption.inventory import Inventory, Move
from ovn_lb_provider.k8s.adoption.service_writes import is_moving
from ovn_lb_provider.k8s.lb import capabilities, diff
from ovn_lb_provider.k8s.lb.cache import ReconcileCache
from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.lb.floating_ips import FloatingIps
from ovn_lb_provider.k8s.lb.members import Batching
from ovn_lb_provider.k8s.lb.observed import (
    ADOPTED_TAG,
    LEFT_TAG,
    ObservedChildren,
    ObservedLoadBalancer,
)
from ovn_lb_provider.k8s.lb.placement import as_built
from ovn_lb_provider.k8s.lb.sharing import CPO_PREFIX
from ovn_lb_provider.k8s.lb.writer import Writer
from ovn_lb_provider.k8s.services import annotations, cpo, guests
from ovn_lb_provider.k8s.services.objects import CLASS, Service
from ovn_lb_provider.k8s.services.translate import Translator
from ovn_lb_provider.openstack import Json

COMMAND = "adopt"
_VERBS = {"POST": "create", "PUT": "update", "DELETE": "delete"}


def plan(inventory: Inventory) -> list[Move]:
    """Plan a move for each Service that cloud-provider-openstack serves."""
    moves: dict[str, Move] = {}
    for service in inventory.services.values():
        is_theirs = service.has_cpo_finalizer and not service.has_finalizer
        fits = service.type == "LoadBalancer" and service.lb_class in (None, CLASS)
        if (is_theirs and fits) or is_moving(service, COMMAND):
            lb, doubts = evidence.find(inventory, service)
            moves.setdefault(lb["id"] if lb else service.key, Move([], lb, doubts)).services += [
                service
            ]
    for move in moves.values():
        if inventory.options.cluster_ip_subnet_id:
            move.obstacles.append("With [services] cluster_ip_subnet_id, the VIP has to change.")
        elif move.lb:
            _Adoption(inventory, move, move.lb).plan()
        elif not move.obstacles:
            move.notes.append("It has no load balancer yet, so it will get a new one.")
    return [*moves.values()]


class _Adoption:
    def __init__(self, inventory: Inventory, move: Move, lb: Json) -> None:
        self._inventory, self._move, self._lb = inventory, move, lb
        everybody = inventory.services.values()
        self._host = next((e for e in everybody if evidence.is_host(inventory, e, lb)), None)
        self._floating = inventory.floating_ip(lb)
        is_ours = inventory.scope.owner_of(lb)
        self._is_users = not (self._host or is_ours or lb["name"].startswith(CPO_PREFIX))

    def plan(self) -> None:
        move = self._move
        move.obstacles += self._obstacles()
        for service in move.services:
            move.annotations[service.key] = {cpo.ID_ANNOTATION: self._lb["id"]}
            try:
                self._preview(service)
            except Problem as problem:
                move.obstacles.append(f"{service.key}: {problem}")
            self._take_children(service)
        if self._is_users:
            move.notes.append(
                "You made this load balancer, so the controller will never delete it."
            )
        else:
            self._take_load_balancer()

    def _obstacles(self) -> Iterator[str]:
        inventory, lb, host = self._inventory, self._lb, self._host
        status = lb["provisioning_status"] if lb["admin_state_up"] else "disabled"
        if status not in ("ACTIVE", "PENDING_UPDATE"):
            yield f"The load balancer is {status}."
        if host and host not in self._move.services and not inventory.scope.owner_of(lb):
            yield f"It is also that of {host.key}, which cannot be adopted."
        own = [e for s in self._move.services for e in evidence.listeners_of(inventory, s, lb)]
        for listener in [] if self._is_users else inventory.seen.octavia.listeners(lb["id"]):
            if listener not in own and not inventory.scope.owner_of(listener):
                yield f"The listener {listener['name']!r} is of no Service that can be adopted."
        for service in self._move.services:
            if host and not guests.admits(host, service):
                yield (
                    f"{service.key} shares it from another namespace. To allow that, annotate "
                    f"{host.key} with {GROUP}/allow-sharing-from={service.ref.namespace}."
                )
            if self._groups(service) and not inventory.options.manage_security_groups:
                yield f"{service.key} has a security group. Set [services] manage_security_groups."

    def _preview(self, service: Service) -> None:
        """Say what the controller will do once the Service is its own."""
        inventory, move = self._inventory, self._move
        found = ObservedLoadBalancer.parse(self._lb)
        listeners = evidence.listeners_of(inventory, service, self._lb)
        outline = ObservedChildren(listeners, self._pools(service))
        owner = inventory.owner(service.ref.uid)
        children = Writer(inventory.seen.octavia, owner, ReconcileCache()).children(outline)
        pins = dict(self._pins(service, children))
        move.annotations[service.key] |= pins
        move.notes += [f"{service.key} gets the annotation {k}={v}." for k, v in pins.items()]
        if service.deleting or service.type != "LoadBalancer":
            return
        ours = replace(service, lb_class=CLASS, has_finalizer=True)
        ours = replace(ours, annotations={**service.annotations, **pins})
        translator = Translator(ours, inventory.options, inventory.subnets)
        translation = translator.translate(inventory.slices[service.key], inventory.nodes)
        wanted, lacking = as_built(translation.lb, found, inventory.subnets)
        wanted, unsupported = capabilities.adapt(wanted, inventory.octavia.version)
        move.notes += [
            f"{service.key}: {e}" for e in (*translation.skipped, *lacking, *unsupported)
        ]

        address = inventory.address(self._lb)
        if (wanted.internal and self._floating) or service.requested_ip.strip() not in (
            "",
            address,
        ):
            move.obstacles.append(
                f"By its loadBalancerIP or as internal, {service.key} would leave {address}."
            )
        if wanted.rebuilds_adopted:
            move.obstacles.append(
                f"Remove the annotation {GROUP}/provider from {service.key} first."
            )
        for write in diff.diff(wanted, found, children, owner.tags, Batching()):
            said = (
                f"For {service.key}, the controller would {_VERBS[write.method]} {write.subject}."
            )
            interrupts = write.method != "PUT" and write.path.startswith(("listeners", "pools"))
            is_new_port = write.method == "POST" and write.path == "listeners"
            (move.obstacles if interrupts and not is_new_port else move.notes).append(said)
            if write.stage is diff.Stage.RESTRICT:
                move.notes.append(
                    "If the provider refuses source ranges, and no managed security group can "
                    "enforce them, the controller closes the Service."
                )

    def _pools(self, service: Service) -> list[Json]:
        """The host will own every pool that is no guest's, even one that the user has added."""
        inventory, lb = self._inventory, self._lb
        if service != self._host:
            return evidence.pools_of(inventory, service, lb)
        others = (each for each in self._move.services if each != service)
        theirs = [pool for each in others for pool in evidence.pools_of(inventory, each, lb)]
        every, owner = inventory.seen.octavia.pools(lb["id"]), inventory.owner(service.ref.uid)
        return [each for each in every if each not in theirs and owner.owns(each, as_guest=False)]

    def _pins(self, service: Service, children: ObservedChildren) -> Iterator[tuple[str, str]]:
        """Yield annotations for what cloud-provider-openstack had in its configuration file."""
        settings, options = (
            annotations.Annotations.parse(service.annotations),
            self._inventory.options,
        )
        subnet_id = self._lb["vip_subnet_id"]
        if service != self._host:
            yield f"{GROUP}/share-with", self._lb["id"]
        elif not (self._floating or settings.internal):
            yield f"{GROUP}/internal", "true"
        elif self._floating and not (settings.floating_subnet_id or settings.floating_network_id):
            networks = {self._floating["floating_network_id"]} - {options.floating_network_id}
            yield from ((f"{GROUP}/floating-network-id", each) for each in networks)
        if subnet_id not in (settings.subnet_id or options.subnet_id):
            yield f"{GROUP}/subnet-id", subnet_id
        used = {each["subnet_id"] for members in children.members.values() for each in members}
        is_routed = options.network_mode == "routed" and options.members == "nodes"
        if is_routed and not settings.member_subnet_id and len(used) == 1:
            yield from ((f"{GROUP}/member-subnet-id", e) for e in used - {subnet_id, None})

    def _take_children(self, service: Service) -> None:
        """Without its own tag on a listener, cloud-provider-openstack never deletes that."""
        inventory, writes = self._inventory, self._move.in_cloud
        ours = inventory.owner(service.ref.uid).tags
        for listener in evidence.listeners_of(inventory, service, self._lb):
            fields = {"tags": _swapped(listener, ours), "description": service.key}
            writes.append(partial(relabel, inventory.octavia, "listeners", listener, **fields))
        for pool in evidence.pools_of(inventory, service, self._lb) * (service != self._host):
            writes.append(
                partial(relabel, inventory.octavia, "pools", pool, tags=_swapped(pool, ours))
            )
        for group in self._groups(service):
            path, body = f"security-groups/{group['id']}", {"security_group": {"name": service.key}}
            writes.append(partial(inventory.neutron.tag, "security-groups", group, ours))
            writes.append(partial(inventory.neutron.call, "PUT", path, body))

    def _take_load_balancer(self) -> None:
        inventory, lb, host = self._inventory, self._lb, self._host
        # Where the Service that made it is gone, its guests' load balancer gets an owner that is.
        absent = inventory.scope.owner_of(lb) or str(uuid.uuid5(uuid.NAMESPACE_OID, lb["id"]))
        owner = inventory.owner(host.ref.uid if host else absent)
        tags = _swapped(lb, [*owner.tags, ADOPTED_TAG, *[LEFT_TAG] * (not host)])
        name = host.key if host else lb["name"].removeprefix(cpo.name(inventory.cluster_name, ""))
        name = name.removeprefix(CPO_PREFIX).replace("_", "/")
        writes = self._move.in_cloud
        writes.append(
            partial(relabel, inventory.octavia, "loadbalancers", lb, name=name, tags=tags)
        )
        # After the load balancer, or an audit would take the floating IP for an orphan.
        if self._floating and self._floating["description"].startswith(cpo.FLOATING_IP_DESCRIPTION):
            asked = [host] if host else self._move.services
            keep = any(annotations.keeps_floating_ip(each.annotations) for each in asked)
            marking = FloatingIps(inventory.neutron, inventory.subnets, owner).mark
            writes.append(partial(marking, self._floating, keep))
        elif self._floating:
            self._move.notes.append("The floating IP is yours, so it will never be released.")

    def _groups(self, service: Service) -> list[Json]:
        name = cpo.group_name(service.ref.uid, service.key)
        return self._inventory.in_neutron("security-groups", name=name)


def _swapped(obj: Json, ours: list[str]) -> list[str]:
    return sorted({each for each in obj["tags"] if not each.startswith(CPO_PREFIX)} | {*ours})
