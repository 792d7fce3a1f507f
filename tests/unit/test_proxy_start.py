"""A node's proxy, with an HAProxy that is made to fail as it starts."""

import asyncio
from contextlib import suppress
from unittest import mock

import pytest

from ovn_lb_provider.model.proxy import ProxyConfig
from ovn_lb_provider.node.haproxy import BadConfig, DidNotStart
from ovn_lb_provider.node.proxy import Proxy
from ovn_lb_provider.node_protocol import ProxyWork

CONFIG = ProxyConfig((), (), ("192.0.2.1",), 100, 128)
WORK = ProxyWork("port", "", [], [], 1500, "lb", CONFIG, "wanted", "me", {}, {}, False)
FROZEN = DidNotStart("it does not answer")


@pytest.mark.parametrize(
    ("attempts", "refused"),
    [([FROZEN, None], ""), ([FROZEN, FROZEN], "wanted"), ([BadConfig("a bad line")], "wanted")],
)
def test_a_start_that_fails_for_no_named_cause_is_a_refusal_only_if_it_repeats(attempts, refused):
    haproxy = mock.Mock(notes={}, pid=None, apply=mock.AsyncMock(side_effect=attempts))
    haproxy.read.return_value = None
    namespaces = mock.Mock(wait_until_ready=mock.AsyncMock())
    namespaces.ready().wiring.addresses = ["192.0.2.2/24"]

    async def run():
        proxy = Proxy(WORK, haproxy, (2, 6), namespaces, mock.AsyncMock(), lambda: None)
        for _ in attempts:
            with suppress(DidNotStart):
                await proxy._step()
        proxy._publish()
        return proxy.state

    assert asyncio.run(run()).refused_revision == refused
