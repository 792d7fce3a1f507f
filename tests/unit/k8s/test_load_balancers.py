"""Whole reconciles of an owner's load balancer."""

from dataclasses import replace
from ipaddress import ip_address, ip_network
from types import SimpleNamespace

import pytest

from ovn_lb_provider.errors import ApiError, ApiUnavailable
from ovn_lb_provider.k8s.lb import floating_ips, reconciler, writer
from ovn_lb_provider.k8s.lb.errors import as_problem
from ovn_lb_provider.k8s.lb.model import (
    FloatingIp,
    Listener,
    LoadBalancer,
    Member,
    Monitor,
    Sharing,
    Vip,
)
from ovn_lb_provider.k8s.lb.security_groups import SecurityGroups
from tests.unit.k8s.lb_cloud import Cloud
from tests.unit.k8s.service_builders import V4, V6

WEB = LoadBalancer("web", (Vip(V4),), (Listener("TCP", 80),))
PUBLIC = replace(WEB, floating=FloatingIp("public"))


@pytest.fixture
def cloud():
    return Cloud()


def test_the_listeners_and_pools_of_others_stay_though_octavia_does_not_filter(cloud):
    cloud.settle(replace(WEB, listeners=(Listener("TCP", 22),)), uid="other")
    assert not cloud.settle(WEB).problem
    assert cloud.writes == ["POST loadbalancers"] * 2


@pytest.mark.parametrize("floating", [None, FloatingIp("elsewhere")])
@pytest.mark.parametrize("keep", [True, False])
def test_the_edit_that_gives_up_a_floating_ip_says_whether_it_is_kept(cloud, floating, keep):
    cloud.settle(replace(PUBLIC, keep_floating=not keep))
    (first,) = cloud.all("floatingips")
    cloud.settle(replace(WEB, floating=floating, keep_floating=keep))
    assert (first in cloud.all("floatingips")) == keep
    assert first["port_id"] is None


def test_an_audit_of_many_that_are_well_reads_each_list_once(cloud):
    uids = [f"owner-{number}" for number in range(20)]
    wanted = replace(PUBLIC, monitor=Monitor())
    before = [cloud.settle(wanted, uid) for uid in uids]
    assert len(cloud.all("healthmonitors")) == len(uids)
    cloud.reads.clear()
    cloud.writes.clear()
    assert cloud.load_balancers.audit() == set(uids)
    assert [cloud.settle(wanted, uid) for uid in uids] == before
    assert (sorted(cloud.reads), cloud.writes) == (sorted(cloud.tables.keys() - {"subnets"}), [])


def test_after_a_restart_only_the_owners_that_an_audit_has_selected_may_own_something(cloud):
    uids = ["orphan", "uncached"]
    for uid in uids:
        cloud.settle(WEB, uid)
    cloud.restart()
    assert cloud.load_balancers.audit(lambda owners: owners - {"uncached"}) == {"orphan"}
    assert [cloud.load_balancers.may_own(uid) for uid in uids] == [True, False]

    assert any(cloud.load_balancers.release("orphan", print).finished for _ in range(10))
    assert (len(cloud.all("loadbalancers")), cloud.load_balancers.may_own("orphan")) == (1, False)


def test_no_write_rests_on_a_snapshot(cloud):
    cloud.settle(WEB)
    (pool,) = cloud.all("pools")
    pool["admin_state_up"] = False
    cloud.load_balancers.audit()
    pool["admin_state_up"] = True
    assert cloud.settle(WEB).finished
    assert cloud.writes == ["POST loadbalancers"]


@pytest.mark.parametrize("meanwhile", ["changed", "released"])
def test_a_snapshot_is_not_believed_after_the_owners_own_writes(cloud, meanwhile):
    cloud.settle(WEB)
    cloud.load_balancers.audit()
    if meanwhile == "changed":
        cloud.settle(replace(WEB, algorithm="SOURCE_IP"))
    else:
        while not cloud.load_balancers.release("owner", lambda *event: None).finished:
            pass
    lb_id = cloud.settle(WEB).id
    assert [each["id"] for each in cloud.all("loadbalancers")] == [lb_id]
    assert cloud.all("pools")[-1]["lb_algorithm"] == "SOURCE_IP_PORT"


