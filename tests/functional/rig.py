"""The real driver and agent on real OVSDB servers, between stand-ins for Octavia and Neutron."""

import json
from contextlib import ExitStack
from dataclasses import replace
from io import StringIO
from ipaddress import ip_address
from uuid import uuid4

import pytest

from ovn_lb_provider.agent.core import AgentContext, Timing
from ovn_lb_provider.agent.service import Agent
from ovn_lb_provider.cli.app import App
from ovn_lb_provider.config import Settings
from ovn_lb_provider.driver import OvnProviderDriver
from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper.topology import ACTIVE, HEALTH_KNOWN
from ovn_lb_provider.model.fields import FieldValidator
from ovn_lb_provider.model.policy import Policy
from ovn_lb_provider.openstack.driver_agent import DriverAgentClient
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.openstack.octavia import Octavia
from ovn_lb_provider.ovsdb import records, rpc
from ovn_lb_provider.ovsdb.endpoint import Endpoint
from ovn_lb_provider.request_handler import RequestHandler
from sandbox import releases
from sandbox.ovsdb import OvsdbServer
from sandbox.waiting import wait_for
from tests import wire
from tests.functional import northd
from tests.functional.neutron import ANOTHER, SERVICE, FakeNeutron
from tests.functional.octavia import LISTENER, MEMBER, MONITOR, POOL, FakeOctavia

QUICK = Timing(
    grace=0.3, request_timeout=0.5, outage_timeout=0.5, collect_after=0.2, check_interval=0.05
)
_ENABLED = """[api_settings]
enabled_provider_drivers = amphora:Amphora, ovn:OVN
[driver_agent]
enabled_provider_agents = ovn
"""


class Database:
    def __init__(self, endpoint):
        self.endpoint = endpoint

    def transact(self, *operations):
        return rpc.transact(self.endpoint, 30, operations)

    def rows(self, table):
        return self.snapshot(table)[0]

    def snapshot(self, *tables):
        """Each table's rows, from one transaction, so that references between them hold."""
        results = self.transact(*({"op": "select", "table": each, "where": []} for each in tables))
        return [
            [{name: _plain(value) for name, value in row.items()} for row in result["rows"]]
            for result in results
        ]


def _plain(value):
    match value:
        case ["map", pairs]:
            return dict(pairs)
        case ["set", items]:
            return sorted(map(_plain, items))
        case ["uuid", text]:
            return text
    return value


def _listed(value):
    return value if isinstance(value, list) else [value]


