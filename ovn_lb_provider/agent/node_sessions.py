"""What the active agent has told each node, and what it has heard back. One thread uses this."""

from collections import defaultdict
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import chain
from secrets import token_hex

import msgspec

from ovn_lb_provider.agent.node_work import checkers_of, proxies_of
from ovn_lb_provider.agent.statistics import ListenerStatistics
from ovn_lb_provider.errors import Rejected
from ovn_lb_provider.helper.topology import NODE_VERDICT, PROXY_STATE, Key
from ovn_lb_provider.model.checks import NodeVerdict
from ovn_lb_provider.node_protocol import Report, Work, checks_of
from ovn_lb_provider.ovsdb.index import Index


@dataclass
class _Session:
    id: str = field(default_factory=lambda: token_hex(8))
    revision: str | None = None
    """Of the work that was handed out. None once that may be out of date."""
    check_ids: frozenset[str] = frozenset()
    proxies: dict[str, tuple[str, set[str]]] = field(default_factory=dict)
    """The ids of each one's load balancer and listeners, by port id."""
    sequence: int = -1

    def keys(self, node: str) -> set[Key]:
        """Return those in the index that the node may report on."""
        verdicts: set[Key] = {(NODE_VERDICT, node, each) for each in self.check_ids}
        return verdicts | {(PROXY_STATE, lb_id, key) for key, (lb_id, _) in self.proxies.items()}

    def owns(self, report: Report) -> bool:
        return (
            self.check_ids.issuperset(report.verdicts)
            and self.proxies.keys() >= report.proxies.keys() | report.statistics.keys()
            and all(self.proxies[key][1].issuperset(ids) for key, ids in report.statistics.items())
        )


class NodeSessions:
    """Verdicts go into the index, which wakes the load balancers that they concern."""

    def __init__(self, index: Index, statistics: ListenerStatistics) -> None:
        self._index, self._statistics, self._agent = index, statistics, token_hex(8)
        self._sessions: dict[str, _Session] = defaultdict(_Session)

    def work(self, node: str, session_id: str, revision: str, version: int) -> Work | None:
        """Return the node's work, or None if it has it already."""
        if self._sessions[node].id != session_id:
            self.end(node)
        session = self._sessions[node]
        if (session.id, session.revision) == (session_id, revision):
            return None
        with self._index.view() as topology:
            parts = [*checkers_of(node, topology)], [*proxies_of(node, topology)]
        session.revision = blake2b(msgspec.json.encode(parts), digest_size=12).hexdigest()
        work = Work(version, session.id, session.revision, *parts, self._agent)
        keys = session.keys(node)
        session.check_ids = frozenset(c.id for _, pool in checks_of(work) for c in pool.checks)
        session.proxies = {
            each.port_id: (each.lb_id, {frontend.id for frontend in each.config.frontends})
            for each in work.proxies
        }
        self._index.update({key: {} for key in keys - session.keys(node)})
        return None if (session.id, session.revision) == (session_id, revision) else work

    def outdate(self, node: str) -> None:
        if node in self._sessions:
            self._sessions[node].revision = None

    def take(self, node: str, report: Report) -> None:
        """Take all of a report, or refuse all of it."""
        session = self._sessions.get(node)
        if session is None or session.id != report.session or report.sequence <= session.sequence:
            raise Rejected("The report is not the latest of the node's session.")
        if not session.owns(report):
            raise Rejected("The report has work that is not this node's.")
        if not _is_plausible(report):
            raise Rejected("The report has a text or a number that cannot be right.")
        session.sequence = report.sequence
        facts: dict[Key, object] = {
            (NODE_VERDICT, node, key): NodeVerdict(*each) for key, each in report.verdicts.items()
        }
        for port_id, state in report.proxies.items():
            facts[PROXY_STATE, session.proxies[port_id][0], port_id] = state
        self._index.update({key: {key: fact} for key, fact in facts.items()})
        for port_id, counted in report.statistics.items():
            self._statistics.add(node, port_id, counted)

    def end(self, node: str) -> None:
        if session := self._sessions.pop(node, None):
            self._index.update({key: {} for key in session.keys(node)})


def _is_plausible(report: Report) -> bool:
    counted = (each for by_id in report.statistics.values() for each in by_id.values())
    texts = (
        t
        for each in report.proxies.values()
        for t in chain([each.error], each.without_secrets, *each.left_out)
    )
    return all(0 <= n < 1 << 50 for each in counted for n in vars(each).values()) and all(
        each.isprintable() and len(each) <= 200 for each in texts
    )
