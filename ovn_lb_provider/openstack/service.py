"""What the Neutron and Octavia clients share: requests, retries, paging, filters and errors.

Requests go through openstacksdk, and answers stay JSON. The SDK's resource objects cost more than
the calls do, and each of its versions holds back different filters.
"""

import copy
import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar

import tenacity
from keystoneauth1 import exceptions as keystone
from openstack import exceptions as sdk
from openstack.connection import Connection
from openstack.proxy import Proxy
from oslo_config import cfg
from requests import Response
from typing_extensions import Self

from ovn_lb_provider.errors import ApiError, ApiRefused, ApiUnavailable, BadConfiguration
from ovn_lb_provider.openstack import Json, credentials
from ovn_lb_provider.openstack.filters import field_of, matches

BeforeRequest = Callable[[str, str], object]
"""Gets the service type and the HTTP method. It stops the request by raising."""
ListCache = Callable[[str, Json], Iterable[Json] | None]
"""Gets a list's path and query. Returns a superset of the answer, or None to ask the server."""

_VALUES_PER_CALL = 100
"""A filter's values go into the URL, whose length is limited."""


class Service:
    """A client for one service. It logs in on first use. Every failure is an `ApiError`."""

    name: ClassVar[str]
    service_type: ClassVar[str]
    prefix: ClassVar[str]

    def __init__(
        self,
        login: cfg.ConfigOpts | Connection,
        before_request: BeforeRequest = lambda service_type, method: None,
    ) -> None:
        """Use the credentials in octavia.conf, or a user's own connection."""
        self._login = login
        self._logging_in = threading.Lock()
        self._before_request = before_request
        self._cache: ListCache = lambda path, query: None

    def with_cache(self, cache: ListCache, before_request: BeforeRequest) -> Self:
        """Return a copy that tries `cache` for each list, and also calls `before_request`."""
        cached = copy.copy(self)
        cached._cache = cache
        cached._before_request = lambda *call: (before_request(*call), self._before_request(*call))
        return cached

    @property
    def project_id(self) -> str:
        """The project that we log in to."""
        with self._reaching():
            return str(self._proxy.get_project_id() or "")

    def call(self, method: str, path: str, body: Json | None = None, **options: Any) -> Json:
        """Send one request, and return the answer. Deleting what is gone succeeds."""
        try:
            return self._request(method, f"{self.prefix}/{path}", json=body, **options)
        except ApiError as error:
            if method == "DELETE" and error.is_not_found:
                return {}
            raise

    def show(self, collection: str, object_id: str, fields: Sequence[str] = ()) -> Json | None:
        """Read an object by its path. Return None if the service says that there is none."""
        try:
            answer = self.call("GET", f"{collection}/{object_id}", params={"fields": fields})
        except ApiError as error:
            if error.is_not_found:
                return None
            raise
        found: Json = self._unwrap(answer, collection.removesuffix("s"))
        return found

    def get(self, collection: str, object_id: str) -> Json | None:
        """Read an object by a filter, so that an id from a user is never part of a path."""
        return next(iter(self.list(collection, id=object_id)), None)

    def find(
        self,
        path: str,
        field: str,
        values: Collection[object],
        per_call: int = _VALUES_PER_CALL,
        **filters: Any,
    ) -> "list[Json]":
        """List the objects whose `field` has any of the values, however many those are."""
        rest, found = iter(sorted(map(str, values))), []
        while chunk := [*islice(rest, per_call)]:
            found += self.list(path, **{field: chunk}, **filters)
        return found

    def list(self, path: str, fields: Sequence[str] = (), **query: Any) -> "list[Json]":
        """List the objects that pass every filter, even if the server ignores one.

        `fields` gains those that the filters test and that paging needs. `limit` is a page's size.
        """
        filters = {name: value for name, value in query.items() if name != "limit"}
        if fields:
            query["fields"] = sorted({"id", *fields, *map(field_of, filters)})
        cached = self._cache(path, query)
        listed = self._pages(path, query) if cached is None else cached
        return [each for each in listed if matches(each, filters)]

    def _pages(self, path: str, query: Json) -> Iterator[Json]:
        key = path.rpartition("/")[2].replace("-", "_")
        while listed := self._unwrap(page := self.call("GET", path, params=query), key):
            yield from listed
            if not any(link["rel"] == "next" for link in page.get(f"{key}_links") or ()):
                return
            if listed[-1]["id"] == query.get("marker"):
                details = f"it repeats a page of {path}, and needs allow_sorting to page"
                raise ApiUnavailable(self.name, details, 200)
            # Octavia's own link to the next page drops the filters.
            query = query | {"marker": listed[-1]["id"]}

    def _request(self, method: str, path: str, **options: Any) -> Json:
        # A server may close an idle connection just as we use it. Only a read is sent again: a
        # write whose answer was lost may have happened.
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(keystone.ConnectFailure),
            stop=tenacity.stop_after_attempt(2 if method == "GET" else 1),
            reraise=True,
        )
        self._before_request(self.service_type, method)
        with self._reaching():
            url = f"{self._root}/{path}"
            response = retrying(self._proxy.request, url, method, connect_retries=0, **options)
        if not response.ok:
            raise self._error(method, response)
        with suppress(ValueError):
            return response.json() or {}
        return {}

    def _unwrap(self, answer: Json, key: str) -> Any:
        if key.replace("-", "_") not in answer:
            raise ApiUnavailable(self.name, f"what is at {self._root} is not its API", 200)
        return answer[key.replace("-", "_")]

    def _error(self, method: str, response: Response) -> ApiError:
        kind, details = "", str(response.reason)
        with suppress(KeyError, TypeError, ValueError):
            kind, details = self._fault(response.json())
        refused = method != "GET" and response.status_code < 500
        error_type = ApiRefused if refused else ApiUnavailable
        return error_type(self.name, details, response.status_code, kind)

    def _fault(self, body: Json) -> tuple[str, str]:
        """Return the kind and the message of an error in the service's own format."""
        raise NotImplementedError

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (sdk.SDKException, keystone.ClientException, BadConfiguration) as error:
            raise ApiUnavailable(self.name, str(error)) from error

    @cached_property
    def _proxy(self) -> Any:
        """The SDK's proxy, made without version discovery.

        A version document may link to an endpoint that we were not told to use.
        """
        with self._logging_in:
            if not isinstance(self._login, Connection):
                self._login = credentials.connect(self._login, self.service_type)
        config, service_type = self._login.config, self.service_type
        return Proxy(
            self._login.session,
            service_type=service_type,
            interface=config.get_interface(service_type),
            region_name=config.get_region_name(service_type),
            endpoint_override=config.get_endpoint(service_type),
        )

    @cached_property
    def _root(self) -> str:
        """The endpoint, without any version."""
        if not (endpoint := self._proxy.get_endpoint()):
            raise keystone.EndpointNotFound(f"the catalog has no {self.service_type} endpoint")
        return re.sub(r"(/v2(\.\d+)?)?/*$", "", endpoint, count=1)
