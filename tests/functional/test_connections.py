"""Every kind of connection, and what happens when one is lost."""

import json
import socket
import time
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import pytest
from octavia_lib.api.drivers.exceptions import DriverError
from ovs import stream

from ovn_lb_provider.errors import Unavailable
from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.helper.topology import ACTIVE
from ovn_lb_provider.ovsdb import database as ovsdb
from ovn_lb_provider.ovsdb import facts, locks, rpc
from ovn_lb_provider.ovsdb.endpoint import Endpoint, Tls
from ovn_lb_provider.ovsdb.index import Index
from sandbox.ovsdb import OvsdbServer, RaftCluster
from sandbox.pki import make_pki
from sandbox.relay import Relay
from sandbox.services import Service, accepts
from sandbox.waiting import wait_for
from tests.functional.octavia import MEMBER
from tests.functional.rig import Database, Rig

A, B = "10.0.0.10", "10.0.0.100"


def tls_of(pki):
    return Tls(str(pki.client_key), str(pki.client_cert), str(pki.ca_cert))


@pytest.fixture(scope="module")
def secured(workspace):
    """A northbound and a southbound server, each with a CA of its own."""
    servers = [
        OvsdbServer(workspace, f"tls-{name}", f"ovn-{name}", make_pki(workspace, name))
        for name in ("nb", "sb")
    ]
    for server in servers:
        server.start()
    yield servers
    for server in servers:
        server.kill()


def check_it_works(rig):
    ids = rig.lb(A)
    rig.verdicts("online", A)
    rig.settle()
    assert rig.backends(ids.lb) == [f"{A}:80"]
    assert rig.operating(ids.members[A]) == ["ONLINE"]
    return ids


def test_tls_with_different_files_for_the_two_databases(workspace, secured):
    nb, sb = (Endpoint(each.database, (each.ssl,), tls_of(each.pki)) for each in secured)
    with Rig(workspace, nb, sb) as rig:
        ids = check_it_works(rig)
        for server in secured:
            server.kill()
            server.start()
        rig.octavia.batch(ids.pool, [{"address": A, "protocol_port": n} for n in range(1, 500)])
        rig.wait_until_unlocked()
        rig.wait_until_connected()


@pytest.mark.parametrize("wrong", ["ca_cert", "private_key"])
def test_wrong_tls_files_are_named_as_the_cause(secured, wrong):
    nb, sb = secured
    tls = replace(tls_of(nb.pki), **{wrong: getattr(tls_of(sb.pki), wrong)})
    with pytest.raises(Unavailable, match="check the key and certificates"):
        Database(Endpoint(nb.database, (nb.ssl,), tls)).rows("NB_Global")


@pytest.mark.parametrize("missing", ["ca_cert", "certificate", "private_key"])
def test_a_missing_tls_file_is_named(secured, missing):
    nb, _ = secured
    tls = replace(tls_of(nb.pki), **{missing: "/no/such.pem"})
    with pytest.raises(Unavailable, match=r"TLS failed: cannot read /no/such\.pem\)"):
        Database(Endpoint(nb.database, (nb.ssl,), tls)).rows("NB_Global")


def test_a_server_of_the_other_database_is_named_as_the_cause(secured):
    nb, sb = secured
    with pytest.raises(Unavailable, match="does not serve OVN_Northbound"):
        Database(Endpoint(nb.database, (sb.tcp,))).rows("NB_Global")


@pytest.mark.parametrize("kind", ["unix", "name", "list"])
def test_a_unix_socket_a_host_name_and_a_list_with_a_dead_entry(workspace, kind):
    server = OvsdbServer(workspace, f"nb-{kind}")
    server.start()
    remotes = {
        "unix": [server.unix],
        "name": [server.tcp.replace("127.0.0.1", "localhost")],
        "list": [f"tcp:127.0.0.1:{workspace.reserve_port()}", server.tcp],
    }[kind]
    with Rig(workspace, Endpoint(server.database, tuple(remotes))) as rig:
        rig.callback(server.kill)
        check_it_works(rig)


def test_a_raft_cluster_loses_its_leader(workspace):
    cluster = RaftCluster(workspace, "raft")
    cluster.start()
    nb = Endpoint("OVN_Northbound", tuple(cluster.remotes), max_backoff=0.5)
    with Rig(workspace, nb, api_timeout=30) as rig:
        rig.callback(cluster.stop)
        ids = check_it_works(rig)
        cluster.leader().kill()
        rig.octavia.create(MEMBER, ids.lb, pool_id=ids.pool, address=B)
        rig.wait_until_unlocked()
        wait_for(lambda: rig.backends(ids.lb) == [f"{A}:80", f"{B}:80"], "a follower to catch up")
        assert len(rig.nb.rows("Load_Balancer")) == 2


