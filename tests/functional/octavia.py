"""A stand-in for Octavia that calls the driver as Octavia does, and fails on demand.

The order is Octavia's: lock, set PENDING, call the driver, commit. Readers see only what is
committed, and a status waits for the lock.
"""

import copy
import threading
from contextlib import contextmanager
from uuid import uuid4

from octavia_lib.api.drivers import data_models as lib
from octavia_lib.api.drivers import exceptions

from ovn_lb_provider.model.objects import Kind, Ref
from ovn_lb_provider.model.record import Status
from tests.functional.neutron import PROJECT

LB, LISTENER, POOL, MEMBER, MONITOR, L7POLICY, L7RULE = Kind

# The data model, its id field, the driver's name for it, and the defaults.
KINDS = {
    LB: (lib.LoadBalancer, "loadbalancer_id", "loadbalancer", {}),
    LISTENER: (lib.Listener, "listener_id", "listener", {"protocol": "TCP", "protocol_port": 80}),
    POOL: (lib.Pool, "pool_id", "pool", {"protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT"}),
    MEMBER: (lib.Member, "member_id", "member", {"protocol_port": 80, "weight": 1}),
    MONITOR: (
        lib.HealthMonitor,
        "healthmonitor_id",
        "health_monitor",
        {"type": "TCP", "delay": 5, "timeout": 3, "max_retries": 2, "max_retries_down": 4},
    ),
}


class CommitFailed(Exception):
    pass


class Entry:
    def __init__(self, kind, lb_id, **fields):
        _, id_field, _, defaults = KINDS[kind]
        self.kind, self.lb_id = kind, lb_id
        self.fields = {id_field: str(uuid4()), "admin_state_up": True, **defaults, **fields}
        self.id = self.fields[id_field]
        if kind in (LISTENER, POOL):
            self.fields["loadbalancer_id"] = lb_id
        self.provisioning, self.operating = "PENDING_CREATE", "OFFLINE"


