"""The client for the Kubernetes API. Objects are plain JSON.

lightkube supplies only the kubeconfig, TLS and credentials. Its own watch has no read time-out, and
can lose deletions when it resumes.
"""

import json
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any
from urllib.parse import quote

import httpx2 as httpx
import tenacity
from typing_extensions import Self

from ovn_lb_provider.errors import BadConfiguration
from ovn_lb_provider.k8s import NAME
from ovn_lb_provider.k8s.runtime import kubeconfig
from ovn_lb_provider.k8s.runtime.errors import Conflict, KubeError, NotFound, TryLater
from ovn_lb_provider.openstack import Json as Json

_TIMEOUT = kubeconfig.TIMEOUT
_ATTEMPTS, _LONGEST_PAUSE = 5, 30
_RENEWAL_SECONDS = 2
_PAGE = 500
_MAX_MESSAGE = 4000
_SEPARATORS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "apply": "application/apply-patch+yaml",
}


@dataclass(frozen=True)
class Kind:
    api_version: str
    name: str
    plural: str

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def type_meta(self) -> Json:
        return {"apiVersion": self.api_version, "kind": self.name}

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        scope = ["namespaces", namespace] if namespace else []
        steps = [quote(step, safe="") for step in (*scope, self.plural, name, subresource) if step]
        return "/".join(["apis" if self.group else "api", self.api_version, *steps])

    def rule(self, *verbs: str, subresource: str = "", names: tuple[str, ...] = ()) -> Json:
        """Return an RBAC rule that allows `verbs` on this kind."""
        resource = f"{self.plural}/{subresource}" if subresource else self.plural
        rule = {"apiGroups": [self.group], "resources": [resource], "verbs": [*verbs]}
        return rule | ({"resourceNames": [*names]} if names else {})


