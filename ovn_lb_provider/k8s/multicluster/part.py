"""Registers the `multicluster` part with the controller, as a member, a hub or both."""

from oslo_log import log as logging

from ovn_lb_provider.errors import BadConfiguration
from ovn_lb_provider.k8s.lb.creation import check_provider
from ovn_lb_provider.k8s.lb.load_balancers import LoadBalancerManager
from ovn_lb_provider.k8s.lb.model import Vip
from ovn_lb_provider.k8s.lb.option_checks import as_option_error, vip_subnets
from ovn_lb_provider.k8s.multicluster import admission, api, crds
from ovn_lb_provider.k8s.multicluster.exporter import Exporter
from ovn_lb_provider.k8s.multicluster.hub import Hub
from ovn_lb_provider.k8s.multicluster.hub_connection import HubConnection
from ovn_lb_provider.k8s.multicluster.importer import Importer
from ovn_lb_provider.k8s.multicluster.options import OPTIONS
from ovn_lb_provider.k8s.runtime import kube
from ovn_lb_provider.k8s.runtime.config import Section
from ovn_lb_provider.k8s.runtime.manager import Manager
from ovn_lb_provider.k8s.runtime.part import Part

LOG = logging.getLogger(__name__)

_WRITE = "list", "watch", "create", "update", "delete"
_MEMBER_RULES = (
    kube.SERVICE.rule("list", "watch"),
    kube.ENDPOINT_SLICE.rule(*_WRITE),
    api.SERVICE_EXPORT.rule("list", "watch"),
    api.SERVICE_EXPORT.rule("update", subresource="status"),
    api.SERVICE_IMPORT.rule(*_WRITE),
    api.SERVICE_IMPORT.rule("update", subresource="status"),
)
_HUB_RULES = (
    api.EXPORTED_SERVICE.rule("list", "watch"),
    api.SLICE_EXPORT.rule("list", "watch"),
    api.SET_SERVICE.rule(*_WRITE),
    kube.LEASE.rule("list", "watch", "create", "patch", names=(api.MEMBER_LEASE,)),
)


def _setup(manager: Manager) -> None:
    options = manager.config.multicluster
    if "member" in options.role:
        _set_up_member(manager, options)
    if "hub" in options.role:
        _set_up_hub(manager, options)


def _set_up_member(manager: Manager, options: Section) -> None:
    if not (options.cluster_id and options.hub_kubeconfig):
        raise BadConfiguration("[multicluster] role: a member needs cluster_id and hub_kubeconfig")
    admission.check_cluster_id(options.cluster_id, "[multicluster] cluster_id")
    hub = HubConnection(
        manager,
        manager.connect(options.hub_kubeconfig, "[multicluster] hub_kubeconfig"),
        options.hub_namespace or api.member_namespace(options.cluster_id),
        options.member_lease_duration,
    )
    Exporter(manager, hub, options.cluster_id, options)
    Importer(manager, hub, options)


def _set_up_hub(manager: Manager, options: Section) -> None:
    subnet_ids = options.subnet_id or manager.config.services.subnet_id
    if not subnet_ids:
        LOG.warning("[multicluster] subnet_id is unset, so only headless Services are served")
        Hub(manager, options, None, ())
        return
    octavia, neutron = manager.octavia, manager.neutron
    load_balancers = LoadBalancerManager(octavia, neutron, manager.cluster_uid, PART.name)
    subnets = vip_subnets(load_balancers.subnets, subnet_ids, "[multicluster] subnet_id")
    with as_option_error("[multicluster] provider"):
        check_provider(octavia, options.provider)
    Hub(manager, options, load_balancers, tuple(map(Vip, subnets)))


PART = Part(
    name="multicluster",
    options=OPTIONS,
    enabled_by="role",
    setup=_setup,
    rules=[kube.NAMESPACE.rule("list", "watch"), *_MEMBER_RULES, *_HUB_RULES],
    manifests=lambda image: crds.definitions(),
)
