"""A node's whole work, from the facts in OVN's northbound database. Pure."""

from collections.abc import Iterator
from hashlib import blake2b

import msgspec

from ovn_lb_provider.helper import topology as t
from ovn_lb_provider.helper.instances import proxy_ports
from ovn_lb_provider.helper.placement import address_of, of_service_project
from ovn_lb_provider.model import names
from ovn_lb_provider.node_protocol import Checker, ProxyWork


def checkers_of(node: str, topology: t.Topology) -> Iterator[Checker]:
    for port in of_service_project(t.CHECKERS_ON, node, topology):
        pools = [
            pool
            for group in topology.find(t.NODE_CHECKS, port.key)
            for pool in group.pools
            if (pool.project_id, pool.network_id) == (port.label, port.network_id)
            if pool.routes is not None
        ]
        if port.mac and (address := address_of(port, pools)):
            pools.sort(key=msgspec.json.encode)
            yield Checker(port.id, port.mac, [str(address)], pools)


def proxies_of(node: str, topology: t.Topology) -> Iterator[ProxyWork]:
    for port in of_service_project(t.PROXIES_ON, node, topology):
        if found := topology.first(t.PROXY_SPEC, port.key):
            spec, token = found
            networks = [str(each.network) for each in port.addresses]
            peers = (p for p in proxy_ports(port.key, topology) if p.network_id == port.network_id)
            yield ProxyWork(
                port.id,
                port.mac,
                [*map(str, port.addresses)],
                [each for cidr, routes in spec.routes or () if cidr in networks for each in routes],
                spec.mtu,
                spec.lb_id,
                spec.config,
                spec.revision,
                _peer_name(token, port),
                {_peer_name(token, each): _peer_address(each) for each in peers if each.addresses},
                dict(topology.first(t.SECRETS, spec.lb_id) or {}),
                retiring=port.label == names.RETIRING,
            )


def _peer_name(token: str, port: t.NodePort) -> str:
    return blake2b(f"{token}/{port.id}".encode(), digest_size=12).hexdigest()


def _peer_address(port: t.NodePort) -> str:
    return str(min(port.addresses, key=lambda each: each.version).ip)
