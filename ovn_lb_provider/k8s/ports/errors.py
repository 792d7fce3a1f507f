"""The port pools' errors, and tests for the Neutron errors that the pools react to."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ovn_lb_provider.errors import ApiError, ProviderError
from ovn_lb_provider.k8s.ports.model import PoolPort


class PortRequestError(ProviderError):
    """A pod, its namespace or its node asks for something that is invalid or does not exist."""


class FillError(ProviderError):
    """A fill left unusable `ports` for the caller to delete. With none, the trunk is full."""

    def __init__(self, message: str, ports: Sequence[PoolPort] = ()) -> None:
        super().__init__(message)
        self.ports = ports


def refusal(error: BaseException | None) -> str:
    """Return Neutron's name for a 4xx error, such as `PortNotFound`, or "" for any other error.

    Only after such a refusal is it sure that nothing changed. A proxy's 404 proves nothing.
    """
    return error.kind if isinstance(error, ApiError) and error.status < 500 else ""


@contextmanager
def ignoring_not_found() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if not error.is_not_found:
            raise


def is_exhausted(error: Exception) -> bool:
    """Whether a fill failed for lack of VLAN ids, addresses or quota."""
    if isinstance(error, FillError):
        return not error.ports
    return refusal(error).startswith(("IpAddressGenerationFailure", "OverQuota"))
