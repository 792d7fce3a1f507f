"""Makes, retires and deletes the Neutron ports of proxy instances. See `helper/instances.py`."""

from collections.abc import Collection

from ovn_lb_provider.agent.node_ports import NodePorts
from ovn_lb_provider.helper.instances import Steps, next_steps
from ovn_lb_provider.helper.topology import PROXY_PORTS, PROXY_SPEC
from ovn_lb_provider.model import names
from ovn_lb_provider.model.proxy import ProxySpec


class ProxyPorts(NodePorts):
    # HAProxy itself enforces allowed_cidrs, and nothing else listens behind the port.
    role, lookup, admits_tcp = names.PROXY, PROXY_PORTS, True
    description = "A load balancer's proxy. It is deleted with the last proxied listener."

    def place(self, lb_id: str) -> None:
        """Take the next steps. Their effects, and the nodes' reports, bring the ones after."""
        with self._lock(lb_id):
            with self._index.view() as topology:
                found = topology.first(PROXY_SPEC, lb_id)
            if not any(steps := self._steps(lb_id, ())):
                return
            if found:
                spec = found.spec
                physnets = self._physnets(spec.network_id, spec.subnet_ids[0])
                if self._steps(lb_id, physnets).create_on:
                    self._adopt_strays(lb_id)
                steps = self._steps(lb_id, physnets)
                for node in steps.create_on:
                    where = spec.network_id, self._subnets(spec)
                    self._create(lb_id, *where, spec.generation, node, **self._qos(spec))
            for port in steps.retire:
                self._name_node(lb_id, port.id, names.RETIRING, port.node)
            for port in steps.delete:
                self._delete(port)

    def _steps(self, lb_id: str, physnets: Collection[str]) -> Steps:
        with self._index.view() as topology:
            return next_steps(lb_id, physnets, topology)

    def _qos(self, spec: ProxySpec) -> dict[str, str]:
        """No packet passes the VIP's own port, so its policy takes effect here."""
        policies = (
            each.qos_policy_id for each in self._neutron.expected_ports(id=spec.vip_port_id)
        )
        return {"qos_policy_id": found} if (found := next(policies, None)) else {}

    def _subnets(self, spec: ProxySpec) -> list[str]:
        """Add a subnet of the same network, for members of the other IP family."""
        if len(spec.families) == len(spec.subnet_ids):
            return list(spec.subnet_ids)
        subnets = self._neutron.subnets_on(spec.network_id)
        subnets.sort(key=lambda each: (each.id in spec.subnet_ids, each.id))
        by_family = {each.cidr.version: each.id for each in subnets}
        return sorted(by_family.values(), key=lambda each: each not in spec.subnet_ids)
