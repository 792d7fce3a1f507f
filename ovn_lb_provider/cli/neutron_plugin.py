"""`ovn-lb diff` or `sync` as a step of `neutron-ovn-db-sync-util`. Only Neutron imports this."""

from typing import Any

from neutron_lib.ovn import constants, db_sync
from oslo_config import cfg
from oslo_log import log

from ovn_lb_provider.agent.core import AgentContext
from ovn_lb_provider.cli import sync
from ovn_lb_provider.cli.session import Session

LOG = log.getLogger(__name__)

_OPTION = cfg.MultiStrOpt(
    "octavia-config-file", help="Octavia's configuration. Default: /etc/octavia/octavia.conf."
)


class Synchronizer(db_sync.BaseOvnDbSynchronizer):
    _required_mechanism_drivers = ["ovn-sync"]  # noqa: RUF012 - the base class has a list
    _sync_order = 100
    """After Neutron has put back its switches and routers."""

    @classmethod
    def register_additional_cli_opts(cls, conf: cfg.ConfigOpts) -> None:
        conf.register_cli_opt(_OPTION)

    @classmethod
    def get_plugin_config_files(cls, global_conf: Any) -> list[str]:
        return list(global_conf[_OPTION.dest] or cfg.find_config_files("octavia", "octavia"))

    def do_sync(self) -> None:
        if self.plugin_conf is None:
            LOG.warning("Load balancers are skipped: there is no --octavia-config-file.")
            return
        with Session(AgentContext.read(self.plugin_conf)) as session:
            if self.mode != constants.OVN_DB_SYNC_MODE_REPAIR:
                for change in sync.preview(session, []):
                    LOG.warning("Load balancer %s: %s is [%s], and should be [%s]", *change)
                return
            outcomes = list(sync.sync(session, [], remove_orphans=False))
        for each in outcomes:
            LOG.info("Load balancer %s: %s %s", *each)
        if failed := [each.subject for each in outcomes if each.outcome == sync.FAILED]:
            raise SystemExit(f"These load balancers were not repaired: {', '.join(failed)}")
