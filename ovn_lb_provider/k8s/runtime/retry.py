"""Retries for the threads that run outside a work queue."""

import threading
from collections.abc import Callable

import tenacity


def retry_until_stopped(
    stopping: threading.Event,
    action: Callable[[], object],
    errors: tuple[type[Exception], ...],
    wait: tenacity.wait.wait_base,
    on_error: Callable[[object], None],
) -> None:
    """Call `action` until it raises none of `errors`, or until the process is stopping."""
    tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(errors),
        wait=wait,
        sleep=tenacity.sleep_using_event(stopping),
        before_sleep=lambda call: on_error(call.outcome and call.outcome.exception()),
    )(lambda: stopping.is_set() or action())
