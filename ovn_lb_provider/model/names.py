"""The names of our Neutron ports.

Neutron publishes no addresses for an unowned, unbound port whose name starts `ovn-lb-vip-`. A VIP
needs that so that the router answers ARP for it. A probe source needs it because OVN marks every
member offline at a cold start if a port advertises the source address.
"""

import re
from typing import NamedTuple

_UNADVERTISED = "ovn-lb-vip-"
_PROBE = f"{_UNADVERTISED}probe-"
RETIRING = "retiring"
"""In place of its generation, on a proxy instance that gets no new connection."""
_VIP = re.compile(rf"{_UNADVERTISED}(?:additional-\d+-)?([0-9a-f-]{{36}})")


def vip_port(lb_id: str, index: int = 0) -> str:
    return f"{_UNADVERTISED}additional-{index}-{lb_id}" if index else f"{_UNADVERTISED}{lb_id}"


def vip_owner(port_name: str) -> str | None:
    found = _VIP.fullmatch(port_name)
    return found[1] if found else None


def vip_device(lb_id: str) -> str:
    return f"lb-{lb_id}"


def is_own_vip_port(lb_id: str, name: str, device_id: str, device_owner: str) -> bool:
    """Whether a provider made this port, and not a user. Ours stays ours if it is renamed."""
    named = name.startswith(_UNADVERTISED) and name.endswith(lb_id)
    return named or (device_id == vip_device(lb_id) and not device_owner)


def probe_port(subnet_id: str) -> str:
    return f"{_PROBE}{subnet_id}"


def probed_subnet(port_name: str) -> str | None:
    return port_name.removeprefix(_PROBE) if port_name.startswith(_PROBE) else None


class Role(NamedTuple):
    """What a port that is bound to a node is for."""

    group: str
    """Its security group's name, with which its own begins too."""
    owner: str
    """Not a `network:` owner, for which Neutron would turn port security off."""

    def port(self, key: str) -> str:
        return f"{self.group}-{key}"

    def key_of(self, port_name: str, device_owner: str) -> str | None:
        fits = device_owner == self.owner and port_name.startswith(self.port(""))
        return port_name.removeprefix(self.port("")) if fits else None


CHECKER = Role("ovn-lb-checker", "ovn-lb:checker")
PROXY = Role("ovn-lb-proxy", "ovn-lb:proxy")


def node_device(label: str, node: str) -> str:
    return f"{label}/{node}"