ENDPOINT_SLICE = Kind("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
EVENT = Kind("v1", "Event", "events")
LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases")
NAMESPACE = Kind("v1", "Namespace", "namespaces")
NETWORK_POLICY = Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
NODE = Kind("v1", "Node", "nodes")
POD = Kind("v1", "Pod", "pods")
SERVICE = Kind("v1", "Service", "services")


def key_of(obj: Json) -> str:
    """Return `namespace/name`, or only the name of a cluster-scoped object."""
    meta = obj["metadata"]
    return f"{meta['namespace']}/{meta['name']}" if meta.get("namespace") else str(meta["name"])


def timestamp(micro: bool = False) -> str:
    """Format the present time as a Time, or as a Lease's MicroTime, which needs six digits."""
    return datetime.now(timezone.utc).strftime(
        "%Y-%m-%dT%H:%M:%S.%fZ" if micro else "%Y-%m-%dT%H:%M:%SZ"
    )


def condition(name: str, status: bool, reason: str, message: str, before: Json) -> Json:
    """Build a status condition. It keeps the time of the one `before` if the status is the same."""
    unchanged = before.get("status") == str(status)
    return {
        "type": name,
        "status": str(status),
        "reason": reason,
        "message": message[:_MAX_MESSAGE],
        "lastTransitionTime": before["lastTransitionTime"] if unchanged else timestamp(),
    }


class _Connection:
    """After a 401 it connects anew, because the credential may have been replaced."""

    def __init__(self, connect: Callable[[], httpx.Client]) -> None:
        self._connect, self._lock = connect, threading.Lock()
        self.http, self._since = connect(), -math.inf

    def renew(self) -> None:
        with self._lock:
            if time.monotonic() > self._since + _RENEWAL_SECONDS:
                self._since = time.monotonic()
                try:
                    # The old client may be in use, and closes its sockets when it is collected.
                    self.http = self._connect()
                except BadConfiguration as error:
                    raise KubeError(401, str(error)) from None


class Kube:
    """A thread-safe client that names objects by `key_of`. Every failure is a `KubeError`."""

    def __init__(
        self, connection: _Connection, before_write: Callable[[], None] = lambda: None
    ) -> None:
        self._connection, self._before_write = connection, before_write

    @classmethod
    def connect(cls, path: str | None, option: str = "[kubernetes] kubeconfig") -> Self:
        """Connect by a kubeconfig file, or else as the pod's account. Errors name `option`."""
        return cls(_Connection(lambda: kubeconfig.client(path, option)))

    def guarded(self, before_write: Callable[[], None]) -> "Kube":
        """Return a client on this connection that also calls `before_write`, which may raise."""

        def guards() -> None:
            self._before_write()
            before_write()

        return Kube(self._connection, guards)

    def close(self) -> None:
        self._connection.http.close()

    def get(self, kind: Kind, key: str) -> Json | None:
        with suppress(NotFound):
            return self.request("GET", _path(kind, key))
        return None

    def list(
        self, kind: Kind, namespace: str = "", labels: str = "", fields: str = ""
    ) -> list[Json]:
        pages = self.pages(kind, namespace, labels, fields)
        return [item for _, items in pages for item in items]

    def pages(
        self, kind: Kind, namespace: str = "", labels: str = "", fields: str = ""
    ) -> Iterator[tuple[str, tuple[Json, ...]]]:
        """Yield the pages of one consistent list, each with the resourceVersion to watch from."""
        params = {"limit": _PAGE, "labelSelector": labels, "fieldSelector": fields}
        while True:
            page = self.request("GET", kind.path(namespace), params=params)
            meta, items = page["metadata"], page["items"] or ()
            yield meta["resourceVersion"], tuple(kind.type_meta | item for item in items)
            if not meta.get("continue"):
                return
            params["continue"] = meta["continue"]

    def watch(
        self,
        kind: Kind,
        version: str,
        seconds: int,
        namespace: str = "",
        labels: str = "",
        fields: str = "",
    ) -> Iterator[tuple[str, Json]]:
        """Yield the changes after `version`. A watch that outlasts `seconds` has stalled."""
        params: dict[str, str | int] = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": seconds,
            "labelSelector": labels,
            "fieldSelector": fields,
        }
        timeout = httpx.Timeout(_TIMEOUT, read=seconds * 1.25 + 1)
        path = kind.path(namespace)
        with _translated(), self._reply("GET", path, params=params, timeout=timeout) as reply:
            # Not iter_lines(), which also splits at the Unicode separators in users' text.
            unread = b""
            for chunk in reply.iter_bytes():
                *lines, unread = (unread + chunk).split(b"\n")
                for event in map(json.loads, lines):
                    if event["type"] == "ERROR":
                        raise _refusal(event["object"]["code"], event["object"]["message"])
                    yield event["type"], event["object"]

    def create(self, kind: Kind, obj: Json) -> Json:
        path = kind.path(obj["metadata"].get("namespace", ""))
        return self.request("POST", path, kind.type_meta | obj)

    def replace(self, kind: Kind, obj: Json, subresource: str = "") -> Json:
        """Update an object. Raise `Conflict` if its resourceVersion is out of date."""
        return self.request("PUT", _path(kind, key_of(obj), subresource), kind.type_meta | obj)

    def patch(
        self, kind: Kind, key: str, patch: Json, subresource: str = "", how: str = "merge"
    ) -> Json:
        """Patch by `merge`, `strategic` or `apply`. A resourceVersion in it is a precondition."""
        params = {"fieldManager": NAME} | ({"force": "true"} if how == "apply" else {})
        return self.request(
            "PATCH", _path(kind, key, subresource), patch, params, _PATCH_TYPES[how]
        )

    def delete(self, kind: Kind, key: str, uid: str = "", grace: int | None = None) -> None:
        """Delete an object if it exists. Raise `Conflict` if it has another UID than `uid`."""
        options = {"preconditions": {"uid": uid} if uid else None, "gracePeriodSeconds": grace}
        with suppress(NotFound):
            self.request("DELETE", _path(kind, key), options)

    def request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        params: Mapping[str, Any] | None = None,
        content_type: str = "application/json",
        timeout: float = _TIMEOUT,
    ) -> Json:
        content = None if body is None else _encode(body)
        options = {"params": params, "headers": {"Content-Type": content_type}, "timeout": timeout}
        with _translated(), self._reply(method, path, content=content, **options) as reply:
            answer: Json = json.loads(reply.read())
        return answer

    def _reply(self, method: str, path: str, **options: Any) -> closing[httpx.Response]:
        """Send a request. A 429 or a 401 means that nothing was done, so it can be sent again."""

        def attempt() -> httpx.Response:
            if method != "GET":
                self._before_write()
            http = self._connection.http
            reply = http.send(http.build_request(method, path, **options), stream=True)
            if reply.status_code == 401:
                reply.read()
                self._connection.renew()
            _check(reply, renewed=self._connection.http is not http)
            return reply

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TryLater),
            stop=tenacity.stop_after_attempt(_ATTEMPTS),
            wait=lambda call: getattr(call.outcome and call.outcome.exception(), "seconds", 0),
            reraise=True,
        )
        return closing(retrying(attempt))


def cluster_uid(client: Kube) -> str:
    """Return the UID of kube-system, which identifies the cluster whatever it is called."""
    return str(client.request("GET", NAMESPACE.path(name="kube-system"))["metadata"]["uid"])


def _path(kind: Kind, key: str, subresource: str = "") -> str:
    namespace, _, name = key.rpartition("/")
    return kind.path(namespace, name, subresource)


def _encode(body: Json) -> bytes:
    # An apply is parsed as YAML, which refuses escaped surrogates and folds raw line separators.
    return json.dumps(body, ensure_ascii=False).translate(_SEPARATORS).encode()


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (httpx.HTTPError, json.JSONDecodeError, kubeconfig.ConfigError) as error:
        raise KubeError(0, f"the API server did not answer: {error!r}") from error


def _check(reply: httpx.Response, renewed: bool) -> None:
    if not reply.is_success:
        message = reply.read().decode(errors="replace")
        with suppress(ValueError, KeyError, TypeError):
            message = reply.json()["message"]
        if reply.status_code == 429:
            asked = reply.headers.get("Retry-After", "")
            raise TryLater(
                429, message, min(int(asked) if asked.isdecimal() else 1, _LONGEST_PAUSE)
            )
        if reply.status_code == 401:
            message = f"the API server refused our credential: {message}"
            raise TryLater(401, message, 0) if renewed else KubeError(401, message)
        raise _refusal(reply.status_code, message)


def _refusal(code: int, message: str) -> KubeError:
    return {404: NotFound, 409: Conflict}.get(code, KubeError)(code, message)
