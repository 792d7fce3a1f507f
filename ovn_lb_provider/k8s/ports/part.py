"""Registers the `ports` part with the controller."""

from ovn_lb_provider.k8s.ports.commands import add_commands
from ovn_lb_provider.k8s.ports.controller import PoolController
from ovn_lb_provider.k8s.ports.manifests import RULES, manifests
from ovn_lb_provider.k8s.ports.options import OPTIONS
from ovn_lb_provider.k8s.runtime.part import Part

PART = Part(
    name="ports",
    options=OPTIONS,
    enabled_by="driver",
    setup=PoolController,
    rules=RULES,
    manifests=lambda image: manifests(),
    host_network=True,
    commands=add_commands,
)
