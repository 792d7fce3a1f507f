"""The facts of both databases, and who must look again when one of them changes.

Nobody lists the events that concern a load balancer. Whatever its last plan looked up, found or
not, is what it depends on.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ovn_lb_provider.helper.topology import Key, Lookup, Topology

Facts = Mapping[Key, Any]
Observer = Callable[[Collection[Key], Collection[str]], None]
"""Told which keys have changed, and which readers depend on them."""


class Index:
    def __init__(self, observer: Observer = lambda keys, readers: None) -> None:
        self._observer = observer
        self._changed = threading.Condition()
        self._by_source: dict[Hashable, Facts] = {}
        self._by_key: dict[Key, dict[Hashable, Any]] = {}
        self._keys_of: dict[str, set[Key]] = {}
        self._readers_of: dict[Key, set[str]] = defaultdict(set)

    def update(self, facts_by_source: Mapping[Hashable, Facts]) -> None:
        """Replace what each source, usually a row, contributes. Readers see all of it or none."""
        with self._changed:
            keys = {
                key
                for source, facts in facts_by_source.items()
                for key in self._replace(source, facts)
            }
            readers = {reader for key in keys for reader in self._readers_of.get(key, ())}
            self._changed.notify_all()
        if keys:
            self._observer(keys, readers)

    @contextmanager
    def view(self, reader: str | None = None) -> Iterator[Topology]:
        """A consistent view. From now on, `reader` depends on just what it looks up here."""
        keys: set[Key] = set()

        def get(key: Key) -> Collection[Any]:
            keys.add(key)
            return self._get(key)

        with self._changed:
            yield Topology(get)
            if reader is not None:
                self._subscribe(reader, keys)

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

    def scan(self, lookup: Lookup[Any]) -> list[Key]:
        """The values that a lookup has facts for. This costs as much as the cloud is big."""
        with self._changed:
            return [key[1:] for key in self._by_key if key[0] is lookup]

    def _get(self, key: Key) -> Collection[Any]:
        return tuple(found.values()) if (found := self._by_key.get(key)) else ()

    def _replace(self, source: Hashable, facts: Facts) -> Iterator[Key]:
        old = self._by_source.pop(source, {})
        if facts:
            self._by_source[source] = facts
        for key in old.keys() - facts.keys():
            del self._by_key[key][source]
            if not self._by_key[key]:
                del self._by_key[key]
            yield key
        for key, fact in facts.items():
            self._by_key.setdefault(key, {})[source] = fact
            if key not in old or old[key] != fact:
                yield key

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
