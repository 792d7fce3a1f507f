"""Failures that are expected, and so are reported in a line and not with a traceback."""


class Failure(Exception):
    """The message names the cause, and is meant for a person."""


class ConfigError(Failure):
    """The controller cannot start as configured. The message names the option."""


class NotLeader(Failure):
    """A write was held back, because another replica may be writing by now."""


class KubeError(Failure):
    """The API server refused a request, or with `code` 0 did not answer."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class NotFound(KubeError):
    pass


class Conflict(KubeError):
    """The object exists already, or has changed since it was read."""
