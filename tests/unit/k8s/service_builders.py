"""Kubernetes objects as the API server sends them, parsed; and a map of subnets."""

from ipaddress import ip_network
from types import SimpleNamespace

from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.lb.model import Subnet
from ovn_lb_provider.k8s.services import translate
from ovn_lb_provider.k8s.services.objects import CLASS, EndpointSlice, Node, Service
from ovn_lb_provider.k8s.services.options import OPTIONS


def uuid(digit):
    return "-".join(digit * length for length in (8, 4, 4, 4, 12))


V4 = Subnet(uuid("4"), "vips", ip_network("10.0.0.0/24"))
V6 = Subnet(uuid("6"), "vips", ip_network("fd00::/64"))
PODS = Subnet(uuid("1"), "pods", ip_network("10.0.1.0/24"))
PUBLIC = Subnet(uuid("2"), "public", ip_network("192.0.2.0/24"))
CLUSTER = Subnet(uuid("9"), "cluster", ip_network("10.96.0.0/16"))
HTTP = {"name": "http", "protocol": "TCP", "port": 80, "nodePort": 30080}


class FakeSubnetResolver:
    every = V4, V6, PODS, PUBLIC, CLUSTER

    def subnet(self, subnet_id):
        for each in self.every:
            if each.id == subnet_id:
                return each
        raise Problem("UnknownSubnet", subnet_id)

    def subnets_of_port(self, port_id):
        return [self.subnet(port_id)]

    def only_subnet(self, network_id, family):
        alike = (s for s in self.every if (s.network_id, s.cidr.version) == (network_id, family))
        return next(alike, None)

    def on_network(self, network_id):
        found = (each for each in self.every if each.network_id == network_id)
        return [{"id": e.id, "name": network_id, "tags": [], "ip_version": 4} for e in found]

    def member_subnets(self, addresses, network_id):
        return {each: PODS for each in addresses if each in PODS.cidr}


def service(annotations=None, **spec):
    usual = {
        "type": "LoadBalancer",
        "loadBalancerClass": CLASS,
        "clusterIPs": ["10.96.0.7"],
        "ipFamilies": ["IPv4"],
        "ports": [HTTP],
    }
    metadata = {"namespace": "ns", "name": "web", "uid": "u", "annotations": annotations}
    return Service.parse(
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": usual | spec}
    )


def endpoint(host, node=None, pod=None, **conditions):
    address = f"10.0.1.{host}" if isinstance(host, int) else host
    target = {"targetRef": {"name": pod}} if pod else {}
    return {"addresses": [address], "nodeName": node, "conditions": conditions, **target}


def endpoint_slice(*endpoints, port=8080, name="http", protocol="TCP", kind="IPv4"):
    ports = [{"name": name, "protocol": protocol, "port": port}] if port else None
    body = {"addressType": kind, "ports": ports, "endpoints": [*endpoints] or None}
    return EndpointSlice.parse({"metadata": {"namespace": "ns"}, **body})


def node(host, ready="True", labels=None):
    addresses = [
        {"type": "Hostname", "address": f"n{host}"},
        {"type": "ExternalIP", "address": f"192.0.2.{host}"},
        {"type": "InternalIP", "address": f"10.0.1.{host}"},
    ]
    status = {"addresses": addresses, "conditions": [{"type": "Ready", "status": ready}]}
    return Node.parse({"metadata": {"name": f"n{host}", "labels": labels}, "status": status})


def options(**given):
    usual = {"subnet_id": [V4.id], "floating_network_id": "public", "members": "pods"}
    return SimpleNamespace(**{each.dest: each.default for each in OPTIONS} | usual | given)


def translated(wanted, slices=(), nodes=(), **given):
    return translate.Translator(wanted, options(**given), FakeSubnetResolver()).translate(
        slices, nodes
    )