class RoundRobin(Relay):
    """One address for several servers, as a Kubernetes Service gives."""

    def __init__(self, servers):
        self._ports = cycle(int(each.tcp.rpartition(":")[2]) for each in servers)
        super().__init__(0)

    def _pass_on(self, client):
        self._server = "127.0.0.1", next(self._ports)
        super()._pass_on(client)


def test_behind_one_address_only_the_leader_can_say_that_a_lock_is_free(workspace, request):
    cluster = RaftCluster(workspace, "behind")
    request.addfinalizer(cluster.stop)
    cluster.start()
    leader = cluster.leader()
    followers = [each for each in cluster.members if each is not leader]

    def is_locked(servers, timeout=30):
        with RoundRobin(servers) as front:
            remote = f"tcp:127.0.0.1:{front.port}"
            return locks.is_locked(Endpoint(leader.database, (remote,)), "lock", timeout)

    assert not is_locked([*followers, leader])
    with rpc.connect(Endpoint(leader.database, (leader.tcp,)), 30) as holder:
        holder.call("lock", "lock")
        assert is_locked([*followers, leader])
        with pytest.raises(Unavailable, match="Only followers"):
            is_locked(followers, timeout=2)


@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_a_call_fails_and_changes_nothing_when_the_database_is_dead_or_frozen(workspace, fault):
    with Rig(workspace, api_timeout=0.5) as rig:
        ids = rig.lb(A)
        getattr(rig.nb_server, fault)()
        for call in rig.lb, lambda: rig.octavia.delete(ids.members[A]):
            with pytest.raises(DriverError, match="northbound database is not answering"):
                call()
        rig.nb_server.start() if fault == "kill" else rig.nb_server.resume()
        rig.wait_until_connected()
        assert not rig.octavia.pending()
        assert rig.backends(ids.lb) == [f"{A}:80"]
        assert len(rig.neutron.provider_ports()) == 2


def test_what_was_deleted_while_the_agent_was_cut_off_is_noticed(rig):
    ids = rig.lb(A)
    # The same server, but for now on its unix socket alone.
    listening = f"ptcp:{rig.nb_server.tcp.rpartition(':')[2]}:127.0.0.1"
    rig.nb_server.appctl("ovsdb-server/remove-remote", listening)
    assert rig.agent.index.wait_for(lambda topology: not topology.first(ACTIVE), 30)
    rig.nb_server.ctl("lrp-del", "lrp-router-back")
    rig.nb_server.appctl("ovsdb-server/add-remote", listening)
    rig.wait_until_connected()
    rig.settle()
    assert rig.row(ids.lb)["attached_to"] == {"front", "router"}


def test_a_relay_serves_as_the_southbound_database(workspace, request):
    source = OvsdbServer(workspace, "relayed", "ovn-sb")
    request.addfinalizer(source.kill)
    source.start()
    port, control = workspace.reserve_port(), workspace.path / "relay.ctl"
    arguments = f"--remote=ptcp:{port}:127.0.0.1", f"--unixctl={control}"
    command = [workspace.ovn.bin / "ovsdb-server", *arguments, f"relay:OVN_Southbound:{source.tcp}"]
    relay = Service(workspace, "relay", command, lambda: accepts(control))
    request.addfinalizer(relay.kill)
    relay.start()
    sb = Endpoint(source.database, (f"tcp:127.0.0.1:{port}",), max_backoff=0.25)
    with Rig(workspace, sb=sb) as rig:
        ids = rig.lb(A)
        rig.verdicts("online", A)
        wait_for(lambda: rig.operating(ids.members[A]) == ["ONLINE"], "the verdict")


