"""Fetches certificates and keys through Octavia, for the nodes that lack them.

They are kept in memory only. Octavia asks Barbican for every one each time, and takes half a
minute over one that its owner has deleted. So nothing is fetched unless a node asks.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from ovn_lb_provider.helper.instances import proxy_ports
from ovn_lb_provider.helper.topology import PROXY_SPEC, PROXY_STATE, SECRETS
from ovn_lb_provider.model.convert import given
from ovn_lb_provider.openstack.driver_agent import DriverAgentClient
from ovn_lb_provider.ovsdb.index import Index


class Secrets:
    def __init__(self, driver_agent: DriverAgentClient, index: Index) -> None:
        self._driver_agent, self._index = driver_agent, index

    def fetch(self, lb_id: str) -> None:
        """Hold the load balancer's secrets for as long as any of its instances lacks some."""
        with self._index.view() as topology:
            found, held = topology.first(PROXY_SPEC, lb_id), topology.first(SECRETS, lb_id) or {}
            ports = proxy_ports(lb_id, topology)
            states = [topology.first(PROXY_STATE, lb_id, each.id) for each in ports]
        if not (found and any(each and each.lacks_secrets for each in states)):
            self._index.update({(SECRETS, lb_id): {}})
            return
        config = found.spec.config
        owners = [("listener", each.id, each.options.secret_refs) for each in config.frontends]
        owners += [("pool", each.id, each.options.secret_refs) for each in config.backends]
        needed = config.secret_refs
        secrets = {ref: pem for ref, pem in held.items() if ref in needed}
        for kind, object_id, refs in owners:
            if needed.intersection(refs) - secrets.keys():
                secrets |= _pems(given(self._driver_agent.with_secrets(kind, object_id) or {}))
        self._index.update({(SECRETS, lb_id): {(SECRETS, lb_id): secrets}})


def _pems(fields: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each reference with its PEM text. Every `*_ref` field has a `*_data` beside it."""
    for name, ref in fields.items():
        if name.endswith("_container_ref") and (data := fields.get(name[:-3] + "data")):
            yield ref, _pem(data)
    sni = fields.get("sni_container_refs") or (), fields.get("sni_container_data") or ()
    yield from ((ref, _pem(data)) for ref, data in zip(*sni, strict=False))


def _pem(data: Any) -> str:
    if isinstance(data, str):
        return data
    parts = data["certificate"], *(data.get("intermediates") or ()), data["private_key"]
    return "".join(f"{each.strip()}\n" for each in parts)
