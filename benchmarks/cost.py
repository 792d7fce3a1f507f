"""What one load balancer at `max_load_balancer_cost` adds to northd's work on unrelated changes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from ipaddress import IPv4Network
from uuid import UUID

from benchmarks import databases, report
from benchmarks.databases import CHANGES, Central
from benchmarks.workers.stand_ins import Provider, subnet
from benchmarks.world import PROJECT, Site, ident
from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.model import validate
from ovn_lb_provider.model.objects import Listener, LoadBalancer, Member, Monitor, Pool, Vip
from ovn_lb_provider.model.policy import Policy
from ovn_lb_provider.model.record import Record
from ovn_lb_provider.ovsdb import records
from sandbox import releases
from sandbox.waiting import wait_for

_SITE, _OTHER_SITE = Site(0), Site(1)
_PUBLIC = IPv4Network("172.24.0.0/16")
_CHASSIS = "chassis"


@dataclass(frozen=True)
class Shape:
    """One monitored pool behind every listener, and a floating IP on every VIP."""

    vips: int
    weights: Sequence[int]
    """Of each member."""
    listeners: int | None = None
    """By default, as many as the limit allows."""
    persistent: bool = False
    protocol: str = "TCP"

    def load_balancer(self) -> LoadBalancer:
        most = Policy().max_cost // validate.cost(self._with_listeners(1))
        return self._with_listeners(most if self.listeners is None else self.listeners)

    def _with_listeners(self, count: int) -> LoadBalancer:
        site, home = _SITE, subnet(_SITE)
        pool = Pool(site.id("pool"), self.protocol, persistent=self.persistent)
        members = (
            Member(site.id("member", n), pool.id, site.machine(n), 80, home.id, home, weight)
            for n, weight in enumerate(self.weights)
        )
        listeners = (
            Listener(site.id("listener", n), self.protocol, 1 + n, pool.id) for n in range(count)
        )
        check = "TCP" if self.protocol == "TCP" else "UDP-CONNECT"
        monitor = Monitor(site.id("monitor"), pool.id, check, delay=5, timeout=3, rise=2, fall=3)
        vips = tuple(Vip(site.vip(n), site.id("vip", n), home.id) for n in range(self.vips))
        lb = LoadBalancer(site.id("lb", 0), PROJECT, home.network_id, vips)
        return lb.with_children([pool, monitor, *members, *listeners])


_HEAVY = 256, 255, 254
_BIG_POOL = Shape(vips=1, weights=[1] * Policy().max_members)
SHAPES = {
    "No listener": Shape(vips=1, weights=[1], listeners=0),
    "One member": Shape(vips=1, weights=[1]),
    "Heavy weights, 11 VIPs": Shape(vips=11, weights=_HEAVY),
    "Heavy weights, kept exact": Shape(vips=1, weights=_HEAVY, listeners=6),
    "The same with persistence": Shape(vips=1, weights=_HEAVY, listeners=6, persistent=True),
    "The biggest pool": _BIG_POOL,
    "The biggest pool, with persistence": replace(_BIG_POOL, persistent=True),
    "The same in UDP": replace(_BIG_POOL, persistent=True, protocol="UDP"),
}


def _gateway_rows(floating_ips: int) -> list[ops.Operation]:
    """An external network, the first site's gateway on it, and floating IPs for its VIPs."""
    network, router = f"neutron-{ident('public')}", f"neutron-{_SITE.id('router')}"
    port, link, host = (ops.NewRow(name) for name in ("port", "link", "host"))
    name, ids = f"lrp-{ident('gateway')}", {"neutron:router_name": router}
    nats = [UUID(_SITE.id("nat", n)) for n in range(floating_ips)]
    added = [["ports", "insert", ops.encode(link)], ["nat", "insert", ops.encode(nats)]]
    return [
        ops.insert(
            "Logical_Switch_Port",
            port,
            name=ident("gateway"),
            type="router",
            addresses="router",
            options={"router-port": name},
        ),
        ops.insert("Logical_Switch", None, name=network, ports=port),
        ops.insert("Gateway_Chassis", host, name="gateway", chassis_name=_CHASSIS),
        ops.insert(
            "Logical_Router_Port",
            link,
            name=name,
            mac="fa:16:3e:00:00:02",
            networks=f"{_PUBLIC[1]}/{_PUBLIC.prefixlen}",
            gateway_chassis=host,
            external_ids=ids | {"neutron:network_name": network, "neutron:is_ext_gw": "True"},
        ),
        *(
            ops.insert(
                "NAT",
                row,
                type="dnat_and_snat",
                external_ip=str(_PUBLIC[10 + n]),
                logical_ip=str(_SITE.vip(n)),
                external_ids=ids | {"neutron:fip_port_id": _SITE.id("vip", n)},
            )
            for n, row in enumerate(nats)
        ),
        {
            "op": "mutate",
            "table": "Logical_Router",
            "where": [["name", "==", router]],
            "mutations": added,
        },
    ]


def _serve(central: Central, lb: LoadBalancer) -> None:
    """Bind the members' ports, and run the agent until it has written the rows."""
    central.write_nb(databases.site_rows(_SITE, len(lb.vips), len(lb.members)))
    central.write_nb(databases.site_rows(_OTHER_SITE, 0, 1) + _gateway_rows(len(lb.vips)))
    central.sync()
    bindings = [databases.binding(_SITE.id("machine", n), _CHASSIS) for n in range(len(lb.members))]
    central.write_sb(databases.chassis_rows([_CHASSIS]) + bindings)
    central.wait_until_idle()
    central.write_nb(records.write(lb.id, None, Record(lb))[0])
    with Provider(central.nb.unix, central.sb.unix) as provider:
        wait_for(lambda: lb.id in provider.octavia.operating, "the agent", 300)
        provider.idle()
    central.sync()


def _entries(central: Central) -> tuple[int, int]:
    """The VIPs in all rows, and the backends that they list."""
    select = {"op": "select", "table": "Load_Balancer", "where": [], "columns": ["vips"]}
    (found,) = databases.transact(databases.endpoint(central.nb), [select])
    lists = [listed for row in found["rows"] for _, listed in row["vips"][1]]
    return len(lists), sum(len(each.split(",")) for each in lists if each)


def measure(shape: Shape) -> list[object]:
    lb = shape.load_balancer()
    networks = [["ls-add", f"new{n}"] for n in range(CHANGES)]
    with databases.central() as central:
        _serve(central, lb)
        return [
            f"{len(lb.listeners)} x {len(lb.vips)} x {len(lb.members)}",
            validate.cost(lb),
            *_entries(central),
            central.northd_seconds_for_a_port(_OTHER_SITE),
            central.northd_seconds(networks),
            central.northd.peak_megabytes,
        ]


def main() -> None:
    sizes = "Listeners x VIPs x members", "Cost", "VIPs in OVN", "Backends in OVN"
    report.table(
        f"northd {releases.chosen()}: CPU seconds for a change elsewhere, the median of {CHANGES}",
        ["Shape", *sizes, "A new port", "A new network", "Peak MB"],
        ([name, *measure(shape)] for name, shape in SHAPES.items()),
    )
