"""Octavia's entry point in the API workers. Each call becomes one change to a model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from octavia_lib.api.drivers import data_models as lib
from octavia_lib.api.drivers import exceptions, provider_base
from oslo_config import cfg

from ovn_lb_provider.compat.octavia_lib import MAY_OMIT_PERSISTENCE, Conflict
from ovn_lb_provider.config import Settings
from ovn_lb_provider.errors import (
    AddressTaken,
    ApiUnavailable,
    ProviderError,
    Refused,
    Unavailable,
    explain,
)
from ovn_lb_provider.model import convert
from ovn_lb_provider.model.convert import given
from ovn_lb_provider.model.objects import Kind, LoadBalancer, Member, Monitor, Ref
from ovn_lb_provider.model.policy import FLAVOR_KEYS, ZONE_KEY, ZONE_KEYS, Flavor
from ovn_lb_provider.model.validate import NO_L7
from ovn_lb_provider.openstack.driver_agent import DriverAgentClient
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.openstack.vip_ports import VipRequest, WantedVip
from ovn_lb_provider.request_handler import RequestHandler, with_new_instances

P = ParamSpec("P")
R = TypeVar("R")


@cache
def _shared_handler() -> RequestHandler:
    """Return the process's one handler. Octavia builds a new driver for every request."""
    return RequestHandler(
        Settings.read(cfg.CONF), Neutron(cfg.CONF), DriverAgentClient.from_config(cfg.CONF)
    )


