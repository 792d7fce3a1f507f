"""What the hub makes of several clusters' exports."""

from collections import Counter
from ipaddress import ip_address
from random import Random

import pytest

from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.lb.model import MAX_MEMBERS
from ovn_lb_provider.k8s.lb.progress import Progress
from ovn_lb_provider.k8s.multicluster.listeners import member_weights, merged_listeners
from ovn_lb_provider.k8s.multicluster.merge import Export, merge
from ovn_lb_provider.k8s.multicluster.publish import published

ENDING = {"ready": False, "serving": True, "terminating": True}


def port(name, number, protocol="TCP", **more):
    return {"name": name, "protocol": protocol, "port": number, **more}


WEB = port("web", 80)


def export(cluster, *addresses, age=0, lapsed=False, state=None, targets=None, **spec):
    usual = {"type": "ClusterSetIP", "ports": [WEB], "ipFamilies": ["IPv4"]}
    spec = usual | {"exportedAt": f"2030-01-01T00:00:{59 - age:02}Z"} | spec
    endpoints = [{"addresses": [each], "conditions": state or {}} for each in addresses]
    listed = {"service": "shop.web", "addressType": "IPv4", "ports": targets or spec["ports"]}
    return Export(cluster, f"home-{cluster}", spec, [listed | {"endpoints": endpoints}], lapsed)


def weights(*exports, families=(4,), drain=True):
    (listener,) = merged_listeners(merge(exports), families, drain).listeners
    return {str(each.address): each.weight for each in listener.members}


@pytest.mark.parametrize(
    ("newer", "ports", "reason", "words"),
    [
        ({}, [WEB], "NoConflicts", "agree"),
        ({"weight": 5}, [WEB], "NoConflicts", "agree"),
        ({"ports": [port("web", 81)]}, [WEB], "PortConflict", "web 81/TCP of a gives way"),
        ({"ports": [port("", 80)]}, [WEB], "PortConflict", "port 80/TCP of a gives way"),
        ({"ports": [WEB | {"appProtocol": "h"}]}, [WEB], "PortConflict", "80/TCP h of a"),
        (
            {"ports": [WEB, port("dns", 80, "UDP")]},
            [WEB, port("dns", 80, "UDP")],
            "PortConflict",
            "z does not serve dns 80/UDP",
        ),
        ({"type": "Headless", "ports": [port("x", 1)]}, [WEB], "TypeConflict", "Headless of a"),
        ({"affinitySeconds": 9}, [WEB], "SessionAffinityConflict", "affinity of a gives way"),
        ({"ipFamilies": ["IPv6", "IPv4"]}, [WEB], "IPFamilyConflict", "only one serves IPv6"),
        ({"ports": [], "affinitySeconds": 9}, [WEB], "PortConflict,SessionAffinityConflict", "a"),
    ],
)
def test_the_oldest_export_wins(newer, ports, reason, words):
    merged = merge([export("a", **newer), export("z", age=1)])
    assert (merged.type, merged.ports, merged.affinity) == ("ClusterSetIP", ports, None)
    assert merged.conflict.reason == reason
    assert words in merged.conflict.message


def test_in_a_tie_the_one_that_was_there_first_wins():
    exports = export("a", type="Headless"), export("z")
    assert merge(exports).type == "Headless"
    assert merge(exports, previous_order=["z"]).type == "ClusterSetIP"


@pytest.mark.parametrize("seed", range(50))
def test_no_newer_export_takes_anything_from_older_ones(seed):
    random = Random(seed)

    def some_export(index):
        names, numbers = random.sample("abcd", 2), random.sample(range(80, 84), 2)
        return export(
            f"c{random.random()}",
            f"10.0.0.{index + 1}",
            age=10 - index,
            type=random.choice(["ClusterSetIP", "ClusterSetIP", "Headless"]),
            ports=[*map(port, names, numbers)],
        )

    exports = [some_export(index) for index in range(4)]
    before, after = merge(exports[:-1]), merge(random.sample(exports, 4))
    assert after == merge(exports)
    assert (after.type, after.ports[: len(before.ports)]) == (before.type, before.ports)
    for field in "name", "port":
        assert len({each[field] for each in after.ports}) == len(after.ports)
    for old, new in zip(
        merged_listeners(before, [4]).listeners,
        merged_listeners(after, [4]).listeners,
        strict=False,
    ):
        assert old.members <= new.members


def test_each_cluster_serves_a_port_by_its_own_name_and_target():
    unnamed = export("b", "10.0.0.2", ports=[port("", 80)], targets=[port("", 8080)])
    elsewhere = export("c", "10.0.0.3", ports=[port("web", 81)])
    (listener,) = merged_listeners(
        merge([export("a", "10.0.0.1", age=1), unnamed, elsewhere]), [4]
    ).listeners
    names = {each.name for each in listener.members}
    assert names == {"a/shop/10.0.0.1:80", "b/shop/10.0.0.2:8080"}


