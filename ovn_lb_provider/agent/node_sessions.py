"""What the active agent has told each node, and what it has heard back. One thread uses this."""

from collections import defaultdict
from dataclasses import dataclass, field
from hashlib import blake2b
from secrets import token_hex

import msgspec

from ovn_lb_provider.errors import Rejected
from ovn_lb_provider.helper.placement import address_of, of_service_project
from ovn_lb_provider.helper.topology import CHECKERS_ON, NODE_CHECKS, NODE_VERDICT, Topology
from ovn_lb_provider.model.checks import NodeVerdict
from ovn_lb_provider.node_protocol import Checker, Report, Work
from ovn_lb_provider.ovsdb.index import Index


@dataclass
class _Session:
    id: str = field(default_factory=lambda: token_hex(8))
    revision: str | None = None
    """Of the work that was handed out. None once that may be out of date."""
    check_ids: frozenset[str] = frozenset()
    sequence: int = -1


class NodeSessions:
    """Verdicts go into the index, which wakes the load balancers that they concern."""

    def __init__(self, index: Index) -> None:
        self._index, self._agent = index, token_hex(8)
        self._sessions: dict[str, _Session] = defaultdict(_Session)

    def work(self, node: str, session_id: str, revision: str, version: int) -> Work | None:
        """Return the node's work, or None if it has it already."""
        if self._sessions[node].id != session_id:
            self.end(node)
        session = self._sessions[node]
        if (session.id, session.revision) == (session_id, revision):
            return None
        with self._index.view() as topology:
            checkers = checkers_of(node, topology)
        session.revision = blake2b(msgspec.json.encode(checkers), digest_size=12).hexdigest()
        ids = frozenset(c.id for each in checkers for pool in each.pools for c in pool.checks)
        self._forget(node, session.check_ids - ids)
        session.check_ids = ids
        if (session.id, session.revision) == (session_id, revision):
            return None
        return Work(version, session.id, session.revision, checkers, self._agent)

    def outdate(self, node: str) -> None:
        if node in self._sessions:
            self._sessions[node].revision = None

    def take(self, node: str, report: Report) -> None:
        """Take all of a report, or refuse all of it."""
        session = self._sessions.get(node)
        if session is None or session.id != report.session or report.sequence <= session.sequence:
            raise Rejected("The report is not the latest of the node's session.")
        if not session.check_ids.issuperset(report.verdicts):
            raise Rejected("The report has a check that is not this node's.")
        session.sequence = report.sequence
        facts = {(NODE_VERDICT, node, k): NodeVerdict(*v) for k, v in report.verdicts.items()}
        self._index.update({key: {key: verdict} for key, verdict in facts.items()})

    def end(self, node: str) -> None:
        if session := self._sessions.pop(node, None):
            self._forget(node, session.check_ids)

    def _forget(self, node: str, check_ids: frozenset[str]) -> None:
        self._index.update({(NODE_VERDICT, node, each): {} for each in check_ids})


def checkers_of(node: str, topology: Topology) -> list[Checker]:
    checkers = []
    for port in of_service_project(topology.find(CHECKERS_ON, node), topology):
        pools = [
            pool
            for group in topology.find(NODE_CHECKS, port.subnet_id)
            for pool in group.pools
            if (pool.project_id, pool.network_id) == (port.project_id, port.network_id)
            if pool.routes is not None
        ]
        if port.mac and (address := address_of(port, pools)):
            pools.sort(key=msgspec.json.encode)
            checkers.append(Checker(port.id, port.mac, [str(address)], pools))
    return checkers
