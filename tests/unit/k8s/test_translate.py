from dataclasses import replace
from ipaddress import ip_address, ip_network

import pytest

from ovn_lb_provider.k8s.lb import capabilities
from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.lb.model import FloatingIp, Monitor, Vip
from ovn_lb_provider.k8s.services import annotations, translate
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
    assert translate.is_served(wanted, chosen) == served
    if not served:
        reason = translate.why_skipped(wanted, chosen)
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
        ({f"{CPO}timeout-client-data": "0"}, {}, "timeouts", (("timeout_client_data", 0),)),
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
    wanted = translated(service({f"{OURS}ip-mode": "proxy", f"{CPO}proxy-protocol": "true"}))
    assert wanted.ingress([ip_address("10.0.0.1")]) == ({"ip": "10.0.0.1", "ipMode": "Proxy"},)
    assert wanted.skipped == [f"The annotation {CPO}proxy-protocol has no effect."]


@pytest.mark.parametrize(("text", "kept"), [("", False), ("False", False), ("ture", True)])
def test_in_doubt_a_floating_ip_is_kept(text, kept):
    assert annotations.keeps_floating_ip({f"{CPO}keep-floatingip": text}) == kept


@pytest.mark.parametrize(
    ("asked", "spec", "octavia", "field", "expected", "note"),
    [
        ({}, {}, NEWEST, "algorithm", "SOURCE_IP_PORT", None),
        ({f"{OURS}provider": "amphora"}, {}, NEWEST, "algorithm", "ROUND_ROBIN", None),
        ({f"{CPO}lb-method": "ROUND_ROBIN"}, {}, NEWEST, "algorithm", "SOURCE_IP_PORT", "has no"),
        ({f"{CPO}timeout-member-data": "5"}, {}, NEWEST, "timeouts", (), "not a proxy"),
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
