"""What can go wrong, by what the caller should do about it."""


class ProviderError(Exception):
    """The base of every error that this package raises on purpose."""


class Refused(ProviderError):
    """The request asks for something that OVN cannot do. The message says what to use instead."""


class AddressTaken(ProviderError):
    """Neutron has given the wanted VIP address to another port, or has none left."""


class Unavailable(ProviderError):
    """A service did not answer. Trying again may help."""


class Rejected(ProviderError):
    """A service answered with an error. Trying again at once will not help."""


class BadConfiguration(Rejected):
    """An option has a value that cannot work."""


class RevisionConflict(ProviderError):
    """Somebody else changed what a transaction was based on: read again, and plan again."""


class CorruptRecord(ProviderError):
    """A record cannot be read, and has to be rebuilt from Octavia."""


class NewerRecord(ProviderError):
    """A record was written by a later release, and must be left alone."""


class OtherProvider(ProviderError):
    """A load balancer belongs to another of Octavia's providers."""


class ApiError(ProviderError):
    """A call to an OpenStack API failed.

    `status` is the HTTP status, or 0 if there was no answer. `kind` is the service's own name for
    the error, such as `PortNotFound`. It is empty if something else answered, such as a proxy.
    `details` may name internal hosts, so the provider shows a tenant only the `summary`.
    """

    def __init__(self, service: str, details: str, status: int = 0, kind: str = "") -> None:
        self.service, self.details, self.status, self.kind = service, details, status, kind
        self.summary = f"{service} answered {status}" if status else f"{service} did not answer"
        super().__init__(f"{self.summary}: {details}")

    @property
    def is_not_found(self) -> bool:
        """Whether the service itself says that there is no such object."""
        return self.status == 404 and bool(self.kind)


class ApiUnavailable(ApiError, Unavailable):
    """A read failed, or a write failed and may have taken effect all the same."""


class CredentialRefused(ApiUnavailable):
    """Keystone gives no token for our credential, so no request can be sent."""


class ApiRefused(ApiError, Rejected):
    """A write was answered with a 4xx, and so changed nothing."""


def explain(error: BaseException) -> str:
    """Return an error's message for an operator, with its cause if that adds anything."""
    cause = "" if isinstance(error, ApiError) else str(error.__cause__ or "")
    return str(error) if cause in str(error) else f"{error} {cause}"
