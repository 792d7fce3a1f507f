from dataclasses import replace
from ipaddress import ip_address, ip_network

import pytest

from ovn_lb_provider.errors import BadConfiguration
from ovn_lb_provider.k8s.lb import capabilities
from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.lb.model import FloatingIp, Monitor, NodeCheck, Proxying, Vip
from ovn_lb_provider.k8s.services import annotations, cpo, floating_subnets, networks, selection
from tests.unit.k8s.service_builders import (
    CLUSTER,
    HTTP,
    PODS,
    PUBLIC,
    V4,
    V6,
    endpoint,
    endpoint_slice,
    options,
    service,
    translated,
    uuid,
)

OURS, CPO, BETA = (
    "ovn-lb.openstack.org/",
    "loadbalancer.openstack.org/",
    "service.beta.kubernetes.io/",
)
DUAL = {"ipFamilies": ["IPv4", "IPv6"]}
CLUSTER_IPS = {"cluster_ip_subnet_id": [CLUSTER.id]}
PLAIN = {"type": "ClusterIP", "loadBalancerClass": None}
NEWEST = 2, 29


def ranges(*texts):
    return frozenset(map(ip_network, texts))


@pytest.mark.parametrize(
    ("spec", "given", "served", "why"),
    [
        ({}, {}, True, None),
        ({"loadBalancerClass": None}, {}, False, "no loadBalancerClass"),
        ({"loadBalancerClass": None}, {"classless": True}, True, None),
        ({"loadBalancerClass": "x/y"}, {"classless": True}, False, "is x/y"),
        (PLAIN, {}, False, None),
        (PLAIN, CLUSTER_IPS, True, None),
        (PLAIN | {"clusterIPs": ["None"]}, CLUSTER_IPS, False, "headless"),
        ({"type": "ExternalName", "clusterIPs": None}, CLUSTER_IPS, False, "ExternalName"),
    ],
)
def test_which_services_are_served(spec, given, served, why):
    wanted, chosen = service(**spec), options(**given)
    assert selection.is_served(wanted, chosen) == served
    if not served:
        reason = selection.why_skipped(wanted, chosen)
        assert why in reason if why else reason is None


@pytest.mark.parametrize(
    ("asked", "spec", "field", "expected"),
    [
        ({}, {}, "floating", FloatingIp("public")),
        ({f"{OURS}internal": " True "}, {}, "floating", None),
        ({f"{BETA}openstack-internal-load-balancer": "true"}, {}, "floating", None),
        ({f"{CPO}floating-subnet-id": PUBLIC.id}, {}, "floating", FloatingIp("public", PUBLIC.id)),
        (
            {},
            {"loadBalancerIP": "192.0.2.9"},
            "floating",
            FloatingIp("public", None, ip_address("192.0.2.9")),
        ),
        ({}, {"loadBalancerIP": "10.0.0.9"}, "floating", None),
        ({}, {"loadBalancerIP": "10.0.0.9"}, "vips", (Vip(V4, ip_address("10.0.0.9")),)),
        ({}, DUAL, "vips", (Vip(V4), Vip(V6))),
        ({}, {"ipFamilies": ["IPv6"]}, "vips", (Vip(V6),)),
        ({f"{CPO}subnet-id": PODS.id}, DUAL, "vips", (Vip(PODS),)),
        ({f"{CPO}subnet-id": PODS.id, f"{OURS}subnet-id": V4.id}, {}, "vips", (Vip(V4),)),
        ({f"{CPO}health-monitor-delay": "9"}, {}, "monitor", None),
        (
            {f"{CPO}enable-health-monitor": "true", f"{CPO}health-monitor-delay": "9"},
            {},
            "monitor",
            Monitor(delay=9),
        ),
        ({f"{CPO}timeout-client-data": "0"}, {}, "limits", (("timeout_client_data", 0),)),
        ({f"{CPO}lb-method": "source_ip"}, {}, "algorithm", "SOURCE_IP"),
        ({}, {"sessionAffinity": "ClientIP"}, "affinity", 10800),
        (
            {},
            {"loadBalancerSourceRanges": [" 10.1.2.3/8 ", "fd00::1/64"]},
            "source_ranges",
            ranges("10.0.0.0/8", "fd00::/64"),
        ),
        (
            {f"{BETA}load-balancer-source-ranges": "10.0.0.0/8, "},
            {},
            "source_ranges",
            ranges("10.0.0.0/8"),
        ),
    ],
)
def test_fields_and_annotations(asked, spec, field, expected):
    assert getattr(translated(service(asked, **spec)).lb, field) == expected


