"""Octavia's REST API, for what its sockets do not tell: statuses, and which objects exist."""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import keystoneauth1.exceptions
from keystoneauth1 import adapter
from oslo_config import cfg

from ovn_lb_provider.clients.keystone import Credentials
from ovn_lb_provider.errors import OtherProvider, Rejected, Unavailable
from ovn_lb_provider.model.objects import Kind, Ref
from ovn_lb_provider.model.record import Status

PROVIDER = "ovn"
_FIELDS = ["id", "provisioning_status", "operating_status"]


class ApiUnavailable(Unavailable):
    """Octavia's API did not answer, or answered nothing of use."""


class Listing(NamedTuple):
    """The load balancers in every project that the service user can see."""

    ours: dict[str, Status]
    others: set[str]
    """Of other providers. Octavia lists them if it is set to ignore filters."""


class Octavia:
    """Plain requests: the SDK's resources cost more than a status is worth at every poll.

    With `allow_filtering = false` Octavia ignores filters, so each is checked again here.
    """

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf

    def status(self, lb_id: str) -> Status | None:
        """None if Octavia has no such load balancer, or has not committed it yet."""
        if not (found := self._get(f"loadbalancers/{lb_id}", {"fields": [*_FIELDS, "provider"]})):
            return None
        if "loadbalancer" not in found:
            raise ApiUnavailable(f"What answers at {self._root} is not Octavia's API")
        if (provider := found["loadbalancer"]["provider"]) != PROVIDER:
            raise OtherProvider(f"Load balancer {lb_id} belongs to the provider {provider}.")
        return _status(found["loadbalancer"])

    def statuses(self, lb_id: str) -> dict[Ref, Status]:
        """Of every object. Octavia's own status tree leaves out pools that have no listener."""
        if (status := self.status(lb_id)) is None:
            return {}
        statuses = {Ref(Kind.LOAD_BALANCER, lb_id): status}

        def note(kind: Kind, found: dict[str, Any]) -> None:
            statuses[Ref(kind, found["id"])] = _status(found)

        def children(path: str, parent: str, *more: str) -> Iterator[dict[str, Any]]:
            listed = self._list(path, **{parent: lb_id}, fields=[*_FIELDS, "loadbalancers", *more])
            return (each for each in listed if {"id": lb_id} in each["loadbalancers"])

        for listener in children("listeners", "load_balancer_id"):
            note(Kind.LISTENER, listener)
        for pool in children("pools", "loadbalancer_id", "healthmonitor_id", "members"):
            note(Kind.POOL, pool)
            for member in self._list(f"pools/{pool['id']}/members") if pool["members"] else []:
                note(Kind.MEMBER, member)
            monitor_id = pool.get("healthmonitor_id")
            if monitor_id and (found := self._get(f"healthmonitors/{monitor_id}", {})):
                note(Kind.MONITOR, found["healthmonitor"])
        return statuses

    def load_balancers(self) -> Listing:
        listing = Listing({}, set())
        for each in self._list("loadbalancers", provider=PROVIDER, fields=[*_FIELDS, "provider"]):
            if each["provider"] == PROVIDER:
                listing.ours[each["id"]] = _status(each)
            else:
                listing.others.add(each["id"])
        return listing

    def names(self) -> dict[str, str]:
        listed = self._list("loadbalancers", provider=PROVIDER, fields=["id", "name", "provider"])
        return {each["id"]: each["name"] for each in listed if each["provider"] == PROVIDER}

    def _list(self, path: str, **filters: Any) -> Iterator[dict[str, Any]]:
        name, params = path.rpartition("/")[2], {"fields": _FIELDS, **filters}
        while (page := self._get(path, params)) and page[name]:
            yield from page[name]
            # The links drop our filters, so only their presence is used.
            if not any(link["rel"] == "next" for link in page.get(f"{name}_links", [])):
                return
            if page[name][-1]["id"] == params.get("marker"):
                raise ApiUnavailable(f"Octavia repeats a page of {name}: it needs allow_sorting")
            params["marker"] = page[name][-1]["id"]

    def _get(self, path: str, params: dict[str, Any]) -> Any:
        try:
            response = self._api.get(f"{self._root}/{path}", params=params, raise_exc=False)
            if response.status_code == 404 and "faultstring" in response.json():
                return None
            if not response.ok:
                raise ApiUnavailable(f"Octavia's API answered {response.status_code} to GET {path}")
            return response.json()
        except (keystoneauth1.exceptions.ClientException, Rejected, ValueError) as error:
            raise ApiUnavailable(f"Octavia's API cannot be asked: {error}") from error

    @cached_property
    def _api(self) -> adapter.Adapter:
        credentials = Credentials(self._conf, "octavia", "service_auth")
        api = adapter.Adapter(
            credentials.session(),
            service_type="load-balancer",
            endpoint_override=credentials.get("endpoint_override"),
            **credentials.location(),
        )
        # [service_auth] may name Keystone's region, or none. Octavia is where its Neutron is.
        nearby = copy(api)
        nearby.region_name = Credentials(self._conf, "octavia", "neutron").get("region_name")
        with suppress(keystoneauth1.exceptions.EndpointNotFound):
            if nearby.region_name and nearby.get_endpoint():
                return nearby
        return api

    @cached_property
    def _root(self) -> str:
        endpoint = self._api.get_endpoint()
        if not endpoint:
            raise ApiUnavailable("The catalog has no load-balancer endpoint")
        return f"{endpoint.rstrip('/').removesuffix('/v2.0').removesuffix('/v2')}/v2/lbaas"


def _status(found: dict[str, Any]) -> Status:
    return Status(found["provisioning_status"], found["operating_status"])
