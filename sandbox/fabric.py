"""The physical network: one Linux bridge for the tunnels, and one for the provider networks."""

import itertools

from sandbox.namespaces import Namespace

UNDERLAY, PROVIDER = "underlay", "provider"

NO_IPV6 = {"ipv6/conf/default/disable_ipv6": 1}
"""Otherwise the kernel would send neighbour discovery from a switch's end of every cable."""


class Fabric:
    """It has a namespace of its own, so that it outlives any chassis."""

    def __init__(self) -> None:
        self.namespace = Namespace(NO_IPV6)
        self._cables = itertools.count(1)
        self.namespace.ip(
            *(f"link add {each} up type bridge mcast_snooping 0" for each in (UNDERLAY, PROVIDER))
        )

    def connect(self, bridge: str, namespace: Namespace, interface: str) -> str:
        """Give `namespace` an interface on a bridge. Returns the cable's name."""
        cable = f"cable{next(self._cables)}"
        lay_cable(self.namespace, cable, namespace, interface)
        self.namespace.ip(f"link set {cable} master {bridge}")
        return cable

    def plug(self, guest: Namespace, port_id: str | None) -> str:
        """For a machine that Neutron knows nothing about."""
        return self.connect(PROVIDER, guest, "eth0")

    def unplug(self, cable: str) -> None:
        self.namespace.ip(f"link delete {cable}")

    def close(self) -> None:
        self.namespace.close()


def lay_cable(switch: Namespace, cable: str, host: Namespace, interface: str) -> None:
    switch.ip(f"link add {cable} up type veth peer name {interface} netns {host.path}")
    # The userspace datapath forwards packets as they are, without completing checksums.
    host.run("ethtool", "--offload", interface, "tx", "off")
