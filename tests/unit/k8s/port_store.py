"""A `PortStore` in memory, which unlike a real Neutron can fail at a chosen request."""

import functools
import itertools
from dataclasses import replace
from ipaddress import ip_address, ip_network

from ovn_lb_provider.errors import ApiRefused, ApiUnavailable
from ovn_lb_provider.k8s.ports.model import PodNetwork, PodSubnet, PoolPort, Trunk


class Killed(BaseException):
    """The controller's process ends here."""


def refused(status, kind, details="refused"):
    return ApiRefused("Neutron", details, status, kind)


def request(method):
    """Each request takes the next item of `script`, which says what goes wrong around it."""

    @functools.wraps(method)
    def scripted(self, *arguments, **options):
        self.requests.append(method.__name__)
        mishap = self.script.pop(0) if self.script else None
        if mishap == "fail":
            raise ApiUnavailable("Neutron", "unreachable")
        if mishap == "refuse":
            raise refused(403, "PolicyNotAuthorized")
        answer = method(self, *arguments, **options)
        if mishap == "lose the answer":
            raise ApiUnavailable("Neutron", "timed out")
        if mishap == "kill":
            raise Killed
        if callable(mishap):
            mishap()
        return answer

    return scripted


class FakePortStore:
    def __init__(self, tags_in_bulk=True, addresses=1000):
        self.tags_in_bulk, self.addresses = tags_in_bulk, addresses
        self.stored = {}
        self.subports = {}
        """A trunk and a VLAN id, by port."""
        self.floating = set()
        """The ports that have a floating IP."""
        self.subnets = [PodSubnet("subnet", ip_network("0.0.0.0/16"), gateway=None)]
        self.script, self.requests = [], []
        self._numbers = itertools.count(1)

    def change(self, port_id, **fields):
        self.stored[port_id] = replace(self.stored[port_id], **fields)

    def destroy(self, port_id):
        self.stored.pop(port_id, None)
        self.subports.pop(port_id, None)

    @request
    def network(self, subnet_ids):
        return PodNetwork("net", "project", 1442, tuple(self.subnets), frozenset(["default"]))

    @request
    def require_groups(self, groups):
        pass

    @request
    def create_ports(self, key, groups, count):
        if "deleted" in groups:
            raise refused(404, "SecurityGroupNotFound")
        if len(self.stored) + count > self.addresses:
            raise refused(409, "IpAddressGenerationFailure", "no more addresses")
        stored = replace(key, trunk_id="", **({} if self.tags_in_bulk else {"node": ""}))
        made = []
        for n in itertools.islice(self._numbers, count):
            made.append(
                PoolPort(f"p{n}", stored, f"mac{n}", (ip_address(n),), groups, "ovn-lb-pool")
            )
            self.stored[f"p{n}"] = made[-1]
        return made

    @request
    def tag(self, port_id, key):
        self._require(port_id)
        self.change(port_id, key=replace(key, trunk_id=""))

    @request
    def ports(self):
        return list(self.stored.values())

    @request
    def port(self, port_id):
        return self.stored.get(port_id)

    @request
    def has_floating_ip(self, port_id):
        return port_id in self.floating

    @request
    def set_groups(self, port_id, groups, name):
        self._require(port_id)
        self.change(port_id, groups=groups, name=name)

    def reset_port(self, port_id, groups):
        self.set_groups(port_id, groups, "ovn-lb-pool")

    @request
    def delete_port(self, port_id):
        if port_id in self.subports:
            raise refused(409, "PortInUseAsSubPort")
        self.destroy(port_id)

    @request
    def trunks(self, holding):
        ids = {self.subports[each][0] for each in holding if each in self.subports}
        return {Trunk(each, "mac", frozenset(), True): self._vlans(each) for each in sorted(ids)}

    @request
    def vlans(self, trunk_id):
        return self._vlans(trunk_id)

    @request
    def add_subports(self, trunk_id, vlans):
        for port_id in vlans:
            self._require(port_id)
        if set(vlans.values()) & set(self._vlans(trunk_id).values()):
            raise refused(409, "DuplicateSubPort")
        for port_id, vlan in vlans.items():
            self.subports[port_id] = trunk_id, vlan
            self.change(port_id, active=True)

    @request
    def remove_subport(self, trunk_id, port_id):
        if self.subports.get(port_id, [None])[0] == trunk_id:
            del self.subports[port_id]

    def _vlans(self, trunk_id):
        return {port: vlan for port, (trunk, vlan) in self.subports.items() if trunk == trunk_id}

    def _require(self, port_id):
        if port_id not in self.stored:
            raise refused(404, "PortNotFound")
