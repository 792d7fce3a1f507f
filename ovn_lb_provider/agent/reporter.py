"""Sends statuses to Octavia, one message at a time, each with all that has piled up meanwhile.

Octavia forks for every message, so 500 statuses cost little more than one. But to delete a member
it loads the whole pool, so a big pool takes minutes. That goes in pieces, and others go in between.
"""

import queue
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from octavia_lib.common.constants import DELETED

from ovn_lb_provider.agent.reconcile import Report
from ovn_lb_provider.clients.sockets import Sockets, StatusRejected
from ovn_lb_provider.errors import Outdated
from ovn_lb_provider.model.objects import Kind, Ref
from ovn_lb_provider.model.record import Status

_MAX_COST = 2000
"""In plain statuses. It keeps a message well within the 30 seconds that octavia-lib waits."""

Finish = Callable[[Report, Exception | None], None]


class Reporter:
    def __init__(self, sockets: Sockets, finish: Finish, is_active: Callable[[], bool]) -> None:
        self._sockets = sockets
        self._finish = finish
        self._is_active = is_active
        self._waiting: queue.SimpleQueue[Report | None] = queue.SimpleQueue()
        self._rejected: set[str] = set()

    def submit(self, report: Report) -> None:
        self._waiting.put(report)

    def close(self) -> None:
        self._waiting.put(None)

    def run(self) -> None:
        while batch := self._next_batch():
            # A bad status drops the rest of its message, so a known offender travels alone.
            alone = [[report] for report in batch if report.lb_id in self._rejected]
            together = [report for report in batch if report.lb_id not in self._rejected]
            for reports in filter(None, [together, *alone]):
                self._send(reports)

    def _next_batch(self) -> list[Report]:
        """Empty once closed."""
        batch: list[Report] = []
        size = 0
        with suppress(queue.Empty):
            while size < _MAX_COST:
                if (report := self._waiting.get(block=not batch)) is None:
                    return []
                batch.append(report)
                size += _first_piece(report.statuses)[1]
        return batch

    def _send(self, reports: list[Report]) -> None:
        failure: Exception | None = None
        message = {ref: s for each in reports for ref, s in _first_piece(each.statuses)[0].items()}
        try:
            if not self._is_active():
                # Another agent may have finished these, and a late ACTIVE could unlock the next.
                raise Outdated("this agent is no longer the active one")
            self._sockets.send(message)
            self._rejected -= {report.lb_id for report in reports}
        except StatusRejected as error:
            failure = error
            self._rejected |= {
                report.lb_id
                for report in reports
                if any(ref.id == error.object_id for ref in report.statuses)
            }
        except Exception as error:  # noqa: BLE001 - each key must be given back, or it is lost
            failure = error
        for report in reports:
            rest = {ref: s for ref, s in report.statuses.items() if ref not in message}
            if rest and not failure:
                self.submit(replace(report, statuses=rest))
            else:
                self._finish(report, failure)


def send_in_pieces(sockets: Sockets, statuses: Mapping[Ref, Status]) -> None:
    while statuses:
        sockets.send(piece := _first_piece(statuses)[0])
        statuses = {ref: status for ref, status in statuses.items() if ref not in piece}


def _first_piece(statuses: Mapping[Ref, Status]) -> tuple[Mapping[Ref, Status], int]:
    """What to send next, and its cost. Whatever unlocks the load balancer is in the last piece."""
    members = {ref: status for ref, status in statuses.items() if ref.kind is Kind.MEMBER}
    deleted = [ref for ref, status in members.items() if status.provisioning == DELETED]
    each = 3 + len(members) // 7
    if len(deleted) * each <= _MAX_COST:
        return statuses, len(statuses) + len(deleted) * each
    return {ref: members[ref] for ref in deleted[: _MAX_COST // each or 1]}, _MAX_COST