def _api_call(method: Callable[P, R]) -> Callable[P, R]:
    """Raise our errors as the ones that Octavia turns into a 501, a 409 or a 500."""

    @wraps(method)
    def translated(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return method(*args, **kwargs)
        except ProviderError as error:
            kinds = {Refused: exceptions.UnsupportedOptionError, AddressTaken: Conflict}
            for_user = f"{error.summary}." if isinstance(error, ApiUnavailable) else str(error)
            raise kinds.get(type(error), exceptions.DriverError)(
                user_fault_string=for_user, operator_fault_string=explain(error)
            ) from error

    return translated


def _l7_call(method: Callable[..., None]) -> Callable[..., None]:
    """Release 1.0 took any arguments for these, and refused. All but Octavia's still get that."""

    @_api_call
    def call(self: object, *objects: object) -> None:
        are_l7 = all(isinstance(each, lib.L7Policy | lib.L7Rule) for each in objects)
        if not are_l7 or len(objects) != method.__code__.co_argcount - 1:
            raise Refused(NO_L7)
        method(self, *objects)

    return call


class OvnProviderDriver(provider_base.ProviderDriver):  # type: ignore[misc]
    def __init__(self, intake: RequestHandler | None = None) -> None:
        """Tests give a handler of their own, as `intake`. Octavia gives none."""
        super().__init__()
        self._given_handler = intake

    @property
    def _handler(self) -> RequestHandler:
        return self._given_handler or _shared_handler()

    # Load balancers

    @_api_call
    def create_vip_port(
        self,
        loadbalancer_id: str,
        project_id: str,
        vip_dictionary: dict[str, Any],
        additional_vip_dicts: Sequence[dict[str, Any]] | None = None,
    ) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        vip, network_id = vip_dictionary, vip_dictionary["vip_network_id"]
        self._handler.field_validator.check(
            Kind.LOAD_BALANCER, {"vip_sg_ids": vip.get("vip_sg_ids")}
        )
        wanted = [WantedVip(vip.get("vip_subnet_id"), vip.get("vip_address"))] + [
            WantedVip(each["subnet_id"], each.get("ip_address"))
            for each in additional_vip_dicts or []
        ]
        main, *additional = self._handler.reserve(
            VipRequest(loadbalancer_id, project_id, network_id, (*wanted,), vip.get("vip_port_id"))
        )
        made = {
            "vip_address": str(main.address),
            "vip_port_id": main.port_id,
            "vip_subnet_id": main.subnet_id,
        }
        return vip | made, [
            {
                "ip_address": str(each.address),
                "port_id": each.port_id,
                "subnet_id": each.subnet_id,
                "network_id": network_id,
            }
            for each in additional
        ]

    @_api_call
    def loadbalancer_create(self, loadbalancer: lib.LoadBalancer) -> None:
        try:
            self._handler.field_validator.check(Kind.LOAD_BALANCER, loadbalancer)
            lb = convert.load_balancer(loadbalancer)
            self._handler.create(lb)
            # Last, so that a refusal leaves a user's own port as it was.
            if loadbalancer.vip_qos_policy_id:
                self._set_qos_policy(lb, loadbalancer.vip_qos_policy_id)
        except Unavailable:
            raise
        except ProviderError:
            # Octavia does not clean up the ports of a load balancer that we refuse.
            self._handler.abandon(loadbalancer.loadbalancer_id)
            raise

    @_api_call
    def loadbalancer_update(
        self, old_loadbalancer: lib.LoadBalancer, new_loadbalancer: lib.LoadBalancer
    ) -> None:
        old, new = old_loadbalancer, given(new_loadbalancer)
        self._handler.field_validator.check(Kind.LOAD_BALANCER, new, old)
        enabled = convert.enabled(given(old, new))
        policy_id = new.get("vip_qos_policy_id", old.vip_qos_policy_id) or None
        new_policy = policy_id != (old.vip_qos_policy_id or None)

        def update(lb: LoadBalancer) -> LoadBalancer:
            return replace(with_new_instances(lb) if new_policy else lb, enabled=enabled)

        # Octavia does not pass on a change of the VIP's security groups.
        self._handler.change(old.loadbalancer_id, [], update, needs_resync=True)
        if new_policy:
            self._set_qos_policy(convert.load_balancer(old), policy_id)

    @_api_call
    def loadbalancer_failover(self, loadbalancer_id: str) -> None:
        """Rebuild the load balancer from Octavia's state, and replace its proxies one at a time."""
        self._handler.fail_over(loadbalancer_id)

    @_api_call
    def loadbalancer_delete(self, loadbalancer: lib.LoadBalancer, cascade: bool = False) -> None:
        # Octavia itself refuses to delete one with children unless `cascade` is set.
        self._handler.delete(convert.load_balancer(loadbalancer))

    def _set_qos_policy(self, lb: LoadBalancer, policy_id: str | None) -> None:
        for port_id in dict.fromkeys(vip.port_id for vip in lb.vips):
            self._handler.vip_ports.set_qos_policy(port_id, policy_id)

    # Listeners

    @_api_call
    def listener_create(self, listener: lib.Listener) -> None:
        self._put_listener(listener)

    @_api_call
    def listener_update(self, old_listener: lib.Listener, new_listener: lib.Listener) -> None:
        self._put_listener(new_listener, old_listener)

    @_api_call
    def listener_delete(self, listener: lib.Listener) -> None:
        ref = Ref(Kind.LISTENER, listener.listener_id)
        self._handler.change(listener.loadbalancer_id, [ref], lambda lb: lb.without([ref.id]))

    def _put_listener(self, new: lib.Listener, old: lib.Listener | None = None) -> None:
        # A default pool that comes along is one that exists, and was validated when it was made.
        self._handler.field_validator.check(Kind.LISTENER, given(new, {"default_pool": None}), old)
        fields = given(old or {}, new)
        listener, policies = convert.listener(fields), [] if old else [*convert.policies_of(fields)]

        def put(lb: LoadBalancer) -> LoadBalancer:
            # Octavia's `old` has only those of its relations that happened to be loaded.
            known = lb.listeners.get(listener.id, listener)
            relations = {
                "allowed_cidrs": [*map(str, known.allowed_cidrs)],
                "sni_container_refs": [*known.options.sni_container_refs],
            }
            lb = lb.with_children([convert.listener(given(fields, relations, new)), *policies])
            self._handler.field_validator.check_no_ops(lb, listener.id, new, old)
            return lb

        def may_clear_sni(lb: LoadBalancer) -> bool:
            """Octavia drops an empty list, so only its own database can tell."""
            has_sni = lb.listeners[listener.id].options.sni_container_refs
            return bool(old and has_sni and not new.sni_container_refs)

        subjects = [each.ref for each in (listener, *policies)]
        self._handler.change(fields["loadbalancer_id"], subjects, put, may_clear_sni)

    # Pools

    @_api_call
    def pool_create(self, pool: lib.Pool) -> None:
        self._handler.field_validator.check(Kind.POOL, pool)
        children = list(convert.pool_tree(pool))
        subjects = [child.ref for child in children]

        def add(lb: LoadBalancer) -> LoadBalancer:
            listeners = [each for each in lb.listeners.values() if each.id == pool.listener_id]
            return lb.with_children(
                children + [replace(each, pool_id=pool.pool_id) for each in listeners]
            )

        needs_resync = MAY_OMIT_PERSISTENCE and not pool.listener_id
        self._handler.change(pool.loadbalancer_id, subjects, add, needs_resync)

    @_api_call
    def pool_update(self, old_pool: lib.Pool, new_pool: lib.Pool) -> None:
        self._handler.field_validator.check(Kind.POOL, new_pool, old_pool)
        pool = convert.pool(given(old_pool, new_pool))

        def put(lb: LoadBalancer) -> LoadBalancer:
            # As with a listener, `old_pool` may lack its persistence.
            if "session_persistence" in given(new_pool) or pool.id not in lb.pools:
                return lb.with_children([pool])
            known = lb.pools[pool.id]
            options = replace(
                pool.options,
                cookie_type=known.options.cookie_type,
                cookie_name=known.options.cookie_name,
            )
            return lb.with_children(
                [replace(known, algorithm=pool.algorithm, enabled=pool.enabled, options=options)]
            )

        self._handler.change(old_pool.loadbalancer_id, [pool.ref], put)

    @_api_call
    def pool_delete(self, pool: lib.Pool) -> None:
        subjects = [child.ref for child in convert.pool_tree(pool)]
        self._handler.change(
            pool.loadbalancer_id, subjects, lambda lb: lb.without(ref.id for ref in subjects)
        )

    # Members

    @_api_call
    def member_create(self, member: lib.Member) -> None:
        self._handler.field_validator.check(Kind.MEMBER, member)
        self._put(convert.member(given(member)))

    @_api_call
    def member_update(self, old_member: lib.Member, new_member: lib.Member) -> None:
        self._handler.field_validator.check(Kind.MEMBER, new_member, old_member)
        self._put(convert.member(given(old_member, new_member)))

    @_api_call
    def member_delete(self, member: lib.Member) -> None:
        self._remove(member.pool_id, Ref(Kind.MEMBER, member.member_id))

    @_api_call
    def member_batch_update(self, pool_id: str, members: Sequence[lib.Member]) -> None:
        wanted = {each.member_id: given(each, {"pool_id": pool_id}) for each in members}
        self._handler.field_validator.check(Kind.POOL, {"members": list(members)})

        def swap(lb: LoadBalancer) -> LoadBalancer:
            old = {member.id: member for member in lb.members_of(pool_id)}
            new = [convert.member(fields, old.get(key)) for key, fields in wanted.items()]
            return lb.without(old).with_children(new)

        self._handler.change_pool(pool_id, [Ref(Kind.MEMBER, each) for each in wanted], swap)

    # Health monitors

    @_api_call
    def health_monitor_create(self, healthmonitor: lib.HealthMonitor) -> None:
        self._handler.field_validator.check(Kind.MONITOR, healthmonitor)
        self._put(convert.monitor(given(healthmonitor)))

    @_api_call
    def health_monitor_update(
        self, old_healthmonitor: lib.HealthMonitor, new_healthmonitor: lib.HealthMonitor
    ) -> None:
        self._handler.field_validator.check(Kind.MONITOR, new_healthmonitor, old_healthmonitor)
        self._put(convert.monitor(given(old_healthmonitor, new_healthmonitor)))

    @_api_call
    def health_monitor_delete(self, healthmonitor: lib.HealthMonitor) -> None:
        self._remove(healthmonitor.pool_id, Ref(Kind.MONITOR, healthmonitor.healthmonitor_id))

    def _put(self, child: Member | Monitor) -> None:
        self._handler.change_pool(child.pool_id, [child.ref], lambda lb: lb.with_children([child]))

    def _remove(self, pool_id: str, ref: Ref) -> None:
        self._handler.change_pool(pool_id, [ref], lambda lb: lb.without([ref.id]))

    # Flavors

    def get_supported_flavor_metadata(self) -> dict[str, str]:
        return dict(FLAVOR_KEYS)

    @_api_call
    def validate_flavor(self, flavor_metadata: dict[str, Any]) -> None:
        Flavor.parse(flavor_metadata)

    @_api_call
    def loadbalancer_failover_with_flavor(self, loadbalancer_id: str, flavor_id: str) -> None:
        raise Refused("A load balancer keeps its flavor. Create another with the new flavor.")

    # L7 policies and rules

    @_l7_call
    def l7policy_create(self, l7policy: lib.L7Policy) -> None:
        self.l7policy_update(lib.L7Policy(), l7policy)

    @_l7_call
    def l7policy_update(self, old_l7policy: lib.L7Policy, new_l7policy: lib.L7Policy) -> None:
        self._handler.field_validator.check(Kind.L7POLICY, new_l7policy, old_l7policy)
        policy = convert.l7policy(given(old_l7policy, new_l7policy))
        rules = list(convert.rules_of(given(new_l7policy)))
        self._handler.change_below(
            Ref(Kind.LISTENER, policy.listener_id),
            [policy.ref, *(each.ref for each in rules)],
            lambda lb: lb.with_policy(policy).with_children(rules),
        )

    @_l7_call
    def l7policy_delete(self, l7policy: lib.L7Policy) -> None:
        ref = Ref(Kind.L7POLICY, l7policy.l7policy_id)
        listener = Ref(Kind.LISTENER, l7policy.listener_id)
        self._handler.change_below(listener, [ref], lambda lb: lb.without([ref.id]))

    @_l7_call
    def l7rule_create(self, l7rule: lib.L7Rule) -> None:
        self.l7rule_update(lib.L7Rule(), l7rule)

    @_l7_call
    def l7rule_update(self, old_l7rule: lib.L7Rule, new_l7rule: lib.L7Rule) -> None:
        self._handler.field_validator.check(Kind.L7RULE, new_l7rule, old_l7rule)
        rule = convert.l7rule(given(old_l7rule, new_l7rule))
        policy = Ref(Kind.L7POLICY, rule.policy_id)
        self._handler.change_below(policy, [rule.ref], lambda lb: lb.with_children([rule]))

    @_l7_call
    def l7rule_delete(self, l7rule: lib.L7Rule) -> None:
        ref, policy = Ref(Kind.L7RULE, l7rule.l7rule_id), Ref(Kind.L7POLICY, l7rule.l7policy_id)
        self._handler.change_below(policy, [ref], lambda lb: lb.without([ref.id]))

    # Availability zones

    def get_supported_availability_zone_metadata(self) -> dict[str, str]:
        return dict(ZONE_KEYS)

    @_api_call
    def validate_availability_zone(self, availability_zone_metadata: dict[str, Any]) -> None:
        zone = availability_zone_metadata.get(ZONE_KEY)
        if availability_zone_metadata.keys() != {ZONE_KEY} or not (zone and isinstance(zone, str)):
            raise Refused(
                f"A zone's data must have just the key {ZONE_KEY}, with a name. It chooses the "
                "nodes that run proxies. OVN serves all else on every chassis."
            )
