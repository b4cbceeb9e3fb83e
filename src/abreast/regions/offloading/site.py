"""What translated code calls. A short input is waved through, and any other is watched."""

from __future__ import annotations

import itertools
import math
import sys
import types
from collections.abc import Callable, Iterable
from functools import partial
from operator import call
from typing import TYPE_CHECKING, Any

from abreast import config
from abreast.errors import UnsupportedError
from abreast.frontend.source.lookup import Planted
from abreast.regions.offloading.ledger import PLAIN_ITEM_SECONDS, Ledger
from abreast.regions.offloading.rewriting import Traits
from abreast.regions.offloading.sources import (
    SEQUENCES,
    Composed,
    compose,
    hide_frame,
    length_of,
)
from abreast.regions.offloading.watch import Consumer, Outside, Watch
from abreast.runtime import counters
from abreast.runtime.registry import AUTO, asked_for

if TYPE_CHECKING:
    from abreast.regions.offloading.translation import Translation

_AUDIT = 16_000
"""Short calls are timed again after about so many items, in case each has become heavier."""
_CALL = 16
"""What a call counts for, besides its items."""
_NOVICE_CALLS = 64
"""So many calls of an open-ended site are all timed."""
_HOPELESS_CALLS, _LONGEST_REST = 32, 4096
_default_device = config.DEVICE.get


class Site(Planted):
    __slots__ = (
        *("_finished", "_limit", "_misses", "_patience", "_waiting"),
        *("ledger", "resting", "traits", "translation"),
    )
    compose = staticmethod(compose)

    def __init__(self, traits: Traits, translation: Translation) -> None:
        self.traits, self.translation = traits, translation
        self.ledger = Ledger(math.inf if traits.is_open_ended else PLAIN_ITEM_SECONDS)
        self.resting: Iterable[bool] = ()
        """`True in resting` uses up one call of a rest, and is quicker than calling a function."""
        self._limit = self._patience = self._misses = 0
        self._waiting: dict[int, Watch] = {}
        self._finished: dict[int, Watch] = {}
        """Both are by the frame that runs the site: one until its consumer, one until its end."""

    def original_of(self, code: types.CodeType) -> types.CodeType:
        return self.translation.original_of(code)

    def __reduce__(self) -> tuple[Any, ...]:
        """For code that is pickled by value, as cloudpickle does."""
        return _site_of, (self.translation, self.traits.number)

    def rests(self) -> bool:
        """Code in a pickle may call this, where code translated here looks into `resting`."""
        return True in self.resting

    def is_short(self, lead: Any) -> bool:
        """Whether a call needs no thought. `lead` is its sequence, or the end of its range."""
        try:
            count = len(lead) if type(lead) in SEQUENCES else lead if type(lead) is int else None
        except (OverflowError, TypeError, ValueError):
            return False
        if count is None or not 0 <= count < self._limit:
            return False
        self._patience = patience = self._patience - count - _CALL
        return patience > 0 and (asked_for() or _default_device()) == AUTO

    def begin(self, source: Any, outside: Outside, depth: int = 1) -> Any:
        """Return what the comprehension is to run over, which has the items of `source`."""
        iterable = lead = source
        if type(source) is Composed:
            iterable, lead = source.iterator, source.lead
        if self._finished:  # One is left behind if a consumer's later argument raises.
            self._finished.pop(id(sys._getframe(depth)), None)
        if self.is_short(lead):
            return iterable
        return self._consider(source, iterable, outside, id(sys._getframe(depth)))

    def map(self, map_: Any, function: Any, first: Any, /, *others: Any) -> Any:
        """Whoever stops the first operand stops them all."""
        try:
            if map_ is map:
                source = Composed((first, first, zip, (first, *others), {})) if others else first
                first = self.begin(source, (function,), 2)
            return map_(function, first, *others)
        except BaseException as error:
            hide_frame(error)
            raise

    def bind(self, function: Any, /, *args: Any, **options: Any) -> Callable[[], Any]:
        """Return the consumer's call, to be made from the user's own frame."""
        if self._waiting or self._finished:
            frame, position = id(sys._getframe(1)), self.traits.position
            consumer = Consumer(function, (*args[:position], *args[position + 1 :]), options)
            if listed := self._finished.pop(frame, None):
                return listed.hand_over(consumer, position)
            if watch := self._waiting.pop(frame, None):
                return watch.draw(consumer, partial(call, function, *args, **options))
        if options or not callable(function):
            return partial(call, function, *args, **options)
        return partial(function, *args)

    def end(self, result: Any) -> Any:
        """Return the true result, in place of one from items that were cut short."""
        if self._finished and (watch := self._finished.pop(id(sys._getframe(1)), None)):
            return watch.result
        return result

    def _consider(self, source: Any, iterable: Iterable[Any], outside: Outside, frame: int) -> Any:
        ledger, forced = self.ledger, (asked_for() or _default_device()) != AUTO
        if (count := length_of(source)) is None:
            self._miss(iterable, forced)
            return iterable
        is_novice = self.traits.is_open_ended and ledger.calls.total() < _NOVICE_CALLS
        self._limit, self._patience, self._misses = 0 if is_novice else ledger.limit, _AUDIT, 0
        if not forced:
            self._rest(ledger.surprises)
        plan = "compiled" if forced else ledger.plan(count, not self.traits.is_open_ended)
        if plan == "python":
            return iterable
        watch = Watch(self, source, count, outside, forced)
        if self.traits.is_lazy:
            self._waiting[frame] = watch
        return watch.over(iterable, plan, lambda: self._finished.update({frame: watch}))

    def _miss(self, iterable: object, forced: bool) -> None:
        cause = f"its {type(iterable).__name__} is not a plain sequence of numbers, or made of any"
        self.ledger.reason, self._limit = UnsupportedError(cause), 0
        if forced:
            counters.count("fallbacks")
        else:
            self._misses += 1
            self._rest(self._misses)

    def _rest(self, vain_calls: int) -> None:
        """A site that keeps being considered in vain rests, and then costs next to nothing."""
        if vain_calls > _HOPELESS_CALLS:
            self.resting = itertools.repeat(True, min(_HOPELESS_CALLS * vain_calls, _LONGEST_REST))


def _site_of(translation: Translation, number: int) -> Site:
    return translation.sites[number]
