"""The list of the controller's parts, and of the configuration sections that they read."""

from dataclasses import replace

from ovn_lb_provider.k8s.cni.manifests import daemon_set
from ovn_lb_provider.k8s.multicluster import part as multicluster
from ovn_lb_provider.k8s.ports import part as ports
from ovn_lb_provider.k8s.runtime import config
from ovn_lb_provider.k8s.runtime.part import Part
from ovn_lb_provider.k8s.services import part as services

_PORTS_WITH_PLUGIN = replace(
    ports.PART, manifests=lambda image: [*ports.PART.manifests(image), *daemon_set(image)]
)

PARTS: list[Part] = [services.PART, _PORTS_WITH_PLUGIN, multicluster.PART]

SECTIONS: config.Sections = {**config.SECTIONS, **{part.name: part.options for part in PARTS}}
