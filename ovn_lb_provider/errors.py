"""What can go wrong, by what the caller should do about it. Messages are fit to show to users."""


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


class Outdated(ProviderError):
    """A transaction's guard failed: read again, and plan again."""


class CorruptRecord(ProviderError):
    """A record cannot be read, and has to be rebuilt from Octavia."""


class NewerRecord(ProviderError):
    """A record was written by a later release, and must be left alone."""


class OtherProvider(ProviderError):
    """A load balancer belongs to another of Octavia's providers."""
