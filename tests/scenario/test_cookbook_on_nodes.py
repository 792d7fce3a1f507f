"""Every recipe of Octavia's basic and L7 cookbooks, pasted into a shell, and then asked for pages.

The `openstack` command mostly waits, so several readers cook at once.
"""

import re
import shutil
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from queue import SimpleQueue

import pytest

from sandbox.pki import bundle, make_pki, revoke, sign
from sandbox.tenant import Tenant
from sandbox.waiting import wait_for
from sandbox.web import Browser, EchoServer
from tests.scenario import proxies
from tests.scenario.api import Lb, answers, eventually_answers, listener
from tests.scenario.cookbook import Reader, recipes

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[2]
BOTH = {"10", "11"}
READERS = {"basic": 4, "l7": 2}
BOOKS = {"basic": {}, "l7": {}}
"""What to do with each recipe, by its title."""


def recipe(book, *titles):
    def register(function):
        BOOKS[book] |= dict.fromkeys(titles, function)
        return function

    return register


basic, l7 = partial(recipe, "basic"), partial(recipe, "l7")


class Cook(Reader):
    """A reader with the files and the servers that the scenarios describe."""

    def __init__(self, stack, cloud, user, book):
        self.pki = pki = make_pki(cloud.workspace, user)
        tenant = Tenant(cloud, cloud.new_project(user), range(150, 250))
        cidr = {"basic": "192.0.2.0/24", "l7": "10.0.0.0/24"}[book]
        super().__init__(stack.enter_context(tenant), user, cidr, pki.ca_cert.parent)
        self.client, self.address = stack.enter_context(cloud.outsider()), None
        self.revoked = sign(pki, "revoked")
        self._write_files()
        if book == "basic":
            self.machines = {n: self.machine(f"192.0.2.{n}") for n in (10, 11)}
        else:
            self.machines = {n: self.machine(f"10.0.0.{n}") for n in (10, 11, 20, 21, 50, 100)}
            secure = tenant.network("10.0.1.0/24", name="secure_subnet")
            tenant.connection.network.add_interface_to_router(self.router, subnet=secure.v4.id)
            self.machines["login"] = tenant.machine(secure, "login", "10.0.1.10")
        for each in self.machines.values():
            stack.enter_context(EchoServer(each, 80)).cookie = "PHPSESSIONID"
        self.member_tls = {10: self._context(sign(pki, "ten")), 11: self._context(self.revoked)}
        for number, context in self.member_tls.items():
            stack.enter_context(EchoServer(self.machines[number], 443, context))
            self.machines[number].serve(1234, "udp")

    def _write_files(self):
        names = {"server": "www.example.com", "server2": "www2.example.com", "member": "proxy"}
        files = dict.fromkeys(["client_ca.crl", "member_ca.crl"], revoke(self.pki, self.revoked[1]))
        for name in "ca-chain.crt", "ca-chain2.crt", "client_ca.pem", "member_ca.pem":
            files[name] = self.pki.ca_cert
        for stem, name in names.items():
            files[f"{stem}.key"], files[f"{stem}.crt"] = sign(self.pki, name)
        for name, source in files.items():
            shutil.copy(source, self.folder / name)

    def _context(self, files):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.pki.ca_cert)
        context.load_cert_chain(*reversed(files))
        return context

    def cook(self, lines, user=None):
        assert self.paste(lines, user) == []
        self.tenant.cloud.sync()

    def tls(self, files=None, **options):
        context = proxies.trusting(self.pki)
        if files:
            context.load_cert_chain(*reversed(files))
        return {"port": 443, "tls": context, **options}

    def get(self, *arguments, **options):
        return proxies.get(self.client, self.lb().vip_address, *arguments, **options)

    def expect(self, wanted, *arguments, **options):
        """The first packets wait for routers to learn their neighbours."""
        address = self.address or self.lb().vip_address
        ask = partial(proxies.members, self.client, address, *arguments, **options)
        proxies.eventually_all(ask, wanted)

    def site(self, *pools, **fields):
        """Make lb1 and listener1 with pool1 behind it, and more pools with their names."""
        first = listener(80, proxies.web_pool(self.machines[20], port=80, name="pool1"))
        first |= {"name": "listener1", **fields}
        lb = Lb(self.tenant, self.tenant.cloud.public.v4, first, name="lb1")
        for name in pools:
            self.fill(lb, lb.add("pools", name=name, protocol="HTTP", lb_algorithm="ROUND_ROBIN"))

    def fill(self, lb, pool_id):
        lb.add_member(pool_id, {"address": self.machines[21].v4, "protocol_port": 80})

    def secrets(self):
        own = bundle(self.folder / "server.key", self.folder / "server.crt")
        return [self.tenant.secret(each) for each in (own, self.pki.ca_cert.read_bytes())]

    def secure_site(self):
        fields = {"default_tls_container_ref": self.secrets()[0], "protocol_port": 443}
        self.site(protocol="TERMINATED_HTTPS", **fields)

    def clear(self):
        self.delete_load_balancer()
        barbican, self.address = self.tenant.connection.key_manager, None
        for secret in list(barbican.secrets()):
            barbican.delete_secret(secret.secret_id)
        for context in self.member_tls.values():
            context.verify_mode = ssl.CERT_NONE


