"""Holds the facts of both databases, and knows who must plan again when one of them changes.

Nobody lists the events that concern a load balancer. Whatever its last plan looked up, found or
not, is what it depends on.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ovn_lb_provider.helper.topology import Key, Lookup, Topology

Facts = Mapping[Key, Any]
Changes = Mapping[Key, Collection[str]]
"""The keys that have changed, each with the readers that depend on it."""


class Index:
    def __init__(self, observer: Callable[[Changes], None] = lambda changes: None) -> None:
        self._observer = observer
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._by_source: dict[Hashable, Facts] = {}
        self._by_key: dict[Key, dict[Hashable, Any]] = {}
        """Facts by their sources. Under a distinct lookup, the numbers of sources by fact."""
        self._keys_of: dict[str, set[Key]] = {}
        self._readers_of: dict[Key, set[str]] = defaultdict(set)
        self._views: dict[int, dict[Key, Collection[Any]]] = {}
        """For each open view, the old facts under the keys that have changed since it opened."""

    def update(self, facts_by_source: Mapping[Hashable, Facts]) -> None:
        """Replace what each source, usually a row, contributes. Readers see all of it or none."""
        with self._changed:
            changes = {
                key: tuple(self._readers_of.get(key, ()))
                for key in {k for each in facts_by_source.items() for k in self._replace(*each)}
            }
            self._changed.notify_all()
        if changes:
            self._observer(changes)

    @contextmanager
    def view(self, reader: str | None = None) -> Iterator[Topology]:
        """Open a snapshot. From now on, `reader` depends on just what it looks up in it.

        No lock is held meanwhile, so a long plan delays neither updates nor other plans.
        """
        keys: set[Key] = set()
        old: dict[Key, Collection[Any]] = {}

        def get(key: Key) -> Collection[Any]:
            keys.add(key)
            # In this order it needs no lock: an update fills `old` before it changes anything.
            now = self._get(key)
            return old.get(key, now) if old else now

        with self._lock:
            self._views[id(old)] = old
        try:
            yield Topology(get, time.time())
        finally:
            with self._lock:
                del self._views[id(old)]
                if reader is not None:
                    self._subscribe(reader, keys)
        if reader is not None and (missed := old.keys() & keys):
            self._observer(dict.fromkeys(missed, (reader,)))

    def forget(self, reader: str) -> None:
        with self._changed:
            self._subscribe(reader, set())

    def wait_for(self, condition: Callable[[Topology], object], timeout: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: bool(condition(Topology(self._get))), timeout)

    def wake(self) -> None:
        """Have `wait_for` test its condition again."""
        with self._changed:
            self._changed.notify_all()

    def count(self, lookup: Lookup[bool]) -> int:
        """Return how many rows yield a distinct lookup that has no key."""
        with self._lock:
            return sum(self._by_key.get((lookup,), {}).values())

    def scan(self, lookup: Lookup[Any]) -> list[Key]:
        """List the values that a lookup has facts for. This costs as much as the cloud is big."""
        with self._lock:
            keys = list(self._by_key)
        return [key[1:] for key in keys if key[0] is lookup]

    def _get(self, key: Key) -> Collection[Any]:
        if not (found := self._by_key.get(key)):
            return ()
        return tuple(found if _is_distinct(key) else found.values())

    def _replace(self, source: Hashable, facts: Facts) -> Iterator[Key]:
        old = self._by_source.pop(source, {})
        if facts:
            self._by_source[source] = facts
        for key, fact in old.items():
            if (key not in facts or facts[key] != fact) and self._remove(key, source, fact):
                yield key
        for key, fact in facts.items():
            if key not in old or old[key] != fact:
                if self._add(key, source, fact):
                    yield key
            elif not _is_distinct(key):
                # An equal fact takes its place, so that the old row can be freed.
                self._by_key[key][source] = fact

    def _add(self, key: Key, source: Hashable, fact: Any) -> bool:
        """Return whether that changes what the key looks up."""
        if self._views:
            self._keep_for_views(key)
        found = self._by_key.setdefault(key, {})
        if _is_distinct(key):
            found[fact] = found.get(fact, 0) + 1
            return bool(found[fact] == 1)
        found[source] = fact
        return True

    def _remove(self, key: Key, source: Hashable, fact: Any) -> bool:
        """Return whether that changes what the key looks up."""
        if self._views:
            self._keep_for_views(key)
        found, slot = self._by_key[key], fact if _is_distinct(key) else source
        if _is_distinct(key) and found[slot] > 1:
            found[slot] -= 1
            return False
        del found[slot]
        if not found:
            del self._by_key[key]
        return True

    def _keep_for_views(self, key: Key) -> None:
        for old in self._views.values():
            if key not in old:
                old[key] = self._get(key)

    def _subscribe(self, reader: str, keys: set[Key]) -> None:
        old = self._keys_of.pop(reader, set())
        if keys:
            self._keys_of[reader] = keys
        for key in keys - old:
            self._readers_of[key].add(reader)
        for key in old - keys:
            self._readers_of[key].remove(reader)
            if not self._readers_of[key]:
                del self._readers_of[key]


def _is_distinct(key: Any) -> bool:
    return bool(key[0].distinct)
