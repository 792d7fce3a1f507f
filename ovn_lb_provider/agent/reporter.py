"""Sends statuses to Octavia, one message at a time, each with all that has piled up meanwhile.

Octavia forks for every message, so 500 statuses cost little more than one. A report that is too big
for one message goes in pieces, and others go in between.
"""

import queue
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from ovn_lb_provider.agent.reconcile import Report
from ovn_lb_provider.errors import RevisionConflict
from ovn_lb_provider.helper.status_batches import MAX_COST, StatusBatch, status_batches
from ovn_lb_provider.openstack.driver_agent import DriverAgentClient, StatusRejected

Finish = Callable[[Report, Exception | None], None]


class _Turn(NamedTuple):
    report: Report
    piece: StatusBatch
    later: Iterator[StatusBatch]


class Reporter:
    def __init__(
        self, driver_agent: DriverAgentClient, finish: Finish, is_active: Callable[[], bool]
    ) -> None:
        self._driver_agent = driver_agent
        self._finish = finish
        self._is_active = is_active
        self._waiting: queue.SimpleQueue[_Turn | None] = queue.SimpleQueue()
        self._rejected: set[str] = set()

    def submit(self, report: Report) -> None:
        self._advance(report, status_batches(report.statuses))

    def close(self) -> None:
        self._waiting.put(None)

    def run(self) -> None:
        while batch := self._next_batch():
            # A bad status drops the rest of its message, so a known offender travels alone.
            alone = [[turn] for turn in batch if turn.report.lb_id in self._rejected]
            together = [turn for turn in batch if turn.report.lb_id not in self._rejected]
            for turns in filter(None, [together, *alone]):
                self._send(turns)

    def _advance(self, report: Report, later: Iterator[StatusBatch]) -> None:
        if piece := next(later, None):
            self._waiting.put(_Turn(report, piece, later))
        else:
            self._finish(report, None)

    def _next_batch(self) -> list[_Turn]:
        """Empty once closed."""
        batch: list[_Turn] = []
        cost = 0
        with suppress(queue.Empty):
            while cost < MAX_COST:
                if (turn := self._waiting.get(block=not batch)) is None:
                    return []
                batch.append(turn)
                cost += turn.piece.cost
        return batch

    def _send(self, turns: list[_Turn]) -> None:
        failure: Exception | None = None
        reports = [turn.report for turn in turns]
        message = {ref: status for turn in turns for ref, status in turn.piece.statuses.items()}
        try:
            if not self._is_active():
                # Another agent may have finished these, and a late ACTIVE could unlock the next.
                raise RevisionConflict("this agent is no longer the active one")
            self._driver_agent.send(message)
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
        for turn in turns:
            if failure:
                self._finish(turn.report, failure)
            else:
                self._advance(turn.report, turn.later)