@basic("Deploy a basic HTTP load balancer")
def plain(cook, lines):
    cook.cook(lines)
    cook.expect(BOTH)


@basic("Deploy a basic HTTP load balancer with a health monitor")
def monitored(cook, lines, **options):
    cook.cook(lines)
    cook.expect(BOTH, **options)

    def statuses():
        (found,) = cook.tenant.statuses(cook.lb())["listeners"]
        return [each["operating_status"] for each in found["pools"][0]["members"]]

    wait_for(lambda: statuses() == ["ONLINE"] * 2, "both members to pass their checks", 60, 1)


@basic("Deploy a basic HTTP load balancer using a floating IP")
def floating(cook, lines):
    cook.cook(lines[:-1])
    (ip,) = cook.tenant.connection.network.ips()
    last = lines[-1].replace("<load_balancer_vip_port_id>", cook.lb().vip_port_id)
    cook.cook([last.replace("<floating_ip_id>", ip.id)])
    cook.address = ip.floating_ip_address
    cook.expect(BOTH)
    cook.tenant.connection.network.delete_ip(ip)


@basic("Deploy a basic HTTP load balancer with session persistence")
def persistent(cook, lines):
    monitored(cook, lines)
    first = cook.get("/login")
    cook.expect({first.member}, "/", {"Cookie": first.headers["Set-Cookie"]})


basic("Deploy a TCP load balancer")(partial(monitored, port=23456))


@basic("Deploy a QoS ruled load balancer")
def limited(cook, lines):
    # Neutron lets only an administrator make a policy, and the client spells the type otherwise.
    policy = f"{lines[0]} --project {cook.user}", lines[1].replace("th_limit", "th-limit")
    cook.cook(policy, "admin")
    plain(cook, [line.replace("<private_subnet_id>", cook.net.v4.id) for line in lines[2:]])
    began, page = time.monotonic(), cook.get("/large", timeout=60).asked["padding"]
    # The limit is 1,024 kbit a second, after a burst of as much. A slow machine only helps.
    assert time.monotonic() - began > len(page) * 8 / 1_024_000 / 2


@basic("Deploy a load balancer with access control list")
def restricted(cook, lines):
    # Octavia's API itself rejects that range.
    cook.cook(line.replace("198.51.100/24", "198.51.100.0/24") for line in lines)
    vip, allowed = cook.lb().vip_address, cook.tenant.machine(cook.net, "allowed")
    proxies.eventually_all(lambda: proxies.members(allowed, vip, port=23456), BOTH)
    assert answers(cook.client, vip, 23456, count=3) == {None}


@basic("Deploy a non-terminated HTTPS load balancer")
def passed_through(cook, lines):
    monitored(cook, lines, **cook.tls())


@basic("Deploy a TLS-terminated HTTPS load balancer")
def terminated(cook, lines, files=None):
    cook.cook(lines)
    cook.expect(BOTH, **cook.tls(files))


@basic("Deploy a TLS-terminated HTTPS load balancer with SNI")
def by_name(cook, lines):
    terminated(cook, lines)
    for name in "www.example.com", "www2.example.com":
        with Browser(cook.client, cook.lb().vip_address, **cook.tls(name=name)) as browser:
            assert (browser.get().status, browser.certificate_name) == (200, name)


@basic("Deploy a TLS-terminated HTTPS load balancer with client authentication")
def authenticated(cook, lines):
    terminated(cook, lines, sign(cook.pki, "customer"))
    for files in None, cook.revoked:
        with pytest.raises((ssl.SSLError, ConnectionError)):
            cook.get(**cook.tls(files))


@basic(
    "Deploy a secure HTTP/2 load balancer with ALPN TLS extension",
    "Deploy a HTTP/2 load balancer with ALPN TLS extension and backend re-encryption",
)
def http2(cook, lines):
    terminated(cook, lines)
    url, shown = f"https://{cook.lb().vip_address}", "%{http_version} %{http_code}"
    assert cook.client.run("curl", "-ksSo/dev/null", "--http2", "-w", shown, url) == "2 200"


@basic("Deploy HTTP and TLS-terminated HTTPS load balancing on the same IP and backend")
def both_ways(cook, lines):
    terminated(cook, lines)
    cook.expect(BOTH)


@basic("Deploy a load balancer with backend re-encryption")
def encrypted_again(cook, lines):
    cook.cook(lines)
    # The other member's certificate is revoked.
    cook.expect({"10"})


@basic("Deploy a load balancer with backend re-encryption and client authentication")
def encrypted_and_authenticated(cook, lines):
    for context in cook.member_tls.values():
        context.verify_mode = ssl.CERT_REQUIRED
    encrypted_again(cook, lines)


@basic("Deploy a UDP load balancer with a health monitor")
def udp(cook, lines):
    cook.cook(lines)
    eventually_answers(cook.client, cook.lb().vip_address, {"10:1234", "11:1234"}, 1234, "udp")