class Rig(ExitStack):
    """Starts with the networks `front` and `back` on one router, and two machines on each."""

    def __init__(self, workspace, nb=None, sb=None, **settings):
        super().__init__()
        self.workspace = workspace
        self.nb_server, self.nb = self._database(nb, "ovn-nb")
        self.sb_server, self.sb = self._database(sb, "ovn-sb")
        self.settings = replace(
            Settings(self.nb.endpoint, self.sb.endpoint, 5, FieldValidator(), Policy(), 3600),
            **settings,
        )
        self.neutron, self.octavia = FakeNeutron(self.nb), FakeOctavia()
        self._neutron_client = Neutron(wire.connection(self.neutron.answer, SERVICE))
        self._octavia_client = Octavia(wire.connection(self.octavia.answer))
        self._driver_agent = DriverAgentClient(self.octavia)
        self.octavia.driver = OvnProviderDriver(
            RequestHandler(self.settings, self._neutron_client, self._driver_agent)
        )
        self.front, self.front6 = self.neutron.add_network("front", "10.0.0.0/24", "fd00::/64")
        (self.back,) = self.neutron.add_network("back", "10.0.1.0/24")
        self.neutron.add_router("router", "front", "back")
        self.machines = {
            str(subnet.cidr[n]): self.neutron.boot(subnet, str(subnet.cidr[n]))
            for subnet in (self.front, self.front6, self.back)
            for n in (10, 100)
        }
        self.agent = None
        self.callback(self.stop_agent)
        self.start_agent()

    def _database(self, endpoint, schema):
        if endpoint:
            return None, Database(endpoint)
        server = OvsdbServer(self.workspace, f"{schema}-{uuid4().hex[:6]}", schema)
        server.start()
        self.callback(server.kill)
        return server, Database(Endpoint(server.database, (server.tcp,), max_backoff=0.25))

    def new_agent(self, timing=QUICK):
        return Agent(self.context(timing))

    def context(self, timing=QUICK):
        return AgentContext(
            self.settings, self._neutron_client, self._octavia_client, self._driver_agent, timing
        )

    def cli(self, *arguments, table=False):
        """Runs `ovn-lb`. Returns its exit code, its output as data, and what it said besides."""
        conf = self.workspace.path / "octavia.conf"
        conf.write_text(_ENABLED)
        out, err = StringIO(), StringIO()
        app = App(lambda _: self.context(), stdout=out, stderr=err)
        with northd.answering(self.nb):
            code = app.run(
                [f"--config-file={conf}", *arguments, *([] if table else ["-f", "json"])]
            )
        text = out.getvalue()
        return code, text if table or not text else json.loads(text), err.getvalue()

    def start_agent(self, timing=QUICK):
        self.agent = self.new_agent(timing).__enter__()
        self.wait_until_connected()

    def wait_until_connected(self):
        assert self.agent.index.wait_for(lambda t: t.first(ACTIVE) and t.first(HEALTH_KNOWN), 30)

    def stop_agent(self):
        if self.agent:
            self.agent.__exit__()
        self.agent = None

    def settle(self):
        """Wait until the agent has seen all that was written, and has nothing left to do."""
        for database in self.agent.core.nb, self.agent.core.sb:
            database.commit(
                [{"op": "comment", "comment": "the answer follows all earlier updates"}]
            )
        assert self.agent.queue.wait_until_idle(30)
        assert not self.octavia.pending()

    def collect(self):
        """Do now what the agent does a while after a probe port falls out of use."""
        for subnet_id in list(self.neutron.all_subnets):
            self.agent.core.probe_ports.collect(subnet_id)

    def wait_until_unlocked(self):
        wait_for(lambda: not self.octavia.pending(), "nothing to be PENDING")

    def lb(self, *addresses, monitored=True, settle=True, **fields):
        """A load balancer with one listener and one pool. Returns their ids, and the members'."""
        ids = Ids(addresses)
        children = [
            (LISTENER, {"listener_id": ids.listener, "default_pool_id": ids.pool}),
            (POOL, {"pool_id": ids.pool}),
            *[(MONITOR, {"healthmonitor_id": ids.monitor, "pool_id": ids.pool})] * monitored,
            *[
                (MEMBER, {"member_id": member_id, "pool_id": ids.pool, **self._at(address)})
                for address, member_id in ids.members.items()
            ],
        ]
        subnet = fields.pop("subnet", self.front)
        self.octavia.create_lb(subnet, *children, loadbalancer_id=ids.lb, **fields)
        if settle:
            self.settle()
        return ids

    def _at(self, address):
        """A member on another project's subnet has to name it."""
        for subnet in self.neutron.all_subnets.values():
            if subnet.project_id == ANOTHER and ip_address(address) in subnet.cidr:
                return {"address": address, "subnet_id": subnet.id}
        return {"address": address}

    def serving(self, lb_id):
        """The rows with that name, each with its checks and attachments in place of references."""
        rows, checks, switches, routers = self.nb.snapshot(
            "Load_Balancer", "Load_Balancer_Health_Check", "Logical_Switch", "Logical_Router"
        )
        checks = {row["_uuid"]: row for row in checks}
        rows = [row for row in rows if row["name"] == lb_id]
        for row in rows:
            del row["_version"]
            row["health_check"] = {
                checks[each]["vip"]: checks[each]["options"]
                for each in _listed(row["health_check"])
            }
            row["attached_to"] = {
                each["name"].removeprefix("neutron-")
                for each in switches + routers
                if row["_uuid"] in _listed(each["load_balancer"])
            }
        return sorted(rows, key=lambda row: (row["external_ids"].get(syntax.ROW, ""), row["_uuid"]))

    def port_groups(self):
        """Each port group's ports by name, and its ACLs' matches."""
        groups, ports, acls = self.nb.snapshot("Port_Group", "Logical_Switch_Port", "ACL")
        ports = {row["_uuid"]: row["name"] for row in ports}
        matches = {row["_uuid"]: row["match"] for row in acls}
        return {
            row["name"]: (
                {ports[each] for each in _listed(row["ports"])},
                {matches[each] for each in _listed(row["acls"])},
            )
            for row in groups
        }

    def row(self, lb_id):
        """The one row that gets traffic. A roster has the same name."""
        (row,) = (r for r in self.serving(lb_id) if syntax.PURPOSE not in r["external_ids"])
        return row

    def backends(self, lb_id):
        (listed,) = set(self.row(lb_id)["vips"].values())
        return listed.split(",") if listed else []

    def record(self, lb_id):
        name = records.NAME_PREFIX + lb_id
        found = [
            row["external_ids"] for row in self.nb.rows("Load_Balancer") if row["name"] == name
        ]
        return found[0] if found else None

    def versions(self):
        """Changes with every write to a row that the provider may touch."""
        tables = "Load_Balancer Load_Balancer_Health_Check Logical_Switch Logical_Router NAT"
        rows = [
            row
            for each in [*tables.split(), "Logical_Switch_Port", "Port_Group"]
            for row in self.nb.rows(each)
        ]
        return {row["_uuid"]: row["_version"] for row in rows}

    def verdicts(self, status, *addresses, port=80):
        """What ovn-controller would write for these members."""
        operations = []
        for address in addresses:
            key = {"logical_port": self.machines[address].id, "ip": address, "port": port}
            where = [[name, "==", value] for name, value in key.items()]
            operations.append({"op": "delete", "table": "Service_Monitor", "where": where})
            operations.append(
                ops.insert("Service_Monitor", uuid4(), protocol="tcp", status=status, **key)
            )
        self.sb.transact(*operations)

    def set_options(self, **options):
        """Of OVN as a whole, such as the version that northd writes."""
        self.nb_server.ctl(
            "set", "NB_Global", ".", *(f"options:{k}={v}" for k, v in options.items())
        )

    def pretend_ovn(self, version):
        """Have the agent believe in a newer northd, whose rows the schema has to accept."""
        if releases.chosen() == "23.03":
            pytest.skip(f"the schema of OVN 23.03 lacks values that are written for {version}")
        self.set_options(northd_internal_version=f"{version}.0")

    def add_shared_network(self):
        """Another project's, with its router as the gateway, its machine, and our router as .3."""
        (subnet,) = self.neutron.add_network("shared", "10.0.5.0/24", project_id=ANOTHER)
        self.neutron.add_router("theirs", "shared")
        self.neutron.link("router", "shared", host=3)
        self.machines["10.0.5.10"] = self.neutron.boot(subnet, "10.0.5.10", ANOTHER)
        return subnet

    def add_gateway(self, network_id="public", cidr="172.24.4.0/24"):
        self.neutron.add_network(network_id, cidr, provider=True)
        self.neutron.link("router", network_id, gateway=True, host=200)

    def add_floating_ip(self, lb_id, floating="172.24.4.1"):
        vip = self.octavia.db[lb_id].fields
        self.neutron.add_floating_ip("router", vip["vip_port_id"], vip["vip_address"], floating)

    def nat(self, floating):
        return next(row for row in self.nb.rows("NAT") if row["external_ip"] == floating)

    def operating(self, *object_ids):
        return [self.octavia.db[each].operating for each in object_ids]

    def is_clean(self):
        rows = self.nb.rows("Load_Balancer") + self.nb.rows("Port_Group")
        return not rows and not self.neutron.provider_ports()


def content(row):
    """A row without its UUID, which is new whenever the row is made again."""
    return {column: value for column, value in row.items() if column != "_uuid"}


class Ids:
    def __init__(self, addresses):
        self.lb, self.listener, self.pool, self.monitor = (str(uuid4()) for _ in range(4))
        self.members = {address: str(uuid4()) for address in addresses}
