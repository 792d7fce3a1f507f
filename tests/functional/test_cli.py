"""`ovn-lb` on real OVSDB servers. tests/scenario/test_takeover.py runs it in the real cloud."""

from dataclasses import replace
from importlib.metadata import EntryPoint
from ipaddress import ip_address, ip_network
from uuid import uuid4

import pytest

from ovn_lb_provider.cli import app, control_plane
from ovn_lb_provider.cli.ingress_rules import IngressRule
from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.model.policy import Policy
from tests.functional.octavia import LISTENER, MEMBER, MONITOR, POOL
from tests.functional.rig import content

A, B, C = "10.0.0.10", "10.0.0.100", "10.0.1.10"


def wipe(rig):
    rig.nb.transact({"op": "delete", "table": "Load_Balancer", "where": []})


def causes(rig, *arguments):
    code, findings, _ = rig.cli("doctor", *arguments)
    assert all(each["Remedy"] for each in findings)
    return code, " ".join(f"{each['Subject']}: {each['Cause']}" for each in findings)


def test_list_and_show_count_who_holds_each_address(rig):
    ids = rig.lb(A, B, name="web")
    listener = rig.octavia.create(LISTENER, ids.lb, protocol_port=81, allowed_cidrs=["10.0.0.0/8"])
    rig.settle()
    other = str(uuid4())
    for kind, fields in [
        (POOL, {"pool_id": other, "listener_id": listener}),
        (MONITOR, {"pool_id": other}),
        (MEMBER, {"pool_id": other, "address": A, "protocol_port": 81, "backup": True}),
    ]:
        rig.octavia.create(kind, ids.lb, **fields)
        rig.settle()
    rig.verdicts("offline", B)
    rig.settle()

    code, (row,), _ = rig.cli("list")
    assert (code, row["Name"], row["Listeners"]) == (0, "web", "TCP:80 TCP:81")
    assert (row["Members"], row["Health"], row["State"]) == (
        "1 ERROR, 2 NO_MONITOR",
        "DEGRADED",
        "in sync",
    )
    code, shown, _ = rig.cli("show", "web")
    holders = {m["address"]: {h["pool_id"] for h in m["holders"]} for m in shown["mappings"]}
    assert holders == {A: {ids.pool, other}, B: {ids.pool}}
    assert [each["references"] for each in shown["mappings"]] == [2, 1]
    assert "Logical_Router neutron-router" in shown["attachments"]
    assert sorted(each["purpose"] for each in shown["rows"]) == ["roster", "serving"]
    assert shown["guards"][0]["acls"][0].startswith("drop ip4.dst")
    assert "references: 2" in rig.cli("show", ids.lb[:8], table=True)[1]


def test_diff_writes_nothing_and_sync_rebuilds_an_empty_database(rig):
    ids = rig.lb(A, C)
    row = content(rig.row(ids.lb))
    assert rig.cli("diff")[:2] == (0, [])
    assert rig.cli("sync")[1] == [{"Object": ids.lb, "Outcome": "unchanged", "Detail": ""}]
    rig.stop_agent()
    wipe(rig)
    before = rig.versions(), len(rig.octavia.messages)

    code, changes, _ = rig.cli("diff", ids.lb)
    wanted = {each["What"]: each["Wanted"] for each in changes}
    assert (code, wanted["tcp 10.0.0.2:80 backends"]) == (1, f"{A}:80, {C}:80")
    assert (rig.versions(), len(rig.octavia.messages)) == before

    code, (outcome,), _ = rig.cli("sync")
    assert (code, outcome["Outcome"], content(rig.row(ids.lb))) == (0, "repaired", row)
    assert rig.cli("diff")[:2] == (0, [])


def test_diff_previews_a_change_of_the_options(rig):
    rig.lb(A)
    rig.settings = replace(rig.settings, policy=Policy(fast_refusal=False))
    _, (change,), _ = rig.cli("diff")
    assert change["Now"] == f"{change['Wanted']} reject=true"