@pytest.mark.parametrize(
    ("asked", "spec", "cause"),
    [
        ({f"{OURS}internal": "yes"}, {}, "internal must be true or false, not 'yes'"),
        ({f"{OURS}intrenal": "true"}, {}, "Did you mean internal?"),
        ({f"{CPO}subnet-id": "../ports"}, {}, f"{CPO}subnet-id must be a UUID"),
        ({f"{OURS}subnet-id": uuid("0")}, {}, uuid("0")),
        ({f"{OURS}health-monitor-max-retries": "11"}, {}, "from 1 to 10"),
        ({f"{OURS}hostname": "10.0.0.1"}, {}, "a DNS name"),
        ({f"{OURS}node-selector": "a in (b)"}, {}, "key=value"),
        ({f"{OURS}members": "nodes"}, {"ports": [HTTP | {"nodePort": None}]}, "no node port"),
        ({f"{OURS}subnet-id": PODS.id}, {"ipFamilies": ["IPv6"]}, "IPv6 is not served"),
        ({f"{OURS}internal": "true"}, {"loadBalancerIP": "192.0.2.9"}, "not in 10.0.0.0/24"),
        ({}, {"loadBalancerIP": "web"}, "must be an IP address"),
    ],
)
def test_mistakes_are_named(asked, spec, cause):
    with pytest.raises(Problem) as raised:
        translated(service(asked, **spec))
    assert cause in str(raised.value)


def test_a_cluster_ip_is_the_vip_and_gets_no_floating_ip():
    lb = translated(service(**PLAIN), **CLUSTER_IPS).lb
    assert (lb.vips, lb.floating) == ((Vip(CLUSTER, ip_address("10.96.0.7")),), None)


def test_a_member_with_no_known_subnet_is_left_out():
    slices = [endpoint_slice(endpoint(1), endpoint("10.9.9.9"))]
    wanted = translated(service(), slices, network_mode="layer2")
    assert [each.subnet for each in wanted.lb.listeners[0].members] == [PODS]
    assert "10.9.9.9" in str(wanted.problem)


def test_the_ingress_has_the_ip_mode_and_foreign_annotations_are_mentioned():
    wanted = translated(service({f"{OURS}ip-mode": "proxy", f"{CPO}unheard-of": "true"}))
    assert wanted.ingress([ip_address("10.0.0.1")]) == ({"ip": "10.0.0.1", "ipMode": "Proxy"},)
    assert wanted.skipped == [f"The annotation {CPO}unheard-of has no effect."]


@pytest.mark.parametrize(("text", "kept"), [("", False), ("False", False), ("ture", True)])
def test_in_doubt_a_floating_ip_is_kept(text, kept):
    assert annotations.keeps_floating_ip({f"{CPO}keep-floatingip": text}) == kept


