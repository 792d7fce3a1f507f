"""The process `ovn-lb-node`: its arguments, its start and its stop."""

import argparse
import asyncio
import os
import resource
import signal
import socket
import ssl
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import aiohttp
from oslo_config import cfg
from oslo_log import log

from ovn_lb_provider import links, node_protocol
from ovn_lb_provider.errors import BadConfiguration, ProviderError
from ovn_lb_provider.logs import set_up_logging
from ovn_lb_provider.monitoring import MonitoringServer
from ovn_lb_provider.node import config, metrics
from ovn_lb_provider.node.channel import Channel
from ovn_lb_provider.node.haproxy import Program
from ovn_lb_provider.node.worker import Worker
from ovn_lb_provider.ovsdb.endpoint import Tls

LOG = log.getLogger(__name__)

NAME = "ovn-lb-node"
_STOP_SECONDS = 20
_OLDEST_HAPROXY = 2, 4


def main(argv: Sequence[str] | None = None) -> int:
    about = "Run the health checks and the proxies that OVN lacks, for Octavia's ovn provider."
    parser = argparse.ArgumentParser(NAME, description=about)
    parser.add_argument("--version", action="version", version=version("ovn-lb-provider"))
    parser.add_argument(
        "--config-file",
        type=Path,
        default="/etc/ovn-lb-node/node.conf",
        metavar="PATH",
        help="Default: %(default)s",
    )
    try:
        conf = config.load(parser.parse_args(argv).config_file)
        config.agent_urls(conf)
        files = Tls(conf.node.private_key, conf.node.certificate, conf.node.ca_cert)
        context = node_protocol.tls_context(files, for_agent=False)
        set_up_logging(NAME, conf.debug)
        os.umask(0o077)
        with _take_host():
            asyncio.run(_run(conf, context))
    except ProviderError as error:
        print(f"{NAME}: {error}", file=sys.stderr)
        return 2 if isinstance(error, BadConfiguration) else 1
    return 0


def _take_host() -> socket.socket:
    """Check our rights, and return a lock. Two nodes on a host would unplug each other's ports."""
    try:
        links.new_namespace().close()
    except PermissionError:
        raise ProviderError("it needs root, to make network namespaces") from None
    # Each probe under way has a socket, and each checker a namespace.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    lock = socket.socket(socket.AF_UNIX)
    try:
        lock.bind(f"\0{NAME}")
    except OSError:
        lock.close()
        raise ProviderError("another is running on this host") from None
    return lock


async def _run(conf: cfg.ConfigOpts, context: ssl.SSLContext) -> None:
    options, stopping = conf.node, asyncio.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    haproxy = Program.find(options.haproxy) if options.max_proxies else None
    if haproxy and haproxy.version < _OLDEST_HAPROXY:
        raise BadConfiguration(
            f"{haproxy.path} is older than 2.4. Set max_proxies = 0, or upgrade."
        )
    if not haproxy:
        LOG.info("This node runs no proxies, for want of %s or of max_proxies", options.haproxy)
    worker = Worker(conf, haproxy)
    namespaces, checks = worker.namespaces, worker.checks
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=context)) as http:
        by_agent: dict[str, Channel] = {}
        channels = [Channel(url, http, worker, by_agent) for url in config.agent_urls(conf)]
        _serve_metrics(conf, lambda: any(each.connected for each in channels))
        jobs = [job() for each in channels for job in (each.poll, each.report)]
        tasks = [*map(asyncio.ensure_future, [namespaces.run(), checks.watch(), *jobs])]
        tasks.append(asyncio.ensure_future(stopping.wait()))  # type: ignore[arg-type]
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
        worker.stop()
    with suppress(asyncio.TimeoutError):
        await asyncio.wait_for(namespaces.close(), _STOP_SECONDS)
    for task in ended:
        task.result()
    LOG.info("Stopped")


def _serve_metrics(conf: cfg.ConfigOpts, is_connected: Callable[[], bool]) -> None:
    metrics.CONNECTED.set_function(is_connected)
    where = conf.node.monitoring_address, conf.node.monitoring_port
    try:
        if conf.node.monitoring_port:
            MonitoringServer(
                *where, lambda: [] if is_connected() else ["an agent"], registry=metrics.REGISTRY
            )
    except OSError as error:
        raise BadConfiguration(f"[node] monitoring_port: cannot listen: {error}") from None
