"""Checks of the options that `[services]` and `[multicluster]` have in common."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from oslo_config import types

from ovn_lb_provider.errors import BadConfiguration
from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.lb.model import Subnet
from ovn_lb_provider.k8s.lb.subnets import SubnetResolver


class Id(types.String):
    def __call__(self, value: object) -> str:
        try:
            return str(uuid.UUID(str(value)))
        except ValueError:
            raise ValueError("give the ID, not the name") from None


def vip_subnets(resolver: SubnetResolver, ids: Sequence[str], option: str) -> list[Subnet]:
    with as_option_error(option):
        subnets = [resolver.subnet(each) for each in ids]
    families, networks = {e.cidr.version for e in subnets}, {e.network_id for e in subnets}
    if len(families) < len(subnets) or len(networks) > 1:
        raise BadConfiguration(f"{option}: name one subnet per IP family, on one network")
    return subnets


@contextmanager
def as_option_error(option: str) -> Iterator[None]:
    """Report something that the cloud does not have as an error in this option."""
    try:
        yield
    except Problem as problem:
        raise BadConfiguration(f"{option}: {problem}") from None
