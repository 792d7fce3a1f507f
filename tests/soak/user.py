"""Those who keep changing load balancers. Each takes one `step` at a time, which may fail."""

from collections import Counter
from contextlib import suppress

from sandbox.errors import SandboxError
from tests.scenario.api import Lb, listener, member, monitor, pool
from tests.soak.calls import Caller, NoAnswer

DOOMED = "doomed"
"""Octavia's database refuses to give a member this name."""
OTHERS = ["192.0.2.0/24"]
WEB_PORT = 8000
PLAIN, CHECKED, HTTP, TLS = "plain", "checked by nodes", "HTTP", "TERMINATED_HTTPS"
"""The kinds of load balancer. Each has its kind as its description."""


class User(Caller):
    """Creates, changes and deletes load balancers at random."""

    def __init__(self, connection, urls, random, machines, most, **vip):
        super().__init__(connection, urls, random)
        self._machines, self._most, self._vip = machines, most, vip
        self.kinds, self.secret = [PLAIN], None

    def step(self):
        if len(self.listed()) < self._most and self._chance(0.5):
            return self.change(*self._create())
        if not (idle := self._idle()):
            raise NoAnswer("all are busy")
        lb = self.whole(self.random.choice(idle))
        changes = [self._batch, self._add_member, self._listener, self._delete, self._monitor]
        changes += [self._batch, self._set_member, self._remove_member] * bool(lb["members"])
        return self.change(*self.random.choice(changes)(lb))

    def listed(self):
        return self.get("loadbalancers?name=busy")

    def doom_a_member_update(self):
        """Whether the call got as far as Octavia's database."""
        with suppress(NoAnswer):
            for lb in map(self.whole, self._idle()):
                if lb["members"]:
                    return self.change(*self._set_member(lb, name=DOOMED)) == 500
        return False

    def _idle(self):
        return [lb for lb in self.listed() if lb["provisioning_status"] == "ACTIVE"]

    def _create(self):
        kind = self.random.choice(self.kinds)
        served = pool(*self._members(kind), protocol="HTTP" if kind in (HTTP, TLS) else "TCP")
        if kind == CHECKED or self._chance(0.5):
            served["healthmonitor"] = _monitor(kind)
        tls = {"protocol": TLS, "default_tls_container_ref": self.secret} if kind == TLS else {}
        body = {"name": "busy", "description": kind, "listeners": [listener(80, served, **tls)]}
        return "POST", "loadbalancers", {"loadbalancer": body | self._vip}

    def _delete(self, lb):
        return "DELETE", f"loadbalancers/{lb['id']}?cascade=true"

    def _batch(self, lb):
        return "PUT", _members_of(lb), {"members": self._members(lb["description"])}

    def _add_member(self, lb):
        return "POST", _members_of(lb), {"member": self._members(lb["description"])[0]}

    def _set_member(self, lb, **fields):
        one = self.random.choice(lb["members"])
        fields["admin_state_up"] = not one["admin_state_up"]
        return "PUT", f"{_members_of(lb)}/{one['id']}", {"member": fields}

    def _remove_member(self, lb):
        return "DELETE", f"{_members_of(lb)}/{self.random.choice(lb['members'])['id']}"

    def _monitor(self, lb):
        if monitor_id := lb["pool"].get("healthmonitor_id"):
            return "DELETE", f"healthmonitors/{monitor_id}"
        body = _monitor(lb["description"]) | {"pool_id": lb["pool"]["id"]}
        return "POST", "healthmonitors", {"healthmonitor": body}

    def _listener(self, lb):
        ranges = self.random.choice([None, ["10.0.0.0/8"], ["10.0.0.0/8"], OTHERS])
        return "PUT", f"listeners/{lb['listener']['id']}", {"listener": {"allowed_cidrs": ranges}}

    def _members(self, kind):
        machines = self.random.sample(self._machines, self.random.randint(1, len(self._machines)))
        port = WEB_PORT if kind in (HTTP, TLS) else 80
        checked = {"monitor_port": WEB_PORT} if kind == CHECKED else {}
        return [
            member(each, port, backup=self._chance(0.2), weight=self._weight(), **checked)
            for each in machines
        ]

    def _weight(self):
        return self.random.choice([0, 1, 1, 1, 2])

    def _chance(self, probability):
        return self.random.random() < probability


class Switcher(Caller):
    """Keeps moving one load balancer from one member to the other. That needs no Neutron."""

    PORT = 82

    def __init__(self, tenant, urls, random, subnet, machines, check):
        super().__init__(tenant.connection, urls, random)
        self._nb, self._machines = tenant.cloud.nb, machines
        self.lb = Lb(tenant, subnet, listener(80, pool(*self._members(0), healthmonitor=check)))
        self.may_serve = {0}
        """Which member the last accepted call enabled, or any call since whose answer was lost."""
        self.seen = Counter()

    def step(self):
        if self.get(f"loadbalancers/{self.lb.id}")["provisioning_status"] != "ACTIVE":
            return
        path = f"pools/{self.lb.pools[80]}/members"
        (enabled,) = (each["address"] for each in self.get(path) if each["admin_state_up"])
        now = [each.v4 for each in self._machines].index(enabled)
        self.seen["kept" if now in self.may_serve else "lost"] += 1
        if (vips := self._vips()) is not None:
            self.seen["served" if f"={enabled}:{self.PORT}" in vips else "unserved"] += 1
        status = self.change("PUT", path, {"members": self._members(1 - now)})
        self.may_serve = {1 - now} if status == 202 else {now, 1 - now}

    def _vips(self):
        """Ask only a leader. A follower may lag."""
        find = "--bare", "--columns=vips", "find", "Load_Balancer", f"name={self.lb.id}"
        with suppress(SandboxError, TimeoutError):
            return self._nb.ctl("--leader-only", *find)

    def _members(self, enabled):
        return [
            member(each, self.PORT, admin_state_up=n == enabled)
            for n, each in enumerate(self._machines)
        ]


class Deployer:
    """Gives a Service other endpoints, and now and then replaces it."""

    def __init__(self, make_service, random, machines):
        self._make, self._random, self._machines = make_service, random, machines
        self.service, self.endpoints = make_service(), []
        self._choose_endpoints()

    def step(self):
        if self.service.get() is None:
            self.service = self._make()
        elif self._random.random() < 0.04:
            self.service.delete(wait=False)
        elif self._random.random() < 0.4:
            self._choose_endpoints()

    def _choose_endpoints(self):
        self.endpoints = self._random.sample(self._machines, self._random.randint(1, 2))
        self.service.set_endpoints([each.v4 for each in self.endpoints])


def _monitor(kind):
    return monitor() if kind == PLAIN else monitor(type="HTTP", url_path="/health")


def _members_of(lb):
    return f"pools/{lb['pool']['id']}/members"
