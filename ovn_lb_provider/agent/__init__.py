"""Octavia's entry point in the driver agent."""

from typing import Protocol

from oslo_config import cfg

from ovn_lb_provider.agent.service import Agent
from ovn_lb_provider.clients.neutron import Neutron
from ovn_lb_provider.clients.octavia import Octavia
from ovn_lb_provider.clients.sockets import Sockets
from ovn_lb_provider.config import Settings


class Event(Protocol):
    def is_set(self) -> bool: ...

    def wait(self, timeout: float | None = None) -> bool: ...


def run(exit_event: Event) -> None:
    conf = cfg.CONF
    with Agent(Settings.read(conf), Neutron(conf), Octavia(conf), Sockets(conf)):
        exit_event.wait()
