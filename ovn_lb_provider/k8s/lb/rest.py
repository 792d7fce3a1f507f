"""Octavia's and Neutron's APIs as JSON. The SDK's resource objects cost more than the calls."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from keystoneauth1.exceptions import ClientException
from openstack import exceptions
from openstack.proxy import Proxy

from ovn_lb_provider.k8s.lb.errors import Problem, Refused
from ovn_lb_provider.k8s.runtime.kube import Json

Objects = list[Json]

_PAGE = 250


class Rest:
    """Every failure is a `Problem`."""

    def __init__(self, name: str, proxy: Proxy, prefix: str = "") -> None:
        self.name, self.proxy, self.prefix = name, proxy, prefix

    def call(self, method: str, path: str, body: Json | None = None, **options: Any) -> Json:
        """Deleting what is gone succeeds."""
        try:
            # A write whose answer was lost may have happened, so it is not simply sent again.
            response = self.proxy.request(
                f"{self.prefix}/{path}",
                method,
                json=body,
                connect_retries=int(method == "GET"),
                **options,
            )
            exceptions.raise_from_response(response)
        except exceptions.HttpException as error:
            status = error.status_code or 500
            if (method, status) == ("DELETE", 404):
                return {}
            kind = ""
            with suppress(ValueError, KeyError, TypeError, AttributeError):
                kind = error.response.json()["NeutronError"]["type"]  # type: ignore[union-attr]
            message = f"{self.name} answered {status}: {error.details}"
            raise Refused(status, message, kind) from error
        except (exceptions.SDKException, ClientException) as error:
            raise Problem("CloudUnreachable", f"{self.name} did not answer: {error}") from error
        with suppress(ValueError):
            return response.json() or {}
        return {}

    def get(self, collection: str, object_id: str) -> Json | None:
        """By a filter, so that an id from a user is never part of a path."""
        listed = self.list(collection, id=object_id)
        return next((each for each in listed if each["id"] == object_id), None)

    def list(self, path: str, **filters: object) -> Objects:
        return [*self._items(path, filters)]

    def whole(self, path: str, **filters: object) -> Objects:
        """A list that may be long, in pages that each come well within the time-out."""
        return self.list(path, limit=_PAGE, **filters)

    def _items(self, path: str, params: dict[str, object]) -> Iterator[Json]:
        key = path.rpartition("/")[2].replace("-", "_")
        while True:
            page = self.call("GET", path, params=params)
            yield from page[key]
            if not (page[key] and any(n["rel"] == "next" for n in page.get(f"{key}_links") or ())):
                return
            if page[key][-1]["id"] == params.get("marker"):
                message = f"{self.name} repeats a page of {path}. It needs allow_sorting to page."
                raise Problem("CloudRefused", message)
            # Octavia's own link to the next page drops the filters.
            params = params | {"marker": page[key][-1]["id"]}
