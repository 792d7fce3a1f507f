"""Just enough of Octavia and Neutron for whole passes, without a cloud.

Both ignore every filter here, as Octavia does with `allow_filtering = False`.
"""

import itertools
import json
from types import SimpleNamespace

from requests import Response

from ovn_lb_provider.k8s.lb.load_balancers import LoadBalancerManager

_NEW = {"provisioning_status": "ACTIVE", "admin_state_up": True, "created_at": ""}
_NEW_IP = {"port_id": None, "description": "", "tags": [], "revision_number": 0, "created_at": ""}


class Cloud:
    def __init__(self):
        names = "loadbalancers", "listeners", "pools", "healthmonitors", "floatingips"
        self.tables = {name: {} for name in names}
        self.reads, self.writes, self.failover_status = [], [], 403
        self.links = []
        self._numbers = itertools.count(10)
        self.restart()

    def restart(self):
        """The controller forgets all that it knew."""
        versions = respond(200, {"versions": [{"id": "v2.28"}]})
        proxy = SimpleNamespace(request=self._request, get_endpoint=str, get=lambda url: versions)
        connection = SimpleNamespace(load_balancer=proxy, network=proxy, current_project_id="p")
        self.load_balancers = LoadBalancerManager(connection, "cluster", "part")

    def settle(self, lb, uid="owner"):
        for _ in range(10):
            progress = self.load_balancers.ensure(uid, lb, lambda *event: None)
            if progress.requeue_after is None:
                return progress
        raise AssertionError(f"it does not settle: {self.writes}")

    def all(self, collection):
        return list(self.tables[collection].values())

    def floating_ip(self, **fields):
        number = next(self._numbers)
        return self._add("floatingips", _NEW_IP | fields, floating_ip_address=f"192.0.2.{number}")

    def _request(self, url, method, json=None, **options):
        collection, key, detail = [*url.removeprefix("/lbaas").split("/")[1:], None, None][:3]
        if method == "GET":
            self.reads.append(collection)
            page = {collection: self._list(collection), f"{collection}_links": self.links}
            return respond(200, page)
        self.writes.append(f"{method} {collection}")
        noun = collection.removesuffix("s")
        if detail == "failover":
            return respond(self.failover_status, {"faultstring": "No."})
        if method == "POST":
            make = {"loadbalancers": self._load_balancer, "floatingips": self.floating_ip}
            return respond(201, {noun: make[collection](**json[noun])})
        if method == "DELETE":
            del self.tables[collection][key]
        else:
            self.tables[collection][key] |= json if detail else json[noun]
        return respond(200, {})

    def _list(self, collection):
        if collection == "extensions":
            return [{"alias": "router"}]
        return self.all(collection)

    def _load_balancer(self, listeners, **fields):
        number = next(self._numbers)
        chosen = {"vip_address": f"10.0.0.{number}", "vip_port_id": f"port-{number}"}
        lb = self._add("loadbalancers", _NEW | chosen | fields)
        child = _NEW | {"loadbalancers": [{"id": lb["id"]}]}
        for listener in listeners:
            pool = self._add("pools", child | listener.pop("default_pool"), members=[])
            self._add("listeners", child | listener, default_pool_id=pool["id"])
        return lb

    def _add(self, collection, fields, **more):
        key = str(next(self._numbers))
        made = {"project_id": "p"} | fields | more | {"id": key}
        return self.tables[collection].setdefault(key, made)


def respond(status, body):
    response = Response()
    response.status_code, response._content = status, json.dumps(body).encode()
    response.headers["content-type"] = "application/json"
    return response
