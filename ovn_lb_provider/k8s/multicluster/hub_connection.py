"""A member's connection to the hub: its informers there, and the renewal of its Lease."""

from collections.abc import Callable

from oslo_log import log as logging

from ovn_lb_provider.errors import ProviderError, Rejected
from ovn_lb_provider.k8s.multicluster import api, metrics, writes
from ovn_lb_provider.k8s.multicluster.liveness import RENEWALS_PER_LEASE
from ovn_lb_provider.k8s.multicluster.membership import MemberLease
from ovn_lb_provider.k8s.runtime.informer import Informer
from ovn_lb_provider.k8s.runtime.kube import LEASE, Json, Kind, Kube, timestamp
from ovn_lb_provider.k8s.runtime.manager import Manager

LOG = logging.getLogger(__name__)

MAX_BACKOFF = 5
"""In seconds. It is short, so that changes reach the hub soon after an outage."""
UNTIL_SYNCED = 0.5


class HubConnection:
    """Its informers are not required at start, so the other parts run while the hub is down."""

    def __init__(self, manager: Manager, hub: Kube, namespace: str, duration: int) -> None:
        self.namespace = namespace
        self.kube = hub.guarded(self._before_write)
        self.on_reconnect: Callable[[], object] = lambda: None
        """Called when the hub can be watched again, before the Lease is renewed."""
        self._manager, self._raw, self._duration = manager, hub, duration
        self._identity = manager.cluster_uid
        self._informers: list[Informer[Json]] = []
        self.services = self.watch(api.SET_SERVICE)
        own = f"metadata.name={api.MEMBER_LEASE}"
        self._leases = self.watch(LEASE, namespace=namespace, fields=own)
        manager.task("multicluster-lease", self._keep_renewing)

    def watch(self, kind: Kind, **scope: str) -> Informer[Json]:
        informer = self._manager.informer(kind, dict, kube=self._raw, required=False, **scope)
        self._informers.append(informer)
        return informer

    @property
    def synced(self) -> bool:
        """Whether every informer has listed. Until then, an uncached object may still exist."""
        return all(each.synced.is_set() for each in self._informers)

    def _before_write(self) -> None:
        self._check_lease_holder()
        metrics.HUB_WRITES.inc()

    def _check_lease_holder(self) -> None:
        """Raise if another cluster uses this namespace. Each would delete the other's exports."""
        key = f"{self.namespace}/{api.MEMBER_LEASE}"
        lease = MemberLease.parse(self._leases.get(key) or {"metadata": {}})
        if lease.holder not in ("", self._identity) and not lease.lapsed:
            raise Rejected(
                f"Another cluster holds the hub's Lease {key}. Admit this one under an id of its "
                "own, or delete the Lease if the other is gone."
            )

    def _keep_renewing(self) -> None:
        stopping, disconnected = self._manager.stopping, False
        while not stopping.is_set():
            # Do not renew while a watch is down: our exports may be out of date.
            if not all(each.current for each in self._informers):
                disconnected = True
                stopping.wait(0.1)
                continue
            if disconnected:
                self.on_reconnect()
                disconnected = False
            try:
                self._renew()
            except ProviderError as error:
                LOG.warning("Cannot renew the Lease on the hub: %s", error)
            stopping.wait(self._duration / RENEWALS_PER_LEASE)

    def _renew(self) -> None:
        self._check_lease_holder()
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": self._duration,
            "renewTime": timestamp(micro=True),
        }
        patch = {"metadata": {"annotations": {api.LAPSED: None}}, "spec": spec}
        writes.patch_lease(self._raw, self.namespace, patch)
