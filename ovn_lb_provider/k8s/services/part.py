"""Plugs Services into the controller."""

from ovn_lb_provider.k8s.lb.balancers import Balancers
from ovn_lb_provider.k8s.lb.settings import blaming, vip_subnets
from ovn_lb_provider.k8s.runtime import kube
from ovn_lb_provider.k8s.runtime.manager import Manager
from ovn_lb_provider.k8s.runtime.part import Part
from ovn_lb_provider.k8s.services.controller import Services
from ovn_lb_provider.k8s.services.options import OPTIONS, Options


def _setup(manager: Manager) -> None:
    options = Options(**vars(manager.config.services))
    balancers = Balancers(manager.openstack, manager.cluster_uid, PART.name)
    vip_subnets(balancers.neutron, options.subnet_id, "[services] subnet_id")
    vip_subnets(balancers.neutron, options.cluster_ip_subnet_id, "[services] cluster_ip_subnet_id")
    if options.floating_network_id:
        with blaming("[services] floating_network_id"):
            balancers.neutron.check_external(options.floating_network_id)
    with blaming("[services] provider"):
        balancers.octavia.check_provider(options.provider)
    Services(manager, options, balancers)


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
