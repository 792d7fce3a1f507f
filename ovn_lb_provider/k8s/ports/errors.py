"""Why a pod has no port yet."""

from ovn_lb_provider.k8s.runtime.errors import Failure


class PortRequestError(Failure):
    """A pod, its namespace or its node asks for what cannot be done."""


class NeutronError(Failure):
    """Unless it is `Refused`, the request may have taken effect."""


class Refused(NeutronError):
    """`kind` is Neutron's name for the reason."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Missing(Refused):
    """`kind` is what does not exist, such as Port or Trunk."""


class Exhausted(Refused):
    """There are too few addresses or VLAN ids, or too little quota."""
