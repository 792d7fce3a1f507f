"""Octavia's entry point in the driver agent."""

from typing import Protocol

from oslo_config import cfg

from ovn_lb_provider.agent.core import AgentContext
from ovn_lb_provider.agent.service import Agent


class Event(Protocol):
    def is_set(self) -> bool: ...

    def wait(self, timeout: float | None = None) -> bool: ...


def run(exit_event: Event) -> None:
    with Agent(AgentContext.read(cfg.CONF)):
        exit_event.wait()
