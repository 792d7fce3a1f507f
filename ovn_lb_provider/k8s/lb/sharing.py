"""Several owners on one load balancer: its host, and guests, who own only listeners and pools.

The load balancer and its floating IP stay tagged as the host's, even after the host has left. One
with no host is the user's, and is never deleted.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from ovn_lb_provider.k8s.lb import diff
from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.lb.floating_ips import FloatingIps
from ovn_lb_provider.k8s.lb.model import LoadBalancer
from ovn_lb_provider.k8s.lb.observed import LEFT_TAG, ObservedChildren, ObservedLoadBalancer
from ovn_lb_provider.k8s.lb.ownership import Scope, has_owner, owned_in_octavia
from ovn_lb_provider.k8s.lb.progress import Progress
from ovn_lb_provider.k8s.lb.writer import Writer

CPO_PREFIX = "kube_service_"
"""How the name of each load balancer that cloud-provider-openstack made begins."""
_INVITATION = "ovn-lb-allow="


def invitation(scope: Scope, namespace: str) -> str:
    """Return the tag by which the user opens a load balancer of their own to a namespace."""
    return f"{_INVITATION}{scope.cluster_uid}/{namespace}"


def without_clashes(
    lb: LoadBalancer, found: ObservedLoadBalancer, children: ObservedChildren
) -> tuple[LoadBalancer, Problem | None]:
    """Leave out the ports that somebody else has on this load balancer."""
    own = {diff.port_of(each) for each in children.listeners}
    taken = {diff.port_of(each): each for each in children.others if "protocol_port" in each}
    # While the host makes a listener anew, only the name of its pool shows the port.
    hosts = {e["name"]: e for e in children.others if e["tags"] and {*e["tags"]} <= {*found.tags}}
    clashes = {
        each: other
        for each in lb.listeners
        if (port := (each.protocol, each.port)) not in own
        if (other := taken.get(port) or hosts.get(str(each)))
    }
    said = ", ".join(
        f"{ours} by {other.get('description') or found.name} ({other['id']})"
        for ours, other in clashes.items()
    )
    problem = Problem("PortConflict", f"On load balancer {found.id}, a port is taken: {said}.")
    free = tuple(each for each in lb.listeners if each not in clashes)
    return replace(lb, listeners=free), problem if clashes else None


def keeping_a_foothold(writes: list[diff.Write], children: ObservedChildren) -> list[diff.Write]:
    """Keep a guest's last object until it has another, because only those show that it is there."""
    own = [f"listeners/{each['id']}" for each in children.listeners]
    own += [f"pools/{each['id']}" for each in children.pools]
    is_bare = own and {*own} <= {each.path for each in writes if each.method == "DELETE"}
    return [each for each in writes if not (is_bare and each.path == own[-1])]


def in_error(lb: ObservedLoadBalancer) -> Problem:
    advice = "It is shared or adopted, so it is not rebuilt. Ask the cloud for a failover."
    return Problem("LoadBalancerError", f"Load balancer {lb.id} is in ERROR. {advice}")


