"""The errors of the Kubernetes API. Like any `ProviderError`, they are logged with no traceback."""

from ovn_lb_provider.errors import ProviderError


class NotLeader(ProviderError):
    """This replica does not hold the Lease, and another may be writing by now."""


class KubeError(ProviderError):
    """The API server refused a request. If `code` is 0, it did not answer."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class TryLater(KubeError):
    """The same request may succeed after `seconds`."""

    def __init__(self, code: int, message: str, seconds: float) -> None:
        super().__init__(code, message)
        self.seconds = seconds


class NotFound(KubeError):
    pass


class Conflict(KubeError):
    """The object exists already, or has changed since it was read."""
