import inspect
from functools import partial
from pathlib import Path

import pytest
from octavia_lib.api.drivers import data_models as lib

from ovn_lb_provider.errors import Refused
from ovn_lb_provider.model.fields import HONOURED, NO_OPS, QOS_POLICY, UNSUPPORTED, FieldValidator
from ovn_lb_provider.model.objects import Kind, Listener
from ovn_lb_provider.model.options import PoolOptions
from ovn_lb_provider.model.policy import Flavor
from tests.unit.builders import lb, served

MODELS = {
    Kind.LOAD_BALANCER: lib.LoadBalancer,
    Kind.LISTENER: lib.Listener,
    Kind.POOL: lib.Pool,
    Kind.MEMBER: lib.Member,
    Kind.MONITOR: lib.HealthMonitor,
    Kind.L7POLICY: lib.L7Policy,
    Kind.L7RULE: lib.L7Rule,
}
NEWER_FIELDS = {
    "hsts_max_age",
    "hsts_include_subdomains",
    "hsts_preload",
    "vnic_type",
    "vip_sg_ids",
}


@pytest.mark.parametrize("kind", Kind)
def test_every_field_of_octavia_lib_has_exactly_one_fate(kind):
    no_ops = {Kind.LISTENER: NO_OPS, Kind.LOAD_BALANCER: [QOS_POLICY]}.get(kind, [])
    decided = [*HONOURED[kind], *UNSUPPORTED[kind], *no_ops]
    fields = {*inspect.signature(MODELS[kind]).parameters, "name", "description"}
    # An older octavia-lib lacks some.
    assert sorted(name for name in decided if name in fields) == sorted(fields)
    assert set(decided) - fields <= NEWER_FIELDS


def test_the_manual_lists_every_no_op():
    manual = (Path(__file__).parents[2] / "docs" / "features.md").read_text()
    assert [name for name in [*NO_OPS, QOS_POLICY] if f"`{name}`" not in manual] == []


@pytest.mark.parametrize(("kind", "name"), [(k, name) for k in Kind for name in UNSUPPORTED[k]])
def test_an_unsupported_field_is_refused_by_name_and_its_value_is_not_repeated(kind, name):
    value = "secret"
    with pytest.raises(Refused, match=f"{name} is not supported. .*(Use|Leave|Add)") as refusal:
        FieldValidator().check(kind, {name: value})
    assert value not in str(refusal.value)


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (Kind.LISTENER, {"client_authentication": "NONE", "hsts_preload": False, "l7policies": []}),
        (Kind.LISTENER, {"insert_headers": {}, "allowed_cidrs": None, "connection_limit": 5}),
        (Kind.MEMBER, {"vnic_type": "normal", "backup": False}),
        (Kind.MONITOR, {"http_method": "GET", "url_path": "/", "expected_codes": "200"}),
        (Kind.POOL, {"session_persistence": {"type": "SOURCE_IP", "cookie_name": None}}),
    ],
)
def test_a_value_that_asks_for_nothing_is_accepted(kind, fields):
    assert FieldValidator().check(kind, fields) is None


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        (Kind.LISTENER, {"hsts_max_age": 0}, "hsts_max_age"),
        (Kind.MEMBER, {"from_a_later_release": 1}, "from_a_later_release is not supported"),
        (
            Kind.POOL,
            {"session_persistence": {"type": "SOURCE_IP", "persistence_granularity": "255.0.0.0"}},
            "persistence_granularity",
        ),
        (
            Kind.LOAD_BALANCER,
            {"listeners": [lib.Listener(default_pool=lib.Pool(members=[{"vnic_type": "direct"}]))]},
            "vnic_type",
        ),
    ],
)
def test_refusals(kind, fields, message):
    with pytest.raises(Refused, match=message):
        FieldValidator().check(kind, fields)


def test_what_an_object_already_has_does_not_block_other_changes():
    old = {"vnic_type": "direct"}
    assert FieldValidator().check(Kind.MEMBER, old | {"weight": 2}, old) is None


def test_only_an_http_monitor_takes_the_fields_of_http():
    fields = {"domain_name": "shop.example", "http_version": 1.1}
    FieldValidator().check(Kind.MONITOR, lib.HealthMonitor(**fields), {"type": "HTTPS"})
    with pytest.raises(Refused, match="unless the monitor's type is HTTP"):
        FieldValidator().check(Kind.MONITOR, lib.HealthMonitor(type="TCP", **fields))


def test_what_octavia_puts_in_the_place_of_null_is_accepted_for_that_kind_alone():
    field_validator = FieldValidator(
        strict=True, defaults={(Kind.POOL, "tls_versions"): ["TLSv1.3"]}
    )
    field_validator.check(Kind.POOL, {"tls_versions": ["TLSv1.3"]})
    for kind, versions in (Kind.POOL, ["TLSv1.2"]), (Kind.LISTENER, ["TLSv1.3"]):
        with pytest.raises(Refused, match="tls_versions is not supported"):
            field_validator.check(kind, {"tls_versions": versions})


def test_strict_refuses_a_no_op_but_not_what_octavia_fills_in_or_had():
    strict = FieldValidator(strict=True, defaults={(Kind.LISTENER, "timeout_client_data"): 7})
    check = partial(strict.check_no_ops, lb(*served()), "p/80")
    check({**NO_OPS, "timeout_client_data": 7, "timeout_member_data": None})
    check({"connection_limit": 5}, {"connection_limit": 5})
    with pytest.raises(Refused, match="connection_limit has no effect"):
        check({"connection_limit": 0})


@pytest.mark.parametrize(
    "proxied",
    [
        lb(*served(protocol="HTTP")),
        lb(*served(options=PoolOptions(exact_algorithm=True))),
        lb(Listener("p/80", "TCP", 80), flavor=Flavor(proxy=True)),
    ],
)
def test_strict_accepts_the_timeouts_that_a_proxy_heeds(proxied):
    strict = FieldValidator(strict=True)
    assert strict.check_no_ops(proxied, "p/80", {"timeout_client_data": 9}) is None


def test_only_strict_refuses_a_qos_policy_on_the_vip():
    asking = lib.LoadBalancer(vip_qos_policy_id="limit")
    FieldValidator().check(Kind.LOAD_BALANCER, asking)
    FieldValidator(strict=True).check(Kind.LOAD_BALANCER, lib.LoadBalancer(vip_qos_policy_id=None))
    with pytest.raises(Refused, match=r"vip_qos_policy_id has no effect.* members' ports"):
        FieldValidator(strict=True).check(Kind.LOAD_BALANCER, asking)
