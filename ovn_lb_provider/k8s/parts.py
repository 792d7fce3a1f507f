"""The list of the controller's parts, and of the configuration sections that they read."""

from ovn_lb_provider.config_file import Sections
from ovn_lb_provider.k8s.cni.manifests import daemon_set
from ovn_lb_provider.k8s.multicluster import part as multicluster
from ovn_lb_provider.k8s.ports import commands, manifests, options
from ovn_lb_provider.k8s.ports.controller import PoolController
from ovn_lb_provider.k8s.runtime import config
from ovn_lb_provider.k8s.runtime.part import Part
from ovn_lb_provider.k8s.services import part as services

# Declared here, because it spans `ports` and `cni`.
_PORTS = Part(
    name="ports",
    options=options.OPTIONS,
    enabled_by="driver",
    setup=PoolController,
    rules=manifests.RULES,
    manifests=lambda image: [*manifests.manifests(), *daemon_set(image)],
    host_network=True,
    commands=commands.add_commands,
)

PARTS: list[Part] = [services.PART, _PORTS, multicluster.PART]

SECTIONS: Sections = {**config.SECTIONS, **{part.name: part.options for part in PARTS}}
