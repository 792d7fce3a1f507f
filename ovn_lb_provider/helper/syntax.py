"""How addresses and our marks are written in OVN's rows. Only parsed values come in."""

from ovn_lb_provider.model.objects import Address

# Keys of `external_ids`. Neutron reads those of a serving row that start with `pool_`.
PROBE_PORT = "ovn-lb:probe-port:"
"""On a serving row, followed by a subnet id: the port that it probes that subnet from."""
HIDDEN = "ovn-lb:hidden"
"""On a switch port: as JSON, a load balancer's id and the addresses that it hid."""
CENTRALISED = "ovn-lb:centralised-by:"
"""On a NAT row, followed by a load balancer's id."""


def host(address: Address) -> str:
    """OVN silently ignores an IPv6 mapping that has no brackets."""
    return f"[{address}]" if address.version == 6 else str(address)


def endpoint(address: Address, port: int) -> str:
    return f"{host(address)}:{port}"
