"""A load balancer driven through Octavia's REST API, in the API's own field names."""

from contextlib import suppress
from importlib.metadata import version

from openstack import exceptions

from sandbox.waiting import wait_for

POOL = range(101, 200)
"""Where Neutron picks addresses, at random. Every address that a test names is outside."""

# OVN can send a first probe before it answers ARP for its source. The member asks again in 1 s.
FAST_CHECK = {"delay": 1, "timeout": 2, "max_retries": 1, "max_retries_down": 1}
_UDP_CHECK = {"type": "UDP-CONNECT", "delay": 3, "timeout": 1}
"""Octavia wants a delay of at least 3 seconds."""


def octavia_version(cloud):
    """Such as (12, 0, 0), for the Octavia that the cloud runs."""
    if cloud.octavia_series:
        return cloud.octavia_series.octavia, 0, 0
    return tuple(map(int, version("octavia").split(".")[:3]))


def conflict_status(cloud):
    """Before Octavia 17, a driver can refuse only with a 501."""
    return 409 if octavia_version(cloud) >= (17,) else 501


def member(machine, port=80, family=4, **fields):
    address = machine.v4 if family == 4 else machine.v6
    (subnet_id,) = [ip["subnet_id"] for ip in machine.port.fixed_ips if ip["ip_address"] == address]
    return {"address": address, "protocol_port": port, "subnet_id": subnet_id, **fields}


def monitor(protocol="TCP", **fields):
    return FAST_CHECK | (_UDP_CHECK if protocol == "UDP" else {"type": "TCP"}) | fields


def pool(*members, protocol="TCP", monitored=False, **fields):
    body = {"protocol": protocol, "lb_algorithm": "SOURCE_IP_PORT", "members": [*members], **fields}
    return body | ({"healthmonitor": monitor(protocol)} if monitored else {})


def listener(port, default_pool, **fields):
    default_pool = {"name": f"pool-{port}", **default_pool}
    protocol = default_pool["protocol"]
    return {"protocol": protocol, "protocol_port": port, "default_pool": default_pool, **fields}


class Lb:
    """Each change returns once nothing is PENDING and every chassis has caught up."""

    patient = False
    """For ovn-octavia-provider, whose health events unlock a load balancer early."""

    def __init__(self, tenant, subnet, *listeners, wait=True, **fields):
        self.tenant, self.cloud = tenant, tenant.cloud
        body = {"listeners": [*listeners], **fields}
        if subnet:
            body["vip_subnet_id"] = subnet.id
        made = self.call("POST", "loadbalancers", {"loadbalancer": body})["loadbalancer"]
        self.id, self.vip, self.vip_port_id = made["id"], made["vip_address"], made["vip_port_id"]
        self.additional_vips = made["additional_vips"]
        self._paths = {self.id: f"loadbalancers/{self.id}"}
        self.listeners, self.pools, self.monitors, self.members = {}, {}, {}, {}
        """Ids by the listener's port. `members` has a dict for each, by address and port."""
        pools = {each["id"]: each for each in made["pools"]}
        for each in made["listeners"]:
            self._note(each["protocol_port"], each["id"], pools.get(each["default_pool_id"]))
        if wait:
            self.settle()

    def _note(self, port, listener_id, made_pool):
        self.listeners[port] = self._path("listeners", listener_id)
        if made_pool:
            self.pools[port] = self._path("pools", made_pool["id"])
            self.members[port] = {
                (each["address"], each["protocol_port"]): self._path(
                    f"pools/{made_pool['id']}/members", each["id"]
                )
                for each in made_pool["members"]
            }
            check = made_pool.get("healthmonitor") or {"id": self._monitor_of(made_pool["id"])}
            if check["id"]:
                self.monitors[port] = self._path("healthmonitors", check["id"])

    def _monitor_of(self, pool_id):
        """An older Octavia leaves it out of its answer to a one-call create."""
        if self.cloud.octavia_series:
            return self.call("GET", f"pools/{pool_id}")["pool"].get("healthmonitor_id")
        return None

    def _path(self, collection, object_id):
        self._paths[object_id] = f"{collection}/{object_id}"
        return object_id

    def member_id(self, machine, listener_port=80, port=80):
        members = self.members[listener_port]
        return next(members[ip, port] for ip in machine.addresses if (ip, port) in members)

    def call(self, method, path, body=None):
        proxy = self.tenant.connection.load_balancer
        response = proxy.request(f"/lbaas/{path}", method, json=body)
        exceptions.raise_from_response(response)
        return response.json() if response.content else None

    def add(self, collection, wait=True, **fields):
        if collection in ("listeners", "pools") and "listener_id" not in fields:
            fields["loadbalancer_id"] = self.id
        name = _singular(collection.rpartition("/")[2])
        made = self.call("POST", collection, {name: fields})[name]
        object_id = self._path(collection, made["id"])
        if wait:
            self.settle()
        return object_id

    def add_member(self, pool_id, fields, wait=True):
        return self.add(f"pools/{pool_id}/members", wait, **fields)

    def set(self, object_id, **fields):
        self.call("PUT", self._paths[object_id], {self._name(object_id): fields})
        self.settle()

    def batch(self, pool_id, *members):
        """Returns the members' ids, in the order given."""
        collection = f"pools/{pool_id}/members"
        self.call("PUT", collection, {"members": [*members]})
        self.settle()
        found = {
            (each["address"], each["protocol_port"]): self._path(collection, each["id"])
            for each in self.call("GET", collection)["members"]
        }
        assert len(found) == len(members)
        return [found[each["address"], each["protocol_port"]] for each in members]

    def remove(self, object_id):
        self.call("DELETE", self._paths[object_id])
        self.settle()

    def delete(self, wait=True):
        self.call("DELETE", f"loadbalancers/{self.id}?cascade=true")
        if wait and self.patient:
            with suppress(exceptions.NotFoundException):
                wait_for(lambda: self.get()["provisioning_status"] == "DELETED", "its deletion", 60)
        elif wait:
            self.tenant.settle_deleted(self.id)

    def get(self, object_id=None):
        object_id = object_id or self.id
        return self.call("GET", self._paths[object_id])[self._name(object_id)]

    def settle(self):
        self.tenant.settle(self.id)
        if self.patient:
            wait_for(lambda: not list(_unfinished(self.tenant.statuses(self.id))), "its children")
        assert not list(_unfinished(self.tenant.statuses(self.id)))
        self.cloud.sync()

    def operating(self, *object_ids):
        return [self.get(each)["operating_status"] for each in object_ids]

    def expect(self, statuses, timeout=30):
        """Wait until these objects have these operating statuses."""
        wanted = list(statuses.values())
        try:
            wait_for(lambda: self.operating(*statuses) == wanted, "statuses", timeout)
        except TimeoutError:
            assert self.operating(*statuses) == wanted

    def _name(self, object_id):
        return _singular(self._paths[object_id].split("/")[-2])


