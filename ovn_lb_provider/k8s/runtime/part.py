"""A part is a feature of the controller that can be turned on by itself, such as `services`."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from oslo_config import cfg

from ovn_lb_provider.k8s import NAME
from ovn_lb_provider.k8s.runtime.kube import Json
from ovn_lb_provider.k8s.runtime.manager import Manager

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


@dataclass(frozen=True)
class Part:
    name: str
    """The part's name, and its section of the configuration file."""
    options: Sequence[cfg.Opt]
    enabled_by: str
    """The option that turns the part on when it is set."""
    setup: Callable[[Manager], object]
    """Registers informers and controllers. It must not write, and may raise `BadConfiguration`."""
    rules: Sequence[Json] = ()
    """The RBAC rules that the part needs in every namespace."""
    manifests: Callable[[str], Sequence[Json]] = lambda image: ()
    """Its CRDs, and any workloads of its own with their RBAC."""
    host_network: bool = False
    """Whether the controller has to run before pods have a network."""
    commands: Callable[[Commands], object] = lambda commands: None
    """Adds sub-commands. Each sets the default `run`, which is called with the arguments."""

    @property
    def workload(self) -> str:
        """The name of its Deployment and service account."""
        return NAME if self.name == "services" else f"{NAME}-{self.name}"
