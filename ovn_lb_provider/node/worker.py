"""Carries out the work that came last, from whichever agent. It goes on while they are away."""

from collections.abc import Callable, Iterable
from pathlib import Path

from oslo_config import cfg

from ovn_lb_provider.model.proxy import Statistics
from ovn_lb_provider.node.checks import Checks
from ovn_lb_provider.node.haproxy import Program
from ovn_lb_provider.node.namespaces import Namespaces, wirings
from ovn_lb_provider.node.proxies import Proxies
from ovn_lb_provider.node.timing import Pacer
from ovn_lb_provider.node_protocol import Report, Work, checks_of
from ovn_lb_provider.ovsdb.local_switch import LocalSwitch


class Worker:
    def __init__(self, conf: cfg.ConfigOpts, haproxy: Program | None) -> None:
        options = conf.node
        self.revision, self.max_proxies = "", options.max_proxies if haproxy else 0
        self.namespaces = Namespaces(LocalSwitch(options.ovsdb_socket), options.bridge)
        self.checks = Checks(self.namespaces, Pacer(options.max_probes_per_second))
        self._observers: list[Callable[[str], None]] = []
        self._proxies = haproxy and Proxies(
            haproxy,
            Path(options.state_dir),
            options.first_uid,
            self.namespaces,
            self.checks,
            self._announce,
        )
        self.checks.observers.append(self._announce)

    @property
    def trouble(self) -> str:
        return self.namespaces.trouble

    def start(self, work: Work) -> None:
        self.revision = work.revision
        left_running = self._proxies.namespace if self._proxies else lambda port_id: None
        self.namespaces.update(wirings(work), left_running)
        self.checks.update(checks_of(work))
        if self._proxies:
            self._proxies.update(work.proxies)

    def stop(self) -> None:
        self.checks.update([])
        if self._proxies:
            self._proxies.close()

    def ids(self) -> Iterable[str]:
        return [*self.checks.ids, *(self._proxies.running if self._proxies else ())]

    def fill(self, report: Report, ids: Iterable[str]) -> None:
        for each in ids:
            if verdict := self.checks.verdict(each):
                report.verdicts[each] = verdict
            elif self._proxies and (proxy := self._proxies.running.get(each)) and proxy.state:
                report.proxies[each] = proxy.state
                listeners = {frontend.id for frontend in proxy.work.config.frontends}
                report.statistics[each] = {k: v for k, v in proxy.counted.items() if k in listeners}
                proxy.counted = {}

    def put_back(self, report: Report) -> None:
        for port_id, counted in report.statistics.items():
            if self._proxies and (proxy := self._proxies.running.get(port_id)):
                for key, each in counted.items():
                    since = proxy.counted.get(key, Statistics(each.active_connections))
                    proxy.counted[key] = each.plus(since)

    def observe(self, observer: Callable[[str], None]) -> None:
        self._observers.append(observer)

    def _announce(self, changed_id: str) -> None:
        for observer in self._observers:
            observer(changed_id)
