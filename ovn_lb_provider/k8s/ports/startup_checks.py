"""Checks at start: the configuration names what exists, and the credentials may do the work."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from ovn_lb_provider.k8s.ports.errors import Exhausted, PortRequestError, Refused
from ovn_lb_provider.k8s.ports.model import PoolKey
from ovn_lb_provider.k8s.ports.objects import PortRequest
from ovn_lb_provider.k8s.ports.options import PortOptions
from ovn_lb_provider.k8s.ports.resolver import PoolResolver
from ovn_lb_provider.k8s.ports.store import IDLE_NAME, PortStore
from ovn_lb_provider.k8s.runtime.errors import ConfigError

LOG = logging.getLogger(__name__)

_NO_HOST = "ovn-lb-rights-check.invalid"


def check_reading(store: PortStore, resolver: PoolResolver, options: PortOptions) -> None:
    with _as_option_error("subnet_id"):
        resolver.network(options.subnet_ids)
    with _as_option_error("security_groups"):
        resolver.groups(PortRequest(options.subnet_ids, options.groups))
    with _as_option_error("allowed_security_groups"):
        resolver.groups(PortRequest(options.subnet_ids, options.allowed_groups))
    if options.node_subnet_id:
        with _as_option_error("node_subnet_id"):
            store.network([options.node_subnet_id])
    if any(map(options.on_trunks, options.drivers.values())) and "trunk" not in store.extensions:
        raise ConfigError("[ports] driver: subports need Neutron's trunk service plugin")


def check_writing(store: PortStore, resolver: PoolResolver, options: PortOptions) -> None:
    """Neutron cannot be asked what its policy allows, so one port is taken through its life.

    It is on no node, so if it is left behind it is cleaned up and never handed out.
    """
    binding = not all(map(options.on_trunks, options.drivers.values()))
    network = resolver.network(options.subnet_ids)
    groups = resolver.groups(PortRequest(options.subnet_ids, options.groups))
    host = _NO_HOST if binding else ""
    key = PoolKey("", "", network.project_id, network.id, options.subnet_ids, host)
    needed = "create, tag, update and delete ports"
    if binding:
        needed += ", and to bind them to a host, which by default takes the role admin"
    try:
        (port,) = store.create_ports(key, groups, 1)
        try:
            store.tag(port.id, key)
            store.update_port(port.id, groups, IDLE_NAME, keep_service_groups=False)
        finally:
            store.delete_port(port.id)
    except Exhausted as error:
        LOG.warning("The rights in Neutron were not checked: %s", error)
    except Refused as error:
        raise ConfigError(f"[ports] driver: it has to be able to {needed}. {error}") from error


@contextmanager
def _as_option_error(option: str) -> Iterator[None]:
    try:
        yield
    except (Refused, PortRequestError) as error:
        raise ConfigError(f"[ports] {option}: {error}") from error
