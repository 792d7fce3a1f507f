"""The benchmarks' stand-ins still fit the provider. Each worker checks its own result."""

import pytest

from benchmarks import crowd, databases, nodes, world
from benchmarks.world import Site


@pytest.fixture
def _no_exception_in_a_worker(capfd):
    """The agent retries after any exception, which would only show as a worse figure."""
    yield
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.usefixtures("_no_exception_in_a_worker")
def test_a_load_balancer_is_created_changed_and_deleted():
    with databases.servers() as (nb, sb):
        databases.transact(databases.endpoint(nb), databases.site_rows(Site(0), 1, 11))
        seconds = databases.worker("ours", "life_cycle", nb.tcp, sb.tcp, 10)
    assert set(seconds) == {"create", "replace", "delete"}


@pytest.mark.usefixtures("_no_exception_in_a_worker")
def test_a_start_in_an_unchanged_crowd_writes_and_sends_nothing():
    with crowd.populated(world.crowd(10)) as (nb, sb):
        found = databases.worker("ours", "start", nb.tcp, sb.tcp, 10)
    assert (found["transactions"], found["messages"]) == (0, 0)


def test_simulated_nodes_are_given_checks():
    with nodes.checked_crowd(3, 10) as (_, provider):
        assert set(provider.octavia.operating.values()) == {"ONLINE"}
