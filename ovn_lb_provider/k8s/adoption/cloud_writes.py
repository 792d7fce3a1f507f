"""The writes that change whose a cloud object is. None of them touches traffic."""

import tenacity

from ovn_lb_provider.errors import ApiError, Unavailable
from ovn_lb_provider.openstack import Json
from ovn_lb_provider.openstack.octavia import Octavia

_SECONDS = 300


def relabel(octavia: Octavia, collection: str, obj: Json, **fields: object) -> None:
    """Set a name, a description or tags, once the load balancer is not locked."""
    body, path = {collection.removesuffix("s"): fields}, f"{collection}/{obj['id']}"
    if any(_plain(obj.get(name)) != _plain(value) for name, value in fields.items()):
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(
                lambda e: isinstance(e, ApiError) and e.status == 409
            ),
            stop=tenacity.stop_after_delay(_SECONDS),
            wait=tenacity.wait_exponential(0.1, max=2),
        )
        try:
            retrying(octavia.call, "PUT", path, body)
        except tenacity.RetryError:
            raise Unavailable(f"{path} has been locked for {_SECONDS} s") from None


def _plain(value: object) -> object:
    return sorted(value) if isinstance(value, list) else value
