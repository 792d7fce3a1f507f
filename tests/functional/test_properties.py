"""After any sequence of API calls and changes to the cloud, the rows depend on the state alone."""

import copy
import os
from contextlib import contextmanager
from ipaddress import ip_address

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from octavia_lib.api.drivers.exceptions import UnsupportedOptionError

from tests.functional.octavia import LB, LISTENER, MEMBER, MONITOR, POOL, CommitFailed
from tests.functional.rig import Rig, content

ADDRESSES = ["10.0.0.10", "10.0.0.100", "10.0.1.10", "fd00::a"]
VIP, VIP6, FLOATING = "10.0.0.200", "fd00::2", "172.24.4.1"
HEALTH_CHECKS = "127.0.0.1:", "[::1]:"
MONITOR_TYPES = {"TCP": "TCP", "UDP": "UDP-CONNECT"}

picks = st.integers(0, 11)
mostly_true = st.sampled_from([True, True, True, False])
members = st.fixed_dictionaries(
    {
        "address": st.sampled_from(ADDRESSES),
        "protocol_port": st.sampled_from([80, 81]),
        "admin_state_up": mostly_true,
        "weight": st.sampled_from([1, 1, 1, 0, 3]),
        "backup": st.sampled_from([False, False, False, True]),
    }
)


@contextmanager
def unless_refused():
    """With no northd to say otherwise, this OVN cannot hash on IPv6 addresses alone."""
    try:
        yield
    except UnsupportedOptionError as error:
        if "SOURCE_IP on IPv6" not in error.user_fault_string:
            raise


