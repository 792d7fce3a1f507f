"""Leader election on a Lease. Each replica uses its own monotonic clock, so clocks may differ."""

import math
import socket
import threading
import time
import uuid
from contextlib import suppress

import tenacity
from oslo_log import log as logging

from ovn_lb_provider.k8s import NAME
from ovn_lb_provider.k8s.runtime.errors import Conflict, KubeError, NotLeader
from ovn_lb_provider.k8s.runtime.kube import LEASE, Json, Kube, timestamp

LOG = logging.getLogger(__name__)

# The last third of the Lease's duration lets running writes finish before the next leader's.
_WRITABLE_SHARE = 2 / 3
_ATTEMPTS_PER_LEASE = 7


def elect(kube: Kube, namespace: str, part: str | None, seconds: int) -> "LeaderElection":
    """A process that runs every part holds the controller's Lease alone.

    One that runs a single part has a Lease for that, and holds the controller's Lease jointly with
    the other parts' leaders. So the two kinds never lead at once, as during an upgrade.
    """
    if not part:
        return LeaderElection(kube, namespace, NAME, seconds)
    joint = LeaderElection(kube, namespace, NAME, seconds, identity="the leader of each part")
    return LeaderElection(kube, namespace, f"{NAME}-{part}", seconds, within=joint)


class LeaderElection:
    """With `within`, it holds its Lease only while it holds that one too."""

    def __init__(
        self,
        kube: Kube,
        namespace: str,
        name: str,
        seconds: int,
        identity: str = "",
        within: "LeaderElection | None" = None,
    ) -> None:
        self.identity = identity or f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self._within = within
        self._kube, self._seconds = kube, seconds
        self._key = f"{namespace}/{name}"
        self._metadata = {"namespace": namespace, "name": name}
        self._writable_until = -math.inf
        self._seen: tuple[Json, float] = {}, 0
        """The Lease's last known spec, and when it was first seen."""
        self.standing_by = False
        """Whether another replica has been seen to hold the Lease."""
        self._lock = threading.Lock()
        self._released = threading.Event()

    @property
    def held(self) -> bool:
        return time.monotonic() < self._writable_until and (not self._within or self._within.held)

    def check(self) -> None:
        """Raise unless this replica may write. This works even if the renewing thread is stuck."""
        if not self.held:
            raise NotLeader(f"this replica does not hold the Lease {self._key}")

    def run(self) -> None:
        while not self._released.is_set():
            try:
                with self._lock:
                    if not self._released.is_set():
                        self._claim()
                        self._claim_within()
            except Conflict:
                LOG.debug("Another replica wrote the Lease first")
            except KubeError as error:
                LOG.warning("Cannot claim the Lease %s: %s", self._key, error)
            self._released.wait(self._seconds / _ATTEMPTS_PER_LEASE)

    def release(self) -> None:
        """Give up the Lease, so that the next leader need not wait. Nothing may be writing."""
        self._released.set()
        with self._lock, suppress(KubeError):
            held, self._writable_until = time.monotonic() < self._writable_until, -math.inf
            lease = self._kube.get(LEASE, self._key) if held else None
            if lease and lease["spec"].get("holderIdentity") == self.identity:
                self._kube.replace(LEASE, lease | {"spec": lease["spec"] | {"holderIdentity": ""}})

    def _claim_within(self) -> None:
        if self._within and time.monotonic() < self._writable_until:
            # Those who share that Lease may renew it in the same moment.
            retry = tenacity.retry_if_exception_type(Conflict)
            tenacity.Retrying(retry=retry, stop=tenacity.stop_after_attempt(3), reraise=True)(
                self._within._claim
            )
            self.standing_by |= self._within.standing_by

    def _claim(self) -> None:
        began = time.monotonic()
        lease = self._kube.get(LEASE, self._key)
        # The holder of a deleted Lease may still write until it expires.
        spec = lease.get("spec", {}) if lease else self._seen[0]
        if spec != self._seen[0]:
            self._seen = spec, time.monotonic()
        holder = spec.get("holderIdentity")
        now = timestamp(micro=True)
        if holder != self.identity:
            self._writable_until = -math.inf
            if holder and began < self._seen[1] + spec.get("leaseDurationSeconds", self._seconds):
                if not self.standing_by:
                    LOG.info("The Lease %s is held by %s", self._key, holder)
                self.standing_by = True
                return
            spec = {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        spec = spec | {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self._seconds,
            "renewTime": now,
        }
        if lease:
            self._kube.replace(LEASE, lease | {"spec": spec})
        else:
            self._kube.create(LEASE, {"metadata": self._metadata, "spec": spec})
        self._seen = spec, began
        self._writable_until = began + self._seconds * _WRITABLE_SHARE
