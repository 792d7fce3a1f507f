"""Makes random calls on either API, and shrugs when they fail."""

from contextlib import suppress

from keystoneauth1 import exceptions

from tests.scenario.api import listener, member, monitor, pool

MOST = 3
DOOMED = "doomed"


class User:
    def __init__(self, connection, urls, subnet, machines, random):
        self._session, self._urls = connection.session, urls
        self._subnet, self._machines, self._random = subnet, machines, random
        self.accepted = 0
        self.known = []
        """The load balancers as they were when the round began."""

    def request(self, method, path, body=None):
        """The answer of an API that is up, or None."""
        for url in self._random.sample(self._urls, 2):
            with suppress(exceptions.ConnectFailure, exceptions.UnknownConnectionError):
                response = self._session.request(
                    f"{url}/v2/lbaas/{path}", method, json=body, raise_exc=False
                )
                self.accepted += method != "GET" and response.ok
                return response.json() if response.ok and response.content else None
        return None

    def look(self):
        """Each load balancer, with its one listener and pool in full."""
        self.known = self.request("GET", "loadbalancers?name=busy")["loadbalancers"]
        for lb in self.known:
            pool_id = lb["pools"][0]["id"]
            lb["listener"] = self.request("GET", f"listeners/{lb['listeners'][0]['id']}")[
                "listener"
            ]
            lb["pool"] = self.request("GET", f"pools/{pool_id}")["pool"]
            lb["members"] = self.request("GET", f"pools/{pool_id}/members")["members"]
        return self.known

    def some(self):
        return [lb["id"] for lb in self._random.sample(self.known, min(2, len(self.known)))]

    def calls(self):
        """One for each load balancer, and perhaps a create, to be made side by side."""
        changes = [
            self._batch,
            self._batch,
            self._member,
            self._monitor,
            self._ranges,
            self._delete,
        ]
        chosen = [self._random.choice(changes)(lb) for lb in self.known]
        if len(self.known) < MOST:
            wanted = listener(80, pool(*self._members(), monitored=self._random.random() < 0.5))
            body = {"name": "busy", "vip_subnet_id": self._subnet.id, "listeners": [wanted]}
            chosen.append(("POST", "loadbalancers", {"loadbalancer": body}))
        return chosen

    def doom_a_member_update(self):
        for lb in self.known[:1]:
            self.request(*self._member(lb, name=DOOMED))

    def _members(self):
        machines = self._random.sample(self._machines, self._random.randint(1, len(self._machines)))
        return [member(each, backup=self._random.random() < 0.2) for each in machines]

    def _batch(self, lb):
        return "PUT", f"pools/{lb['pool']['id']}/members", {"members": self._members()}

    def _member(self, lb, **fields):
        one = self._random.choice(lb["members"])
        fields["admin_state_up"] = not one["admin_state_up"]
        return "PUT", f"pools/{lb['pool']['id']}/members/{one['id']}", {"member": fields}

    def _monitor(self, lb):
        if monitor_id := lb["pool"].get("healthmonitor_id"):
            return "DELETE", f"healthmonitors/{monitor_id}"
        return "POST", "healthmonitors", {"healthmonitor": monitor(pool_id=lb["pool"]["id"])}

    def _ranges(self, lb):
        ranges = self._random.choice([None, ["10.0.0.0/8"], ["10.0.0.0/8"], ["192.0.2.0/24"]])
        return "PUT", f"listeners/{lb['listener']['id']}", {"listener": {"allowed_cidrs": ranges}}

    def _delete(self, lb):
        return "DELETE", f"loadbalancers/{lb['id']}?cascade=true"
