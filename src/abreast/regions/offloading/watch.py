"""One call of a site: started in Python, and handed to a device if that turns out to pay."""

from __future__ import annotations

import functools
import itertools
import operator
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from time import perf_counter
from typing import Any

import numpy as np

from abreast import config
from abreast.errors import AbreastError, InternalError, UnsupportedError
from abreast.regions.offloading.ledger import Pace, Plan
from abreast.regions.offloading.sources import Consumer, SiteCall, hide_frame
from abreast.runtime import counters


def _compute(call: SiteCall, seconds_in_python: float) -> tuple[Any, str]:
    """Load the engine and compute a call. Most programs never do, and so never import it."""
    exiting = not threading.main_thread().is_alive() and threading.active_count() == 1
    if exiting and "llvmlite" not in sys.modules:
        raise UnsupportedError("the compiler cannot be loaded while Python exits")
    from abreast.regions.offloading import engine  # noqa: PLC0415

    return engine.compute(call, seconds_in_python)


class Watch:
    """Times a call as Python draws its items, and cuts it short once the engine has its result."""

    def __init__(self, call: SiteCall, forced: bool) -> None:
        self.call, self.forced = call, forced
        self.is_done = self._is_attempting = False
        self.result: Any = None

    def over(self, iterable: Iterable[Any], plan: Plan, then: Callable[[], None]) -> Iterator[Any]:
        """The same items, but cut short, after a call of `then`, once there is a `result`."""
        return itertools.chain.from_iterable(self._stretches(iter(iterable), plan, then))

    def draw(self, consumer: Consumer, call: Callable[[], Any]) -> Callable[[], Any]:
        """Return a call of the consumer that does not mind being given too few items."""
        self.call.consumer = consumer

        def tolerant() -> Any:
            try:
                return call()
            except BaseException as error:
                if not (self.is_done and type(error) is ValueError):
                    hide_frame(error)
                    raise

        return tolerant if consumer.is_among(min, max, np.fromiter) else call

    def hand_over(self, consumer: Consumer, position: int) -> Callable[[], Any]:
        """Return the consumer's call, for a list comprehension that has been computed."""
        function, args, options = consumer
        try:
            result = self.result.consumed_by(consumer)
        except AbreastError:
            args = (*args[:position], self.result.items(), *args[position:])
            return functools.partial(operator.call, function, *args, **options)
        return lambda: result

    def _stretches(
        self, items: Iterator[Any], plan: Plan, then: Callable[[], None]
    ) -> Iterator[Iterator[Any]]:
        """The items, in ever longer stretches, so that the clock is read only a few times."""
        ledger, count, pace = self.call.ledger, self.call.count, Pace()
        may_stop = bool(self.call.consumer and self.call.consumer.is_among(any, all))
        switches = self.forced or (plan == "compiled" and not may_stop)
        rate, started = ledger.per_item or 0, perf_counter()
        try:
            while pace.done < count and not switches:
                yield itertools.islice(items, pace.advance(count))
                rate = min(pace.rate(elapsed := perf_counter() - started), ledger.slowest)
                remaining = rate * (count - pace.done)
                switches = ledger.pays(elapsed, min(remaining, elapsed) if may_stop else remaining)
            attempted, self._is_attempting = perf_counter(), switches
            if switches and self._attempt(rate * count):
                then()
                return
            self._is_attempting = False
            started += perf_counter() - attempted
            pace.done = count
            yield items
        finally:
            if self._is_attempting and not self.is_done:
                ledger.note_interruption(perf_counter() - started)
            elif not self.is_done:
                ledger.note_python(pace.done, perf_counter() - started, pace.done < count)

    def _attempt(self, expected: float) -> bool:
        ledger, started, compiles = self.call.ledger, perf_counter(), counters.stats().compiles
        try:
            self.result, device = _compute(self.call, expected)
        except Exception as error:
            reason = _as_reason(error)
            ledger.note_failure(reason, 0 if self.forced else perf_counter() - started, expected)
            counters.count("fallbacks")
            return False
        seconds = perf_counter() - started
        if ledger.account.price or self.forced or counters.stats().compiles > compiles:
            ledger.note_compiled(device, seconds)
        else:
            ledger.note_compiled(device, seconds, expected)
        ledger.per_item = expected / self.call.count if expected else ledger.per_item
        self.is_done = True
        return True


def _as_reason(error: Exception) -> AbreastError:
    """The reason to report for a failed attempt. Even our bugs are one, unless `verify` is set."""
    if _is_from_a_signal(error):
        raise error
    if isinstance(error, AbreastError) and not isinstance(error, InternalError):
        return AbreastError(error.cause, error.span)
    if isinstance(error, MemoryError | RecursionError):
        return AbreastError(f"there was no room to compile or run it ({type(error).__name__})")
    if config.VERIFY.get():
        raise error
    return InternalError(f"abreast failed with {error!r}")


def _is_from_a_signal(error: Exception) -> bool:
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    functions = [getattr(handler, "func", handler) for handler in handlers]
    functions += [type(function).__call__ for function in functions if callable(function)]
    codes = [getattr(function, "__code__", None) for function in functions]
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))