def test_with_no_agent_sync_finishes_a_request(rig):
    rig.stop_agent()
    ids = rig.lb(A, settle=False)
    assert rig.cli("sync")[0] == 0
    assert (rig.octavia.pending(), rig.backends(ids.lb)) == ([], [f"{A}:80"])


@pytest.mark.parametrize("agent", [True, False])
def test_orphans_are_reported_and_removed_only_on_request(rig, agent):
    kept, lost = rig.lb(A), rig.lb(C)
    rig.octavia.db = {k: each for k, each in rig.octavia.db.items() if each.lb_id != lost.lb}
    stray = str(uuid4())
    rig.neutron.create_port("front", rig.front.id, name=f"ovn-lb-vip-{stray}")
    (borrowed,) = rig.neutron.ports(name=f"ovn-lb-vip-{lost.lb}")
    borrower = rig.lb(port_id=borrowed.id)
    if not agent:
        rig.stop_agent()

    def outcomes(*flags):
        code, rows, _ = rig.cli("sync", *flags)
        assert code == 0
        return {each["Object"]: each["Outcome"] for each in rows if each["Outcome"] != "unchanged"}

    assert outcomes() == {lost.lb: "orphan", stray: "orphan"}
    assert rig.backends(lost.lb) == [f"{C}:80"]
    assert outcomes("--remove-orphans").items() >= {lost.lb: "removed", stray: "removed"}.items()
    assert (rig.serving(lost.lb), rig.record(lost.lb)) == ([], None)
    assert rig.neutron.provider_ports() == sorted(
        [f"ovn-lb-vip-{kept.lb}", borrowed.name, f"ovn-lb-vip-probe-{rig.front.id}"]
    )
    assert rig.record(borrower.lb)


def test_the_doctor_finds_nothing_wrong_with_what_works(rig):
    rig.lb(A, C)
    assert rig.cli("doctor", table=True)[:2] == (
        0,
        "Nothing is wrong that can be seen from here.\n",
    )


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda rig, ids: rig.stop_agent(), "No agent is active"),
        (lambda rig, ids: rig.nb_server.kill(), "Cannot reach OVN_Northbound"),
        (lambda rig, ids: rig.sb_server.kill(), "Cannot reach OVN_Southbound"),
        (lambda rig, ids: rig.neutron.failing.add("ports"), "Neutron answered 503"),
        (lambda rig, ids: setattr(rig.octavia, "driver_agent_down", True), "driver agent is down"),
        (lambda rig, ids: rig.neutron.remove_port(rig.machines[C].id), f"{C}:80: No Neutron port"),
        (lambda rig, ids: rig.neutron.unlink("router", "front"), "network has no router"),
        (lambda rig, ids: rig.neutron.unlink("router", "back"), "No router connects"),
        (lambda rig, ids: rig.verdicts("offline", A), f"{A}:80: It fails its health check"),
        (lambda rig, ids: rig.octavia.update(ids.listener, default_pool_id=None), "has no pool"),
        (lambda rig, ids: rig.octavia.batch(ids.pool, []), "no member that is enabled"),
    ],
)
def test_the_doctor_names_the_cause(rig, harm, cause):
    ids = rig.lb(A, C)
    harm(rig, ids)
    code, found = causes(rig, ids.lb)
    assert cause in found
    assert code == 1


@pytest.mark.parametrize(
    ("opening", "code", "cause"),
    [
        (
            IngressRule(4, "tcp", range(22, 23), ip_network("0.0.0.0/0")),
            1,
            "admit nobody to TCP port",
        ),
        (IngressRule(6, None, range(65536), ip_network("::/0")), 1, "Probes bypass them"),
        (IngressRule(4, None, range(65536), None, "default"), 0, "only group default"),
        (IngressRule(4, "6", range(80, 81), ip_network("10.0.0.0/8")), 0, "only 10.0.0.0/8"),
    ],
)
def test_the_doctor_reads_security_groups(rig, opening, code, cause):
    rig.lb(A)
    rig.neutron.rules[rig.machines[A].id] = [opening]
    found = causes(rig)
    assert cause in found[1]
    assert found[0] == code


