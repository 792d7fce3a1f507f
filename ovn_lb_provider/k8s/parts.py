"""Every part of the controller."""

from ovn_lb_provider.k8s.multicluster import part as multicluster
from ovn_lb_provider.k8s.ports import part as ports
from ovn_lb_provider.k8s.runtime import config
from ovn_lb_provider.k8s.runtime.part import Part
from ovn_lb_provider.k8s.services import part as services

PARTS: list[Part] = [services.PART, ports.PART, multicluster.PART]

SECTIONS: config.Sections = {**config.SECTIONS, **{part.name: part.options for part in PARTS}}
