"""Commits the operations of many load balancers together, when nobody waits for them.

A new subnet on a router changes every load balancer on that router. One transaction each would
make every client of the database read the switch's growing list as many times.
"""

import threading
import time
from collections.abc import Callable

from ovn_lb_provider.agent.report import Report
from ovn_lb_provider.agent.reporter import Finish
from ovn_lb_provider.errors import RevisionConflict
from ovn_lb_provider.ovsdb.database import Database

_MOST_REPORTS = 500
_LONGEST_WAIT_SECONDS = 0.7


class SharedCommit:
    def __init__(self, nb: Database, finish: Finish, is_current: Callable[[Report], bool]) -> None:
        self._is_current = is_current
        self._nb = nb
        self._finish = finish
        self._mutex = threading.Lock()
        self._reports: list[Report] = []
        self._since = 0.0

    def add(self, report: Report) -> None:
        with self._mutex:
            if not self._reports:
                self._since = time.monotonic()
            self._reports.append(report)

    def flush(self, more_may_come: bool) -> None:
        """Commit what has been added, unless it is worth waiting for more."""
        with self._mutex:
            young = time.monotonic() - self._since < _LONGEST_WAIT_SECONDS
            if more_may_come and young and len(self._reports) < _MOST_REPORTS:
                return
            reports, self._reports = self._reports, []
        if reports:
            self._commit(reports)

    def _commit(self, reports: list[Report]) -> None:
        """Halve a transaction that fails, so that one load balancer cannot fail the others."""
        failure = None
        try:
            if not all(map(self._is_current, reports)):
                raise RevisionConflict("this agent has lost the lock")
            self._nb.commit([each for report in reports for each in report.deferred])
        except Exception as error:  # noqa: BLE001 - each report must be finished
            failure = error
        if failure and (half := len(reports) // 2):
            self._commit(reports[:half])
            self._commit(reports[half:])
        else:
            for report in reports:
                self._finish(report, failure)
