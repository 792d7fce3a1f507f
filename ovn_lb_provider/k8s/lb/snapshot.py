"""Lists of a whole project's objects, which save an audit most of its requests for each owner."""

from collections import defaultdict
from collections.abc import Iterable

from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.lb.ownership import list_in_project, neutron_collections
from ovn_lb_provider.openstack import Json
from ovn_lb_provider.openstack.filters import values_of
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.openstack.octavia import Octavia

_OCTAVIA_COLLECTIONS = "loadbalancers", "listeners", "pools", "healthmonitors"
"""Members are not among them, because Octavia lists members only pool by pool."""
_PAGE = 250
"""Small enough for each page to arrive well within the time-out."""


class CloudSnapshot:
    """Reads the lists once. Its `octavia` and `neutron` answer from them, and refuse to write."""

    def __init__(self, octavia: Octavia, neutron: Neutron) -> None:
        self._lists = {n: list_in_project(octavia, n, limit=_PAGE) for n in _OCTAVIA_COLLECTIONS}
        for name in neutron_collections(neutron):
            self._lists[name] = list_in_project(neutron, name, limit=_PAGE)
        self._indexes: dict[tuple[str, str], dict[str, list[Json]]] = {}
        self.octavia = octavia.with_cache(self._candidates, _refuse_writes)
        self.neutron = neutron.with_cache(self._candidates, _refuse_writes)

    def _candidates(self, path: str, query: Json) -> Iterable[Json] | None:
        """Narrow a list by one filter, through an index. The client applies the others."""
        name = next((each for each in query if each != "project_id"), None)
        if path not in self._lists or not name:
            return self._lists.get(path)
        if (path, name) not in self._indexes:
            index = defaultdict(list)
            for each in self._lists[path]:
                for value in values_of(each, name):
                    index[value].append(each)
            self._indexes[path, name] = index
        # The last tag is the one that tells owners apart.
        value = query[name].rpartition(",")[2] if name == "tags" else query[name]
        return self._indexes[path, name].get(value, ())


def _refuse_writes(service_type: str, method: str) -> None:
    if method != "GET":
        raise Problem("Drifted", "The snapshot may be out of date, so no write can rest on it.")
