"""The error that only a command can have."""

from ovn_lb_provider.errors import ProviderError


class BadUsage(ProviderError):
    """The command cannot be carried out as it was given."""
