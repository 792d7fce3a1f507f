"""Octavia's and Neutron's APIs as JSON. The SDK's resource objects cost more than the calls."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from keystoneauth1.exceptions import ClientException
from openstack import exceptions
from openstack.proxy import Proxy

from ovn_lb_provider.k8s.lb.errors import Problem, Refused
from ovn_lb_provider.k8s.lb.filters import field_of, matches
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
        return next(iter(self.list(collection, id=object_id)), None)

    def list(self, path: str, fields: Sequence[str] = (), **query: object) -> Objects:
        """The objects that pass every filter, even if the server ignores it.

        `fields` gains those that the filters test and that paging needs. `limit` is a page's size.
        """
        filters = {name: value for name, value in query.items() if name != "limit"}
        if fields:
            query["fields"] = sorted({"id", *fields, *map(field_of, filters)})
        return [each for each in self._items(path, query) if matches(each, filters)]

    def whole(self, path: str, **filters: Any) -> Objects:
        """A list that may be long, in pages that each come well within the time-out."""
        return self.list(path, limit=_PAGE, **filters)

    def _items(self, path: str, params: dict[str, object]) -> Iterable[Json]:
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
