"""The sandbox's exception."""


class SandboxError(Exception):
    """Part of the sandbox cannot run. The message says why, and is meant for a person."""