@pytest.mark.parametrize(
    ("first", "second", "wanted"),
    [
        ({}, {}, [1, 1, 1]),
        ({"weight": 1}, {}, [2, 1, 1]),
        ({"weight": 90}, {"weight": 10}, [18, 1, 1]),
        ({"weight": 0}, {}, [0, 1, 1]),
        ({"weight": 0}, {"weight": 0}, [0, 0, 0]),
        ({"weight": 1000}, {"weight": 1}, [256, 1, 1]),
        ({"weight": 9, "state": ENDING}, {}, [0, 1, 1]),
        ({"state": ENDING}, {"state": ENDING}, [1, 1, 1]),
        ({"state": ENDING}, {"weight": 0}, [1, 0, 0]),
        ({"weight": 9, "state": {"ready": False}}, {}, [None, 1, 1]),
        ({"weight": 9, "lapsed": True}, {}, [None, 1, 1]),
        ({"lapsed": True}, {"lapsed": True}, [1, 1, 1]),
        ({"lapsed": True}, {"weight": 0}, [1, 0, 0]),
        ({"lapsed": True}, {"state": {"ready": False}}, [1, None, None]),
        ({"lapsed": True}, {"state": ENDING}, [None, 1, 1]),
        ({"lapsed": True, "weight": 0}, {"lapsed": True}, [0, 1, 1]),
        ({"lapsed": True}, {"type": "Headless"}, [1, None, None]),
        ({}, {"type": "Headless"}, [1, None, None]),
    ],
)
def test_one_pod_here_and_two_there(first, second, wanted):
    exports = export("a", "10.0.0.1", **first), export("b", "10.0.0.2", "10.0.0.3", **second)
    assert [weights(*exports).get(f"10.0.0.{host}") for host in (1, 2, 3)] == wanted
    assert weights(*exports, drain=False) == {a: w for a, w in weights(*exports).items() if w}


def test_a_lapsed_cluster_stays_for_the_ports_and_families_that_only_it_serves():
    both = {"ports": [WEB, port("admin", 81)], "ipFamilies": ["IPv4", "IPv6"]}
    lapsed = export("b", "10.0.0.2", "fd00::2", lapsed=True, **both)
    merged = merge([export("a", "10.0.0.1"), lapsed])
    served = [
        {str(m.address) for m in each.members}
        for each in merged_listeners(merged, [4, 6]).listeners
    ]
    assert served == [{"10.0.0.1", "fd00::2"}, {"10.0.0.2", "fd00::2"}]


def test_shares_hold_in_each_family():
    exports = export("a", "10.0.0.1", "fd00::1", weight=2), export("b", "10.0.0.2", "10.0.0.3")
    wanted = {"10.0.0.1": 4, "10.0.0.2": 1, "10.0.0.3": 1, "fd00::1": 1}
    assert weights(*exports, families=(4, 6)) == wanted


@pytest.mark.parametrize("seed", range(50))
def test_shares_are_within_a_point_whatever_the_number_of_pods(seed):
    random = Random(seed)
    shares = {cluster: random.randint(10, 100) for cluster in "abc"}
    pods = {cluster: random.randint(3, 12) for cluster in shares}
    each = member_weights(shares, pods)
    assert all(1 <= weight <= 256 for weight in each.values())
    total = sum(each[cluster] * pods[cluster] for cluster in shares)
    for cluster, share in shares.items():
        got = each[cluster] * pods[cluster] / total
        assert got == pytest.approx(share / sum(shares.values()), abs=0.01)


def test_addresses_that_no_pod_has_never_reach_octavia():
    odd = "", "x", "127.0.0.1", "169.254.0.9", "224.0.0.1", "0.0.0.0", "::ffff:1.2.3.4", "fd00::1%a"
    assert weights(export("a", "10.0.0.1"), export("b", *odd), families=(4, 6)) == {"10.0.0.1": 1}


def test_a_pods_name_reaches_octavia_as_plain_text():
    odd = export("a", "10.0.0.1")
    odd.slices[0]["endpoints"][0]["targetRef"] = {"name": "web-0.x\0\n\U0001f600"}
    (listener,) = merged_listeners(merge([odd]), [4]).listeners
    assert [each.name for each in listener.members] == ["a/shop/web-0.x___:80"]


def test_a_full_pool_is_kept_for_the_older_export():
    many = [str(ip_address("10.1.0.0") + n) for n in range(MAX_MEMBERS)]
    merged = merge([export("a", *many), export("z", "10.2.0.1", age=1)])
    (listener,), truncated = merged_listeners(merged, [4])
    assert Counter(each.name[0] for each in listener.members) == {"z": 1, "a": MAX_MEMBERS - 1}
    told = published(merged, Progress(addresses=()), truncated, {})["clusters"]
    assert [each["state"]["reason"] for each in told] == ["Exported", "TooManyEndpoints"]


def test_what_is_published_holds_while_octavia_works_or_fails():
    def reasons(spec):
        return [each["state"]["reason"] for each in spec["clusters"]]

    alone, busy = merge([export("a")]), Progress(requeue_after=1)
    assert reasons(published(alone, busy, (), {})) == ["Pending"]
    done = Progress("id", (ip_address("fd00::9"), ip_address("10.0.0.9")))
    before = published(alone, done, (), {})
    assert (before["ips"], before["ipFamilies"]) == (["10.0.0.9"], ["IPv4"])
    assert published(alone, busy, (), before) == before

    both = merge([export("a"), export("b")])
    assert reasons(published(both, busy, (), before)) == ["Exported", "Pending"]
    failed = published(both, Progress(problem=Problem("QuotaExceeded", "Full.")), (), before)
    assert (failed["ips"], reasons(failed)) == (["10.0.0.9"], ["QuotaExceeded"] * 2)
