"""The sandbox's exceptions."""


class SandboxError(Exception):
    """Part of the sandbox cannot run. The message says why, and is meant for a person."""


class NotOffered(SandboxError):
    """Debian no longer has the version that was asked for."""
