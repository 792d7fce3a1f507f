"""Why a load balancer is not as wanted."""

from ovn_lb_provider.k8s.runtime.errors import Failure


class Problem(Failure):
    """`reason` is a word for Events and conditions. The message names the cause."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Refused(Problem):
    """OpenStack answered with an error. `kind` is Neutron's name for it."""

    def __init__(self, status: int, message: str, kind: str = "") -> None:
        full = status in (403, 409) and "quota" in message.lower()
        super().__init__("QuotaExceeded" if full else "CloudRefused", message)
        self.status, self.kind = status, kind
