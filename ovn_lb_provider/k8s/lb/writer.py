"""One owner's requests to Octavia, which locks a load balancer during each write."""

import time
from collections.abc import Sequence

from ovn_lb_provider.errors import ApiError
from ovn_lb_provider.k8s.lb.cache import ReconcileCache
from ovn_lb_provider.k8s.lb.diff import Stage, Write
from ovn_lb_provider.k8s.lb.errors import Locked, Problem
from ovn_lb_provider.k8s.lb.observed import ObservedChildren, ObservedLoadBalancer
from ovn_lb_provider.k8s.lb.ownership import Owner, list_in_project, owned_in_octavia
from ovn_lb_provider.k8s.lb.progress import Progress
from ovn_lb_provider.openstack import Json
from ovn_lb_provider.openstack.octavia import Octavia

_MIN_POLL, _MAX_POLL = 0.2, 5
_PENDING_TIMEOUT = 600
"""Seconds after which a load balancer that is still PENDING_* is a problem."""
_REASONS = {"POST": "Created", "PUT": "Updated", "DELETE": "Deleted"}


class Writer:
    """Each write returns the `Progress` that asks for the next reconcile."""

    def __init__(self, octavia: Octavia, owner: Owner, cache: ReconcileCache) -> None:
        self.octavia, self.owner, self.cache = octavia, owner, cache

    def owned(self, owner: Owner | None = None) -> list[ObservedLoadBalancer]:
        listed = owned_in_octavia(self.octavia, owner or self.owner)
        return [ObservedLoadBalancer.parse(each) for each in listed]

    def by_id(self, lb_id: str) -> ObservedLoadBalancer | None:
        listed = list_in_project(self.octavia, "loadbalancers", id=lb_id)
        return ObservedLoadBalancer.parse(listed[0]) if listed else None

    def is_guest(self, lb: ObservedLoadBalancer) -> bool:
        return self.owner.scope.owner_in(lb.tags) != self.owner.uid

    def outline(self, lb: ObservedLoadBalancer) -> ObservedChildren:
        """Read the listeners and pools alone, and sort them into the owner's and the others'."""
        listeners, pools = self.octavia.listeners(lb.id), self.octavia.pools(lb.id)
        others = [e for e in (*listeners, *pools) if not self.owner.owns(e, self.is_guest(lb))]
        own = ([each for each in listed if each not in others] for listed in (listeners, pools))
        return ObservedChildren(next(own), next(own), others=others)

    def children(self, outline: ObservedChildren) -> ObservedChildren:
        """Add the monitors, and the members, which are read only if they are not cached."""
        members, monitors = {}, {}
        for pool in outline.pools:
            cached = self.cache.members.get(pool["id"], ())
            same = {each["id"] for each in cached} == {each["id"] for each in pool["members"]}
            members[pool["id"]] = cached if same else self.octavia.members(pool)
            # Not `Octavia.monitor`: a snapshot can answer only a list request.
            monitor_id = pool.get("healthmonitor_id")
            if monitor_id and (monitor := self.octavia.get("healthmonitors", monitor_id)):
                monitors[pool["id"]] = monitor
        self.cache.members = dict(members)
        return ObservedChildren(outline.listeners, outline.pools, members, monitors, outline.others)

    def create(self, body: Json) -> Progress:
        made = self.octavia.call("POST", "loadbalancers", {"loadbalancer": body})["loadbalancer"]
        self.owner.info("Created", f"Created load balancer {made['id']} on {body['provider']}.")
        return self.after_write("the load balancer")

    def send(self, write: Write) -> Progress:
        if write.stage is Stage.MEMBERS:
            self.cache.members.pop(write.path.split("/")[1], None)
        self._write(write.method, write.path, write.body)
        self.owner.info(_REASONS[write.method], f"{_REASONS[write.method]} {write.subject}.")
        return self.after_write(write.subject, write.key)

    def delete(self, lb: ObservedLoadBalancer) -> Progress:
        if lb.busy:
            return self.wait(lb)
        self._write("DELETE", f"loadbalancers/{lb.id}", None, cascade="true")
        self.owner.info("Deleted", f"Deleted load balancer {lb.id}.")
        return self.after_write(f"the deletion of {lb.id}")

    def delete_any(self, unwanted: Sequence[ObservedLoadBalancer]) -> Progress:
        return self.delete(min(unwanted, key=lambda each: each.busy))

    def _write(self, method: str, path: str, body: Json | None, **params: str) -> None:
        since, self.cache.locked_since = self.cache.locked_since, None
        try:
            self.octavia.call(method, path, body, params=params)
        except ApiError as error:
            if error.status == 409 and "immutable" in error.details:
                self.cache.locked_since = since or time.monotonic()
                raise Locked(error.details) from error
            raise

    def after_write(self, subject: str, key: str = "") -> Progress:
        self.cache.waiting_since = time.monotonic()
        if (key or subject) in self.cache.written:
            return Progress(problem=Problem("NotApplied", f"Had to ask again for {subject}."))
        self.cache.written.add(key or subject)
        return Progress(requeue_after=_MIN_POLL)

    def wait(self, busy: ObservedLoadBalancer) -> Progress:
        self.cache.waiting_since = self.cache.waiting_since or time.monotonic()
        return _poll(
            self.cache.waiting_since, f"Load balancer {busy.id} is stuck in {busy.status}."
        )


def after_lock(error: Locked, cache: ReconcileCache) -> Progress:
    assert cache.locked_since
    return _poll(cache.locked_since, f"Octavia keeps refusing a write: {error}")


def _poll(since: float, complaint: str) -> Progress:
    """Look again ever less often, and complain in the end."""
    if (waited := time.monotonic() - since) > _PENDING_TIMEOUT:
        text = f"{complaint} Ask the cloud's operator."
        return Progress(problem=Problem("LoadBalancerStuck", text))
    return Progress(requeue_after=min(max(waited / 4, _MIN_POLL), _MAX_POLL))
