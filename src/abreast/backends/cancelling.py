"""Stopping the other launches of a job once one has failed, since they might never end.

It is a context variable because it belongs to a worker's thread, whose every wait it must reach
through any driver, and because no result depends on it: a cancelled job raises its first error.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")


class Cancelled(Exception):
    """A launch was stopped, or not begun, because another part of its job failed."""


class Cancellation:
    """What the threads of one job share: how to stop each launch that is running."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stops: list[Callable[[], None]] = []
        self._is_cancelled = False

    def cancel(self) -> None:
        with self._lock:
            self._is_cancelled = True
            for stop in self._stops:
                stop()

    def check(self) -> None:
        if self._is_cancelled:
            raise Cancelled

    def run(self, launch: Callable[[], T], stop: Callable[[], None]) -> T:
        with self._lock:
            self.check()
            self._stops.append(stop)
        try:
            outcome = launch()
        finally:
            with self._lock:
                self._stops.remove(stop)
        self.check()
        return outcome


current_cancellation: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


def cancellable(launch: Callable[[], T], stop: Callable[[], None]) -> T:
    """`launch()`, which waits for a kernel. Meanwhile another thread may call `stop`."""
    cancellation = current_cancellation.get()
    return cancellation.run(launch, stop) if cancellation else launch()
