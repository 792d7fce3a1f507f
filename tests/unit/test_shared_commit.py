from types import SimpleNamespace

import pytest

from ovn_lb_provider.agent.report import Report
from ovn_lb_provider.agent.shared_commit import SharedCommit
from ovn_lb_provider.errors import Rejected, RevisionConflict


@pytest.mark.parametrize("error", [RevisionConflict, Rejected, RuntimeError, "an earlier term"])
def test_one_that_cannot_be_committed_fails_alone(error):
    committed, finished = [], {}

    def commit(operations):
        if "c" in operations and callable(error):
            raise error
        committed.extend(operations)

    shared = SharedCommit(
        SimpleNamespace(commit=commit),
        lambda report, failure: finished.update({report.lb_id: bool(failure)}),
        lambda report: callable(error) or report.lb_id != "c",
    )
    for lb_id in "abcde":
        shared.add(Report(lb_id, {}, deferred=[lb_id]))
    shared.flush(more_may_come=False)
    assert committed == list("abde")
    assert finished == {each: each == "c" for each in "abcde"}
