"""Plugs Services into the controller."""

from ovn_lb_provider.k8s.lb.load_balancers import LoadBalancerManager
from ovn_lb_provider.k8s.lb.option_checks import as_option_error, vip_subnets
from ovn_lb_provider.k8s.runtime import kube
from ovn_lb_provider.k8s.runtime.manager import Manager
from ovn_lb_provider.k8s.runtime.part import Part
from ovn_lb_provider.k8s.services.controller import Services
from ovn_lb_provider.k8s.services.options import OPTIONS, ServiceOptions


def _setup(manager: Manager) -> None:
    options = ServiceOptions(**vars(manager.config.services))
    load_balancers = LoadBalancerManager(manager.openstack, manager.cluster_uid, PART.name)
    vip_subnets(load_balancers.neutron, options.subnet_id, "[services] subnet_id")
    vip_subnets(
        load_balancers.neutron, options.cluster_ip_subnet_id, "[services] cluster_ip_subnet_id"
    )
    if options.floating_network_id:
        with as_option_error("[services] floating_network_id"):
            load_balancers.neutron.check_external(options.floating_network_id)
    with as_option_error("[services] provider"):
        load_balancers.octavia.check_provider(options.provider)
    Services(manager, options, load_balancers)


PART = Part(
    name="services",
    options=OPTIONS,
    enabled_by="subnet_id",
    setup=_setup,
    rules=[
        kube.SERVICE.rule("list", "watch", "patch"),
        kube.SERVICE.rule("patch", subresource="status"),
        kube.ENDPOINT_SLICE.rule("list", "watch"),
        kube.NODE.rule("list", "watch"),
    ],
)
