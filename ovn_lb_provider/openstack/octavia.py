"""The client for Octavia's REST API. `driver_agent` has the one for its sockets."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from ovn_lb_provider.errors import ApiError, OtherProvider
from ovn_lb_provider.model.objects import Kind, Ref
from ovn_lb_provider.model.proxy import Statistics
from ovn_lb_provider.model.record import Status
from ovn_lb_provider.openstack import Json
from ovn_lb_provider.openstack.service import Service

PROVIDER = "ovn"
_STATUS_FIELDS = ["id", "provisioning_status", "operating_status"]
_POOL_FIELDS = ["healthmonitor_id", "members"]


class Listing(NamedTuple):
    """The load balancers in every project that the service user can see."""

    ours: dict[str, Status]
    others: set[str]
    """Of other providers. Octavia lists them if it is set to ignore filters."""


class Octavia(Service):
    name, service_type, prefix = "Octavia", "load-balancer", "v2/lbaas"

    @cached_property
    def version(self) -> tuple[int, int]:
        """The newest version of the API. The minor versions are listed only at the root."""
        versions = self._unwrap(self._request("GET", ""), "versions")
        listed = (each["id"].removeprefix("v").partition(".") for each in versions)
        return max((int(major), int(minor or 0)) for major, _, minor in listed)

    def listeners(self, lb_id: str, fields: Sequence[str] = ()) -> list[Json]:
        return self.list("listeners", fields, loadbalancer_id=lb_id)

    def pools(self, lb_id: str, fields: Sequence[str] = ()) -> list[Json]:
        return self.list("pools", fields and [*fields, *_POOL_FIELDS], loadbalancer_id=lb_id)

    def members(self, pool: Json, fields: Sequence[str] = ()) -> list[Json]:
        return self.list(f"pools/{pool['id']}/members", fields) if pool["members"] else []

    def monitor(self, pool: Json) -> Json | None:
        monitor_id = pool.get("healthmonitor_id")
        return self.show("healthmonitors", monitor_id) if monitor_id else None

    def tree(self, lb: Json) -> Json | None:
        """Add its children, as octavia-lib names them. Return None if they change meanwhile.

        Unlike the driver agent's answer, this needs no secret from Barbican.
        """
        listeners = [_named(each, "listener_id") for each in self.listeners(lb["id"])]
        pools = [_named(each, "pool_id") for each in self.pools(lb["id"])]
        try:
            for listener in listeners:
                listener["l7policies"] = self._policies(listener)
            for pool in pools:
                pool["members"] = [_named(each, "member_id") for each in self.members(pool)]
                if monitor := self.monitor(pool):
                    pool["healthmonitor"] = _named(monitor, "healthmonitor_id")
                elif pool.get("healthmonitor_id"):
                    return None
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        if {each["default_pool_id"] for each in listeners} - {None, *(p["id"] for p in pools)}:
            return None
        # Older releases do not name the port of an additional VIP.
        vips = [{"port_id": ""} | each for each in lb.get("additional_vips") or []]
        children = {"listeners": listeners, "pools": pools, "additional_vips": vips}
        return _named(lb, "loadbalancer_id") | children

    def statistics(self, listener_id: str) -> Statistics | None:
        try:
            found = self._unwrap(self.call("GET", f"listeners/{listener_id}/stats"), "stats")
        except ApiError as error:
            if error.is_not_found:
                return None
            raise
        return Statistics(**{name: found[name] for name in vars(Statistics())})

    def _policies(self, listener: Json) -> list[Json]:
        policies = (
            self.list("l7policies", listener_id=listener["id"])
            if listener.get("l7policies")
            else []
        )
        for policy in policies:
            rules = self.list(f"l7policies/{policy['id']}/rules") if policy["rules"] else []
            policy["rules"] = [_named(each, "l7rule_id") for each in rules]
        return [_named(each, "l7policy_id") for each in policies]

    # This provider's load balancers

    def status(self, lb_id: str) -> Status | None:
        """Return None if Octavia has no such load balancer, or has not committed it yet."""
        found = self.show("loadbalancers", lb_id, [*_STATUS_FIELDS, "provider"])
        if found and (provider := found["provider"]) != PROVIDER:
            raise OtherProvider(f"Load balancer {lb_id} belongs to the provider {provider}.")
        return _status(found) if found else None

    def statuses(self, lb_id: str) -> dict[Ref, Status]:
        """Read every object's statuses. Octavia's own tree omits pools that have no listener."""
        if (status := self.status(lb_id)) is None:
            return {}
        listeners = self.listeners(lb_id, [*_STATUS_FIELDS, "l7policies"])
        policies = [each for listener in listeners for each in self._policies(listener)]
        pools = self.pools(lb_id, _STATUS_FIELDS)
        children = {
            Kind.LISTENER: listeners,
            Kind.POOL: pools,
            Kind.MEMBER: [each for pool in pools for each in self.members(pool, _STATUS_FIELDS)],
            Kind.MONITOR: [each for pool in pools if (each := self.monitor(pool))],
            Kind.L7POLICY: policies,
            Kind.L7RULE: [each for policy in policies for each in policy["rules"]],
        }
        return {Ref(Kind.LOAD_BALANCER, lb_id): status} | {
            Ref(kind, each["id"]): _status(each) for kind in children for each in children[kind]
        }

    def load_balancers(self) -> Listing:
        listing = Listing({}, set())
        query = {"provider": PROVIDER, "fields": [*_STATUS_FIELDS, "provider"]}
        for each in self._pages("loadbalancers", query):
            if each["provider"] == PROVIDER:
                listing.ours[each["id"]] = _status(each)
            else:
                listing.others.add(each["id"])
        return listing

    def names(self) -> dict[str, str]:
        listed = self.list("loadbalancers", ["name"], provider=PROVIDER)
        return {each["id"]: each["name"] for each in listed}

    def _fault(self, body: Json) -> tuple[str, str]:
        return body["faultcode"], body["faultstring"]


def _named(found: Json, id_name: str) -> Json:
    return found | {id_name: found["id"]}


def _status(found: Json) -> Status:
    return Status(found["provisioning_status"], found["operating_status"])
