"""A network namespace inside a guest. Unlike a `Machine`, it has SCTP and 802.1Q."""

import itertools
import json
from collections import Counter
from collections.abc import Sequence

from openstack.network.v2.port import Port

from sandbox import guest_wire
from sandbox.guest import PYTHON, Guest
from sandbox.programs import Argument

_numbers = itertools.count(1)


class GuestNamespace:
    """It lasts as long as the guest. The protocols are "tcp", "udp" and "sctp"."""

    def __init__(self, guest: Guest, name: str) -> None:
        self.name = name
        self.netns = f"ns{next(_numbers)}"
        self.path = f"/run/netns/{self.netns}"
        self._guest = guest
        guest.ip(f"netns add {self.netns}")

    def ip(self, *commands: str) -> None:
        self._guest.ip(*commands, netns=self.netns)

    def run(self, *command: Argument, stdin: str = "") -> str:
        """Run a command in the namespace, and return its output."""
        return self._guest.run("ip", "netns", "exec", self.netns, *command, stdin=stdin)

    def serve(self, port: int, protocol: str = "tcp") -> None:
        """Answer "<name>:<port>" on every address."""
        self._wire("serve", protocol, port, self.name)

    def survey(
        self, address: str, port: int, protocol: str = "tcp", count: int = 30, timeout: float = 5
    ) -> Counter[str | None]:
        """The answers to `count` requests in turn. A refused connection counts as "refused"."""
        return Counter(json.loads(self._wire("survey", protocol, port, address, count, timeout)))

    def _wire(self, *arguments: object) -> str:
        return self.run(PYTHON, "-S", "-m", guest_wire.__name__, *map(str, arguments))


class GuestMachine(GuestNamespace):
    """One on a Neutron port. Make it with `KernelChassis.machine`."""

    def __init__(self, guest: Guest, name: str, port: Port) -> None:
        super().__init__(guest, name)
        self.port = port
        self.addresses: Sequence[str] = [fixed["ip_address"] for fixed in port.fixed_ips]

    @property
    def v4(self) -> str:
        return next(each for each in self.addresses if ":" not in each)

    @property
    def v6(self) -> str:
        return next(each for each in self.addresses if ":" in each)
