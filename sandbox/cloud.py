"""The whole cloud: MariaDB, Keystone, Neutron, Octavia, Barbican, OVN central and chassis."""

import functools
import ipaddress
import itertools
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from openstack.connection import Connection
from typing_extensions import Self

from sandbox import apis, identity, programs, seed, series
from sandbox.chassis import PHYSICAL_NETWORK
from sandbox.machines import Machine
from sandbox.mariadb import MariaDb
from sandbox.namespaces import require_root
from sandbox.networks import Net
from sandbox.nodes import Node
from sandbox.ovn import Ovn
from sandbox.pki import Pki, make_pki
from sandbox.processes import Workspace
from sandbox.services import Service
from sandbox.settings import PASSWORD, REGION, VENV, Options, Settings

_PUBLIC_CIDR = "172.24.0.0/16"
_PUBLIC_POOL = {"start": "172.24.4.1", "end": "172.24.99.254"}
_FIRST_OUTSIDER = ipaddress.ip_address("172.24.100.1")


class Cloud:
    """Use as a context manager: entering starts everything, and leaving removes all of it.

    `octavia_venv` is another virtualenv to run Octavia from, and `ovn_options` are added to the
    [ovn] section of octavia.conf. With `clustered`, the northbound database is a RAFT cluster.
    Of the `chassis`, the first `gateways` are gateways. `ovn` is a version, such as "26.03".
    `octavia` and `neutron` are older releases of OpenStack, such as "2023.1". With `nodes`, every
    chassis runs `ovn-lb-node`, and Barbican runs too. Octavia's API has `api_workers` processes.
    """

    def __init__(
        self,
        progress: Callable[[str], object] = lambda message: None,
        octavia_venv: Path | None = None,
        provider: str = "ovn",
        ovn_options: Options | None = None,
        clustered: bool = False,
        chassis: int = 1,
        gateways: int = 1,
        ovn: str | None = None,
        octavia: str | None = None,
        neutron: str | None = None,
        nodes: bool = False,
        api_workers: int = 1,
    ) -> None:
        self._api_workers = api_workers
        self.nodes: list[Node] = []
        """One for each chassis, in their order, or none."""
        self._with_nodes = nodes
        self.octavia_series = series.chosen(octavia, series.OCTAVIA_VARIABLE)
        self.neutron_series = series.chosen(neutron, series.NEUTRON_VARIABLE)
        self._layout = clustered, chassis, gateways
        self._ovn_version = ovn
        self._progress = progress
        self._octavia = octavia_venv, ovn_options
        self._provider = provider
        self._services: dict[str, Service] = {}
        self._outsiders = itertools.count()
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        require_root()
        began = time.monotonic()
        try:
            self._lay_out()
            self._boot()
        except BaseException:
            self._cleanup.close()
            raise
        self._progress(f"The cloud is up after {time.monotonic() - began:.0f} s")
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    def _lay_out(self) -> None:
        self.octavia_venv = self.octavia_series.with_provider() if self.octavia_series else VENV
        self.neutron_venv = self.neutron_series.with_neutron() if self.neutron_series else VENV
        self.workspace = self._cleanup.enter_context(Workspace(self._ovn_version))
        self.ovn = self._cleanup.enter_context(closing(Ovn(self.workspace, *self._layout)))
        self.nb, self.sb, self.chassis = self.ovn.nb, self.ovn.sb, self.ovn.chassis
        self.mariadb = MariaDb(self.workspace)
        projects = "keystone", "neutron", "octavia", "barbican"
        ports = {name: self.workspace.reserve_port() for name in projects}
        self.api_ports = ports
        self._settings = Settings(self.workspace.path, ports, self.mariadb, self.nb, self.sb)
        self.neutron_conf = self._settings.conf("neutron")
        self.octavia_conf = self._settings.conf("octavia")
        self._settings.write_keystone()
        self._settings.write_barbican()
        self._settings.write_neutron(self.neutron_venv)
        self._add(
            *self.ovn.services,
            self.mariadb,
            apis.keystone(self.workspace, self._settings),
            apis.barbican(self.workspace, self._settings),
            apis.neutron(self.workspace, self._settings, self.neutron_venv),
        )
        self._cleanup.callback(self._close_nodes)
        self._configure_octavia(*self._octavia)
        self.admin = self.connect("admin")
        self.user = self.connect("demo")

    def _boot(self) -> None:
        seed.plant(self.workspace, self._settings, self._progress)
        self._progress(
            f"Starting MariaDB, and OVN {self.ovn.version} with {len(self.chassis)} chassis"
        )
        self.mariadb.launch()
        self.ovn.start()
        self.mariadb.wait()
        identity.update_catalogue(self._settings)
        for project, venv in ("octavia", self.octavia_venv), ("neutron", self.neutron_venv):
            if venv != VENV:
                self._progress(f"Creating the database of {venv.name}")
                seed.replace_database(self.workspace, self._settings, project, venv)

        self._progress("Starting Keystone, Neutron and Octavia")
        keystone, neutron, agent, api = map(
            self.service, ("keystone", "neutron", "driver-agent", "octavia-api")
        )
        for service in neutron, keystone, agent:
            service.launch()
        # The API drops a provider that fails to load, as one may that cannot reach the agent.
        agent.wait()
        api.launch()
        for service in keystone, neutron, api:
            service.wait()
        if self.octavia_series:
            identity.let_members_balance(self.admin)
        if self._with_nodes:
            self._start_nodes()

    def _add(self, *services: Service) -> None:
        self._services.update({service.name: service for service in services})

    def _configure_octavia(self, venv: Path | None, ovn_options: Options | None) -> None:
        self._octavia = venv, ovn_options
        venv = Path(venv or self.octavia_venv).absolute()
        options = {**self._node_api(0), **(ovn_options or {})}
        self._settings.write_octavia(self._provider, options, self.octavia_series)
        self._add(
            apis.DriverAgent(self.workspace, self._settings, venv),
            apis.octavia_api(self.workspace, self._settings, venv, self._api_workers),
        )

    def service(self, name: str) -> Service:
        if name not in self._services:
            raise LookupError(f"no service is named {name!r}; try {', '.join(self._services)}")
        return self._services[name]

    def start(self, name: str) -> None:
        """Start a service unless it is running, and wait until it answers."""
        self.service(name).start()

    def stop(self, name: str) -> None:
        self.service(name).stop()

    def kill(self, name: str) -> None:
        self.service(name).kill()

    def log(self, name: str) -> Path:
        """A service's output. An API logs `REQ <method> <uri> <status> <n>ms <user agent>`."""
        return self.service(name).log

    def restart_octavia(self, venv: Path | None = None, ovn_options: Options | None = None) -> None:
        """Restart Octavia on the same database. With no arguments: our virtualenv, no options."""
        self.stop("octavia-api")
        self.stop("driver-agent")
        self._configure_octavia(venv, ovn_options)
        self.start("driver-agent")
        self.start("octavia-api")

    def add_octavia_host(self, ovn_options: Options | None = None) -> str:
        """Start `driver-agent-2` and `octavia-api-2`. Returns that API, which no catalog lists."""
        ports = {**self._settings.ports, "octavia": self.workspace.reserve_port()}
        settings = replace(self._settings, ports=ports, host="-2")
        options = {**self._node_api(1), **(ovn_options or {})}
        settings.write_octavia(self._provider, options, self.octavia_series)
        where = self.workspace, settings, self.octavia_venv
        for service in apis.DriverAgent(*where), apis.octavia_api(*where):
            self._add(service)
            service.start()
        return settings.url("octavia")

    def add_nodes(self) -> None:
        """Do what `nodes=True` does, to a cloud that is running. That restarts the driver agent."""
        self._with_nodes = True
        self.stop("driver-agent")
        api = self.service("octavia-api")
        self._configure_octavia(*self._octavia)
        self._add(api)
        self.start("driver-agent")
        self._start_nodes()

    def remove_nodes(self) -> None:
        """Stop the nodes, and make the provider forget them."""
        self._close_nodes()
        self.stop("barbican")
        marks = [f'"ovn-lb:{k}:{c.name}"' for c in self.chassis for k in ("node", "drained-node")]
        self.nb.ctl("remove", "NB_Global", ".", "external_ids", *marks)

    @functools.cached_property
    def _node_channel(self) -> tuple[Pki, list[int]]:
        """The authority, and a port for each of the two Octavia hosts that there can be."""
        return make_pki(self.workspace, "nodes"), [self.workspace.reserve_port() for _ in range(2)]

    def _node_api(self, host: int) -> Options:
        if not self._with_nodes:
            return {}
        pki, ports = self._node_channel
        return {
            "node_api_port": ports[host],
            "node_api_private_key": pki.server_key,
            "node_api_certificate": pki.server_cert,
            "node_api_ca_cert": pki.ca_cert,
        }

    def _start_nodes(self) -> None:
        self._progress("Starting Barbican, and ovn-lb-node on each chassis")
        self.service("barbican").launch()
        for chassis in self.chassis:
            self.nodes.append(node := Node(self.workspace, chassis, *self._node_channel))
            chassis.guests = [node]
            self._add(node)
            node.launch()
        for chassis, node in zip(self.chassis, self.nodes, strict=True):
            node.wait()
            self.nb.ctl(
                "wait-until", "NB_Global", ".", f'external_ids:"ovn-lb:node:{chassis.name}"!=""'
            )
        self.start("barbican")

    def _close_nodes(self) -> None:
        while self.nodes:
            self.nodes.pop().close()
        for chassis in self.chassis:
            chassis.guests = []

    def sync(self) -> None:
        """Wait until every running chassis has caught up with the northbound database."""
        self.ovn.sync()

    def repair_neutron(self) -> None:
        """Make OVN agree with Neutron's database, as the maintenance worker would in time."""
        options = f"--config-file={self.neutron_conf}", "--ovn-neutron_sync_mode=repair"
        path = f"PATH={self.workspace.ovn.search_path}"
        programs.run("env", path, self.neutron_venv / "bin/neutron-ovn-db-sync-util", *options)

    def connect(self, user: str, project: str | None = None) -> Connection:
        """Log in to `project`, by default the one named like the user."""
        return self._cleanup.enter_context(identity.connect(self._settings, user, project))

    def new_project(self, name: str) -> Connection:
        """Create a project with one ordinary member of the same name, and log in."""
        identity.add_project(self.admin, name, {name: ["member"]})
        return self.connect(name)

    def environment(self, user: str = "admin") -> dict[str, str]:
        """Variables that point `openstack` and the OVN and OVS tools at this cloud."""
        return {
            "PATH": f"{VENV / 'bin'}:{self.workspace.ovn.search_path}",
            "OS_AUTH_URL": self._settings.url("keystone"),
            "OS_REGION_NAME": REGION,
            "OS_USERNAME": user,
            "OS_PASSWORD": PASSWORD,
            "OS_PROJECT_NAME": user,
            "OS_USER_DOMAIN_ID": "default",
            "OS_PROJECT_DOMAIN_ID": "default",
            "OVN_NB_DB": self.nb.unix,
            "OVN_SB_DB": self.sb.unix,
            "OVN_RUNDIR": str(self.workspace.path),
            "OVS_RUNDIR": str(self.workspace.path),
            "no_proxy": "127.0.0.1",
        }

    @functools.cached_property
    def public(self) -> Net:
        """The shared external network, which is flat on br-ex."""
        network = self.admin.network.create_network(
            name="public",
            is_shared=True,
            is_router_external=True,
            provider_network_type="flat",
            provider_physical_network=PHYSICAL_NETWORK,
        )
        subnet = self.admin.network.create_subnet(
            name="public",
            network_id=network.id,
            ip_version=4,
            cidr=_PUBLIC_CIDR,
            allocation_pools=[_PUBLIC_POOL],
            is_dhcp_enabled=False,
        )
        return Net(network, [subnet])

    def outsider(self) -> Machine:
        """A new machine on the public subnet that Neutron knows nothing about."""
        address = _FIRST_OUTSIDER + next(self._outsiders)
        mac = "02:00:" + address.packed.hex(":")
        machine = Machine(self.ovn.fabric, "outsider", self.public, mac, [str(address)], None)
        self._cleanup.callback(machine.release)
        return machine
