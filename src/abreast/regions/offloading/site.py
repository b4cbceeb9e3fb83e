"""The `Site` that translated code calls. It waves a short input through, and watches any other."""

from __future__ import annotations

import itertools
import sys
import types
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from operator import call
from typing import Any

from abreast import config
from abreast.errors import UnsupportedError
from abreast.frontend.source.lookup import EmbeddedSite
from abreast.regions.offloading.rewriting import Traits
from abreast.regions.offloading.sources import (
    SEQUENCES,
    Composed,
    Consumer,
    Outside,
    SiteCall,
    compose,
    hide_frame,
    length_of,
)
from abreast.regions.offloading.translation import Translation, with_constants
from abreast.regions.offloading.watch import Watch
from abreast.runtime import counters
from abreast.runtime.registry import AUTO, asked_for

_AUDIT = 16_000
"""The items after which short calls are timed again, in case each has become heavier."""
_CALL = 16
"""What a call counts for, besides its items."""
_NOVICE_CALLS = 64
"""How many of an open-ended site's first calls are all timed."""
_HOPELESS_CALLS, _LONGEST_REST = 32, 4096
_default_device = config.DEVICE.get


def with_sites(translation: Translation) -> types.CodeType:
    """The code to run, which has a `Site` in place of each mark."""
    sites = {traits: Site(traits, translation) for traits in translation.ledgers}
    return with_constants(
        translation.marked, lambda x: sites[traits] if (traits := Traits.read(x)) else x
    )


class Site(EmbeddedSite):
    """A constant of translated code, through which one comprehension's input and result pass."""

    __slots__ = (
        *("_finished", "_limit", "_misses", "_patience", "_waiting"),
        *("ledger", "resting", "traits", "translation"),
    )
    compose = staticmethod(compose)

    def __init__(self, traits: Traits, translation: Translation) -> None:
        self.traits, self.translation = traits, translation
        self.ledger = translation.ledgers[traits]
        self.resting: Iterable[bool] = ()
        """The calls left to skip. `True in resting` uses one, and is quicker than a call."""
        self._limit = self._patience = self._misses = 0
        self._waiting: dict[int, Watch] = {}
        self._finished: dict[int, Watch] = {}
        """The watches by the frame that runs the site: until its consumer, and until its end."""

    def original_of(self, code: types.CodeType) -> types.CodeType:
        marked = with_constants(code, lambda x: x.traits.written() if type(x) is Site else x)
        return self.translation.originals.get(marked, code)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it, as a part of code that cloudpickle takes by value."""
        return _copy, (self.traits, self.translation)

    def is_short(self, lead: Any) -> bool:
        """Whether a call can go unwatched. `lead` is its sequence, or the end of its range."""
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
        """Call `map` with its first operand watched. Stopping that one stops them all."""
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
        watch = Watch(SiteCall(self.translation, self.traits, source, count, outside), forced)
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
        """Skip the next calls, at next to no cost, if many have been considered in vain."""
        if vain_calls > _HOPELESS_CALLS:
            self.resting = itertools.repeat(True, min(_HOPELESS_CALLS * vain_calls, _LONGEST_REST))


@lru_cache(maxsize=1024)
def _copy(traits: Traits, translation: Translation) -> Site:
    """Unpickle a site. Copies of one function share it, so that their code compares equal."""
    return Site(traits, translation)