def _singular(collection):
    return collection.replace("policies", "policy").removesuffix("s")


def _unfinished(tree):
    if tree.get("provisioning_status", "ACTIVE").startswith("PENDING"):
        yield tree
    for value in tree.values():
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, dict):
                yield from _unfinished(child)


def answers(client, address, port=80, protocol="tcp", count=40):
    """Who answers now. None stands for a request that failed."""
    return set(client.survey(address, port, protocol, count))


def eventually_answers(client, address, wanted, port=80, protocol="tcp"):
    """For changes that no API call waits for."""
    try:
        wait_for(lambda: answers(client, address, port, protocol) == wanted, "traffic", 20)
    except TimeoutError:
        assert answers(client, address, port, protocol) == wanted


def held_by(client, address, name, port=80, protocol="tcp"):
    """A lasting connection to that member."""
    client.ask(address, port, protocol, timeout=0.2)
    for _ in range(60):
        connection = client.connect(address, port, protocol, timeout=3)
        if connection.ask() == name:
            return connection
        connection.close()
    raise AssertionError(f"{name} never answered")


def share(owner, net, guest):
    owner.connection.network.create_rbac_policy(
        object_type="network",
        object_id=net.id,
        action="access_as_shared",
        target_project_id=guest.connection.current_project_id,
    )


def plug_in(tenant, router, net):
    """Give a router an interface that is not the subnet's gateway, and return its address."""
    port = tenant.connection.network.create_port(network_id=net.id)
    tenant.connection.network.add_interface_to_router(router, port=port.id)
    return port.fixed_ips[0]["ip_address"]


def route(tenant, router, **next_hops):
    routes = [{"destination": to, "nexthop": via} for to, via in next_hops.items()]
    tenant.connection.network.update_router(router, routes=routes)


def nat_of(cloud, floating):
    """The port and the MAC of a floating IP that is distributed, and else nothing."""
    columns, where = "--columns=logical_port,external_mac", floating.floating_ip_address
    return cloud.nb.ctl("--bare", columns, "find", "NAT", f"external_ip={where}").split()


def pinned_to(client, address):
    """On the userspace datapath, the connection that pins a client hangs, and pins lag."""
    wait_for(lambda: client.ask(address, 80), "a first answer")
    (name,) = wait_for(
        lambda: (seen := answers(client, address)) and len(seen) == 1 and seen - {None}, "a pin"
    )
    return name
