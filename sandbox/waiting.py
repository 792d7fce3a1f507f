"""Waiting on a condition."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_for(
    condition: Callable[[], T | None], what: str, timeout: float = 30, interval: float = 0.1
) -> T:
    """Return the first truthy value of `condition`, or raise a TimeoutError that names `what`."""
    deadline = time.monotonic() + timeout
    # Many conditions come true within milliseconds, so the pause grows to `interval`.
    pause = interval / 16
    while not (value := condition()):
        if time.monotonic() >= deadline:
            raise TimeoutError(f"timed out after {timeout:g} s waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 2, interval)
    return value
