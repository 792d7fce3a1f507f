"""A cache of one kind of object, kept up to date by list and watch."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

import tenacity
from oslo_log import log as logging

from ovn_lb_provider.k8s.runtime import metrics
from ovn_lb_provider.k8s.runtime.errors import KubeError
from ovn_lb_provider.k8s.runtime.kube import Json, Kind, Kube, key_of
from ovn_lb_provider.k8s.runtime.retry import retry_until_stopped

LOG = logging.getLogger(__name__)
T = TypeVar("T")

_BACKOFF = tenacity.wait_random_exponential(0.2, max=7.5, min=0.1)


class Informer(Generic[T]):
    """Caches what `parse` makes of each object. Values are shared, so never change one.

    A watch is resumed only if it ended normally. Otherwise the kind is listed again and compared
    with the cache, so subscribers also learn of changes and deletions in the gap.
    """

    def __init__(
        self,
        kube: Kube,
        kind: Kind,
        parse: Callable[[Json], T],
        namespace: str = "",
        labels: str = "",
        fields: str = "",
        watch_seconds: int = 60,
    ) -> None:
        self.kind = kind
        self.synced = threading.Event()
        """Set once the first list is in the cache, and never cleared."""
        self.current = False
        """False from a failure until the next list, while the cache may be behind."""
        self._kube, self._parse, self._watch_seconds = kube, parse, watch_seconds
        self._scope = namespace, labels, fields
        self._version = ""
        """Where to resume the watch. If empty, a list comes first."""
        self._lock = threading.Lock()
        self._values: dict[str, T] = {}
        self._indexes: list[tuple[Callable[[T], Iterable[str]], dict[str, set[str]]]] = []
        self._subscribers: list[Callable[[str, T | None, T | None], object]] = []

    def get(self, key: str) -> T | None:
        with self._lock:
            return self._values.get(key)

    def snapshot(self) -> dict[str, T]:
        with self._lock:
            return dict(self._values)

    def index(self, terms: Callable[[T], Iterable[str]]) -> Callable[[str], list[T]]:
        """Add an index, before `run`. Return a function that lists a term's values, by key."""
        keys: dict[str, set[str]] = defaultdict(set)
        self._indexes.append((terms, keys))

        def look_up(term: str) -> list[T]:
            with self._lock:
                return [self._values[key] for key in sorted(keys.get(term, ()))]

        return look_up

    def subscribe(self, changed: Callable[[str, T | None, T | None], object]) -> None:
        """Call `changed(key, old, new)` whenever a parsed value differs. It must not block."""
        self._subscribers.append(changed)

    def subscribe_versions(self, changed: Callable[[T], object]) -> None:
        """Call `changed` with the old value and with the new one, for each that exists."""
        self.subscribe(lambda _, *values: [changed(each) for each in values if each is not None])

    def run(self, stopping: threading.Event) -> None:
        def failed(error: object) -> None:
            self.current, self._version = False, ""
            if not stopping.is_set():
                LOG.warning("Listing %s again: %s", self.kind.plural, error)
                metrics.WATCH_FAILURES.labels(self.kind.plural).inc()

        # Each watch that ends normally resets the back-off.
        while not stopping.is_set():
            retry_until_stopped(stopping, self._watch, (KubeError,), _BACKOFF, failed)

    def _list(self) -> str:
        found: dict[str, T | None] = dict.fromkeys(self.snapshot())
        version = ""
        for version, page in self._kube.pages(self.kind, *self._scope):  # noqa: B007
            found.update((key_of(obj), self._parsed(obj)) for obj in page)
        self._store(found)
        self.current = True
        self.synced.set()
        return version

    def _watch(self) -> None:
        version = self._version or self._list()
        for change, obj in self._kube.watch(self.kind, version, self._watch_seconds, *self._scope):
            version = obj["metadata"]["resourceVersion"]
            if change != "BOOKMARK":
                self._store({key_of(obj): None if change == "DELETED" else self._parsed(obj)})
        self._version = version

    def _parsed(self, obj: Json) -> T | None:
        obj["metadata"].pop("managedFields", None)
        try:
            return self._parse(obj)
        except Exception:
            # An unreadable object must not stop the informer, or look deleted.
            LOG.exception("Cannot read %s %s", self.kind.name, key_of(obj))
            return self.get(key_of(obj))

    def _store(self, values: dict[str, T | None]) -> None:
        """Apply the changes under one lock, so that no reader sees half of a new list."""
        with self._lock:
            changes = [
                (key, old, new)
                for key, new in values.items()
                if (old := self._values.get(key)) != new
            ]
            for key, old, new in changes:
                self._replace(key, old, new)
        for change in changes:
            for changed in self._subscribers:
                changed(*change)

    def _replace(self, key: str, old: T | None, new: T | None) -> None:
        for terms, keys in self._indexes:
            for term in () if old is None else terms(old):
                keys[term].discard(key)
                if not keys[term]:
                    del keys[term]
            for term in () if new is None else terms(new):
                keys[term].add(key)
        if new is None:
            del self._values[key]
        else:
            self._values[key] = new
