"""The cloud that the soak runs in, and all who use it."""

from contextlib import ExitStack
from functools import partial
from random import Random
from types import SimpleNamespace

from sandbox import peers
from sandbox.cloud import Cloud
from sandbox.fabric import PROVIDER
from sandbox.kube import Kubernetes
from sandbox.kube_controller import KubeController
from sandbox.pki import bundle, make_pki
from sandbox.tenant import Tenant
from sandbox.web import EchoServer
from tests.kube.services.world import Svc, ours
from tests.scenario.api import POOL, Lb, listener, member, monitor, plug_in, pool, share
from tests.scenario.proxies import trusting
from tests.soak import user
from tests.soak.calls import Caller

OPTIONS = {"audit_interval": 30}
GATEWAYS, STEADY, COMPUTE = (0, 1), 2, 3
"""The chassis. The steady one never fails, and has the clients."""
_BACK = "10.0.1.0/24"
_PATIENT = monitor(delay=3, timeout=3, max_retries_down=10)
"""For ports of their own. OVN shares a port's check, and the users' give up after one probe."""


class World(ExitStack):
    """Until `upgrade`, the provider is `release`, on one host and with no nodes."""

    def __init__(self, seed, release):
        super().__init__()
        self.random, self.release = Random(seed), release
        self.sick, self.dark = set(), set()
        """The machines whose servers are stopped, and the chassis that have no power."""
        self.is_degraded = False
        self.chassis_of, self.web = {}, {}

    def build(self):
        venv = peers.release(self.release)
        layout = {"clustered": True, "chassis": 4, "gateways": len(GATEWAYS)}
        self.cloud = cloud = self.enter_context(
            Cloud(octavia_venv=venv, ovn_options=OPTIONS, **layout)
        )
        # When Neutron moves a gateway between two live chassis, OVN 26.03 may not make the physical
        # switch learn its new place. Every floating IP is then lost until the switch forgets.
        cloud.ovn.fabric.namespace.ip(f"link set {PROVIDER} type bridge ageing_time 500")
        cloud.mariadb.sql(
            "DELIMITER //\n"
            "CREATE TRIGGER octavia.doom BEFORE UPDATE ON octavia.member FOR EACH ROW "
            f"IF NEW.name = '{user.DOOMED}' THEN SIGNAL SQLSTATE '45000'; END IF//"
        )
        self.urls = [cloud.user.load_balancer.get_endpoint().partition("/v2")[0].rstrip("/")]
        self.admin = Caller(cloud.admin, self.urls, self.random)
        self._add_tenant()
        self._add_kubernetes()
        # A row that is not the provider's, on a switch and a router that have the provider's rows.
        cloud.nb.ctl("lb-add", "foreign", "10.0.0.250:80", f"{self.steady[0].v4}:81")
        cloud.nb.ctl("ls-lb-add", f"neutron-{self.front.id}", "foreign")
        cloud.nb.ctl("lr-lb-add", f"neutron-{self.router.id}", "foreign")
        self.users = [self.user]

    def upgrade(self):
        self.release = None
        self.cloud.restart_octavia(ovn_options=OPTIONS)

    @property
    def steps(self):
        return [each.step for each in (self.user, *self.users, self.switcher, self.deployer)]

    @property
    def services(self):
        """Those that a fault may kill for a moment, in the order in which they start."""
        names = ["sb", "neutron", "driver-agent", "octavia-api"]
        if len(self.urls) > 1:
            names += ["driver-agent-2", "octavia-api-2", "barbican"]
        return [*map(self.cloud.service, names), self.controller]

    def works(self, machine):
        return machine not in self.sick and self.chassis_of[machine] not in self.dark

    def _machine(self, tenant, net, name, chassis, address=None):
        made = tenant.machine(net, name, address, chassis=chassis)
        self.chassis_of[made] = self.cloud.chassis[chassis]
        for port in 80, 81, user.Switcher.PORT:
            made.serve(port)
        self.web[made] = self.enter_context(EchoServer(made, user.WEB_PORT))
        return made

    def _add_tenant(self):
        self.tenant = tenant = Tenant(self.cloud, self.cloud.user, POOL)
        self.front, back = tenant.network("10.0.0.0/24"), tenant.network(_BACK)
        self.router = tenant.router(self.front, back, gateway=True)
        machine, vips = partial(self._machine, tenant), self.front.v4
        self.servers = [
            machine(self.front, "a", GATEWAYS[0]),
            machine(self.front, "b", COMPUTE),
            machine(back, "c", GATEWAYS[1]),
        ]
        self.steady = [machine(self.front, "s", STEADY), machine(back, "t", STEADY, "10.0.1.50")]
        self.client, self.outsider = machine(self.front, "client", STEADY), self.cloud.outsider()
        self.clients = {tenant.connection.current_project_id: self.client}

        alone = pool(*(member(each, 81) for each in self.steady), healthmonitor=_PATIENT)
        self.quiet = Lb(tenant, vips, listener(80, alone))
        self.switcher = user.Switcher(tenant, self.urls, self.random, vips, self.steady, _PATIENT)
        self.floating_ips = {
            port_id: tenant.floating_ip(port_id).floating_ip_address
            for port_id in (self.switcher.lb.vip_port_id, self.steady[1].port.id)
        }
        self.user = user.User(
            tenant.connection, self.urls, self.random, self.servers, 5, vip_subnet_id=vips.id
        )

    def _add_kubernetes(self):
        self.cluster = cluster = self.enter_context(Kubernetes())["main"]
        cluster.install()
        options = {"subnet_id": self.front.v4.id, "members": "pods", **OPTIONS}
        sections = {"services": options, "kubernetes": {"lease_duration": 5}}
        self.controller = self.enter_context(
            KubeController(cluster, self.cloud.environment("demo"), **sections)
        )
        site = SimpleNamespace(cloud=self.cloud, tenant=self.tenant)
        internal = ours(internal="true")
        make = partial(Svc, cluster, site, "default/web", selector=None, annotations=internal)
        self.deployer = user.Deployer(make, self.random, self.servers)

    def finish_upgrade(self):
        """Add what the release lacks, or gets wrong."""
        self.cloud.add_nodes()
        self.urls.append(self.cloud.add_octavia_host(OPTIONS))
        pki = make_pki(self.cloud.workspace, "soak")
        self.tls = trusting(pki)
        self.user.secret = self.tenant.secret(bundle(pki.server_key, pki.server_cert))
        self.user.kinds = [user.PLAIN, user.PLAIN, user.CHECKED, user.HTTP, user.TLS]
        web = pool(*(member(each, user.WEB_PORT) for each in self.steady), protocol="HTTP")
        tls = {"protocol": user.TLS, "default_tls_container_ref": self.user.secret}
        self.quiet_proxy = Lb(self.tenant, self.front.v4, listener(80, web, **tls))
        self._add_rival()

    def _add_rival(self):
        """Another project on the front network, whose VIP has the address of the tenant's `t`."""
        rival = Tenant(self.cloud, self.cloud.new_project("rival"), POOL)
        share(self.tenant, self.front, rival)
        lookalike = rival.network(_BACK)
        entrance = plug_in(rival, rival.router(lookalike), self.front)
        thief = self._machine(rival, self.front, "thief", STEADY)
        thief.run("ip", "route", "add", _BACK, "via", entrance)
        own = self._machine(rival, lookalike, "own", COMPUTE)
        project_id = rival.connection.current_project_id
        self.clients[project_id] = self._machine(rival, lookalike, "visitor", STEADY)
        vip = {"vip_subnet_id": lookalike.v4.id, "vip_address": self.steady[1].v4}
        self.users.append(
            user.User(rival.connection, self.urls, self.random, [thief, own], 1, **vip)
        )
