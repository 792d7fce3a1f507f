"""Just enough of Octavia and Neutron for whole reconciles, without a cloud.

Both ignore every filter here, as Octavia does with `allow_filtering = False`.
"""

import itertools

from ovn_lb_provider.k8s.lb.load_balancers import LoadBalancerManager
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.openstack.octavia import Octavia
from tests import wire

_NEW = {"provisioning_status": "ACTIVE", "admin_state_up": True, "created_at": ""}
_NEW_IP = {"port_id": None, "description": "", "tags": [], "revision_number": 0, "created_at": ""}


class Cloud:
    def __init__(self):
        names = "loadbalancers", "listeners", "pools", "healthmonitors", "floatingips"
        self.tables = {name: {} for name in names}
        self.tables["subnets"] = {"any": {"id": "any"}}
        self.reads, self.writes, self.failover_status = [], [], 403
        self.links, self.is_locked, self.over_quota = [], False, ()
        self._numbers = itertools.count(10)
        self.restart()

    def restart(self):
        """The controller forgets all that it knew."""
        connection = wire.connection(self._answer, project_id="p")
        clients = Octavia(connection), Neutron(connection)
        self.load_balancers = LoadBalancerManager(*clients, "cluster", "part")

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

    def _answer(self, method, path, query, body):
        collection, key, detail = [*path, None, None, None][:3]
        if not collection:
            return 200, {"versions": [{"id": "v2.28"}]}
        if method == "GET":
            self.reads.append(collection)
            if detail == "members":
                return 200, {"members": self.tables["pools"][key]["members"]}
            page = {collection: self._list(collection), f"{collection}_links": self.links}
            return 200, page
        if self.is_locked:
            return 409, {"faultcode": "Client", "faultstring": "Load Balancer 1 is immutable."}
        if method == "POST" and collection in self.over_quota:
            return 403, {"faultcode": "Client", "faultstring": "Quota has been met."}
        self.writes.append(f"{method} {collection}")
        noun = collection.removesuffix("s")
        if detail == "failover":
            return self.failover_status, {"faultcode": "Client", "faultstring": "No."}
        if method == "POST" and collection in ("listeners", "pools"):
            return 201, {noun: self._child(collection, **body[noun])}
        if detail == "members":
            return 202, self._set_members(key, body["members"])
        if method == "POST":
            make = {"loadbalancers": self._load_balancer, "floatingips": self.floating_ip}
            return 201, {noun: make[collection](**body[noun])}
        if method == "DELETE":
            del self.tables[collection][key]
        else:
            self.tables[collection][key] |= body if detail else body[noun]
        return 200, {}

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
            if monitor := pool.pop("healthmonitor", None):
                pool["healthmonitor_id"] = self._add("healthmonitors", _NEW | monitor)["id"]
            self._add("listeners", child | listener, default_pool_id=pool["id"])
        return lb

    def _child(self, collection, loadbalancer_id=None, listener_id=None, **fields):
        listener = self.tables["listeners"].get(listener_id, {})
        parents = listener.get("loadbalancers", [{"id": loadbalancer_id}])
        empty = {"default_pool_id": None, "members": [], "loadbalancers": parents}
        made = self._add(collection, _NEW | empty | fields)
        listener["default_pool_id"] = made["id"]
        return made

    def _set_members(self, pool_id, members):
        made = [_NEW | each | {"id": each["address"]} for each in members]
        self.tables["pools"][pool_id]["members"] = made
        return {}

    def _add(self, collection, fields, **more):
        key = str(next(self._numbers))
        made = {"project_id": "p"} | fields | more | {"id": key}
        return self.tables[collection].setdefault(key, made)
