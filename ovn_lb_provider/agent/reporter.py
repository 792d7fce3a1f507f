"""Sends statuses to Octavia, one message at a time, each with all that has piled up meanwhile.

Octavia forks for every message, so 500 statuses cost little more than one.
"""

import queue
from collections.abc import Callable
from contextlib import suppress

from ovn_lb_provider.agent.reconcile import Report
from ovn_lb_provider.clients.sockets import Sockets, StatusRejected

_MAX_STATUSES = 2000
"""Keeps a message well within the 30 seconds that octavia-lib waits for the answer."""

Finish = Callable[[Report, Exception | None], None]


class Reporter:
    def __init__(self, sockets: Sockets, finish: Finish) -> None:
        self._sockets = sockets
        self._finish = finish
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
            while size < _MAX_STATUSES:
                if (report := self._waiting.get(block=not batch)) is None:
                    return []
                batch.append(report)
                size += len(report.statuses)
        return batch

    def _send(self, reports: list[Report]) -> None:
        failure: Exception | None = None
        try:
            self._sockets.send({ref: s for each in reports for ref, s in each.statuses.items()})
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
            self._finish(report, failure)
