"""A node's and an agent's certificates, tried against each other in memory."""

import ssl
from contextlib import suppress

from ovn_lb_provider.node_protocol import tls_context


def name_after_handshake(node_files, agent_files, agent_host):
    """Return the common name that the agent sees. Raise if either refuses the other."""
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    node = tls_context(node_files, for_agent=False).wrap_bio(down, up, server_hostname=agent_host)
    agent = tls_context(agent_files, for_agent=True).wrap_bio(up, down, server_side=True)
    for side in [node, agent] * 2:
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    return dict(each[0] for each in agent.getpeercert()["subject"])["commonName"]
