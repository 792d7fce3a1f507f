"""Checks at start: the configuration names what exists, and the credentials may do the work."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from ovn_lb_provider.k8s.ports.drivers import Drivers
from ovn_lb_provider.k8s.ports.errors import Exhausted, Refused, Unplaceable
from ovn_lb_provider.k8s.ports.model import PoolKey
from ovn_lb_provider.k8s.ports.neutron import IDLE_NAME, Neutron
from ovn_lb_provider.k8s.ports.options import Options
from ovn_lb_provider.k8s.ports.wishes import Wish
from ovn_lb_provider.k8s.runtime.errors import ConfigError

LOG = logging.getLogger(__name__)

_NO_HOST = "ovn-lb-rights-check.invalid"


def check_reading(neutron: Neutron, drivers: Drivers, options: Options) -> None:
    with _blaming("subnet_id"):
        drivers.network(options.subnet_ids)
    with _blaming("security_groups"):
        drivers.groups(Wish(options.subnet_ids, options.groups))
    with _blaming("allowed_security_groups"):
        drivers.groups(Wish(options.subnet_ids, options.allowed_groups))
    if options.node_subnet_id:
        with _blaming("node_subnet_id"):
            neutron.network([options.node_subnet_id])
    if any(map(options.on_trunks, options.drivers.values())) and "trunk" not in neutron.extensions:
        raise ConfigError("[ports] driver: subports need Neutron's trunk service plugin")


def check_writing(neutron: Neutron, drivers: Drivers, options: Options) -> None:
    """Neutron cannot be asked what its policy allows, so one port is taken through its life.

    It is on no node, so if it is left behind it is cleaned up and never handed out.
    """
    binding = not all(map(options.on_trunks, options.drivers.values()))
    network = drivers.network(options.subnet_ids)
    groups = drivers.groups(Wish(options.subnet_ids, options.groups))
    host = _NO_HOST if binding else ""
    key = PoolKey("", "", network.project_id, network.id, options.subnet_ids, host)
    needed = "create, tag, update and delete ports"
    if binding:
        needed += ", and to bind them to a host, which by default takes the role admin"
    try:
        (port,) = neutron.create_ports(key, groups, 1)
        try:
            neutron.tag(port.id, key)
            neutron.update_port(port.id, groups, IDLE_NAME, keep_lent=False)
        finally:
            neutron.delete_port(port.id)
    except Exhausted as error:
        LOG.warning("The rights in Neutron were not checked: %s", error)
    except Refused as error:
        raise ConfigError(f"[ports] driver: it has to be able to {needed}. {error}") from error


@contextmanager
def _blaming(option: str) -> Iterator[None]:
    try:
        yield
    except (Refused, Unplaceable) as error:
        raise ConfigError(f"[ports] {option}: {error}") from error