@pytest.mark.parametrize(
    ("asked", "spec", "octavia", "field", "expected", "note"),
    [
        ({}, {}, NEWEST, "algorithm", "SOURCE_IP_PORT", None),
        ({f"{OURS}provider": "amphora"}, {}, NEWEST, "algorithm", "ROUND_ROBIN", None),
        ({f"{CPO}lb-method": "ROUND_ROBIN"}, {}, NEWEST, "algorithm", "SOURCE_IP_PORT", "has no"),
        ({f"{CPO}timeout-member-data": "5"}, {}, NEWEST, "limits", (), "not a proxy"),
        ({}, DUAL, (2, 25), "vips", (Vip(V4),), "IPv6 is not served"),
        ({}, {"ports": [HTTP | {"protocol": "SCTP"}]}, (2, 22), "listeners", (), "no SCTP"),
        ({}, {"ipFamilies": ["IPv6"]}, NEWEST, "floating", None, None),
        ({}, {"loadBalancerSourceRanges": ["0.0.0.0/0"]}, NEWEST, "source_ranges", None, None),
        # Neither of these may come out as "everybody".
        ({}, {"loadBalancerSourceRanges": ["fd00::/8"]}, NEWEST, "source_ranges", ranges(), None),
        (
            {},
            DUAL | {"loadBalancerSourceRanges": ["::/0"]},
            NEWEST,
            "source_ranges",
            ranges("::/0"),
            None,
        ),
    ],
)
def test_what_the_cloud_cannot_do_is_left_out(asked, spec, octavia, field, expected, note):
    lb, skipped = capabilities.adapt(translated(service(asked, **spec)).lb, octavia)
    assert getattr(lb, field) == expected
    assert [note in each for each in skipped] == ([True] if note else [])


@pytest.mark.parametrize(("kind", "opened"), [("LoadBalancer", True), ("ClusterIP", False)])
def test_a_service_for_the_cluster_alone_opens_no_port(kind, opened):
    given = {"cluster_ip_subnet_id": [CLUSTER.id], "manage_security_groups": True}
    assert translated(service(type=kind), **given).lb.manage_security_group == opened


def test_a_new_wording_of_a_failure_is_no_reason_for_a_pass():
    def saying(status, message, **spec):
        return replace(service(**spec), condition={"status": status, "message": message})

    failing = saying("False", "req-1")
    assert saying("False", "req-2").differs_only_in_error(failing)
    assert not saying("False", "req-2", loadBalancerIP="10.0.0.9").differs_only_in_error(failing)
    assert not failing.differs_only_in_error(saying("True", "Serving"))
    assert not service().differs_only_in_error(failing)


@pytest.mark.parametrize(
    ("state", "given", "waits"),
    [
        ({}, {}, False),
        ({"has_cpo_finalizer": True}, {}, True),
        ({"has_cpo_finalizer": True, "lb_class": "ovn-lb.openstack.org/ovn"}, {}, True),
        ({"ingress": ({"ip": "192.0.2.1"},)}, {}, True),
        ({"ingress": ({"ip": "192.0.2.1"},), "condition": {"status": "True"}}, {}, False),
        ({"has_cpo_finalizer": True}, {"readdress": True}, False),
        ({"has_cpo_finalizer": True, "has_finalizer": True}, {}, False),
        (
            {"has_cpo_finalizer": True, "has_finalizer": True, "ingress": ({"ip": "192.0.2.1"},)},
            CLUSTER_IPS,
            True,
        ),
    ],
)
def test_a_service_that_another_controller_serves_waits_for_adoption(state, given, waits):
    theirs = service({cpo.ADDRESS_ANNOTATION: "192.0.2.1"}, loadBalancerClass=None)
    chosen = options(classless=True, **given)
    assert selection.is_exposed(replace(theirs, **state), chosen) != waits


@pytest.mark.parametrize(
    ("asked", "proxying", "mode"),
    [
        ({"proxy-protocol": "false", "x-forwarded-for": "false"}, None, "VIP"),
        ({"proxy-protocol": "True"}, Proxying("PROXY"), "Proxy"),
        ({"proxy-protocol": "v2", "x-forwarded-for": "true"}, Proxying("PROXYV2", True), "Proxy"),
        ({"x-forwarded-for": "true"}, Proxying(forwarded_for=True), "VIP"),
        ({"default-tls-container-ref": "ref"}, Proxying(certificate_ref="ref"), "Proxy"),
    ],
)
def test_what_needs_a_proxy(asked, proxying, mode):
    wanted = translated(service({CPO + key: text for key, text in asked.items()}))
    assert wanted.lb.proxying == proxying
    assert wanted.ingress([ip_address("10.0.0.1")], proxying)[0]["ipMode"] == mode


