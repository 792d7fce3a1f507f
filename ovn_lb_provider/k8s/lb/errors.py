"""The errors that say why a load balancer is not as wanted."""

from ovn_lb_provider.errors import ApiError, CredentialRefused, ProviderError


class Problem(ProviderError):
    """A failure to show the user. `reason` is the reason of its Event and its condition."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Locked(ProviderError):
    """Somebody locked the load balancer after it was read. The reconcile ends, and starts over."""


def as_problem(error: Problem | ApiError) -> Problem:
    """Give a failed request to OpenStack its Event reason."""
    if isinstance(error, Problem):
        return error
    if isinstance(error, CredentialRefused):
        return Problem("CredentialRefused", error.details)
    if error.status in (403, 409) and "quota" in error.details.lower():
        return Problem("QuotaExceeded", str(error))
    return Problem("CloudRefused" if error.status else "CloudUnreachable", str(error))


def is_transient(error: ApiError) -> bool:
    """Whether the same request may succeed later. The status 0 is no answer."""
    return error.status in (0, 401, 409, 429, 502, 503, 504)
