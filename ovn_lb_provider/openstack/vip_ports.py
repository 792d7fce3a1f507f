"""The Neutron ports that hold a load balancer's VIP addresses."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import ip_address

import tenacity

from ovn_lb_provider.errors import AddressTaken, ApiRefused, Refused, Unavailable
from ovn_lb_provider.model import names
from ovn_lb_provider.model.objects import LoadBalancer, Vip
from ovn_lb_provider.model.policy import Policy
from ovn_lb_provider.openstack.neutron import Neutron, Port

_NO_ADDRESS = "already allocated", "No more IP addresses"

_retry_briefly = tenacity.retry(
    retry=tenacity.retry_if_exception_type(Unavailable),
    stop=tenacity.stop_after_attempt(3) | tenacity.stop_after_delay(5),
    wait=tenacity.wait_exponential(0.5),
    reraise=True,
)


@dataclass(frozen=True)
class WantedVip:
    subnet_id: str | None = None
    address: str | None = None


@dataclass(frozen=True)
class VipRequest:
    lb_id: str
    project_id: str
    network_id: str
    vips: tuple[WantedVip, ...]
    """The main VIP comes first."""
    port_id: str | None = None
    """The user's own port, for the main VIP and any other that it already has an address for."""


class VipPorts:
    def __init__(self, neutron: Neutron) -> None:
        self._neutron = neutron

    def provide(self, request: VipRequest, policy: Policy) -> list[Vip]:
        """Make or find a port for each wanted VIP. The user's own port is never changed."""
        given = self._neutron.expected_ports(id=request.port_id) if request.port_id else []
        if request.port_id and not given:
            raise Refused(f"The VIP port {request.port_id} does not exist.")
        if given and not policy.may_use(request.project_id, given[0].project_id):
            raise Refused(
                f"The VIP port {request.port_id} belongs to another project. Use a port of the "
                "load balancer's own project, or give a subnet."
            )
        vips = []
        for index, wanted in enumerate(request.vips):
            vip = _vip_on(given[0], wanted) if given else None
            if vip is None and given and index == 0:
                raise Refused(f"The VIP port {request.port_id} lacks the wanted address or subnet.")
            vips.append(vip or self._create(request, index, wanted))
        return vips

    def release(self, lb: LoadBalancer, spared: Collection[str] = ()) -> None:
        """Delete the ports that a provider made, including any that no VIP came to use."""
        made = self._neutron.expected_ports(device_id=names.vip_device(lb.id))
        ports = {port.id: port for port in made}
        if others := [vip.port_id for vip in lb.vips if vip.port_id not in ports]:
            ports |= {port.id: port for port in self._neutron.ports(id=others)}
        for port in ports.values():
            own = names.is_own_vip_port(lb.id, port.name, port.device_id, port.device_owner)
            if own and port.id not in spared:
                self._neutron.delete_port(port.id)

    @_retry_briefly
    def set_qos_policy(self, port_id: str, policy_id: str | None) -> None:
        with _as_refusal("set the VIP port's QoS policy"):
            self._neutron.update_port(port_id, qos_policy_id=policy_id)

    def _create(self, request: VipRequest, index: int, wanted: WantedVip) -> Vip:
        name, device_id = names.vip_port(request.lb_id, index), names.vip_device(request.lb_id)
        tried = False

        @_retry_briefly
        def find_or_create() -> Port:
            nonlocal tried
            # A call that timed out may have made the port all the same.
            if tried and (made := self._neutron.expected_ports(device_id=device_id, name=name)):
                return made[0]
            tried = True
            return self._neutron.create_port(
                request.network_id,
                wanted.subnet_id,
                wanted.address,
                name=name,
                device_id=device_id,
                project_id=request.project_id,
            )

        with _as_refusal("create a port"):
            vip = _vip_on(find_or_create(), wanted)
        if vip is None:
            raise AddressTaken(
                "Neutron gave the VIP port no address. Name a subnet that has free ones."
            )
        return vip


@contextmanager
def _as_refusal(action: str) -> Iterator[None]:
    """Pass on what the user can mend, such as a quota or an address outside its subnet."""
    try:
        yield
    except ApiRefused as error:
        if error.status == 409 and any(each in error.details for each in _NO_ADDRESS):
            raise AddressTaken(error.details) from error
        if error.status in (400, 409):
            raise Refused(f"Neutron refused to {action}: {error.details}") from error
        raise


def _vip_on(port: Port, wanted: WantedVip) -> Vip | None:
    for subnet_id, address in port.addresses:
        right_address = not wanted.address or address == ip_address(wanted.address)
        if right_address and wanted.subnet_id in (None, subnet_id):
            return Vip(address, port.id, subnet_id)
    return None
