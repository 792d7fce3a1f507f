import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ovn_lb_provider.helper import topology as t
from ovn_lb_provider.model.features import OvnVersion
from ovn_lb_provider.model.objects import Listener, Pool
from ovn_lb_provider.model.policy import Flavor
from tests.unit.builders import BACK, World, lb, member, monitor, planned, rows, served

A, B, C, A6 = "10.0.0.10", "10.0.0.100", "10.0.1.10", "fd00::a"
quick = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def world(**how):
    return World(**how).machines(A, B, C, A6)


def test_a_whole_row():
    model = lb(*served(), monitor(), member(A), member(A6, 81), vips=["10.0.0.200", "fd00::c8"])
    (row,) = planned(model, world().floating_ip("vip-10.0.0.200", "10.0.0.200", "172.24.4.1")).rows
    assert row.protocol == "tcp"
    assert row.vips == {
        "10.0.0.200:80": "10.0.0.10:80",
        "172.24.4.1:80": "10.0.0.10:80",
        "[fd00::c8]:80": "[fd00::a]:81",
    }
    assert row.ip_port_mappings == {
        "10.0.0.10": "port-10.0.0.10:10.0.0.2",
        "[fd00::a]": "port-fd00::a:[fd00::2]",
    }
    options = {"interval": "5", "timeout": "3", "success_count": "2", "failure_count": "4"}
    assert row.checks == dict.fromkeys(row.vips, options)
    assert row.external_ids["neutron:vip_port_id"] == "vip-10.0.0.200"
    assert row.external_ids["pool_p"] == (
        "member_p/10.0.0.10/80_10.0.0.10:80_front4,member_p/fd00::a/81_fd00::a:81_front6"
    )


@pytest.mark.parametrize(
    ("children", "counts"),
    [
        pytest.param([member(A), member(A, pool="q")], {A: 2}, id="two pools"),
        pytest.param([member(A, pool="q")], {A: 1}, id="one pool has dropped it"),
        pytest.param([member(A), member(A, 81), member(B)], {A: 2, B: 1}, id="two ports"),
        pytest.param([member(A, enabled=False), member(A, 81)], {A: 1}, id="one disabled"),
        pytest.param([member(A, weight=0)], {}, id="draining"),
        pytest.param([member(A, pool="plain")], {}, id="no monitor"),
        pytest.param([member(A), member(A, pool="plain")], {A: 1}, id="one pool monitored"),
        pytest.param([member(A), monitor(enabled=False)], {}, id="monitor disabled"),
        pytest.param([member(A), Listener("p/80", "TCP", 80)], {}, id="no listener"),
        pytest.param([member("10.0.0.77")], {}, id="no port"),
        pytest.param([member(A, subnet=BACK)], {}, id="outside its subnet"),
    ],
)
def test_an_address_is_mapped_exactly_while_a_probed_member_holds_it(children, counts):
    pools = [*served(), monitor(), *served("q", 81), monitor("q"), *served("plain", 82)]
    wanted = planned(lb(*pools, *children), world())
    mappings = wanted.probes.mappings
    assert {str(each): len(mappings.holders(each)) for each in mappings} == counts
    assert set(wanted.rows[0].ip_port_mappings) == set(counts)


@pytest.mark.parametrize(
    ("second", "count"),
    [
        ({}, 1),
        ({"protocol": "UDP"}, 2),
        ({"algorithm": "SOURCE_IP"}, 2),
        ({"algorithm": "ROUND_ROBIN"}, 1),
        ({"persistent": True}, 2),
        ({"persistent": True, "enabled": False}, 1),
    ],
)
def test_pools_share_a_row_unless_a_setting_of_the_row_differs(second, count):
    assert len(rows(planned(lb(*served(), *served("q", 81, **second)), world()))) == count


def test_rows_that_split_each_keep_the_mappings_that_they_need():
    shared = [*served(), monitor(), member(A), member(B)]
    model = lb(*shared, *served("q", 81, persistent=True), monitor("q"), member(A, pool="q"))
    assert [
        (row.options.get("affinity_timeout"), sorted(row.ip_port_mappings))
        for row in rows(planned(model, world()))
    ] == [
        (None, [A, B]),
        ("360", [A]),
    ]


@pytest.mark.parametrize(
    ("version", "algorithm", "fields"),
    [
        ((23, 3), "SOURCE_IP_PORT", "ip_dst ip_src tp_dst tp_src"),
        ((24, 9), "SOURCE_IP", "ip_dst ip_src"),
        ((25, 3), "SOURCE_IP", "ip_dst ip_src ipv6_dst ipv6_src"),
    ],
)
def test_selection_fields(version, algorithm, fields):
    topology = world().add(OvnVersion(*version), t.OVN_VERSION)
    (row,) = planned(lb(*served(algorithm=algorithm)), topology).rows
    assert sorted(row.selection_fields) == fields.split()


@pytest.mark.parametrize(
    "model",
    [
        lb(),
        lb(Pool("p", "TCP"), member(A)),
        lb(*served(), member(A), enabled=False),
        lb(*served(enabled=False), member(A)),
        lb(Pool("p", "TCP"), Listener("l", "TCP", 80, "p", enabled=False), member(A)),
    ],
)
def test_what_serves_nothing_has_no_row(model):
    wanted = planned(model, world())
    assert (wanted.rows, wanted.port_groups) == ((), frozenset())


@pytest.mark.parametrize(("probes", "checked"), [([], False), ([BACK], True)])
def test_a_pool_is_served_unchecked_only_while_none_of_it_can_be_probed(probes, checked):
    wanted = planned(lb(*served(), monitor(), member(A), member(C)), world(probes=probes))
    assert bool(wanted.rows[0].checks) is checked
    assert "front4" in {subnet.id for subnet in wanted.probes.lacking}


def test_ovn_alone_acts_on_the_health_of_an_ordinary_pool():
    model = lb(*served(), monitor(), member(A), member(B))
    assert planned(model, world().verdict(A, False)).rows == planned(model, world()).rows


@quick
@given(st.permutations([*served(), monitor(), member(A), member(B), member(C, 81)]))
def test_the_order_of_creation_leaves_no_trace(children):
    assert (
        planned(lb(*children), world()).rows
        == planned(lb(*sorted(children, key=str)), world()).rows
    )


@pytest.mark.parametrize(
    ("default", "flavor", "pool", "options"),
    [
        (True, {}, {}, {"reject": "true"}),
        (False, {}, {}, {}),
        (False, {"fast_refusal": True}, {}, {"reject": "true"}),
        (True, {"fast_refusal": False}, {}, {}),
        (False, {"persistence_timeout": 9}, {}, {}),
        (False, {"persistence_timeout": 9}, {"persistent": True}, {"affinity_timeout": "9"}),
        (
            False,
            {"persistence_timeout": 9},
            {"persistent": True, "persistence_timeout": 5},
            {"affinity_timeout": "5"},
        ),
    ],
)
def test_the_pool_overrides_the_flavor_and_that_the_option(default, flavor, pool, options):
    model = lb(*served(**pool), flavor=Flavor.parse(flavor))
    assert rows(planned(model, world(), fast_refusal=default))[0].options == options
