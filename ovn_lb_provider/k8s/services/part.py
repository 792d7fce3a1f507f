"""Plugs Services into the controller."""

from collections.abc import Iterator
from contextlib import contextmanager

from ovn_lb_provider.k8s.lb.balancers import Balancers
from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.runtime import kube
from ovn_lb_provider.k8s.runtime.errors import ConfigError
from ovn_lb_provider.k8s.runtime.manager import Manager
from ovn_lb_provider.k8s.runtime.part import Part
from ovn_lb_provider.k8s.services.controller import Services
from ovn_lb_provider.k8s.services.options import OPTIONS, Options


def _setup(manager: Manager) -> None:
    options = Options(**vars(manager.config.services))
    balancers = Balancers(manager.openstack, manager.cluster_uid, PART.name)
    for name in "subnet_id", "cluster_ip_subnet_id":
        with _blaming(name):
            subnets = [balancers.neutron.subnet(each) for each in getattr(options, name)]
        families = {each.cidr.version for each in subnets}
        if len(families) < len(subnets) or len({each.network_id for each in subnets}) > 1:
            raise ConfigError(f"[services] {name}: name one subnet per IP family, on one network")
    if options.floating_network_id:
        with _blaming("floating_network_id"):
            balancers.neutron.check_external(options.floating_network_id)
    with _blaming("provider"):
        balancers.octavia.check_provider(options.provider)
    Services(manager, options, balancers)


@contextmanager
def _blaming(option: str) -> Iterator[None]:
    try:
        yield
    except Problem as problem:
        if problem.reason.startswith("Unknown"):
            raise ConfigError(f"[services] {option}: {problem}") from None
        raise


PART = Part(
    name="services",
    options=OPTIONS,
    switch="subnet_id",
    setup=_setup,
    rules=[
        kube.SERVICE.rule("list", "watch", "patch"),
        kube.SERVICE.rule("patch", subresource="status"),
        kube.ENDPOINT_SLICE.rule("list", "watch"),
        kube.NODE.rule("list", "watch"),
    ],
)
