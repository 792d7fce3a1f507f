"""Reading from Octavia and writing to it, on behalf of an owner."""

import copy
import re
from collections.abc import Mapping, Sequence

from openstack.connection import Connection
from openstack.exceptions import raise_from_response
from openstack.proxy import Proxy
from typing_extensions import Self

from ovn_lb_provider.k8s.lb import bodies, capabilities
from ovn_lb_provider.k8s.lb.diff import Write
from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.lb.model import LoadBalancer
from ovn_lb_provider.k8s.lb.observed import ObservedChildren, ObservedLoadBalancer
from ovn_lb_provider.k8s.lb.ownership import Owner, Scope
from ovn_lb_provider.k8s.lb.rest import Rest
from ovn_lb_provider.k8s.lb.snapshot import CloudSnapshot
from ovn_lb_provider.k8s.runtime.errors import Failure
from ovn_lb_provider.k8s.runtime.kube import Json

_SURVEYED = "loadbalancers", "listeners", "pools", "healthmonitors"
"""Octavia lists members only pool by pool."""


class Octavia:
    def __init__(self, connection: Connection) -> None:
        self._rest = Rest("Octavia", connection.load_balancer, "/lbaas")
        self._project_id = connection.current_project_id
        self.version = _version(connection.load_balancer)
        if self.version < capabilities.TAGS:
            raise Failure("Octavia's API is {}.{}, and tags need 2.5".format(*self.version))

    def surveyed(self) -> Self:
        """A copy that reads all of the project's objects but members once, now."""
        lists = {name: self._rest.whole(name, project_id=self._project_id) for name in _SURVEYED}
        surveyed = copy.copy(self)
        surveyed._rest = CloudSnapshot(self._rest, lists)
        return surveyed

    def check_provider(self, name: str) -> None:
        names = [each["name"] for each in self._rest.list("providers")]
        if name not in names:
            message = f"Octavia has no provider {name!r}, only {', '.join(names)}."
            raise Problem("UnknownProvider", message)

    def owners(self, scope: Scope) -> set[str]:
        return {uid for lb in self._tagged(scope.tags) if (uid := scope.owner_of(lb))}

    def find(self, owner: Owner) -> list[ObservedLoadBalancer]:
        """Oldest first."""
        tagged = sorted(self._tagged(owner.tags), key=lambda lb: (lb["created_at"], lb["id"]))
        return [ObservedLoadBalancer.parse(lb) for lb in tagged]

    def listeners(self, lb: ObservedLoadBalancer) -> list[Json]:
        return self._rest.list("listeners", loadbalancer_id=lb.id)

    def children(
        self, lb: ObservedLoadBalancer, known_members: Mapping[str, Sequence[Json]]
    ) -> ObservedChildren:
        """A pool's members are not read again if they are in `known_members`."""
        pools = self._rest.list("pools", loadbalancer_id=lb.id)
        members, monitors = {}, {}
        for pool in pools:
            known = known_members.get(pool["id"], ())
            if {each["id"] for each in known} != {each["id"] for each in pool["members"]}:
                known = self._rest.list(f"pools/{pool['id']}/members")
            members[pool["id"]] = known
            monitor_id = pool.get("healthmonitor_id")
            if monitor_id and (monitor := self._rest.get("healthmonitors", monitor_id)):
                monitors[pool["id"]] = monitor
        return ObservedChildren(self.listeners(lb), pools, members, monitors)

    def create(self, owner: Owner, lb: LoadBalancer) -> None:
        body = {"loadbalancer": bodies.load_balancer(lb, owner.tags)}
        made = self._rest.call("POST", "loadbalancers", body)["loadbalancer"]
        owner.info("Created", f"Created load balancer {made['id']} on {lb.provider}.")

    def write(self, owner: Owner, write: Write) -> None:
        self._rest.call(write.method, write.path, write.body)
        owner.info(write.reason, f"{write.reason} {write.subject}.")

    def fail_over(self, owner: Owner, lb: ObservedLoadBalancer) -> None:
        self._rest.call("PUT", f"loadbalancers/{lb.id}/failover")
        owner.info("Updated", f"Failed load balancer {lb.id} over.")

    def delete(self, owner: Owner, lb: ObservedLoadBalancer) -> None:
        self._rest.call("DELETE", f"loadbalancers/{lb.id}", params={"cascade": "true"})
        owner.info("Deleted", f"Deleted load balancer {lb.id}.")

    def _tagged(self, tags: list[str]) -> list[Json]:
        return self._rest.list("loadbalancers", tags=",".join(tags), project_id=self._project_id)


def _version(proxy: Proxy) -> capabilities.Version:
    """The SDK stops at 2.0. The minor versions are listed only at the root."""
    root = re.sub(r"/v2(\.\d+)?/?$", "", proxy.get_endpoint() or "")
    response = proxy.get(f"{root}/")
    raise_from_response(response)
    listed = (each["id"].removeprefix("v").partition(".") for each in response.json()["versions"])
    return max((int(major), int(minor or 0)) for major, _, minor in listed)
