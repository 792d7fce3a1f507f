"""What must hold once the faults are over. Each function yields what does not."""

from collections import Counter

from oslo_config import cfg

from ovn_lb_provider.agent.core import AgentContext
from ovn_lb_provider.cli import sync
from ovn_lb_provider.cli.session import Session
from sandbox.apis import OCTAVIA_TABLES
from tests.scenario.api import answers
from tests.soak.user import OTHERS


def in_state(cloud, pattern):
    select = "SELECT '{0}', id FROM octavia.{0} WHERE provisioning_status LIKE '{1}'"
    query = " UNION ".join(select.format(table, pattern) for table in OCTAVIA_TABLES)
    return cloud.mariadb.sql(query).splitlines()


def all_is_active(soak, lbs):
    for state in "ERROR", "PENDING%":
        yield from (f"{each} is {state}" for each in in_state(soak.cloud, state))


def no_row_is_doubled_or_leaked(soak, lbs):
    rows = Counter(soak.cloud.nb.ctl("--bare", "--columns=name", "list", "Load_Balancer").split())
    # A pool with backups has a roster beside its serving row.
    most = {lb["id"]: 2 for lb in lbs} | {f"ovn-lb-record-{lb['id']}": 1 for lb in lbs}
    yield from (f"{n} rows {name}" for name, n in rows.items() if n > most.get(name, 0))


def no_port_is_doubled_leaked_or_missing(soak, lbs):
    probed = {each["subnet_id"] for lb in lbs if _monitored(lb) for each in _able(lb)}
    wanted = Counter(f"ovn-lb-vip-{lb['id']}" for lb in lbs)
    wanted += Counter(f"ovn-lb-vip-probe-{each}" for each in probed)
    ports = Counter(p.name for p in soak.cloud.admin.network.ports() if p.name.startswith("ovn-lb"))
    yield from (f"the port {name} is extra" for name in ports - wanted)
    yield from (f"the port {name} is missing" for name in wanted - ports)


def statuses_are_true(soak, lbs):
    for lb in lbs:
        for each in lb["members"]:
            wanted = "ONLINE" if _monitored(lb) else "NO_MONITOR"
            if each not in _able(lb):
                wanted = "DRAINING" if each["admin_state_up"] else "OFFLINE"
            if (status := each["operating_status"]) != wanted:
                yield f"member {each['id']} of {lb['id']} is {status}, not {wanted}"


def a_diff_finds_nothing(soak, lbs):
    conf = cfg.ConfigOpts()
    conf(["--config-file", str(soak.cloud.octavia_conf)])
    with Session(AgentContext.read(conf)) as session:
        yield from sync.preview(session, [])


def packets_go_where_octavia_says(soak, lbs):
    names = {each.v4: each.name for each in soak.servers}
    soak.cloud.sync()
    for lb in lbs:
        serving = [each for each in _able(lb) if not each["backup"]] or _able(lb)
        admitted = lb["listener"]["allowed_cidrs"] != OTHERS
        served = {f"{names[each['address']]}:{each['protocol_port']}" for each in serving}
        wanted = served if served and admitted else {None}
        if (seen := answers(soak.client, lb["vip_address"])) != wanted:
            yield f"{lb['id']} gave {seen}, not {wanted}"


def _monitored(lb):
    return bool(lb["pool"].get("healthmonitor_id"))


def _able(lb):
    return [each for each in lb["members"] if each["admin_state_up"] and each["weight"]]


PROMISES = [
    all_is_active,
    no_row_is_doubled_or_leaked,
    no_port_is_doubled_leaked_or_missing,
    statuses_are_true,
    a_diff_finds_nothing,
    packets_go_where_octavia_says,
]
"""The cheapest first."""
