import logging

import pytest

from sandbox.processes import Workspace
from tests.functional.rig import Rig


@pytest.fixture(scope="session")
def workspace():
    with Workspace() as made:
        yield made


@pytest.fixture
def rig(workspace):
    with Rig(workspace) as made:
        yield made


@pytest.fixture(autouse=True)
def _no_unexpected_exception(caplog):
    """The agent retries after any exception, which would hide a bug from the test."""
    caplog.set_level(logging.INFO, "ovn_lb_provider")
    yield
    assert not [record.getMessage() for record in caplog.get_records("call") if record.exc_info]
