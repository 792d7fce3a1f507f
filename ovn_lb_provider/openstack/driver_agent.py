"""The client for the driver agent's unix sockets: models come out, and statuses go in."""

import threading
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import tenacity
from octavia_lib.api.drivers import driver_lib, exceptions
from oslo_config import cfg
from typing_extensions import Self

from ovn_lb_provider.compat.octavia_lib import DriverLibrary
from ovn_lb_provider.errors import Rejected, Unavailable
from ovn_lb_provider.model import convert
from ovn_lb_provider.model.objects import Kind, LoadBalancer, Ref
from ovn_lb_provider.model.proxy import Statistics
from ovn_lb_provider.model.record import Status

_READERS = 4
"""At one time. The socket starts to refuse connections beyond this."""
_SOCKETS = {
    "status_socket": driver_lib.DEFAULT_STATUS_SOCKET,
    "stats_socket": driver_lib.DEFAULT_STATS_SOCKET,
    "get_socket": driver_lib.DEFAULT_GET_SOCKET,
}


# A full backlog refuses the connection itself, so nothing has been sent.
_while_backlog_is_full = tenacity.retry(
    retry=tenacity.retry_if_exception(lambda e: isinstance(e.__context__, BlockingIOError)),
    stop=tenacity.stop_after_delay(1),
    wait=tenacity.wait_random_exponential(0.05, max=0.3),
    reraise=True,
)


class DriverAgentUnavailable(Unavailable):
    """The driver agent did not answer, or answered nothing of use."""


class StatusRejected(Rejected):
    """Octavia stopped at one object, and dropped the rest of the message."""

    def __init__(self, object_id: str, reason: str) -> None:
        super().__init__(f"Octavia rejected the status of {object_id}: {reason}")
        self.object_id = object_id


class _Library(DriverLibrary):
    def _check_for_socket_ready(self, socket: str) -> None:
        """Do not wait for minutes. A call on a missing socket fails, and its caller decides."""


class DriverAgentClient:
    def __init__(self, library: DriverLibrary) -> None:
        self._library = library
        self._readers = threading.Semaphore(_READERS)

    @classmethod
    def from_config(cls, conf: cfg.ConfigOpts) -> Self:
        for name, default in _SOCKETS.items():
            if "driver_agent" not in conf or f"{name}_path" not in conf.driver_agent:
                conf.register_opt(cfg.StrOpt(f"{name}_path", default=default), "driver_agent")
        return cls(_Library(**{name: conf.driver_agent[f"{name}_path"] for name in _SOCKETS}))

    def load_balancer(self, lb_id: str) -> LoadBalancer | None:
        """Read Octavia's committed model. Its members are not located yet."""
        tree = self._get("get_loadbalancer", lb_id)
        return convert.load_balancer(tree) if tree else None

    def owner_of(self, ref: Ref) -> str | None:
        """Return the load balancer of a pool, a listener or an L7 policy."""
        if ref.kind is Kind.L7POLICY:
            policy = self._get("get_l7policy", ref.id)
            return self.owner_of(Ref(Kind.LISTENER, policy.listener_id)) if policy else None
        found = self._get("get_pool" if ref.kind is Kind.POOL else "get_listener", ref.id)
        return found.loadbalancer_id if found else None

    def with_secrets(self, kind: str, object_id: str) -> Any:
        """Read a listener or a pool. That can take long, so it takes no other reader's turn."""
        try:
            return getattr(self._library, f"get_{kind}")(object_id)
        except (exceptions.DriverError, exceptions.DriverAgentTimeout):
            text = f"Octavia gives no certificates for {kind} {object_id}. Was one deleted?"
            raise DriverAgentUnavailable(text) from None

    def send_statistics(self, totals: Mapping[str, Statistics]) -> None:
        listeners = [{"id": key, **vars(each)} for key, each in totals.items()]
        try:
            self._library.update_listener_statistics({"listeners": listeners})
        except exceptions.UpdateStatisticsError as error:
            raise DriverAgentUnavailable(
                f"Octavia took no statistics: {error.fault_string}"
            ) from error

    def send(self, statuses: Mapping[Ref, Status]) -> None:
        """Send one status message, once: a repeated ACTIVE could unlock a later request."""
        message = defaultdict(list)
        for ref, status in statuses.items():
            fields = {
                "provisioning_status": status.provisioning,
                "operating_status": status.operating,
            }
            message[ref.kind.value].append({"id": ref.id} | {k: v for k, v in fields.items() if v})
        try:
            _while_backlog_is_full(self._library.update_loadbalancer_status)(dict(message))
        except exceptions.UpdateStatusError as error:
            if error.status_object_id:
                raise StatusRejected(error.status_object_id, error.fault_string) from error
            raise DriverAgentUnavailable(f"Octavia took no status: {error.fault_string}") from error

    # The socket's backlog is short, and a busy one refuses at once.
    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(Unavailable),
        stop=tenacity.stop_after_delay(2),
        wait=tenacity.wait_random_exponential(0.1, max=0.5),
        reraise=True,
    )
    def _get(self, method: str, object_id: str) -> Any:
        try:
            with self._readers:
                return getattr(self._library, method)(object_id)
        except (exceptions.DriverError, exceptions.DriverAgentTimeout) as error:
            # octavia-lib's own error says only that it is unknown.
            cause = error.__cause__ or error
            raise DriverAgentUnavailable("Octavia's driver agent is not answering.") from cause
