"""The names of our Neutron ports.

Neutron publishes no addresses for an unowned, unbound port whose name starts `ovn-lb-vip-`. A VIP
needs that so that the router answers ARP for it. A probe source needs it because OVN marks every
member offline at a cold start if a port advertises the source address.
"""

import re

_UNADVERTISED = "ovn-lb-vip-"
_PROBE = f"{_UNADVERTISED}probe-"
_CHECKER = "ovn-lb-checker-"
CHECKER_OWNER = "ovn-lb:checker"
"""Not a `network:` owner, for which Neutron would turn port security off."""
CHECKER_GROUP = "ovn-lb-checker"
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


def checker_port(subnet_id: str) -> str:
    return f"{_CHECKER}{subnet_id}"


def checked_subnet(port_name: str) -> str | None:
    return port_name.removeprefix(_CHECKER) if port_name.startswith(_CHECKER) else None


def checker_device(project_id: str, node: str) -> str:
    return f"{project_id}/{node}"