@pytest.mark.parametrize(
    ("source", "code"),
    [("10.0.0.0/24", 1), ("10.0.0.0/8", 1), ("172.24.0.0/16", 0), ("192.0.2.0/24", 0)],
)
def test_groups_that_shut_out_a_floating_ips_clients_are_a_problem(rig, source, code):
    ids = rig.lb(A)
    rig.add_gateway()
    rig.add_floating_ip(ids.lb)
    rig.settle()
    rig.neutron.rules[rig.machines[A].id] = [IngressRule(4, None, range(65536), ip_network(source))]
    found = causes(rig)
    assert (found[0], "clients that come through 172.24.4.1" in found[1]) == (code, bool(code))


def test_a_load_balancer_is_found_by_any_of_its_addresses(rig):
    rig.lb(A)
    ids = rig.lb(A, vip_address="10.0.0.200", additional=[rig.front6])
    rig.add_gateway()
    rig.add_floating_ip(ids.lb)
    rig.neutron.add_port_forwarding("router", "172.24.4.7:8080", "10.0.0.200:80")
    rig.settle()
    six = ip_address(rig.cli("show", ids.lb)[1]["vips"][1])
    spellings = str(six), six.exploded.upper(), f"[{six}]", f"{six}%eth0", "::ffff:10.0.0.200"
    for text in "10.0.0.200", "172.24.4.1", "172.24.4.7", *spellings:
        assert rig.cli("show", text)[1]["id"] == ids.lb
    assert [each["Object"] for each in rig.cli("sync", "172.24.4.1")[1]] == [ids.lb]
    assert [rig.cli(each, "10.0.0.200")[0] for each in ("diff", "doctor")] == [0, 0]
    assert rig.cli("doctor", "10.0.0.201")[0] == 2

    rig.stop_agent()
    rig.nb.transact(ops.delete_named("Load_Balancer", f"ovn-lb-record-{ids.lb}"))
    assert rig.cli("show", "10.0.0.200")[1]["id"] == ids.lb


def test_an_address_that_several_have_lists_them(rig):
    (twin,) = rig.neutron.add_network("twin", "10.0.0.0/24")
    one = rig.lb(vip_address="10.0.0.200", name="web")
    other = rig.lb(vip_address="10.0.0.200", subnet=twin)
    code, _, said = rig.cli("doctor", "10.0.0.200")
    assert (code, {line for line in said.splitlines() if line.startswith("  ")}) == (
        2,
        {f"  {one.lb} 'web' of project project", f"  {other.lb} of project project"},
    )


def test_the_doctor_sees_both_packages(rig, monkeypatch):
    both = [EntryPoint("ovn", f"{name}.driver:Driver", "") for name in ("ours", "theirs")]
    monkeypatch.setattr(control_plane, "entry_points", lambda **selection: both)
    assert "Several packages register the driver ovn" in causes(rig)[1]


def test_exit_codes_tell_bad_usage_from_an_unreachable_service(rig):
    rig.lb(name="twin"), rig.lb(name="twin")
    for name, message in ("nobody", "No load balancer"), ("twin", "Give the id"):
        code, _, said = rig.cli("show", name)
        assert (code, message in said) == (2, True)
    rig.octavia.api_down = True
    assert (rig.cli("diff")[0], rig.cli("list")[0]) == (3, 0)
    rig.nb_server.kill()
    assert rig.cli("list")[0] == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "Failed to find"),
        ("[ovn\n", "Failed to parse"),
        ("[ovn]\novn_nb_connection = 6641\n", "ovn_nb_connection has '6641'"),
    ],
)
@pytest.mark.parametrize("program", [lambda argv: app.main([*argv, "list"]), app.sync_util])
def test_a_bad_configuration_is_named(tmp_path, capsys, program, text, message):
    path = tmp_path / "octavia.conf"
    if text:
        path.write_text(text)
    assert program(["--config-file", str(path)]) == 2
    assert message in capsys.readouterr().err