def test_a_snapshot_judges_no_later_change(cloud):
    theirs, borrowed = cloud.floating_ip(port_id="theirs"), replace(WEB, port_id="theirs")
    cloud.settle(borrowed)
    cloud.load_balancers.audit()
    cloud.settle(borrowed)
    del cloud.tables["floatingips"][theirs["id"]]
    (address,) = cloud.settle(replace(PUBLIC, port_id="theirs")).addresses
    assert [str(address)] == [each["floating_ip_address"] for each in cloud.all("floatingips")]


def test_a_floating_ip_that_neutron_hides_as_it_starts_is_kept(cloud, monkeypatch):
    before = cloud.settle(PUBLIC).addresses
    monkeypatch.setattr(floating_ips, "owned_in_neutron", lambda *arguments: [])
    assert cloud.settle(replace(PUBLIC, keep_floating=True)).addresses == before


def test_pages_that_repeat_end_in_an_error(cloud):
    cloud.settle(WEB)
    cloud.links = [{"rel": "next"}]
    with pytest.raises(ApiUnavailable, match="allow_sorting"):
        cloud.load_balancers.audit()


def test_closing_is_tried_again_soon_after_it_met_a_lock(cloud):
    cloud.settle(WEB)
    unservable, cloud.is_locked = replace(WEB, source_ranges=frozenset([ip_network("::/64")])), True
    progress = cloud.load_balancers.ensure("owner", unservable, print)
    assert (progress.requeue_after, progress.addresses) == (0.2, None)
    cloud.is_locked = False
    assert cloud.settle(unservable).addresses == ()
    assert not cloud.all("loadbalancers")[0]["admin_state_up"]


def test_a_write_that_meets_a_lock_through_all_changes_slows_down_and_is_reported(
    cloud, monkeypatch
):
    cloud.settle(WEB)
    cloud.is_locked, seen = True, []
    for now in 1, 11, 101, 1001:
        monkeypatch.setattr(writer, "time", SimpleNamespace(monotonic=lambda now=now: now))
        seen.append(cloud.load_balancers.ensure("owner", replace(WEB, affinity=now), print))
    assert [each.requeue_after for each in seen] == [0.2, 2.5, 5, None]
    assert seen[-1].problem.reason == "LoadBalancerStuck"


OWN = replace(WEB, listeners=(Listener("TCP", 81),))
GUEST = replace(OWN, sharing=Sharing("the host", "ns", owner_uid="host", consents=lambda uid: True))
TAKEN = FloatingIp(address=ip_address("192.0.2.10"))


@pytest.mark.parametrize(
    ("before", "after", "over_quota", "reason"),
    [
        (GUEST, OWN, ["loadbalancers"], "QuotaExceeded"),
        (OWN, GUEST, ["listeners"], "QuotaExceeded"),
        (OWN, replace(OWN, provider="amphora", floating=TAKEN), [], "FloatingIPUnavailable"),
    ],
    ids=["leaving", "joining", "rebuilding"],
)
def test_while_a_move_is_stuck_the_former_place_follows_ranges_and_members(
    cloud, before, after, over_quota, reason
):
    cloud.floating_ip(port_id="another's")
    cloud.settle(WEB, "host")
    cloud.settle(before)
    listener, pool = cloud.all("listeners")[-1], cloud.all("pools")[-1]
    cloud.over_quota, ranges = over_quota, frozenset([ip_network("198.51.100.0/24")])
    filled = Listener("TCP", 81, frozenset([Member(ip_address("10.0.0.99"), 80)]))
    progress = cloud.settle(replace(after, source_ranges=ranges, listeners=(filled,)))
    assert (progress.problem.reason, progress.addresses) == (reason, None)
    assert listener["allowed_cidrs"] == ["198.51.100.0/24"]
    assert [each["address"] for each in pool["members"]] == ["10.0.0.99"]


def behind(address, *ports):
    members = frozenset([Member(ip_address(address), 80)])
    return tuple(Listener("TCP", port, members) for port in ports)


def test_the_former_place_is_kept_up_while_its_successor_stays_pending(cloud, monkeypatch):
    cloud.settle(replace(OWN, listeners=behind("10.0.0.98", 81)))
    (pool,), moved = cloud.all("pools"), replace(OWN, provider="amphora")
    cloud.load_balancers.ensure("owner", moved, print)
    cloud.all("loadbalancers")[-1]["provisioning_status"] = "PENDING_CREATE"
    monkeypatch.setattr(reconciler, "_SLOW_SECONDS", -1)
    admitted = []
    monkeypatch.setattr(SecurityGroups, "allow", lambda _, lb: admitted.append(lb))
    moved = replace(moved, listeners=behind("10.0.0.99", 81), manage_security_group=True)
    assert cloud.load_balancers.ensure("owner", moved, print).requeue_after
    assert "10.0.0.99" in [each["address"] for each in pool["members"]]
    assert admitted == [moved]