class FakeOctavia:
    def __init__(self):
        self.driver = None
        self.db = {}
        self.messages = []
        self.foreign = set()
        """The ids of load balancers that count as another provider's."""
        self.fail_next_commit = False
        self.before_commit = self.before_answer = lambda: None
        self.api_down = self.driver_agent_down = False
        self._lock = threading.RLock()

    # The API

    def create_lb(self, subnet, *children, additional=(), port_id=None, **fields):
        """`children` are pairs of a kind and its fields."""
        lb_id = fields.setdefault("loadbalancer_id", str(uuid4()))
        with self._transaction() as db:
            wanted = {"vip_network_id": subnet.network_id, "vip_subnet_id": subnet.id}
            wanted |= {"vip_port_id": port_id, "vip_address": fields.pop("vip_address", None)}
            others = [{"subnet_id": each.id} for each in additional]
            vip, others = self.driver.create_vip_port(lb_id, PROJECT, wanted, others)
            entries = [Entry(LB, lb_id, project_id=PROJECT, **fields | vip, additional_vips=others)]
            entries += [Entry(kind, lb_id, **each) for kind, each in children]
            db |= {entry.id: entry for entry in entries}
            self.driver.loadbalancer_create(_tree(db, lb_id))
        return lb_id

    def create(self, kind, lb_id, **fields):
        entry = Entry(kind, lb_id, **fields)
        with self._transaction(lb_id) as db:
            db[entry.id] = entry
            self._call(entry, "create", _tree(db, entry.id))
            if kind is POOL and (listener_id := entry.fields.pop("listener_id", None)):
                db[listener_id].fields["default_pool_id"] = entry.id
            _lock_around(db, entry)
        return entry.id

    def update(self, object_id, **fields):
        with self._transaction(self.db[object_id].lb_id) as db:
            entry = db[object_id]
            model, id_field, _, _ = KINDS[entry.kind]
            old = _tree(db, object_id)
            # Octavia loads these lazily, and passes on only what it has loaded.
            for relation in {"allowed_cidrs", "session_persistence"} & vars(old).keys():
                setattr(old, relation, lib.Unset)
            self._call(entry, "update", old, model(**{id_field: object_id}, **fields))
            entry.fields |= fields
            entry.provisioning = "PENDING_UPDATE"
            _lock_around(db, entry)

    def delete(self, object_id):
        with self._transaction(self.db[object_id].lb_id, ("ACTIVE", "ERROR")) as db:
            entry = db[object_id]
            self._call(entry, "delete", _tree(db, object_id))
            entry.provisioning = "PENDING_DELETE"
            _lock_around(db, entry)

    def failover(self, lb_id):
        with self._transaction(lb_id, ("ACTIVE", "ERROR")):
            self.driver.loadbalancer_failover(lb_id)

    def batch(self, pool_id, members):
        lb_id = self.db[pool_id].lb_id
        with self._transaction(lb_id) as db:
            old = {
                (each.fields["address"], each.fields["protocol_port"]): each
                for each in _children(db, MEMBER, pool_id)
            }
            passed = []
            for fields in members:
                if entry := old.pop((fields["address"], fields["protocol_port"]), None):
                    entry.fields |= fields
                    entry.provisioning = "PENDING_UPDATE"
                else:
                    entry = Entry(MEMBER, lb_id, pool_id=pool_id, **fields)
                    db[entry.id] = entry
                passed.append(lib.Member(member_id=entry.id, **fields))
            for entry in old.values():
                entry.provisioning = "PENDING_DELETE"
            _lock_around(db, db[pool_id], batch=True)
            self.driver.member_batch_update(pool_id, passed)

    def entries(self, kind, lb_id=None):
        return [e for e in self.db.values() if e.kind is kind and lb_id in (None, e.lb_id)]

    def pending(self):
        return [entry.id for entry in self.db.values() if entry.provisioning.startswith("PENDING")]

    def _call(self, entry, verb, *arguments):
        getattr(self.driver, f"{KINDS[entry.kind][2]}_{verb}")(*arguments)

    @contextmanager
    def _transaction(self, lb_id=None, allowed=("ACTIVE",)):
        with self._lock:
            db = copy.deepcopy(self.db)
            if lb_id:
                assert db[lb_id].provisioning in allowed
                db[lb_id].provisioning = "PENDING_UPDATE"
            yield db
            self.before_commit()
            if self.fail_next_commit:
                self.fail_next_commit = False
                raise CommitFailed
            self.db = db

    # The REST API, as the real client sees it

    def answer(self, method, path, query, body):
        """Ignores the filters of a list."""
        self.before_answer()
        if self.api_down:
            return 503, {}
        db = self.db
        match path:
            case ["pools", pool_id, "members"]:
                return 200, {"members": [self._json(db, e) for e in _children(db, MEMBER, pool_id)]}
            case [collection]:
                entries = [each for each in db.values() if each.kind == collection]
                return 200, {collection: [self._json(db, each) for each in entries]}
            case [collection, object_id] if object_id in db:
                return 200, {collection.removesuffix("s"): self._json(db, db[object_id])}
        return 404, {"faultcode": "Client", "faultstring": "Not found."}

    def _json(self, db, entry):
        found = {
            "id": entry.id,
            "name": entry.fields.get("name", ""),
            "provider": "amphora" if entry.id in self.foreign else "ovn",
            "provisioning_status": entry.provisioning,
            "operating_status": entry.operating,
            "loadbalancers": [{"id": entry.lb_id}],
        }
        if entry.kind is POOL:
            found["members"] = [{"id": each.id} for each in _children(db, MEMBER, entry.id)]
            found["healthmonitor_id"] = next((e.id for e in _children(db, MONITOR, entry.id)), None)
        return found

    def statuses(self, lb_id):
        return {
            Ref(entry.kind, entry.id): Status(entry.provisioning, entry.operating)
            for entry in self.db.values()
            if entry.lb_id == lb_id
        }

    # The driver agent, in the place of octavia-lib's DriverLibrary

    def get_loadbalancer(self, object_id):
        if self.driver_agent_down:
            raise exceptions.DriverError from OSError("the driver agent is down")
        db = self.db
        return _tree(db, object_id) if object_id in db else None

    get_pool = get_listener = get_l7policy = get_loadbalancer

    def update_loadbalancer_status(self, message):
        if self.driver_agent_down:
            raise exceptions.UpdateStatusError(fault_string="the driver agent is down")
        self.send(
            {
                Ref(Kind(kind), each["id"]): Status(
                    each.get("provisioning_status"), each.get("operating_status")
                )
                for kind, objects in message.items()
                for each in objects
            }
        )

    def send(self, statuses):
        with self._lock:
            self.messages.append(dict(statuses))
            db = copy.deepcopy(self.db)
            for ref, status in statuses.items():
                if status.provisioning == "DELETED":
                    db.pop(ref.id, None)
                elif entry := db.get(ref.id):
                    assert entry.kind is ref.kind
                    entry.provisioning = status.provisioning or entry.provisioning
                    entry.operating = status.operating or entry.operating
            for entry in db.values():
                if entry.fields.get("default_pool_id") not in db and entry.kind is LISTENER:
                    entry.fields["default_pool_id"] = None
            self.db = db


def _children(db, kind, parent_id):
    key = "loadbalancer_id" if kind in (LISTENER, POOL) else "pool_id"
    return [each for each in db.values() if each.kind is kind and each.fields[key] == parent_id]


def _tree(db, object_id):
    def trees(kind):
        return [_tree(db, each.id) for each in _children(db, kind, object_id)]

    entry = db[object_id]
    fields = dict(entry.fields)
    if entry.kind is LB:
        fields |= {"listeners": trees(LISTENER), "pools": trees(POOL)}
    elif entry.kind is POOL:
        fields |= {"members": trees(MEMBER), "healthmonitor": next(iter(trees(MONITOR)), None)}
    elif entry.kind is LISTENER and fields.get("default_pool_id"):
        fields["default_pool"] = _tree(db, fields["default_pool_id"])
    return KINDS[entry.kind][0](**fields)


def _lock_around(db, entry, batch=False):
    """A call on a pool, member or monitor locks the pool and all of its listeners."""
    if pool_id := entry.fields.get("pool_id"):
        listeners = [each for each in db.values() if each.fields.get("default_pool_id") == pool_id]
        for each in [db[pool_id], *listeners]:
            if batch or each is not entry:
                each.provisioning = "PENDING_UPDATE"
