"""What a member decides about its own Services and slices."""

import pytest

from ovn_lb_provider.errors import BadConfiguration
from ovn_lb_provider.k8s.multicluster import admission, api, exports
from ovn_lb_provider.k8s.multicluster.exports import Action, LocalService, LocalSlice

SERVICE = LocalService("ClusterIP", "day 2", False, {"type": "ClusterSetIP"})


def local(deleting=False, family="IPv4"):
    return LocalSlice(deleting, {"sliceUID": "ours", "addressType": family})


def export(weight=None, **metadata):
    annotations = {} if weight is None else {api.WEIGHT: weight}
    return {"metadata": {"creationTimestamp": "day 3", "annotations": annotations, **metadata}}


@pytest.mark.parametrize(
    ("source", "exported", "linked", "action"),
    [
        (local(), True, None, Action.EXPORT),
        (local(), True, "ours", Action.EXPORT),
        (local(family="IPv6"), True, None, Action.EXPORT),
        (local(), True, "another", Action.COLLIDE),
        (local(), False, None, Action.SKIP),
        (local(), False, "ours", Action.UNEXPORT),
        (local(), False, "another", Action.SKIP),
        (local(deleting=True), True, None, Action.SKIP),
        (local(deleting=True), True, "ours", Action.UNEXPORT),
        (local(deleting=True), True, "another", Action.SKIP),
        (local(family="FQDN"), True, None, Action.SKIP),
        (local(family="FQDN"), True, "ours", Action.UNEXPORT),
        (None, False, None, Action.SKIP),
        (None, False, "ours", Action.UNEXPORT),
    ],
)
def test_skip_export_or_unexport(source, exported, linked, action):
    assert exports.decide(source, exported, linked) is action


@pytest.mark.parametrize(
    ("asked", "service", "reason"),
    [
        (None, SERVICE, "NoExport"),
        (export(deletionTimestamp="now"), SERVICE, "NoExport"),
        (export(), None, "NoService"),
        (export(), LocalService("ClusterIP", "day 2", True, {}), "NoService"),
        (export(), LocalService("ExternalName", "day 2", False, {}), "InvalidServiceType"),
    ],
)
def test_what_is_not_valid_is_withdrawn(asked, service, reason):
    made = exports.plan_export(asked, service, last={"type": "ClusterSetIP"})
    assert (made.validity.reason, made.spec) == (reason, None)


@pytest.mark.parametrize(("created", "since"), [("day 1", "day 2"), ("day 3", "day 3")])
def test_an_export_is_no_older_than_its_service(created, since):
    made = exports.plan_export(export(creationTimestamp=created), SERVICE, last=None)
    assert made.spec["exportedAt"] == since


@pytest.mark.parametrize(("text", "weight"), [(None, None), ("0", 0), (" 7 ", 7), ("1000", 1000)])
def test_a_weight_is_passed_on(text, weight):
    made = exports.plan_export(export(text), SERVICE, last={"weight": 5})
    assert (made.validity, made.spec.get("weight")) == (exports.VALID, weight)


@pytest.mark.parametrize("text", ["", "-1", "1.5", "1001", "1_0", "٣", "\x1c1", "9" * 5000])
def test_a_bad_weight_starts_no_export_and_ends_none(text):
    assert exports.plan_export(export(text), SERVICE, last=None).spec is None
    assert "weight" not in exports.plan_export(export(text), SERVICE, last={}).spec
    made = exports.plan_export(export(text), SERVICE, last={"weight": 0})
    assert (made.validity.reason, made.spec["weight"]) == ("InvalidWeight", 0)
    assert len(made.validity.message) < 250


def test_a_slice_is_exported_without_what_is_local_or_unusable():
    endpoint = {"addresses": ["10.0.0.1"], "hostname": "web-0", "conditions": {"ready": False}}
    extra = {"nodeName": "n", "hints": {}, "targetRef": {"name": "p", "uid": "x"}}
    obj = {
        "metadata": {"namespace": "shop", "name": "s", "uid": "u"},
        "addressType": "IPv4",
        "ports": [{"name": "all", "protocol": "TCP"}, {"protocol": "UDP", "port": 53}],
        "endpoints": [endpoint | extra],
    }
    spec = LocalSlice.parse(obj).spec
    assert spec["ports"] == [{"name": "", "protocol": "UDP", "port": 53}]
    assert spec["endpoints"] == [endpoint | {"targetRef": {"name": "p"}}]
    empty = LocalSlice.parse(obj | {"ports": None, "endpoints": None}).spec
    assert empty["ports"] == empty["endpoints"] == []


@pytest.mark.parametrize("cluster_id", ["", "East", "a.b", "-a", "a-", "a\n", "a" * 49])
def test_a_cluster_id_must_fit_a_namespaces_name(cluster_id):
    with pytest.raises(BadConfiguration, match=r"--admit: .* is not 1 to 48"):
        admission.admit(cluster_id)
