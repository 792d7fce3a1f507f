"""Fetches certificates and keys through Octavia, for the nodes that lack them.

They are kept in memory only. Octavia asks Barbican for every one each time, and takes half a
minute over one that its owner has deleted. So nothing is fetched unless a node asks.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from ovn_lb_provider.errors import Unavailable
from ovn_lb_provider.helper.instances import proxy_ports
from ovn_lb_provider.helper.topology import PROXY_SPEC, PROXY_STATE, SECRETS
from ovn_lb_provider.model.convert import given
from ovn_lb_provider.openstack.driver_agent import DriverAgentClient, DriverAgentUnavailable
from ovn_lb_provider.ovsdb.index import Index


class Secrets:
    def __init__(self, driver_agent: DriverAgentClient, index: Index) -> None:
        self._driver_agent, self._index = driver_agent, index
        self._failed: dict[str, set[tuple[str, ...]]] = {}
        """By load balancer, the references of each listener or pool that could not be fetched."""
        self._retrying = threading.Lock()

    def fetch(self, lb_id: str) -> None:
        """Hold the load balancer's secrets for as long as any of its instances lacks some."""
        with self._index.view() as topology:
            found, held = topology.first(PROXY_SPEC, lb_id), topology.first(SECRETS, lb_id) or {}
            ports = proxy_ports(lb_id, topology)
            states = [topology.first(PROXY_STATE, lb_id, each.id) for each in ports]
        lacking = {key for each in states if each for key in each.without_secrets}
        failed_before = self._failed.pop(lb_id, set())
        if not (found and lacking):
            self._index.update({(SECRETS, lb_id): {}})
            return
        config, errors = found.spec.config, {}
        listener_ids, needed = {each.id for each in config.frontends}, config.secret_refs
        secrets = {ref: pem for ref, pem in held.items() if ref in needed}
        owners = [
            (key, (*refs,)) for key, refs in config.secrets_by_owner.items() if key in lacking
        ]
        for key, refs in sorted(owners, key=lambda each: each[1] in failed_before):
            try:
                if not secrets.keys() >= set(refs):
                    kind = "listener" if key in listener_ids else "pool"
                    secrets = secrets | self._read(kind, key, is_retry=refs in failed_before)
                    self._index.update({(SECRETS, lb_id): {(SECRETS, lb_id): secrets}})
            except Unavailable as error:
                errors[refs] = error
        if errors:
            self._failed[lb_id] = set(errors)
            raise next(iter(errors.values()))

    def _read(self, kind: str, object_id: str, is_retry: bool) -> dict[str, str]:
        """Retries take one thread between them, and leave the others to new certificates."""
        with ExitStack() as stack:
            if is_retry:
                if not self._retrying.acquire(blocking=False):
                    raise DriverAgentUnavailable(f"The certificates of {object_id} wait their turn")
                stack.callback(self._retrying.release)
            return dict(_pems(given(self._driver_agent.with_secrets(kind, object_id) or {})))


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
