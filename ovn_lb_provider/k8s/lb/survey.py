"""A few lists of the whole project, which spare an audit most of its calls for each owner."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.lb.rest import Objects, Rest
from ovn_lb_provider.k8s.runtime.kube import Json


class Survey(Rest):
    """Answers from its lists where it can. They are old, so no write may rest on them.

    An answer can hold more than was asked for, as Octavia's own can.
    """

    def __init__(self, live: Rest, lists: Mapping[str, Objects]) -> None:
        super().__init__(live.name, live.proxy, live.prefix)
        self._lists = lists
        self._indexes: dict[tuple[str, str], dict[object, Objects]] = {}

    def call(self, method: str, path: str, body: Json | None = None, **options: Any) -> Json:
        if method != "GET":
            raise Problem("Drifted", f"The survey calls for {method} {path}.")
        return super().call(method, path, body, **options)

    def list(self, path: str, **filters: object) -> Objects:
        if path not in self._lists:
            return super().list(path, **filters)
        filters.pop("project_id", None)
        if not filters:
            return self._lists[path]
        name, value = filters.popitem()
        # The last tag is the one that tells owners apart.
        term = str(value).rpartition(",")[2] if name == "tags" else value
        return [*self._index(path, name).get(term, ())]

    def _index(self, path: str, name: str) -> dict[object, Objects]:
        if (path, name) not in self._indexes:
            index = defaultdict(list)
            for each in self._lists[path]:
                for term in _terms(each, name):
                    index[term].append(each)
            self._indexes[path, name] = index
        return self._indexes[path, name]


def _terms(obj: Json, name: str) -> Iterable[object]:
    """The values of the filter `name` that select this object."""
    if name == "loadbalancer_id":
        return [each["id"] for each in obj["loadbalancers"]]
    return obj["tags"] if name == "tags" else [obj[name]]