class SharedLoadBalancers:
    def __init__(self, writer: Writer, floating: FloatingIps) -> None:
        self._writer, self._floating = writer, floating
        self._owner, self._cache = writer.owner, writer.cache

    def joined(self, owned: Sequence[ObservedLoadBalancer]) -> list[ObservedLoadBalancer]:
        """Return the load balancers on which the owner is a guest."""
        if self._cache.joined is None:
            self._cache.joined = {
                lb["id"]
                for kind in ("listeners", "pools")
                for child in owned_in_octavia(self._writer.octavia, self._owner, kind)
                for lb in child["loadbalancers"]
            }
        ids = self._cache.joined - {each.id for each in owned}
        found = [each for lb_id in sorted(ids) if (each := self._writer.by_id(lb_id))]
        self._cache.joined = {each.id for each in found}
        return found

    def choose(
        self, lb: LoadBalancer, joined: Sequence[ObservedLoadBalancer], has_own: bool
    ) -> tuple[ObservedLoadBalancer | None, str]:
        """Return the one that it asks for, or else the one that it is on and why."""
        assert lb.sharing
        asked = self._asked_for(lb)
        why = f"Cannot share {lb.sharing.wish}: it does not exist, or has no address yet."
        if asked:
            obstacles = self._obstacles(lb, asked, is_on_it := asked.id in {e.id for e in joined})
            if (has_own or joined) and not is_on_it and self._writer.is_guest(asked):
                obstacles = chain(obstacles, self._reasons_to_stay(lb, asked))
            if not (obstacle := next(obstacles, None)):
                if self._writer.is_guest(asked):
                    self._cache.joined = {*(self._cache.joined or ()), asked.id}
                return asked, ""
            why = f"Cannot share {lb.sharing.wish}: {obstacle}"
        staying = (each for each in joined if not any(self._obstacles(lb, each, is_on_it=True)))
        return next(staying, None), why

    def guests(self, outline: ObservedChildren) -> set[str]:
        return {uid for each in outline.others if (uid := self._owner.scope.owner_of(each))}

    def as_host(
        self, lb: LoadBalancer, found: ObservedLoadBalancer, children: ObservedChildren
    ) -> Iterator[diff.Write]:
        """Say that the host is back, remove the guests that it no longer admits, and enable it."""
        if LEFT_TAG in found.tags:
            yield diff.set_tags(found, {*found.tags} - {LEFT_TAG})
        for each in children.others:
            if lb.admits(self._owner.scope.owner_of(each) or "") is False:
                kind = "listeners" if "protocol_port" in each else "pools"
                yield diff.removal(kind, each, f"{each['name']} of a guest")
        if not (found.enabled or any(diff.is_too_open(each, lb) for each in children.listeners)):
            yield diff.set_admin_state("loadbalancers", found.id, on=True)

    def leave(self, lb: ObservedLoadBalancer) -> Progress | None:
        """Take one step off a load balancer, or delete it if nobody stays. None means done."""
        if lb.status == "PENDING_DELETE":
            return self._writer.wait(lb)
        outline, host = self._writer.outline(lb), self._owner.scope.owner_in(lb.tags)
        is_host, has_left = host == self._owner.uid, LEFT_TAG in lb.tags
        if host and (is_host or has_left) and not self.guests(outline):
            self._cache.departed |= {host} - {self._owner.uid}
            return self._writer.delete(lb)
        writes = [diff.removal("pools", each, each["name"]) for each in outline.pools]
        writes += [diff.removal("listeners", each, each["name"]) for each in outline.listeners]
        if is_host and not has_left:
            writes.append(diff.set_tags(lb, {*lb.tags, LEFT_TAG}))
        if writes and lb.status == "ERROR":
            raise in_error(lb)
        if writes:
            return self._writer.wait(lb) if lb.busy else self._writer.send(writes[0])
        self._cache.joined = (self._cache.joined or set()) - {lb.id}
        return None

    def _asked_for(self, lb: LoadBalancer) -> ObservedLoadBalancer | None:
        assert lb.sharing
        if lb.sharing.lb_id:
            found = [each] if (each := self._writer.by_id(lb.sharing.lb_id)) else []
        elif uid := lb.sharing.owner_uid:
            owned = self._writer.owned(replace(self._owner, uid=uid))
            found = [each for each in owned if LEFT_TAG not in each.tags]
        else:
            found = []
        return next((each for each in found if each.status != "PENDING_DELETE"), None)

    def _reasons_to_stay(self, lb: LoadBalancer, asked: ObservedLoadBalancer) -> Iterator[str]:
        """An owner that is served moves only to where all its ports can be."""
        if asked.status == "ERROR" or not asked.enabled:
            yield "it is in ERROR, or disabled."
        if clash := without_clashes(lb, asked, self._writer.outline(asked))[1]:
            yield str(clash)

    def _obstacles(
        self, lb: LoadBalancer, found: ObservedLoadBalancer, is_on_it: bool
    ) -> Iterator[str]:
        """Whoever edits a Service can name any load balancer, so its host has to agree."""
        assert lb.sharing
        scope, namespace = self._owner.scope, lb.sharing.namespace
        if (host := scope.owner_in(found.tags)) == self._owner.uid:
            return
        if host:
            # Once the host is gone, each guest may admit others.
            hosts = self.guests(self._writer.outline(found)) if LEFT_TAG in found.tags else {host}
            answers = {lb.sharing.consents(each) for each in hosts}
            stays = is_on_it and (LEFT_TAG in found.tags or False not in answers)
            if not (stays or True in answers):
                yield f"its Service has no allow-sharing-from annotation that names {namespace}."
        elif has_owner(found.tags):
            yield "it belongs to another cluster, or to a multi-cluster Service."
        elif found.name.startswith(CPO_PREFIX):
            yield "it is cloud-provider-openstack's. An operator can run `ovn-lb-kube adopt`."
        elif not (
            is_on_it or {invitation(scope, each) for each in (namespace, "*")} & {*found.tags}
        ):
            command = f"openstack loadbalancer set --tag {invitation(scope, namespace)} {found.id}"
            yield f"whoever made it has to allow that: {command}"
        if not found.by_family.keys() & {vip.family for vip in lb.vips}:
            yield "it has no VIP of this Service's IP family."
        if lb.internal and any(map(self._floating.attached_to, found.vips)):
            yield "it has a floating IP, and this Service is internal."