@pytest.mark.parametrize("name", ["flavor-id", "proxy-protocol", "connection-limit", "network-id"])
def test_a_bad_value_that_a_release_ignored_stops_no_service(name):
    assert "no effect" in translated(service({CPO + name: "nonsense"})).skipped[0]
    with pytest.raises(Problem, match=name):
        translated(service({OURS + name: "nonsense"}))


@pytest.mark.parametrize(
    ("asked", "given", "check"),
    [
        ({}, {"members": "nodes"}, NodeCheck(31000, Monitor(3, 2))),
        ({"health-monitor-delay": "9"}, {"members": "nodes"}, NodeCheck(31000, Monitor(9, 2))),
        ({"health-monitor": "false"}, {"members": "nodes"}, None),
        ({}, {"members": "pods"}, None),
    ],
)
def test_the_local_policy_checks_the_nodes(asked, given, check):
    spec = {"externalTrafficPolicy": "Local", "healthCheckNodePort": 31000}
    wanted = service({OURS + key: text for key, text in asked.items()}, **spec)
    assert translated(wanted, **given).lb.node_check == check


CLASSES = [f"office subnet-id={PODS.id}\nfloating-network-id={uuid('7')}", "any floating-subnet=*"]


@pytest.mark.parametrize(
    ("asked", "vip", "places"),
    [
        ({}, Vip(V4), None),
        ({"class": "unknown"}, Vip(V4), None),
        ({"class": "office"}, Vip(PODS, binding=False), ((uuid("7"), None),)),
        ({"class": "office", "subnet-id": V4.id, "floating-network-id": uuid("8")}, Vip(V4), None),
        ({"class": "any"}, Vip(V4), (("public", PUBLIC.id),)),
        ({"network-id": uuid("3")}, Vip(V4), None),
        ({"floating-subnet": "pub*"}, Vip(V4), (("public", PUBLIC.id),)),
        ({"floating-subnet-tags": "none"}, Vip(V4), ()),
    ],
)
def test_classes_and_patterns_choose_where_a_new_address_is(asked, vip, places):
    lb = translated(service({CPO + k: v for k, v in asked.items()}), classes=CLASSES).lb
    assert (lb.vips, lb.floating.preferred) == ((vip,), places)


@pytest.mark.parametrize(
    "text", ["alone", "a subnet=x", "a subnet-id=", "a subnet-id=name", "a=b c"]
)
def test_a_bad_class_stops_the_start(text):
    with pytest.raises(BadConfiguration, match=r"\[services\] classes"):
        networks.classes((text,))


@pytest.mark.parametrize(
    ("parse", "text", "fits"),
    [
        *((floating_subnets.by_name, e, True) for e in ("ext-1", "ext-*", "~ext-\\d+", "!~ext")),
        *((floating_subnets.by_name, e, False) for e in ("ext", "!ext-?", "~xt-1")),
        *((floating_subnets.by_tags, e, True) for e in ("a", "c, b", "&a,b", "!c", "!&a,c")),
        *((floating_subnets.by_tags, e, False) for e in ("c", "&a,c", "!a,c")),
    ],
)
def test_floating_subnets_by_name_and_by_tags(parse, text, fits):
    assert parse(text)({"name": "ext-1", "tags": ["a", "b"]}) == fits


@pytest.mark.parametrize("text", ["~(a+)+b", "~.*.*.*.*.*b", "~(", "~a{99999999999}"])
def test_a_pattern_that_is_broken_or_could_stall_is_refused(text):
    with pytest.raises(Problem, match="floating-subnet"):
        translated(service({f"{OURS}floating-subnet": text}))


def test_a_preferred_network_costs_no_address_that_the_service_has():
    asked = {f"{CPO}class": "office"}
    named = translated(service(asked, loadBalancerIP="10.0.0.9"), classes=CLASSES).lb
    assert (named.vips, named.floating) == ((Vip(V4, ip_address("10.0.0.9")),), None)
    dual = replace(service(asked, **DUAL), ingress=({"ip": "192.0.2.1"}, {"ip": "fd00::9"}))
    assert translated(dual, classes=CLASSES).lb.vips == (Vip(V4), Vip(V6))