def test_a_former_place_that_is_busy_is_looked_at_again_without_back_off(cloud, monkeypatch):
    cloud.settle(replace(OWN, listeners=behind("10.0.0.98", 81, 82)))
    cloud.all("loadbalancers")[0]["provisioning_status"] = "PENDING_UPDATE"
    cloud.over_quota = ["loadbalancers"]
    moved = replace(OWN, provider="amphora", listeners=behind("10.0.0.99", 81, 82))
    progress = cloud.load_balancers.ensure("owner", moved, print)
    assert (progress.requeue_after, bool(progress.problem)) == (3, True)
    monkeypatch.setattr(reconciler, "_FORMER_WATCH_SECONDS", 0)
    assert cloud.load_balancers.ensure("owner", moved, print).requeue_after is None


def test_a_lock_of_long_ago_does_not_count_towards_being_stuck(cloud, monkeypatch):
    cloud.floating_ip(port_id="another's")
    cloud.settle(troubled := replace(WEB, floating=TAKEN))
    cloud.is_locked = True
    cloud.load_balancers.ensure("owner", replace(troubled, affinity=5), print)
    cloud.is_locked = False
    assert cloud.settle(troubled).problem
    monkeypatch.setattr(writer, "time", SimpleNamespace(monotonic=lambda: 1e12))
    cloud.is_locked = True
    assert not cloud.load_balancers.ensure("owner", replace(troubled, affinity=6), print).problem


def test_a_former_place_that_no_range_is_for_is_closed_and_not_opened(cloud):
    cloud.settle(WEB, "host")
    cloud.settle(replace(GUEST, source_ranges=frozenset([ip_network("198.51.100.0/24")])))
    cloud.over_quota, only_ipv6 = ["loadbalancers"], frozenset([ip_network("2001:db8::/32")])
    progress = cloud.settle(replace(OWN, vips=(Vip(V4), Vip(V6)), source_ranges=only_ipv6))
    assert (progress.problem.reason, progress.addresses) == ("SourceRangesNotEnforced", ())
    listener = cloud.all("listeners")[-1]
    assert (listener["allowed_cidrs"], listener["admin_state_up"]) == (["198.51.100.0/24"], False)


def test_a_guest_does_not_take_a_port_whose_listener_the_host_is_making_anew(cloud):
    cloud.settle(OWN, "host")
    cloud.tables["listeners"].clear()
    assert cloud.settle(GUEST).problem.reason == "PortConflict"
    assert not cloud.all("listeners")


def spoil(cloud):
    (lb,) = cloud.all("loadbalancers")
    lb["provisioning_status"] = "ERROR"
    cloud.load_balancers.audit()
    return lb


def test_one_in_error_is_rebuilt_at_a_vip_that_was_never_published(cloud):
    addresses = cloud.settle(PUBLIC).addresses
    broken = spoil(cloud)
    assert cloud.settle(PUBLIC).addresses == addresses
    (new,) = cloud.all("loadbalancers")
    assert new["id"] != broken["id"]
    assert new["vip_address"] == broken["vip_address"]


def test_a_transient_refusal_of_the_failover_deletes_nothing(cloud):
    cloud.settle(WEB)
    broken, cloud.failover_status = spoil(cloud), 503
    assert "503" in str(cloud.settle(WEB).problem)
    assert cloud.all("loadbalancers") == [broken]


def test_a_users_port_is_given_back_with_its_floating_ip(cloud):
    theirs = cloud.floating_ip(port_id="theirs")
    cloud.settle(replace(PUBLIC, port_id="theirs"))
    assert not cloud.settle(PUBLIC).problem
    (lb,) = cloud.all("loadbalancers")
    assert lb["vip_port_id"] != "theirs"
    assert theirs["port_id"] == "theirs"


@pytest.mark.parametrize(
    ("status", "details", "reason"),
    [
        (0, "timed out", "CloudUnreachable"),
        (503, "Service Unavailable", "CloudRefused"),
        (403, "Policy does not allow this request", "CloudRefused"),
        (403, "Quota has been met for resources: Listener", "QuotaExceeded"),
        (409, "Quota exceeded for resources: ['floatingip']", "QuotaExceeded"),
    ],
)
def test_the_event_reason_of_a_failed_request(status, details, reason):
    assert as_problem(ApiError("Octavia", details, status)).reason == reason
