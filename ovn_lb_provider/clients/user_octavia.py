"""Whole load balancers from Octavia's REST API, as a user who has no access to its sockets."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import keystoneauth1.exceptions
import openstack.exceptions
from openstack.connection import Connection

from ovn_lb_provider.errors import BadConfiguration, Outdated, ProviderError, Unavailable
from ovn_lb_provider.model import convert
from ovn_lb_provider.model.objects import LoadBalancer


class Tree(NamedTuple):
    lb: LoadBalancer
    """Its members are not located yet."""
    member_statuses: dict[str, str]


class UserOctavia:
    """Octavia may be set to ignore filters, so children are picked by their parent's list."""

    def __init__(self, connection: Connection) -> None:
        self._connection: Any = connection

    def load_balancers(self) -> list[Any]:
        """The SDK's resources, of every provider."""
        with _translated():
            return list(self._connection.load_balancer.load_balancers())

    def load_balancer(self, lb_id: str) -> Any:
        with _translated(gone=Outdated):
            return self._connection.load_balancer.get_load_balancer(lb_id)

    def tree(self, lb: Any) -> Tree:
        """Raises `Outdated` if a change between the calls leaves the parts at odds."""
        with _translated(gone=Outdated):
            api = self._connection.load_balancer
            listeners = _among(api.listeners(load_balancer_id=lb.id), lb.listeners)
            pools = [
                self._pool(each) for each in _among(api.pools(loadbalancer_id=lb.id), lb.pools)
            ]
        if {each.default_pool_id for each in listeners} - {None, *(p["id"] for p in pools)}:
            raise Outdated("A listener has a new pool.")
        fields = _fields(lb, "loadbalancer_id")
        # Older releases do not name the port of an additional VIP.
        fields["additional_vips"] = [{"port_id": ""} | each for each in lb.additional_vips or []]
        fields |= {"listeners": [_fields(e, "listener_id") for e in listeners], "pools": pools}
        statuses = {m["id"]: m["operating_status"] for each in pools for m in each["members"]}
        return Tree(convert.load_balancer(fields), statuses)

    def _pool(self, pool: Any) -> dict[str, Any]:
        api, fields = self._connection.load_balancer, _fields(pool, "pool_id")
        fields["members"] = [_fields(each, "member_id") for each in api.members(pool)]
        if pool.health_monitor_id:
            monitor = api.get_health_monitor(pool.health_monitor_id)
            fields["healthmonitor"] = _fields(monitor, "healthmonitor_id")
        return fields


def _among(listed: Iterator[Any], references: list[dict[str, str]]) -> list[Any]:
    return [each for each in listed if {"id": each.id} in references]


def _fields(resource: Any, id_name: str) -> dict[str, Any]:
    """By the API's names, which are octavia-lib's except for the id."""
    return {**resource.to_dict(original_names=True, computed=False), id_name: resource.id}


@contextmanager
def _translated(gone: type[ProviderError] = Unavailable) -> Iterator[None]:
    try:
        yield
    except openstack.exceptions.HttpException as error:
        if error.status_code == 403:
            raise BadConfiguration(
                "Octavia does not let this user read load balancers. Its policy may ask for the "
                "role load-balancer_member or load-balancer_observer."
            ) from error
        kind = gone if error.status_code == 404 else Unavailable
        raise kind(f"Octavia's API answered {error.status_code}.") from error
    except (openstack.exceptions.SDKException, keystoneauth1.exceptions.ClientException) as error:
        raise Unavailable(f"Octavia's API cannot be asked: {error}") from error
