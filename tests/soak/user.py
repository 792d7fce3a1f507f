"""Makes random calls on either API, and shrugs when they fail."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from random import Random

from keystoneauth1 import exceptions

from tests.scenario.api import listener, member, monitor, pool

MOST = 5
HANDS = 2
DOOMED = "doomed"
"""Octavia's database refuses to give a member this name."""
OTHERS = ["192.0.2.0/24"]


class NoAnswer(Exception):
    pass


class User:
    def __init__(self, connection, urls, subnet, machines, seed):
        self._session, self._urls = connection.session, urls
        self._subnet, self._machines, self._random = subnet, machines, Random(seed)
        self.answers = Counter()
        """To the calls that change something, by status. 0 is a broken connection."""

    @contextmanager
    def busy(self):
        """Keep making calls, side by side, for as long as the block runs."""
        done = threading.Event()

        def keep_calling():
            while not done.wait(self._random.uniform(0, 0.2)):
                with suppress(NoAnswer):
                    self.change(*self._choose())

        with ThreadPoolExecutor(HANDS) as threads:
            hands = [threads.submit(keep_calling) for _ in range(HANDS)]
            try:
                yield
            finally:
                done.set()
        for each in hands:
            each.result()

    def change(self, method, path, body=None):
        try:
            status = self._request(self._random.choice(self._urls), method, path, body).status_code
        except NoAnswer:
            status = 0
        self.answers[status] += 1
        return status

    def listed(self):
        return self._get("loadbalancers?name=busy")

    def whole(self, lb):
        """With its one listener and pool in full."""
        pool_id = lb["pools"][0]["id"]
        return lb | {
            "listener": self._get(f"listeners/{lb['listeners'][0]['id']}"),
            "pool": self._get(f"pools/{pool_id}"),
            "members": self._get(f"pools/{pool_id}/members"),
        }

    def doom_a_member_update(self):
        """Whether the call got as far as Octavia's database."""
        with suppress(NoAnswer):
            for lb in map(self.whole, self._idle()):
                if lb["members"]:
                    return self.change(*self._set_member(lb, name=DOOMED)) == 500
        return False

    def _request(self, url, method, path, body=None):
        try:
            return self._session.request(
                f"{url}/v2/lbaas/{path}", method, json=body, raise_exc=False
            )
        except exceptions.ConnectionError:
            raise NoAnswer(path) from None

    def _get(self, path):
        for url in self._urls:
            with suppress(NoAnswer):
                if (response := self._request(url, "GET", path)).ok:
                    return next(v for k, v in response.json().items() if not k.endswith("_links"))
        raise NoAnswer(path)

    def _idle(self):
        return [lb for lb in self.listed() if lb["provisioning_status"] == "ACTIVE"]

    def _choose(self):
        if len(self.listed()) < MOST and self._random.random() < 0.5:
            return self._create()
        if not (idle := self._idle()):
            raise NoAnswer("all are busy")
        lb = self.whole(self._random.choice(idle))
        changes = [self._batch, self._add_member, self._monitor, self._listener, self._delete]
        changes += [self._batch, self._set_member, self._remove_member] * bool(lb["members"])
        return self._random.choice(changes)(lb)

    def _create(self):
        wanted = listener(80, pool(*self._members(), monitored=self._chance(0.5)))
        body = {"name": "busy", "vip_subnet_id": self._subnet.id, "listeners": [wanted]}
        return "POST", "loadbalancers", {"loadbalancer": body}

    def _delete(self, lb):
        return "DELETE", f"loadbalancers/{lb['id']}?cascade=true"

    def _batch(self, lb):
        return "PUT", _members_of(lb), {"members": self._members()}

    def _add_member(self, lb):
        return "POST", _members_of(lb), {"member": self._members()[0]}

    def _set_member(self, lb, **fields):
        one = self._random.choice(lb["members"])
        fields["admin_state_up"] = not one["admin_state_up"]
        return "PUT", f"{_members_of(lb)}/{one['id']}", {"member": fields}

    def _remove_member(self, lb):
        return "DELETE", f"{_members_of(lb)}/{self._random.choice(lb['members'])['id']}"

    def _monitor(self, lb):
        if monitor_id := lb["pool"].get("healthmonitor_id"):
            return "DELETE", f"healthmonitors/{monitor_id}"
        return "POST", "healthmonitors", {"healthmonitor": monitor(pool_id=lb["pool"]["id"])}

    def _listener(self, lb):
        ranges = self._random.choice([None, ["10.0.0.0/8"], ["10.0.0.0/8"], OTHERS])
        return "PUT", f"listeners/{lb['listener']['id']}", {"listener": {"allowed_cidrs": ranges}}

    def _members(self):
        machines = self._random.sample(self._machines, self._random.randint(1, len(self._machines)))
        return [
            member(each, backup=self._chance(0.2), weight=self._random.choice([0, 1, 1, 1, 2]))
            for each in machines
        ]

    def _chance(self, probability):
        return self._random.random() < probability


def _members_of(lb):
    return f"pools/{lb['pool']['id']}/members"
