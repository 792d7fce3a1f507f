"""A few lists of the whole project, which spare an audit most of its calls for each owner."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.lb.filters import values_of
from ovn_lb_provider.k8s.lb.rest import Objects, Rest
from ovn_lb_provider.k8s.runtime.kube import Json


class CloudSnapshot(Rest):
    """Answers from its lists where it can. They are old, so no write may rest on them."""

    def __init__(self, live: Rest, lists: Mapping[str, Objects]) -> None:
        super().__init__(live.name, live.proxy, live.prefix)
        self._lists = lists
        self._indexes: dict[tuple[str, str], dict[str, Objects]] = {}

    def call(self, method: str, path: str, body: Json | None = None, **options: Any) -> Json:
        if method != "GET":
            raise Problem("Drifted", f"The survey calls for {method} {path}.")
        return super().call(method, path, body, **options)

    def _items(self, path: str, params: dict[str, object]) -> Iterable[Json]:
        """Narrows a list by one filter, through an index. `list` applies the others."""
        if path not in self._lists:
            return super()._items(path, params)
        name = next((each for each in params if each != "project_id"), None)
        if not name:
            return self._lists[path]
        value = str(params[name])
        # The last tag is the one that tells owners apart.
        term = value.rpartition(",")[2] if name == "tags" else value
        return self._index(path, name).get(term, ())

    def _index(self, path: str, name: str) -> dict[str, Objects]:
        if (path, name) not in self._indexes:
            index = defaultdict(list)
            for each in self._lists[path]:
                for term in values_of(each, name):
                    index[term].append(each)
            self._indexes[path, name] = index
        return self._indexes[path, name]
