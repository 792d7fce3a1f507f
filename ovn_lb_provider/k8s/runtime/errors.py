"""The errors of the Kubernetes API. Like any `ProviderError`, they are logged with no traceback."""

from ovn_lb_provider.errors import ProviderError


class NotLeader(ProviderError):
    """A write was held back, because another replica may be writing by now."""


class KubeError(ProviderError):
    """The API server refused a request, or with `code` 0 did not answer."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class NotFound(KubeError):
    pass


class Conflict(KubeError):
    """The object exists already, or has changed since it was read."""
