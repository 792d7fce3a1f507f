"""Asks whether somebody holds an OVSDB lock."""

import time
from dataclasses import replace
from functools import partial

import tenacity

from ovn_lb_provider.background import in_background
from ovn_lb_provider.errors import Unavailable
from ovn_lb_provider.ovsdb import rpc
from ovn_lb_provider.ovsdb.endpoint import Endpoint


def is_locked(endpoint: Endpoint, name: str, timeout: float) -> bool:
    """Ask every member of the cluster, because each has its own locks.

    Agents lock on the leader. One address may stand for several members, so the answer is no only
    once the leader has given it.
    """
    deadline = time.monotonic() + timeout
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_result(lambda answer: answer is None),
        stop=tenacity.stop_after_delay(timeout * 0.9),
        wait=tenacity.wait_fixed(0.05),
    )
    try:
        return bool(retrying(_ask_all, endpoint, name, deadline))
    except tenacity.RetryError:
        raise Unavailable(f"Only followers of {endpoint.database}'s cluster answer.") from None


def _ask_all(endpoint: Endpoint, name: str, deadline: float) -> bool | None:
    """Return None if only followers have answered, and all with no."""

    def ask(address: str) -> bool | None:
        member = replace(endpoint, remotes=(address,))
        with rpc.connect(member, deadline - time.monotonic()) as server:
            # If the lock is free, we hold it until the connection closes.
            if not server.call("lock", name)["locked"]:
                return True
            return False if server.is_leader else None

    asked = [in_background(partial(ask, each)) for each in endpoint.addresses() or endpoint.remotes]
    answered = [each for each in asked if not isinstance(each.exception(), Unavailable)]
    answers = {each.result() for each in answered or asked} - {None}
    return any(answers) if answers else None
