"""Registers the `services` part with the controller."""

from ovn_lb_provider.errors import BadConfiguration
from ovn_lb_provider.k8s.lb.creation import check_provider
from ovn_lb_provider.k8s.lb.load_balancers import LoadBalancerManager
from ovn_lb_provider.k8s.lb.option_checks import as_option_error, vip_subnets
from ovn_lb_provider.k8s.runtime import kube
from ovn_lb_provider.k8s.runtime.manager import Manager
from ovn_lb_provider.k8s.runtime.part import Part
from ovn_lb_provider.k8s.services.controller import ServiceController
from ovn_lb_provider.k8s.services.networks import classes
from ovn_lb_provider.k8s.services.options import OPTIONS


def _setup(manager: Manager) -> None:
    options = manager.config.services
    octavia, neutron = manager.octavia, manager.neutron
    load_balancers = LoadBalancerManager(octavia, neutron, manager.cluster_uid, PART.name)
    for name in "subnet_id", "cluster_ip_subnet_id":
        vip_subnets(load_balancers.subnets, getattr(options, name), f"[services] {name}")
    network_id = options.floating_network_id
    if network_id and not (neutron.get("networks", network_id) or {}).get("router:external"):
        message = f"This project sees no external network {network_id}."
        raise BadConfiguration(f"[services] floating_network_id: {message}")
    with as_option_error("[services] provider"):
        check_provider(octavia, options.provider)
    classes(tuple(options.classes))
    ServiceController(manager, options, load_balancers)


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
