"""Runs a function in a daemon thread. An executor's threads would keep the process from ending."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def in_background(work: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    threading.Thread(target=run_into, args=(future, work), daemon=True).start()
    return future


def run_into(future: Future[T], work: Callable[[], T]) -> None:
    try:
        future.set_result(work())
    except Exception as error:  # noqa: BLE001 - whoever reads the future gets it
        future.set_exception(error)
