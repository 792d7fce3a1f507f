"""The tenant's doctor against public APIs that ignore every filter, and hide what Neutron hides.

tests/scenario/test_doctor.py compares its findings with packets.
"""

import json
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import StringIO
from ipaddress import ip_network
from urllib.parse import urlsplit

import openstack.config.loader
import pytest
import yaml

from ovn_lb_provider.cli import app

ME, SECRET, VIP, SERVER = "me", "s3cret-word", "10.0.0.5", "10.0.1.10"
CIDRS = {"front": "10.0.0.0/24", "back": "10.0.1.0/24", "transit": "10.0.2.0/24"}
CIDRS |= {"public": "172.24.4.0/24"}
OURS = {"loadbalancers": [{"id": "lb"}]}


class Apis(dict):
    """Rows by collection and id. It starts with a VIP and a member, one router apart."""

    def __init__(self):
        for name, cidr in CIDRS.items():
            owner = {"project_id": "admin" if name == "public" else ME}
            self.add("networks", name, **owner, **{"router:external": name == "public"})
            gateway = {"gateway_ip": str(ip_network(cidr)[1]), "ip_version": 4, "host_routes": []}
            self.add("subnets", name, network_id=name, cidr=cidr, **gateway, **owner)
        self.router("r", "front", "back")
        self.port("vip", "front", VIP, status="DOWN")
        self.port("server", "back", SERVER, security_groups=["web"], device_owner="compute:nova")
        self.add("security_groups", "web")
        self.add(
            "security_group_rules",
            "rule",
            security_group_id="web",
            direction="ingress",
            ethertype="IPv4",
        )
        self.lb("lb", name="web", listeners=[{"id": "l"}], pools=[{"id": "p"}])
        self.add("listeners", "l", protocol="TCP", protocol_port=80, default_pool_id="p", **OURS)
        self.add("listeners", "of-another", protocol="TCP", protocol_port=81, loadbalancers=[])
        self.add(
            "pools",
            "p",
            protocol="TCP",
            lb_algorithm="SOURCE_IP_PORT",
            members=[{"id": "m"}],
            **OURS,
        )
        self.add("members", "m", address=SERVER, protocol_port=80, subnet_id="back", weight=1)

    def __missing__(self, collection):
        return self.setdefault(collection, {})

    def add(self, collection, name, /, **fields):
        usual = {"id": name, "name": "", "project_id": ME, "admin_state_up": True}
        usual |= {"provisioning_status": "ACTIVE", "operating_status": "ONLINE"}
        self[collection][name] = usual | fields

    def set(self, collection, name, /, **fields):
        self[collection][name] |= fields

    def lb(self, name, /, **fields):
        vip = {"vip_address": VIP, "vip_port_id": "vip", "vip_network_id": "front"}
        usual = {"provider": "ovn", "vip_subnet_id": "front", "listeners": [], "pools": []}
        self.add("loadbalancers", name, **vip | usual | fields)

    def port(self, name, network, address, /, **fields):
        usual = {"status": "ACTIVE", "device_id": "", "device_owner": "", "security_groups": []}
        usual |= {"fixed_ips": [{"subnet_id": network, "ip_address": address}]}
        self.add("ports", name, network_id=network, port_security_enabled=True, **usual | fields)

    def router(self, name, *networks, host=1, hidden=False):
        if not hidden:
            self.add("routers", name, routes=[])
        owner = {"device_id": name, "device_owner": "network:router_interface"}
        owner["project_id"] = "another" if hidden else ME
        for each in networks:
            self.port(f"{name}-{each}", each, str(ip_network(CIDRS[each])[host]), **owner)

    def route(self, router, destination, next_hop):
        self["routers"][router]["routes"].append({"destination": destination, "nexthop": next_hop})

    def gateway(self, router="r"):
        fixed = [{"subnet_id": "public", "ip_address": "172.24.4.9"}]
        info = {"network_id": "public", "enable_snat": True, "external_fixed_ips": fixed}
        self.set("routers", router, external_gateway_info=info)

    def floating_ip(self):
        self.gateway()
        addresses = {"floating_ip_address": "172.24.4.50", "fixed_ip_address": VIP}
        self.add("floatingips", "f", port_id="vip", router_id="r", **addresses)

    def port_forwarding(self):
        self.floating_ip()
        self.set("floatingips", "f", port_id=None, fixed_ip_address=None)
        target = {"internal_port_id": "vip", "internal_ip_address": VIP, "internal_port": 80}
        self.add("port_forwardings", "pf", protocol="tcp", external_port=8080, **target)

    def admit(self, cidr=None, **fields):
        self.set("security_group_rules", "rule", remote_ip_prefix=cidr, **fields)

    def allow(self, *cidrs):
        self.set("listeners", "l", allowed_cidrs=list(cidrs))

    def monitor(self, status):
        timers = {"delay": 5, "timeout": 3, "max_retries": 1}
        self.add("healthmonitors", "h", type="TCP", **timers)
        self.set("pools", "p", healthmonitor_id="h")
        self.set("members", "m", operating_status=status)
        self.port("probe", "back", "10.0.1.2", name="ovn-lb-vip-probe-back", project_id="service")

    def unplug(self, *ports):
        for each in ports:
            del self["ports"][each]

    def give_away(self, network):
        """It becomes another project's, and shared."""
        self.set("networks", network, project_id="another")
        self.set("subnets", network, project_id="another")

    def second_router(self, hidden=False):
        self.unplug("r-back")
        self.port("r-transit", "transit", "10.0.2.2", **self._interface("r"))
        self.router("s", "transit", "back", hidden=hidden)
        self.route("r", CIDRS["back"], "10.0.2.1")

    def _interface(self, router):
        return {"device_id": router, "device_owner": "network:router_interface"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if "typo" in self.path:
            return self.answer(404, {})
        if SECRET not in request:
            return self.answer(401, {"error": {"message": f"Refused: {request}"}})
        url = f"http://{self.headers['Host']}"
        catalog = [
            {
                "type": each,
                "endpoints": [{"interface": "public", "url": self.server.urls.get(each, url)}],
            }
            for each in self.server.services
        ]
        token = {"expires_at": "2999-01-01T00:00:00Z", "catalog": catalog, "methods": ["password"]}
        token |= {"project": {"id": ME}, "roles": [{"id": "1", "name": self.server.role}]}
        return self.answer(201, {"token": token})

    def do_GET(self):
        path = urlsplit(self.path).path.strip("/").replace("-", "_")
        *_, parent, name = f"/{path}".split("/")
        if path in ("", "v2.0"):
            link = {"rel": "self", "href": f"http://{self.headers['Host']}/v2.0/"}
            self.answer(200, {"versions": [{"id": "v2.0", "status": "CURRENT", "links": [link]}]})
        elif self.server.role == "nobody":
            self.answer(403, {"faultstring": "Policy does not allow this request."})
        elif parent in ("loadbalancers", "healthmonitors"):
            found = self.server.apis[parent].get(name)
            fault = {"faultcode": "Client", "faultstring": "Not found."}
            self.answer(*(200, {parent.removesuffix("s"): found}) if found else (404, fault))
        else:
            self.answer(200, {name: list(self.server.apis[name].values())})

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("X-Subject-Token", "token")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """With a clouds.yaml for it, and no other configuration in reach."""
    for name in [each for each in os.environ if each.startswith("OS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(app, "_OCTAVIAS_FOLDER", tmp_path / "etc-octavia")
    monkeypatch.setattr(openstack.config.loader, "CONFIG_FILES", [str(tmp_path / "clouds.yaml")])
    monkeypatch.setattr(openstack.config.loader, "SECURE_FILES", [])
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.apis, made.role, made.urls = Apis(), "member", {}
        made.services = ["network", "load-balancer"]
        made.auth = {"auth_url": f"http://127.0.0.1:{made.server_port}/v3", "password": SECRET}
        made.auth |= {"user_id": ME, "project_id": ME}
        made.file = tmp_path / "clouds.yaml"
        write(made)
        threading.Thread(target=made.serve_forever, args=[0.01], daemon=True).start()
        yield made
        made.shutdown()


def write(server, **changes):
    auth = {key: value for key, value in (server.auth | changes).items() if value}
    cloud = {"auth_type": "v3password", "auth": auth}
    server.file.write_text(yaml.safe_dump({"clouds": {"mine": cloud}}))


def run(*arguments):
    out, err = StringIO(), StringIO()
    code = app.App(stdout=out, stderr=err).run([*arguments, "-f", "json"])
    assert SECRET not in out.getvalue() + err.getvalue()
    return code, json.loads(out.getvalue() or "null"), err.getvalue()


def doctor(*arguments):
    return run("--os-cloud", "mine", "doctor", *arguments)


SHUT_OUT = "That shuts out the clients that come through 172.24.4.50"
CASES = {
    "healthy": (lambda c: None, []),
    "healthy, with everything": (lambda c: (c.floating_ip(), c.monitor("ONLINE")), []),
    "no router": (lambda c: c.unplug("r-front"), ["problem: network has no router"]),
    "a disabled router": (
        lambda c: c.set("routers", "r", admin_state_up=False),
        ["problem: does not answer for the VIP"],
    ),
    "a disabled interface by the VIP": (
        lambda c: c.set("ports", "r-front", admin_state_up=False),
        ["problem: its router does not answer for the VIP"],
    ),
    "a disabled interface by the member": (
        lambda c: c.set("ports", "r-back", admin_state_up=False),
        ["problem: passes the disabled port r-back."],
    ),
    **{
        f"the disabled {kind} {name} between": (
            lambda c, kind=kind, name=name: (
                c.second_router(),
                c.route("s", "0.0.0.0/0", "10.0.2.2"),
                c.set(f"{kind}s", name, admin_state_up=False),
            ),
            [f"problem: passes the disabled {kind} {name}."],
        )
        for kind, name in [("router", "s"), ("port", "r-transit"), ("port", "s-transit")]
    },
    "a disabled router that is not on the way": (
        lambda c: (c.router("s", "back", host=3), c.set("routers", "s", admin_state_up=False)),
        [],
    ),
    "no route": (lambda c: c.unplug("r-back"), ["problem: No router connects"]),
    "a default route is none": (
        lambda c: (c.unplug("r-back"), c.gateway()),
        ["problem: No router connects"],
    ),
    "no route, and no subnet given": (
        lambda c: (c.unplug("r-back"), c.gateway(), c.set("members", "m", subnet_id=None)),
        ["problem: with the subnet 10.0.1.0/24"],
    ),
    "two routers that are not joined": (
        lambda c: (c.unplug("r-back"), c.router("s", "back")),
        ["problem: The way ends at router r"],
    ),
    "no route back": (lambda c: c.second_router(), ["problem: are lost at router s"]),
    "routes both ways": (
        lambda c: (c.second_router(), c.route("s", "0.0.0.0/0", "10.0.2.2")),
        [],
    ),
    "a loop": (
        lambda c: (c.second_router(), c.unplug("s-back"), c.route("s", "0.0.0.0/0", "10.0.2.2")),
        ["problem: No router connects"],
    ),
    "through another project's router": (
        lambda c: c.second_router(hidden=True),
        ["note: its gateway does not lead", "note: Cannot tell whether there is a route"],
    ),
    "through a machine": (
        lambda c: (
            c.unplug("r-back"),
            c.route("r", CIDRS["back"], "10.0.0.77"),
            c.port("appliance", "back", "10.0.1.1"),
        ),
        ["note: Cannot tell whether there is a route"],
    ),
    "another project's router on both subnets": (lambda c: c["routers"].clear(), []),
    "a VIP on a shared network": (
        lambda c: (c.give_away("front"), c.unplug("r-front"), c.gateway()),
        ["note: Cannot tell whether it has a router", "note: Cannot tell whether there is a route"],
    ),
    "a shared network whose gateway is not ours": (
        lambda c: (c.give_away("back"), c.unplug("r-back"), c.router("r", "back", host=3)),
        ["note: its gateway does not lead", "note: Cannot tell whether there is a route"],
    ),
    "another project's machine": (
        lambda c: (c.give_away("back"), c.unplug("server")),
        ["note: Cannot tell whether it is up"],
    ),
    "a host on the external network": (
        lambda c: (c.gateway(), c.set("members", "m", address="172.24.4.99", subnet_id="public")),
        ["note: Cannot tell whether it is up"],
    ),
    "a host beyond the gateway": (
        lambda c: (c.gateway(), c.set("members", "m", address="192.0.2.1", subnet_id="front")),
        ["note: No Neutron port"],
    ),
    "a host in no subnet": (
        lambda c: (c.gateway(), c.set("members", "m", address="192.0.2.1", subnet_id=None)),
        ["note: No subnet near the VIP has this address, so only a router's routes"],
    ),
    "a host beyond no gateway": (
        lambda c: c.set("members", "m", address="192.0.2.1", subnet_id="front"),
        ["problem: with this address", "note: No Neutron port"],
    ),
    "a closed group": (lambda c: c.admit(protocol="udp"), ["problem: admit nobody to TCP port 80"]),
    "only egress": (lambda c: c.admit(direction="egress"), ["problem: admit nobody"]),
    "no port security": (
        lambda c: (c.admit(protocol="udp"), c.set("ports", "server", port_security_enabled=False)),
        [],
    ),
    "another project's group": (
        lambda c: (
            c["security_group_rules"].clear(),
            c.set("security_groups", "web", project_id="x"),
        ),
        ["note: Cannot tell who is admitted"],
    ),
    "another project's address group": (
        lambda c: c.admit(remote_address_group_id="theirs"),
        ["note: Cannot tell who is admitted"],
    ),
    "open to the VIP": (lambda c: c.admit(f"{VIP}/32"), ["problem: load balancer's own address"]),
    "open to the inside": (lambda c: c.admit("10.0.0.0/8"), ["note: only 10.0.0.0/8"]),
    "open to no possible client": (lambda c: c.admit("192.0.2.0/24"), ["problem: No such client"]),
    **{
        f"{way.__name__}, and {name}": (
            lambda c, way=way, harm=harm: (way(c), harm(c)),
            found,
        )
        for way in (Apis.floating_ip, Apis.port_forwarding)
        for name, harm, found in [
            ("a group", lambda c: c.admit(remote_group_id="web"), [f"problem: {SHUT_OUT}"]),
            ("a subnet", lambda c: c.admit("10.0.0.0/24"), [f"problem: {SHUT_OUT}"]),
            ("all of the inside", lambda c: c.admit("10.0.0.0/8"), [f"problem: {SHUT_OUT}"]),
            ("itself", lambda c: c.admit("172.24.4.50/32"), ["problem: own address"]),
            ("an office", lambda c: c.admit("192.0.2.0/24"), ["note: only 192.0.2.0/24"]),
            (
                "the same ranges as the listener",
                lambda c: (c.admit("10.0.0.0/8"), c.allow("10.50.0.0/16")),
                ["note: It drops every source but"],
            ),
            (
                "other ranges than the listener",
                lambda c: (c.admit("192.0.2.0/24"), c.allow("198.51.100.0/24")),
                ["problem: allowed_cidrs drop those", "note: It drops every source but"],
            ),
        ]
    },
    "an address group of outsiders": (
        lambda c: (
            c.floating_ip(),
            c.add("address_groups", "office", addresses=["192.0.2.0/24", "fd00::/64"]),
            c.admit(remote_address_group_id="office"),
        ),
        ["note: only 192.0.2.0/24 to"],
    ),
    "HTTPS is TCP": (
        lambda c: (
            c.set("listeners", "l", protocol="HTTPS"),
            c.set("pools", "p", protocol="HTTPS"),
            c.admit(protocol="tcp"),
        ),
        [],
    ),
    "disabled": (
        lambda c: c.set("loadbalancers", "lb", admin_state_up=False),
        ["note: It is disabled"],
    ),
    "no members": (lambda c: c["members"].clear(), ["problem: no member that is enabled"]),
    "a member in ERROR": (lambda c: c.monitor("ERROR"), ["problem: fails its health check"]),
    "a stopped machine": (
        lambda c: c.set("ports", "server", status="DOWN"),
        ["problem: Its port is down"],
    ),
    "a disabled port": (
        lambda c: c.set("ports", "server", status="DOWN", admin_state_up=False),
        ["problem: Its port is disabled"],
    ),
    "an address that machines pass around": (
        lambda c: (
            c.set("ports", "server", status="DOWN", device_owner=""),
            c.port("holder", "back", "10.0.1.11", allowed_address_pairs=[{"ip_address": SERVER}]),
        ),
        [],
    ),
    "a monitored address with no port": (
        lambda c: (c.monitor("ERROR"), c.unplug("server")),
        ["problem: cannot be probed"],
    ),
    "no VIP port": (lambda c: c.unplug("vip"), ["problem: Its port is gone"]),
    "busy": (
        lambda c: c.set("loadbalancers", "lb", provisioning_status="PENDING_UPDATE"),
        ["note: It is busy"],
    ),
    "a pool made meanwhile": (
        lambda c: c["pools"].clear(),
        ["note: changed or deleted while"],
    ),
    "a monitor deleted meanwhile": (
        lambda c: (c.monitor("ONLINE"), c["healthmonitors"].clear()),
        ["note: changed or deleted while"],
    ),
    "failed": (
        lambda c: c.set("loadbalancers", "lb", provisioning_status="ERROR"),
        ["problem: a request failed"],
    ),
    "a cause that only OVN shows": (
        lambda c: c.set("loadbalancers", "lb", operating_status="DEGRADED"),
        ["problem: cannot be seen from here"],
    ),
}


@pytest.mark.parametrize(("change", "expected"), CASES.values(), ids=CASES)
def test_findings(server, change, expected):
    change(server.apis)
    code, found, said = doctor("web")
    assert (len(found), said) == (len(expected), ""), found
    for each, (severity, words) in zip(found, (e.split(": ") for e in expected), strict=True):
        assert (each["Severity"], words in each["Cause"]) == (severity, True), each
        assert list(each) == ["Severity", "Subject", "Cause", "Remedy"]
    assert code == any(each.startswith("problem") for each in expected)


def test_nothing_is_hidden_from_an_administrator(server):
    server.apis.give_away("front")
    server.apis.unplug("r-front")
    server.role = "admin"
    code, (found,), _ = doctor()
    assert (code, "has no router" in found["Cause"]) == (1, True)


@pytest.mark.parametrize("way", [Apis.floating_ip, Apis.port_forwarding])
@pytest.mark.parametrize("text", ["lb", "l", "web", VIP, "172.24.4.50", "[FD00:0::05]"])
def test_it_is_found_by_any_of_its_names(server, way, text):
    way(server.apis)
    more = [{"subnet_id": "front6", "ip_address": "fd00::5"}]
    server.apis.set("loadbalancers", "lb", additional_vips=more, admin_state_up=False)
    server.apis.lb("other", vip_address="10.0.0.6")
    assert [each["Subject"] for each in doctor(text)[1]] == ["lb"]


def test_a_name_does_not_win_over_an_address(server):
    server.apis.lb("other", name=VIP, vip_address="10.0.0.6")
    code, _, said = doctor(VIP)
    assert (code, [line.split()[0] for line in said.splitlines()[1:]]) == (2, ["lb", "other"])


def test_another_providers_is_named_as_such_or_passed_over(server):
    server.apis.lb("big", provider="amphora")
    code, _, said = doctor("big")
    assert (code, "belongs to the provider amphora" in said) == (2, True)
    assert doctor()[:2] == (0, [])


@pytest.fixture
def dead_url():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


@pytest.mark.parametrize("flags", [[], ["--debug", "-vv"]])
@pytest.mark.parametrize(
    ("harm", "code", "message"),
    [
        (lambda s, dead: s.file.unlink(), 2, "There is no clouds.yaml"),
        (
            lambda s, dead: s.file.write_text(f"a: 1\npassword: {SECRET}: x"),
            2,
            "line 2, is not valid",
        ),
        (lambda s, dead: s.file.write_text("password: !other-s3cret"), 2, "line 1, is not valid"),
        (lambda s, dead: s.file.write_text("clouds: {}", "utf-16"), 2, "not in UTF-8"),
        (lambda s, dead: s.file.write_text(f"- {SECRET}"), 2, "clouds"),
        (lambda s, dead: s.file.write_text(f"clouds: {{mine: {SECRET}}}"), 2, "mine"),
        (lambda s, dead: s.file.write_text("clouds: {other: {}}"), 2, "'mine'. It has: other"),
        (lambda s, dead: write(s, auth_url=None), 2, "auth_url"),
        (lambda s, dead: write(s, auth_url=dead.partition("//")[2]), 2, "must begin with https"),
        (lambda s, dead: write(s, password=None), 2, "There is no password"),
        (lambda s, dead: write(s, password="other-s3cret"), 2, "Keystone refused the credentials"),
        (
            lambda s, dead: write(s, auth_url=f"{s.auth['auth_url']}/typo/v3"),
            2,
            "Check the auth_url",
        ),
        (lambda s, dead: write(s, auth_url=dead), 3, "Cannot log in"),
        (lambda s, dead: s.services.remove("load-balancer"), 2, "has no Octavia"),
        (lambda s, dead: setattr(s, "role", "nobody"), 2, "load-balancer_member"),
        (
            lambda s, dead: s.urls.update({"load-balancer": dead}),
            3,
            "Octavia did not answer",
        ),
        (lambda s, dead: s.urls.update({"network": dead}), 3, "Neutron did not answer"),
    ],
)
def test_what_keeps_it_from_asking_is_said_plainly(server, dead_url, harm, code, message, flags):
    harm(server, dead_url)
    exit_code, found, said = doctor("web", *flags)
    assert (exit_code, found, message in said, "other-s3cret" in said) == (
        code,
        None,
        True,
        False,
    ), said
    assert flags or len(said.splitlines()) == 1, said


def test_a_frozen_neutron_is_given_up(server):
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        server.urls["network"] = f"http://127.0.0.1:{frozen.getsockname()[1]}"
        code, _, said = doctor("--timeout", "2")
    assert (code, "timed out" in said) == (3, True)


def test_a_frozen_keystone_is_given_up(server):
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        write(server, auth_url=f"http://127.0.0.1:{frozen.getsockname()[1]}")
        code, _, said = doctor("--timeout", "0.2")
    assert (code, "timed out" in said) == (3, True)


@pytest.mark.parametrize(
    "command", ["list", "show web", "diff", "sync", "hand-back", "doctor --control-plane"]
)
def test_the_other_commands_are_refused(server, command):
    code, _, said = run("--os-cloud", "mine", *command.split())
    assert (code, "With --os-cloud, there is only `doctor" in said) == (2, True)


def test_variables_name_the_cloud_or_complete_it(server, monkeypatch):
    assert run("doctor")[0] == 2
    write(server, password=None)
    monkeypatch.setenv("OS_CLOUD", "mine")
    monkeypatch.setenv("OS_PASSWORD", SECRET)
    assert run("doctor") == (0, [], "There is no octavia.conf, so this asks the public APIs.\n")

    monkeypatch.delenv("OS_CLOUD")
    server.file.unlink()
    for name, value in (server.auth | {"auth_type": "v3password"}).items():
        monkeypatch.setenv(f"OS_{name.upper()}", value)
    assert run("doctor", "-q", "web") == (0, [], "")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_an_octavia_conf_in_another_encoding_is_named_as_such(tmp_path, encoding):
    (conf := tmp_path / "octavia.conf").write_text("[ovn]\n# Zürich\n", encoding)
    code, _, said = run(f"--config-file={conf}", "doctor")
    assert (code, "must be in UTF-8, with no byte order mark" in said) == (2, True)


def test_an_operators_variables_change_nothing(server, monkeypatch, tmp_path):
    monkeypatch.setenv("OS_CLOUD", "mine")
    (tmp_path / "etc-octavia").mkdir()
    assert "There is no /etc/octavia/octavia.conf" in run("doctor")[2]
    (tmp_path / "etc-octavia").rmdir()

    (conf := tmp_path / "octavia.conf").write_text("[ovn]\nstrict = maybe\n")
    for flags in [], [f"--config-file={conf}"]:
        assert run(*flags, "doctor")[2].startswith("[ovn] strict")
    assert "Give either" in doctor(f"--config-file={conf}")[2]