class Cloud(RuleBasedStateMachine):
    def __init__(self, workspace):
        super().__init__()
        self.rig = rig = Rig(workspace)
        self.octavia, self.neutron = rig.octavia, rig.neutron
        self.neutron.add_network("side", "10.0.2.0/24")
        self.neutron.add_router("second")
        self.floating = set()
        # Two monitored pools that share an address.
        ids = rig.lb(*ADDRESSES[:2], vip_address=VIP, additional=[rig.front6])
        self.lb = ids.lb
        self.add_listener(81, "TCP")
        self.add_pool("TCP", 1)
        self.add_monitor(1)
        self.add_member(1, {"address": ADDRESSES[0], "protocol_port": 81})
        # A neighbour, which shares members and probe ports and must never be disturbed.
        self.neighbour = rig.lb(ADDRESSES[0], vip_address="10.0.0.201").lb

    def teardown(self):
        with self.rig:
            self.rebuild_from_scratch()

    def pick(self, n, *kinds, **fields):
        found = [
            entry
            for kind in kinds
            for entry in self.octavia.entries(kind, self.lb)
            if fields.items() <= entry.fields.items()
        ]
        return found[n % len(found)] if found else None

    def create(self, kind, **fields):
        self.octavia.create(kind, self.lb, **fields)
        self.rig.settle()

    # API calls

    @rule(port=st.sampled_from([80, 81, 82]), protocol=st.sampled_from(["TCP", "UDP"]))
    def add_listener(self, port, protocol):
        if not self.pick(0, LISTENER, protocol=protocol, protocol_port=port):
            self.create(LISTENER, protocol=protocol, protocol_port=port)

    @rule(protocol=st.sampled_from(["TCP", "UDP"]), n=picks)
    def add_pool(self, protocol, n):
        listener = self.pick(n, LISTENER, protocol=protocol, default_pool_id=None)
        self.create(POOL, protocol=protocol, listener_id=listener and listener.id)

    @rule(n=picks, m=picks, detach=st.booleans())
    def point_listener(self, n, m, detach):
        if listener := self.pick(n, LISTENER):
            pool = None if detach else self.pick(m, POOL, protocol=listener.fields["protocol"])
            self.octavia.update(listener.id, default_pool_id=pool and pool.id)

    @rule(n=picks, algorithm=st.sampled_from(["SOURCE_IP", "SOURCE_IP_PORT"]), sticky=st.booleans())
    def change_pool(self, n, algorithm, sticky):
        if pool := self.pick(n, POOL):
            persistence = {"type": "SOURCE_IP"} if sticky else None
            with unless_refused():
                self.octavia.update(
                    pool.id, lb_algorithm=algorithm, session_persistence=persistence
                )

    @rule(n=picks, ranges=st.lists(st.sampled_from(["10.0.0.0/24", "10.0.0.0/8", "fd00::/8"])))
    def restrict_listener(self, n, ranges):
        if listener := self.pick(n, LISTENER):
            self.octavia.update(listener.id, allowed_cidrs=ranges)

    @rule(n=picks, fields=members)
    def add_member(self, n, fields):
        pool, same = self.pick(n, POOL), {k: fields[k] for k in ("address", "protocol_port")}
        if pool and not self.pick(0, MEMBER, pool_id=pool.id, **same):
            with unless_refused():
                self.create(MEMBER, pool_id=pool.id, **self.located(fields))

    @rule(n=picks, wanted=st.lists(members, unique_by=lambda m: (m["address"], m["protocol_port"])))
    def batch(self, n, wanted):
        if pool := self.pick(n, POOL):
            with unless_refused():
                self.octavia.batch(pool.id, [self.located(each) for each in wanted])

    def located(self, fields):
        address = ip_address(fields["address"])
        (subnet,) = [each for each in self.neutron.all_subnets.values() if address in each.cidr]
        return fields | {"subnet_id": subnet.id}

    @rule(n=picks)
    def add_monitor(self, n):
        if (pool := self.pick(n, POOL)) and not self.pick(0, MONITOR, pool_id=pool.id):
            self.create(MONITOR, pool_id=pool.id, type=MONITOR_TYPES[pool.fields["protocol"]])

    @rule(n=picks, delay=st.integers(1, 3))
    def change_monitor(self, n, delay):
        if monitor := self.pick(n, MONITOR):
            self.octavia.update(monitor.id, delay=delay)

    @rule(n=picks, kind=st.sampled_from([LB, LISTENER, POOL, MEMBER, MONITOR]), up=st.booleans())
    def set_admin_state(self, n, kind, up):
        if entry := self.pick(n, kind):
            self.octavia.update(entry.id, admin_state_up=up)

    @rule(n=picks, kind=st.sampled_from([MEMBER, MEMBER, MONITOR, POOL, LISTENER]))
    def delete(self, n, kind):
        if entry := self.pick(n, kind):
            self.octavia.delete(entry.id)

    @rule(n=picks)
    def fail_to_commit_a_deletion(self, n):
        if entry := self.pick(n, MEMBER, POOL, LB):
            self.octavia.fail_next_commit = True
            try:
                self.octavia.delete(entry.id)
            except CommitFailed:
                self.rig.settle()
            assert entry.id in self.octavia.db

    # The cloud around it, which may change while the agent is down

    def meanwhile(self, agent_down, change):
        if agent_down:
            self.rig.stop_agent()
        change()
        if agent_down:
            self.rig.start_agent()

    @rule(
        router=st.sampled_from(["router", "second"]),
        network=st.sampled_from(["front", "back", "side"]),
        agent_up=mostly_true,
    )
    def toggle_interface(self, router, network, agent_up):
        toggle = (
            self.neutron.unlink if (router, network) in self.neutron.links else self.neutron.link
        )
        self.meanwhile(not agent_up, lambda: toggle(router, network))

    @rule(address=st.sampled_from(ADDRESSES[1:]), agent_up=mostly_true)
    def toggle_machine(self, address, agent_up):
        def toggle():
            port = self.rig.machines[address]
            if port.id in self.neutron.all_ports:
                self.neutron.remove_port(port.id)
            else:
                self.neutron.boot(self.neutron.all_subnets[port.addresses[0][0]], address)

        self.meanwhile(not agent_up, toggle)

    @rule(on_vip=st.booleans(), agent_up=mostly_true)
    def toggle_floating_ip(self, on_vip, agent_up):
        floating, fixed = (FLOATING, VIP) if on_vip else ("172.24.4.2", ADDRESSES[0])
        vip_port_id = self.octavia.db[self.lb].fields["vip_port_id"]
        port_id = vip_port_id if on_vip else self.rig.machines[fixed].id

        def toggle():
            if floating in self.floating:
                self.neutron.remove_floating_ip("router", floating)
            else:
                self.neutron.add_floating_ip("router", port_id, fixed, floating, not on_vip)
            self.floating ^= {floating}

        self.meanwhile(not agent_up, toggle)

    # What must hold

    @rule()
    def rebuild_from_scratch(self):
        self.rig.settle()
        before = self.snapshot()
        entries = copy.deepcopy([e for e in self.octavia.db.values() if e.lb_id == self.lb])
        self.octavia.delete(self.lb)
        self.rig.settle()
        assert not [entry for entry in self.octavia.db.values() if entry.lb_id == self.lb]
        assert (self.rig.serving(self.lb), self.rig.record(self.lb)) == ([], None)
        self.octavia.create_lb(
            self.rig.front,
            *[(entry.kind, entry.fields) for entry in reversed(entries[1:])],
            loadbalancer_id=self.lb,
            vip_address=VIP,
            additional=[self.rig.front6],
            admin_state_up=entries[0].fields["admin_state_up"],
        )
        self.rig.settle()
        assert self.snapshot() == before

    def snapshot(self):
        nat = {row["external_ip"]: row | {"_version": 0} for row in self.rig.nb.rows("NAT")}
        statuses = {entry.id: entry.operating for entry in self.octavia.db.values()}
        # The order of backends is the one thing that history decides.
        rows = [
            content(row) | {"vips": {k: sorted(v.split(",")) for k, v in row["vips"].items()}}
            for suffix in ("", "-routers", "-flush", "-replies")
            for row in self.rig.serving(self.lb + suffix)
        ]
        return rows, self.rig.port_groups(), nat, statuses, self.neutron.provider_ports()

    @invariant()
    def rows_serve_what_octavia_has_and_map_every_monitored_backend(self):
        self.rig.settle()
        rows = self.rig.serving(self.lb)
        served = {
            (row["protocol"], vip): (
                set(filter(None, listed.split(","))),
                vip in row["health_check"],
            )
            for row in rows
            for vip, listed in row["vips"].items()
            if not vip.startswith(HEALTH_CHECKS)
        }
        booted = {a for a, port in self.rig.machines.items() if port.id in self.neutron.all_ports}
        assert served == self.expected_services(booted)
        probed = set()
        for row in rows:
            checked = [row["vips"][vip].split(",") for vip in row["health_check"]]
            hosts = {each.rpartition(":")[0] for listed in checked for each in listed}
            if not any(vip.startswith(HEALTH_CHECKS) for vip in row["vips"]):
                assert set(row["ip_port_mappings"]) >= {h for h in hosts if h.strip("[]") in booted}
            probed |= hosts
            for host, target in row["ip_port_mappings"].items():
                assert target.startswith(f"{self.rig.machines[host.strip('[]')].id}:")
        assert {host for row in rows for host in row["ip_port_mappings"]} <= probed

    @invariant()
    def the_neighbour_is_undisturbed(self):
        row = self.rig.row(self.neighbour)
        assert row["vips"] == {"10.0.0.201:80": "10.0.0.10:80"}
        assert list(row["ip_port_mappings"]) == ["10.0.0.10"]

    def expected_services(self, booted):
        """Worked out from Octavia's state alone, with none of the provider's code."""

        def enabled(kind, **fields):
            wanted = {"admin_state_up": True, **fields}.items()
            return [e for e in self.octavia.entries(kind, self.lb) if wanted <= e.fields.items()]

        expected = {}
        for listener in enabled(LISTENER) if enabled(LB) else []:
            pool_id, port = listener.fields["default_pool_id"], listener.fields["protocol_port"]
            if not (pools := enabled(POOL, pool_id=pool_id)):
                continue
            monitored = bool(enabled(MONITOR, pool_id=pool_id))
            able = [e.fields for e in enabled(MEMBER, pool_id=pool_id) if e.fields["weight"]]
            sticky = pools[0].fields.get("session_persistence")
            if monitored and (sticky or any(m.get("backup") for m in able)):
                able = [m for m in able if m["address"] in booted]
            for vip in [VIP, f"[{VIP6}]", *self.floating & {FLOATING}]:
                family = [m for m in able if (":" in m["address"]) == (":" in vip)]
                form = "[{address}]:{protocol_port}" if ":" in vip else "{address}:{protocol_port}"
                chosen = [m for m in family if not m.get("backup")] or family
                key = listener.fields["protocol"].lower(), f"{vip}:{port}"
                expected[key] = {form.format(**m) for m in chosen}, monitored
        return expected


def test_rows_follow_from_the_state_and_not_from_its_history(workspace):
    run_state_machine_as_test(
        lambda: Cloud(workspace),
        settings=settings(
            max_examples=int(os.environ.get("PROPERTY_EXAMPLES", "20")),
            stateful_step_count=30,
            derandomize=True,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
