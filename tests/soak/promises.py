"""What must hold once the faults are over. Each function yields what does not.

The numbers are those of the invariants in docs/architecture.md.
"""

import http.client
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from oslo_config import cfg

from ovn_lb_provider.agent.core import AgentContext
from ovn_lb_provider.cli import sync
from ovn_lb_provider.cli.session import Session
from sandbox.apis import OCTAVIA_TABLES
from tests.scenario.api import answers
from tests.scenario.proxies import get
from tests.soak.user import CHECKED, HTTP, OTHERS, TLS


def in_state(cloud, pattern):
    select = "SELECT '{0}', id FROM octavia.{0} WHERE provisioning_status LIKE '{1}'"
    query = " UNION ".join(select.format(table, pattern) for table in OCTAVIA_TABLES)
    return cloud.mariadb.sql(query).splitlines()


def unfinished(cloud):
    """4"""
    return [
        f"{each} is {state}" for state in ("ERROR", "PENDING%") for each in in_state(cloud, state)
    ]


def no_row_is_doubled_or_leaked(world, lbs):
    """5"""
    ids, rows = (
        {lb["id"] for lb in lbs},
        _table(world.cloud.nb, "Load_Balancer", "name,external_ids"),
    )
    marks = Counter(dict(row["external_ids"]).get("ovn-lb:row", row["name"]) for row in rows)
    del marks["foreign"]
    for mark, count in marks.items():
        if count > 1 or mark.removeprefix("ovn-lb-record-")[:36] not in ids:
            yield f"{count} rows {mark}"


def every_checked_backend_is_mapped(world, lbs):
    """1. Rows with a purpose get no packet, and some lack mappings for just that reason."""
    columns = "name,vips,ip_port_mappings,health_check,external_ids"
    for row in _table(world.cloud.nb, "Load_Balancer", columns):
        if row["health_check"] and "ovn-lb:purpose" not in dict(row["external_ids"]):
            listed = {b.partition(":")[0] for _, text in row["vips"] for b in text.split(",") if b}
            for address in listed - dict(row["ip_port_mappings"]).keys():
                yield f"{row['name']} does not map {address}"


def every_monitored_member_is_probed(world, lbs):
    """9"""
    checks = _table(world.cloud.sb, "Service_Monitor", "ip,port")
    probed = {(each["ip"], each["port"]) for each in checks}
    for lb in filter(_checked_by_ovn, lbs):
        for each in _able(lb):
            if (each["address"], each["protocol_port"]) not in probed:
                yield f"member {each['id']} of {lb['id']} is not probed"


def statuses_are_true(world, lbs):
    """13"""
    for lb in lbs:
        for each in lb["members"]:
            wanted = "DRAINING" if each["admin_state_up"] else "OFFLINE"
            if each in _able(lb):
                healthy = "ONLINE" if world.works(_machine(world, each)) else "ERROR"
                wanted = healthy if _monitored(lb) else "NO_MONITOR"
            if (status := each["operating_status"]) != wanted:
                yield f"member {each['id']} of {lb['id']} is {status}, not {wanted}"


def the_service_has_its_endpoints(world, lbs):
    service, wanted = world.deployer.service, {each.v4 for each in world.deployer.endpoints}
    found = [lb for lb in lbs if any(tag.startswith("ovn-lb-owner=") for tag in lb["tags"])]
    now = service.get()
    if now is None or "deletionTimestamp" in now["metadata"]:
        if now or found:
            yield f"the Service is not gone, and has {len(found)} load balancers"
    elif [{each["address"] for each in _able(lb)} for lb in found] != [wanted]:
        yield f"the Service wants {wanted}, and has {[lb['members'] for lb in found]}"
    elif (service.condition.get("reason"), service.addresses) != (
        "Ready",
        [found[0]["vip_address"]],
    ):
        yield f"the Service has {service.condition} at {service.addresses}"


