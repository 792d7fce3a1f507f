"""Checks at start: the configuration names what exists, and the credentials may do the work."""

from collections.abc import Iterator
from contextlib import contextmanager

from oslo_log import log as logging

from ovn_lb_provider.errors import ApiError, BadConfiguration
from ovn_lb_provider.k8s.ports.errors import PortRequestError, is_exhausted, refusal
from ovn_lb_provider.k8s.ports.model import PoolKey
from ovn_lb_provider.k8s.ports.objects import PortRequest
from ovn_lb_provider.k8s.ports.options import PortOptions
from ovn_lb_provider.k8s.ports.resolver import PoolResolver
from ovn_lb_provider.k8s.ports.store import PortStore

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
    if any(map(options.on_trunks, options.drivers.values())) and not store.supports_trunks:
        raise BadConfiguration("[ports] driver: subports need Neutron's trunk service plugin")


def check_writing(store: PortStore, resolver: PoolResolver, options: PortOptions) -> None:
    """Create, tag, update and delete one port, since Neutron cannot be asked about its policy.

    The port belongs to no node, so if it is left behind it is cleaned up and never handed out.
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
            store.reset_port(port.id, groups)
        finally:
            store.delete_port(port.id)
    except ApiError as error:
        if not refusal(error):
            raise
        if not is_exhausted(error):
            message = f"[ports] driver: it has to be able to {needed}. {error}"
            raise BadConfiguration(message) from error
        LOG.warning("The rights in Neutron were not checked: %s", error)


@contextmanager
def _as_option_error(option: str) -> Iterator[None]:
    try:
        yield
    except (PortRequestError, ApiError) as error:
        if isinstance(error, ApiError) and not refusal(error):
            raise
        raise BadConfiguration(f"[ports] {option}: {error}") from error
