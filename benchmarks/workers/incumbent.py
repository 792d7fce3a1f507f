"""`python -m benchmarks.workers.incumbent JOB NB SB NUMBER`, in ovn-octavia-provider's environment.

Its driver is called as Octavia calls it. Its Neutron client and its sockets answer at once. Its
agent is run only to time its start, which counts in its favour.
"""

import json
import logging
import os
import resource
import sys
import time
from typing import Any
from unittest import mock

from octavia_lib.api.drivers import driver_lib
from oslo_config import cfg
from ovn_octavia_provider import agent, driver
from ovn_octavia_provider.common import clients, config

from benchmarks import world
from benchmarks.world import CIDR, PER_SITE, PROBE_ADDRESS, PROJECT, Site

SITE = Site(0)


class _Resource(dict[str, Any]):
    def __getattr__(self, name: str) -> Any:
        return self[name]


def _port(port_id: str, address: object, name: str) -> _Resource:
    fixed_ips = [{"subnet_id": SITE.id("subnet"), "ip_address": str(address)}]
    return _Resource(id=port_id, name=name, network_id=SITE.id("network"), fixed_ips=fixed_ips)


class _Neutron:
    _vip = _port(SITE.id("vip", 0), SITE.vip(0), f"ovn-lb-vip-{SITE.id('lb', 0)}")
    _probe = _port(SITE.id("probe"), PROBE_ADDRESS, f"ovn-lb-hm-{SITE.id('subnet')}")
    _subnet = _Resource(
        id=SITE.id("subnet"),
        network_id=SITE.id("network"),
        cidr=str(CIDR),
        gateway_ip=str(CIDR[1]),
        project_id=PROJECT,
    )

    def get_port(self, port_id: str) -> _Resource:
        return self._vip

    def get_subnet(self, subnet_id: str) -> _Resource:
        return self._subnet

    def get_network(self, network_id: str) -> _Resource:
        return _Resource(id=network_id, provider_physical_network=None)

    def find_port(self, **filters: object) -> _Resource:
        return self._probe

    def ports(self, **filters: object) -> list[_Resource]:
        return [self._probe if "name" in filters else self._vip]

    def delete_port(self, port_id: str) -> None:
        pass


class _Sockets:
    def __init__(self) -> None:
        self._lbs = [SITE.load_balancer(n, []) for n in range(PER_SITE)]

    def get_loadbalancer(self, lb_id: str) -> Any:
        """Below its top level, Octavia's answer has dicts."""
        lb = next(each for each in self._lbs if each.loadbalancer_id == lb_id)
        return type(lb).from_dict(lb.to_dict(recurse=True))

    def get_pool(self, pool_id: str) -> Any:
        return next(each.pools[0] for each in self._lbs if each.pools[0].pool_id == pool_id)

    def get_listener(self, listener_id: str) -> Any:
        return self._lbs[0].listeners[0]

    def update_loadbalancer_status(self, status: dict[str, list[dict[str, str]]]) -> None:
        if any(e.get("provisioning_status") == "ERROR" for kind in status.values() for e in kind):
            logging.error("The incumbent reported an error: %.1000s", status)


class _ExitOnError(logging.StreamHandler[Any]):
    """Its worker thread only logs a failure, and the benchmark would wait for ever."""

    def emit(self, record: logging.LogRecord) -> None:
        super().emit(record)
        os._exit(1)


class _Started:
    """The agent waits for this event once it has started."""

    def __init__(self) -> None:
        self._began = time.monotonic()

    def wait(self) -> None:
        print(json.dumps({"seconds": time.monotonic() - self._began, "megabytes": _peak()}))
        sys.stdout.flush()
        os._exit(0)


def _peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main(job: str, nb: str, sb: str, size: str) -> object:
    logging.root.addHandler(fatal := _ExitOnError())
    fatal.setLevel(logging.ERROR)
    config.register_opts()
    cfg.CONF.set_override("ovn_nb_connection", nb.split(), "ovn")
    cfg.CONF.set_override("ovn_sb_connection", sb.split(), "ovn")
    mock.patch.object(driver_lib, "DriverLibrary", _Sockets).start()
    mock.patch.object(clients, "get_neutron_client", _Neutron).start()
    if job == "start":
        mock.patch.object(agent, "maintenance").start()
        agent.OvnProviderAgent(_Started())
    theirs = driver.OvnProviderDriver()
    helper = theirs._ovn_helper

    def mapped() -> set[str]:
        rows = helper.ovn_nbdb_api.db_list_rows("Load_Balancer").execute()
        return {address for row in rows for address in row.ip_port_mappings}

    if job == "life_cycle":
        return world.life_cycle(theirs, helper.requests.join, mapped, int(size))
    if job == "northd_seconds":
        return world.northd_seconds(theirs, helper.requests.join, int(size))
    return {"small": world.member_changes(theirs, helper.requests.join, SITE), "worker": _peak()}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
