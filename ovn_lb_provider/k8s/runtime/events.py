"""Kubernetes Events, written in the background so that they never hold up the work."""

import queue
import time
from collections import OrderedDict
from contextlib import suppress
from typing import NamedTuple

from oslo_log import log as logging
from typing_extensions import Self

from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.k8s import GROUP, NAME
from ovn_lb_provider.k8s.runtime.errors import NotFound
from ovn_lb_provider.k8s.runtime.kube import EVENT, Json, Kube, key_of, timestamp

LOG = logging.getLogger(__name__)

_BACKLOG = _MAX_REMEMBERED = 4096
_MAX_MESSAGE = 1000


class ObjectRef(NamedTuple):
    """The object that an Event is about."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str

    @classmethod
    def to(cls, obj: Json) -> Self:
        meta = obj["metadata"]
        return cls(
            obj["apiVersion"], obj["kind"], meta.get("namespace", ""), meta["name"], meta["uid"]
        )


class _Event(NamedTuple):
    about: ObjectRef
    type: str
    reason: str
    message: str


class Events:
    """Logs and records Events. A repeated Event raises the count of the first."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._backlog: queue.Queue[_Event | None] = queue.Queue(_BACKLOG)
        self._written: OrderedDict[_Event, tuple[str, int]] = OrderedDict()

    def warning(self, about: ObjectRef, reason: str, message: str) -> None:
        self.record(about, "Warning", reason, message)

    def record(self, about: ObjectRef, kind: str, reason: str, message: str) -> None:
        LOG.info("%s %s/%s: %s: %r", about.kind, about.namespace, about.name, reason, message)
        with suppress(queue.Full):
            self._backlog.put_nowait(_Event(about, kind, reason, message[:_MAX_MESSAGE]))

    def run(self) -> None:
        while event := self._backlog.get():
            try:
                self._write(event)
            except ProviderError as error:
                LOG.info("The Event %s was not recorded: %s", event.reason, error)

    def close(self) -> None:
        """Let `run` return once the backlog is written."""
        with suppress(queue.Full):
            self._backlog.put_nowait(None)

    def _write(self, event: _Event) -> None:
        key, count = self._written.pop(event, ("", 0))
        if count:
            try:
                self._kube.patch(EVENT, key, {"count": count + 1, "lastTimestamp": timestamp()})
            except NotFound:
                count = 0
        if not count:
            key = key_of(self._kube.create(EVENT, _body(event)))
        self._written[event] = key, count + 1
        if len(self._written) > _MAX_REMEMBERED:
            self._written.popitem(last=False)


def _body(event: _Event) -> Json:
    about, now = event.about, timestamp()
    return {
        "metadata": {
            "namespace": about.namespace or "default",
            "name": f"{about.name[:200].rstrip('.-')}.{time.time_ns():x}",
        },
        "involvedObject": {
            "apiVersion": about.api_version,
            "kind": about.kind,
            "namespace": about.namespace,
            "name": about.name,
            "uid": about.uid,
        },
        "type": event.type,
        "reason": event.reason,
        "message": event.message,
        "source": {"component": NAME},
        "reportingComponent": f"{GROUP}/controller",
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