def no_port_is_doubled_leaked_or_missing(world, lbs):
    """While a node is away, its ports may stay or go."""
    wanted = Counter(f"ovn-lb-vip-{lb['id']}" for lb in lbs)
    probed = {each["subnet_id"] for lb in lbs if _checked_by_ovn(lb) for each in _able(lb)}
    wanted.update(f"ovn-lb-vip-probe-{each}" for each in probed)
    by_nodes = [lb for lb in lbs if _monitored(lb) and not (_checked_by_ovn(lb) or _proxied(lb))]
    checked = {f"ovn-lb-checker-{each['subnet_id']}" for lb in by_nodes for each in _able(lb)}
    on_nodes = checked | {f"ovn-lb-proxy-{lb['id']}" for lb in lbs if _proxied(lb)}
    wanted.update(dict.fromkeys(on_nodes, 2))
    ports = Counter(
        p.name for p in world.cloud.admin.network.ports() if p.name.startswith("ovn-lb")
    )
    excused = on_nodes if world.is_degraded else set()
    yield from (f"the port {name} is extra" for name in (ports - wanted).keys() - excused)
    yield from (f"the port {name} is missing" for name in (wanted - ports).keys() - excused)


def packets_go_where_octavia_says(world, lbs):
    """13"""
    world.cloud.sync()
    for lb in lbs:
        up = [each for each in _able(lb) if each["operating_status"] != "ERROR"]
        serving = [each for each in up if not each["backup"]] or up
        if lb["listener"]["allowed_cidrs"] == OTHERS:
            serving = []
        machines = [_machine(world, each) for each in serving]
        # A sick machine fails only its health page and its port 80.
        working = {
            each.name
            for each in machines
            if world.works(each) or (_proxied(lb) and world.chassis_of[each] not in world.dark)
        }
        may_fail = {None} if len(working) < len(machines) or not machines else set()
        seen = _who_answers(world, world.clients[lb["project_id"]], lb)
        if seen - may_fail != working:
            yield f"{lb['id']} ({lb['description']}) gave {seen}, not {working | may_fail}"


def the_outside_reaches_a_vip_and_its_member(world, lbs):
    """12"""
    for address in world.floating_ips.values():
        if not (seen := answers(world.outsider, address, count=10)) or None in seen:
            yield f"the floating IP {address} gave {seen}"


def a_foreign_row_still_serves(world, lbs):
    """8"""
    if (seen := answers(world.client, "10.0.0.250", count=3)) != {"s:81"}:
        yield f"the foreign row gave {seen}"


def a_diff_finds_nothing(world, lbs):
    """6"""
    conf = cfg.ConfigOpts()
    conf(["--config-file", str(world.cloud.octavia_conf)])
    with Session(AgentContext.read(conf)) as session:
        yield from sync.preview(session, [])


def _who_answers(world, client, lb):
    if not _proxied(lb):
        return {each and each.partition(":")[0] for each in answers(client, lb["vip_address"])}
    tls = world.tls if lb["listener"]["protocol"] == TLS else None
    with ThreadPoolExecutor(30) as threads:
        return {*threads.map(lambda _: browse(client, lb["vip_address"], tls, 2), range(30))}


def browse(client, address, tls, timeout):
    """Return the member that answers, if any does."""
    try:
        return get(client, address, tls=tls, timeout=timeout).member
    except (OSError, http.client.HTTPException):
        return None


def _table(database, name, columns):
    """Read rows. A set or a map is a list."""
    listed = json.loads(database.ctl("--format=json", f"--columns={columns}", "list", name))
    rows = ([each[1] if isinstance(each, list) else each for each in row] for row in listed["data"])
    return [dict(zip(listed["headings"], row, strict=True)) for row in rows]


def _machine(world, member):
    def has_it(machine):
        (fixed,) = machine.port.fixed_ips
        return (fixed["ip_address"], fixed["subnet_id"]) == (member["address"], member["subnet_id"])

    alike = [each for each in world.chassis_of if each.v4 == member["address"]]
    return next(filter(has_it, alike), alike[0])


def _proxied(lb):
    return lb["listener"]["protocol"] in (HTTP, TLS)


def _monitored(lb):
    return bool(lb["pool"].get("healthmonitor_id"))


def _checked_by_ovn(lb):
    return _monitored(lb) and not (_proxied(lb) or lb["description"] == CHECKED)


def _able(lb):
    return [each for each in lb["members"] if each["admin_state_up"] and each["weight"]]


PROMISES = [
    no_row_is_doubled_or_leaked,
    every_checked_backend_is_mapped,
    every_monitored_member_is_probed,
    statuses_are_true,
    the_service_has_its_endpoints,
    no_port_is_doubled_leaked_or_missing,
    the_outside_reaches_a_vip_and_its_member,
    a_foreign_row_still_serves,
    packets_go_where_octavia_says,
    a_diff_finds_nothing,
]
"""The cheapest first. They are asked once nothing is `unfinished`."""