@basic("The manual's own")
def manual(cook, lines):
    (cook.folder / "shop.p12").write_bytes(bundle(*sign(cook.pki, "shop")))
    (script,) = lines
    assert script in (ROOT / "README.md").read_text()
    cook.cook([f"set -e\n{script}".replace("name shop", "name lb1").replace(" shop ", " lb1 ")])
    near = cook.tenant.machine(cook.net, "near")
    for path, wanted in ("/", "10"), ("/api", "11"):
        assert proxies.members(near, cook.lb().vip_address, path, **cook.tls()) == {wanted}


@l7("Redirect http://www.example.com/ to https://www.example.com/")
def to_https(cook, lines):
    cook.secure_site()
    cook.cook(lines)
    cook.expect({302})
    assert cook.get("/a?b").headers["Location"] == "https://www.example.com/a?b"


STATIC = "Send requests starting with /js or /images to static_pool"


@l7(STATIC, f"{STATIC} (alternate)")
def static(cook, lines):
    cook.site()
    cook.cook(lines)
    for path, wanted in {"/js/a.js": BOTH, "/images/a.png": BOTH, "/a/js": {"20"}}.items():
        cook.expect(wanted, path)


@l7(
    "Send requests for http://www2.example.com/ to pool2",
    "Send requests for *.example.com to pool2",
)
def by_host(cook, lines):
    cook.site("pool2")
    cook.cook(lines)
    cook.expect({"21"}, "/", {"Host": "www2.example.com"})
    cook.expect({"20"}, "/", {"Host": "www2.example.org"})


@l7("Send unauthenticated users to login_pool (scenario 1)")
def login(cook, lines):
    cook.secure_site()
    cook.cook(lines)
    cook.expect({"login"}, **cook.tls())
    cook.expect({"20"}, "/", {"Cookie": "auth_token=1"}, **cook.tls())


@l7("Send unauthenticated users to login_pool (scenario 2)")
def login_again(cook, lines):
    login(cook, lines)
    cook.expect({"login"}, "/", {"Cookie": "auth_token=INVALID"}, **cook.tls())


@l7("Send requests for http://api.example.com/api to api_pool")
def by_host_and_path(cook, lines):
    cook.site("api_pool")
    cook.cook(lines)
    for host, path, wanted in ("api", "/api", "21"), ("api", "/", "20"), ("www", "/api", "20"):
        cook.expect({wanted}, path, {"Host": f"{host}.example.com"})


@l7("Set up A/B testing on an existing production site using a cookie")
def a_and_b(cook, lines):
    static(cook, recipes(cook.tenant.cloud, "l7")[f"{STATIC} (alternate)"])
    # One of each pool's two members does not exist, and the other gets its requests.
    cook.cook(lines)
    version_b = {"Cookie": "site_version=B"}
    cook.expect({"50"}, "/", version_b, count=2, timeout=20)
    cook.expect({"100"}, "/js", version_b, count=2, timeout=20)
    cook.expect(BOTH, "/js")


def with_own_secrets(cook, lines):
    refs = iter(cook.secrets())
    cook.cook(re.sub(r"http://\S+/secrets/\S+", lambda _: next(refs), line) for line in lines)


@l7("Redirect requests with an invalid TLS client authentication certificate")
def signup(cook, lines):
    with_own_secrets(cook, lines)
    cook.expect({302}, **cook.tls())
    assert cook.get(**cook.tls()).headers["Location"] == "http://www.example.com/signup"
    cook.expect({503}, **cook.tls(sign(cook.pki, "customer")))


@l7("Send users from the finance department to pool2")
def finance(cook, lines):
    with_own_secrets(cook, lines)
    cook.cook(["openstack loadbalancer member create --address 10.0.0.21 --protocol-port 80 pool2"])
    for unit, wanted in ("finance", "21"), ("sales", 503):
        cook.expect({wanted}, **cook.tls(sign(cook.pki, unit, unit)))


@pytest.fixture(scope="module")
def results(cloud, nodes, public_subnet, request):
    chosen = {e.callspec.params.get("title") for e in request.session.items if "[" in e.name}
    idle = {book: SimpleQueue() for book in BOOKS}
    script = re.findall(r"(?s)```sh\n(secret=.*?)```", (ROOT / "docs/proxies.md").read_text())
    own = {"basic": {"The manual's own": script}, "l7": {}}

    def run(book, title, lines):
        cook = idle[book].get()
        try:
            BOOKS[book][title](cook, lines)
        finally:
            cook.clear()
            idle[book].put(cook)

    with ExitStack() as stack:
        futures = {}
        for book, count in READERS.items():
            for number in range(count):
                idle[book].put(Cook(stack, cloud, f"{book}{number}", book))
        for book, count in READERS.items():
            threads = stack.enter_context(ThreadPoolExecutor(count))
            for title, lines in (recipes(cloud, book) | own[book]).items():
                futures[title] = title in chosen and threads.submit(run, book, title, lines)
        yield futures


def test_no_recipe_is_left_out(results):
    assert set(results) == {title for book in BOOKS.values() for title in book}


@pytest.mark.parametrize("title", [title for book in BOOKS.values() for title in book])
def test_recipe(results, title):
    assert results[title].result() is None
