"""Building networks, machines and load balancers as one project, and removing them afterwards."""

import base64
import functools
import ipaddress
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from openstack import exceptions
from openstack.connection import Connection
from openstack.load_balancer.v2.load_balancer import LoadBalancer
from openstack.network.v2.floating_ip import FloatingIP
from openstack.network.v2.network import Network
from openstack.network.v2.port import Port
from openstack.network.v2.router import Router
from openstack.network.v2.subnet import Subnet
from typing_extensions import Self

from sandbox.cloud import Cloud
from sandbox.errors import SandboxError
from sandbox.kernel_chassis import KernelChassis
from sandbox.machines import Machine
from sandbox.networks import Net
from sandbox.waiting import wait_for

# Each kind of thing can be removed once the kinds before it are gone.
_REMOVAL_ORDER = ("load balancer", "floating ip", "machine", "port", "router", "network", "group")
_ROUTER_INTERFACE = "network:router_interface"


class Tenant:
    """Use as a context manager. Leaving also removes what others put on the tenant's networks.

    With `pool`, Neutron picks only the addresses at those offsets in each new subnet. The others
    are then safe to ask for by name.
    """

    def __init__(self, cloud: Cloud, connection: Connection, pool: range | None = None) -> None:
        self._pool = pool
        self.cloud = cloud
        self.connection = connection
        self._neutron = connection.network
        self._octavia = connection.load_balancer
        # Only an administrator may bind a port to a host, or delete it afterwards.
        self._admin = cloud.admin.network
        self._removals: dict[str, list[Callable[[], object]]] = {k: [] for k in _REMOVAL_ORDER}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Remove everything. A failure is raised after the rest has been tried."""
        with ExitStack() as stack:
            for removals in reversed(self._removals.values()):
                for remove in removals:
                    stack.callback(_unless_gone, remove)
                removals.clear()

    def network(self, *cidrs: str, **fields: Any) -> Net:
        network = self._neutron.create_network(**fields)
        self._removals["load balancer"].append(lambda: self._empty_of_load_balancers(network.id))
        self._removals["network"].append(lambda: self._delete_network(network.id))
        return Net(network, [self._create_subnet(network, cidr) for cidr in cidrs])

    def router(self, *nets: Net, gateway: bool = False, **fields: Any) -> Router:
        """A router on every subnet of `nets`, and with `gateway` on the public network too."""
        if gateway:
            fields["external_gateway_info"] = {"network_id": self.cloud.public.id}
        router = self._neutron.create_router(**fields)
        self._removals["router"].append(lambda: self._delete_router(router))
        for net in nets:
            for subnet in net.subnets:
                self._neutron.add_interface_to_router(router, subnet=subnet.id)
        return router

    def floating_ip(self, port_id: str | None = None, **fields: Any) -> FloatingIP:
        if port_id:
            fields["port_id"] = port_id
        floating_ip = self._neutron.create_ip(floating_network_id=self.cloud.public.id, **fields)
        self._removals["floating ip"].append(lambda: self._delete_floating_ip(floating_ip))
        return floating_ip

    @functools.cached_property
    def open_group(self) -> str:
        """The id of a security group that admits everything."""
        group = self._neutron.create_security_group(name="open")
        self._removals["group"].append(lambda: self._neutron.delete_security_group(group))
        rules = [
            {"security_group_id": group.id, "direction": "ingress", "ethertype": family}
            for family in ("IPv4", "IPv6")
        ]
        list(self._neutron.create_security_group_rules(rules))
        return str(group.id)

    def port(self, net: Net, address: str | None = None, **fields: Any) -> Port:
        """An unbound port with an address of each family that `net` has, `address` among them."""
        return self._create_port(self.connection, net, address, fields)

    def machine(
        self,
        net: Net,
        name: str,
        address: str | None = None,
        port: Port | None = None,
        security_groups: Sequence[str] | None = None,
        chassis: int | KernelChassis = 0,
    ) -> Machine:
        """Boot a machine on a new or the given port, and wait until OVN has the port up.

        The port's security groups become `security_groups`, by default the open group.
        """
        host = self.cloud.chassis[chassis] if isinstance(chassis, int) else chassis
        fields: dict[str, Any] = {"binding_host_id": host.host, "device_owner": "compute:nova"}
        if (port or net.network).is_port_security_enabled:
            groups = [self.open_group] if security_groups is None else list(security_groups)
            fields["security_group_ids"] = groups
        if port is None:
            fields |= {"name": name, "project_id": self.connection.current_project_id}
            port = self._create_port(self.cloud.admin, net, address, fields)
        else:
            self._borrow(port)
            port = self._admin.update_port(port.id, **fields)

        addresses = [fixed["ip_address"] for fixed in port.fixed_ips]
        machine = Machine(host, name, net, port.mac_address, addresses, port)
        self._removals["machine"].append(machine.close)
        self.cloud.nb.ctl("wait-until", "Logical_Switch_Port", port.id, "up=true")
        self.cloud.sync()
        return machine

    def secret(self, payload: bytes) -> str:
        """Store a secret in Barbican, which runs in a cloud with nodes. Returns its reference."""
        made = self.connection.key_manager.create_secret(
            payload=base64.b64encode(payload).decode(),
            payload_content_type="application/octet-stream",
            payload_content_encoding="base64",
        )
        return str(made.secret_ref)

    def load_balancer(self, **fields: Any) -> LoadBalancer:
        """Create a load balancer, and wait until it is ACTIVE."""
        created = self._octavia.create_load_balancer(**fields)
        self._removals["load balancer"].append(lambda: self._delete_load_balancer(created))
        return self.settle(created)

    def settle(self, lb: LoadBalancer | str, timeout: float = 60) -> LoadBalancer:
        """Fetch a load balancer once it is no longer PENDING_*. Raises if it is then in ERROR."""
        settled = self._not_pending(lb, timeout)
        if settled.provisioning_status == "ERROR":
            raise SandboxError(f"load balancer {settled.id} is in ERROR")
        return settled

    def settle_deleted(self, lb: LoadBalancer | str, timeout: float = 60) -> None:
        """Wait until a load balancer's deletion is complete."""
        with suppress(exceptions.NotFoundException):
            status = self._not_pending(lb, timeout).provisioning_status
            if status != "DELETED":
                raise SandboxError(f"load balancer {_id(lb)} is {status}, not deleted")

    def statuses(self, lb: LoadBalancer | str) -> dict[str, Any]:
        """The tree of a load balancer's provisioning and operating statuses."""
        response = self._octavia.get(f"/lbaas/loadbalancers/{_id(lb)}/status")
        exceptions.raise_from_response(response)
        tree: dict[str, Any] = response.json()["statuses"]["loadbalancer"]
        return tree

    def _not_pending(self, lb: LoadBalancer | str, timeout: float) -> LoadBalancer:
        def fetch() -> LoadBalancer | None:
            fresh = self._octavia.get_load_balancer(_id(lb))
            return None if fresh.provisioning_status.startswith("PENDING_") else fresh

        return wait_for(fetch, f"load balancer {_id(lb)} to leave PENDING_*", timeout)

    def _create_subnet(self, network: Network, cidr: str) -> Subnet:
        parsed, fields = ipaddress.ip_network(cidr), {}
        if self._pool:
            first, last = (str(parsed[self._pool[end]]) for end in (0, -1))
            fields["allocation_pools"] = [{"start": first, "end": last}]
        return self._neutron.create_subnet(
            name=network.name,
            network_id=network.id,
            project_id=network.project_id,
            cidr=cidr,
            ip_version=parsed.version,
            is_dhcp_enabled=False,
            **fields,
        )

    def _create_port(
        self, creator: Connection, net: Net, address: str | None, fields: dict[str, Any]
    ) -> Port:
        if address:
            chosen = net.subnet_of(address)
            other_family = [s for s in net.subnets if s.ip_version != chosen.ip_version]
            fields["fixed_ips"] = [
                {"subnet_id": chosen.id, "ip_address": address},
                *({"subnet_id": subnet.id} for subnet in other_family[:1]),
            ]
        port = creator.network.create_port(network_id=net.id, **fields)
        self._removals["port"].append(lambda: self._admin.delete_port(port))
        return port

    def _borrow(self, port: Port) -> None:
        """Arrange to hand a port back as it is now, so that it holds on to no group of ours."""
        before = {
            "binding_host_id": port.binding_host_id or "",
            "device_owner": port.device_owner,
            "security_group_ids": port.security_group_ids,
        }
        self._removals["machine"].append(lambda: self._admin.update_port(port.id, **before))

    def _delete_load_balancer(self, lb: LoadBalancer) -> None:
        if self._not_pending(lb, timeout=30).provisioning_status != "DELETED":
            self._octavia.delete_load_balancer(lb.id, cascade=True)
            self.settle_deleted(lb)

    def _empty_of_load_balancers(self, network_id: str) -> None:
        for lb in list(self._octavia.load_balancers(vip_network_id=network_id)):
            _unless_gone(functools.partial(self._delete_load_balancer, lb))

    def _delete_floating_ip(self, floating_ip: FloatingIP) -> None:
        for forwarding in list(self._neutron.port_forwardings(floating_ip)):
            self._neutron.delete_port_forwarding(forwarding, floating_ip)
        self._neutron.delete_ip(floating_ip)

    def _delete_router(self, router: Router) -> None:
        for port in list(self._admin.ports(device_id=router.id, device_owner=_ROUTER_INTERFACE)):
            self._admin.remove_interface_from_router(router, port=port.id)
        self._admin.delete_router(router)

    def _delete_network(self, network_id: str) -> None:
        for port in list(self._admin.ports(network_id=network_id)):
            if port.device_owner == _ROUTER_INTERFACE:
                self._admin.remove_interface_from_router(port.device_id, port=port.id)
            # Neutron removes its own ports with the network.
            elif not port.device_owner.startswith("network:"):
                self._admin.delete_port(port)
        self._admin.delete_network(network_id)


def _id(lb: LoadBalancer | str) -> str:
    return lb if isinstance(lb, str) else str(lb.id)


def _unless_gone(remove: Callable[[], object]) -> None:
    with suppress(exceptions.NotFoundException):
        remove()