def test_every_address_of_a_name_is_tried_and_a_new_one_is_followed(workspace, monkeypatch):
    server, addresses, resolve = OvsdbServer(workspace, "named"), [], socket.getaddrinfo
    server.start()

    def lookup(host, port, *arguments, **options):
        """The name stands for some loopback addresses."""
        if host != "nb.test":
            return resolve(host, port, *arguments, **options)
        return [found for each in addresses for found in resolve(each, port, **options)]

    def listen(verb, address):
        server.appctl(f"ovsdb-server/{verb}-remote", f"ptcp:{port}:{address}")

    monkeypatch.setattr(socket, "getaddrinfo", lookup)
    port, addresses[:] = workspace.reserve_port(), ["127.0.0.2", "127.0.0.3"]
    listen("add", "127.0.0.3")
    with Rig(workspace, Endpoint(server.database, (f"tcp:nb.test:{port}",))) as rig:
        rig.callback(server.kill)
        ids = check_it_works(rig)
        listen("add", "127.0.0.4")
        addresses[:] = ["127.0.0.4"]
        listen("remove", "127.0.0.3")
        rig.octavia.delete(ids.members[A])
        rig.wait_until_unlocked()


def test_an_unknown_name_is_named_as_the_cause(monkeypatch):
    def lookup(*arguments, **options):
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", lookup)
    with pytest.raises(Unavailable, match=r"tcp:nb\.test:6641: the host name is unknown"):
        rpc.connect(Endpoint("OVN_Northbound", ("tcp:nb.test:6641",)), 30)


class Slow(Relay):
    def _pass_on(self, client):
        time.sleep(2)
        super()._pass_on(client)


def test_members_that_are_all_slow_to_answer_are_still_used(workspace, secured):
    nb, _ = secured
    port = int(nb.ssl.rpartition(":")[2])
    with Slow(port) as first, Slow(port) as second:
        remotes = tuple(f"ssl:127.0.0.1:{each.port}" for each in (first, second))
        endpoint, index = Endpoint(nb.database, remotes, tls_of(nb.pki)), Index()
        assert rpc.transact(endpoint, 30, [{"op": "comment", "comment": "hello"}]) == [{}]
        database = ovsdb.Database(endpoint, facts.NORTHBOUND, index, (ACTIVE,))
        database.start()
        try:
            assert index.wait_for(lambda topology: topology.first(ACTIVE), 120)
        finally:
            database.stop()


def test_a_schema_upgrade_does_not_leave_the_copy_stale(rig, workspace):
    ids = rig.lb(A)
    schema = json.loads(workspace.ovn.run("ovsdb-client", "get-schema", rig.nb_server.unix))
    schema["tables"]["NB_Global"]["columns"]["newer"] = {"type": "string"}
    (path := workspace.path / "newer.ovsschema").write_text(json.dumps(schema))
    workspace.ovn.run("ovsdb-client", "convert", rig.nb_server.unix, path)
    rig.octavia.create(MEMBER, ids.lb, pool_id=ids.pool, address=B)
    rig.wait_until_unlocked()
    assert len(rig.backends(ids.lb)) == 2


def test_a_load_that_outlasts_the_servers_patience_keeps_its_connection(workspace, monkeypatch):
    """The server hangs up after four silent seconds, and the rows take six to arrive."""
    server, port = OvsdbServer(workspace, "impatient"), workspace.reserve_port()
    server.start()
    server.ctl("init")
    server.ctl("--inactivity-probe=2000", "set-connection", f"ptcp:{port}:127.0.0.1")
    server.appctl("ovsdb-server/add-remote", "db:OVN_Northbound,NB_Global,connections")
    padding = {"padding": "x" * 600_000}
    Database(Endpoint(server.database, (server.tcp,))).transact(
        ops.insert("Load_Balancer", None, external_ids=padding)
    )
    receive = stream.TCPStream.recv

    def slowly(self, n):
        error, data = receive(self, min(n, 4096))
        time.sleep(len(data) / 100_000)
        return error, data

    monkeypatch.setattr(stream.TCPStream, "recv", slowly)
    endpoint, index = Endpoint(server.database, (f"tcp:127.0.0.1:{port}",)), Index()
    database = ovsdb.Database(endpoint, facts.NORTHBOUND, index, (ACTIVE,))
    database.start()
    try:
        assert index.wait_for(lambda topology: topology.first(ACTIVE), 60)
        database.commit([{"op": "comment", "comment": "still there"}])
    finally:
        database.stop()
        server.kill()


def test_a_server_that_cannot_be_used_leaves_no_socket_open(secured):
    nb, sb = secured
    descriptors, errors = Path("/proc/self/fd"), []
    before = len(list(descriptors.iterdir()))
    for _ in range(50):
        with pytest.raises(Unavailable) as caught:
            rpc.connect(Endpoint(nb.database, (sb.tcp,)), 30)
        errors.append(caught.value)
    assert len(list(descriptors.iterdir())) <= before
