"""What one call of a site is given: a source, the names outside it, and a consumer.

A *source* is a sequence, or a fresh iterator that is made of sequences.
"""

from __future__ import annotations

import operator
import struct
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from abreast.frontend.tracing.tables import BUFFERS
from abreast.regions.offloading.ledger import Ledger
from abreast.regions.offloading.rewriting import Traits
from abreast.regions.offloading.translation import Translation

SEQUENCES = frozenset({range, list, tuple, np.ndarray, np.memmap, *BUFFERS})
CHANGED = "its sequence changes length while it runs"
_ITEMS = (int, float, complex, np.number, np.bool_, tuple, list, np.ndarray)
_UNPACKING = type(struct.iter_unpack("b", b""))

Outside = types.FunctionType | tuple[Any]
"""A function that sees the names that a comprehension does, or else what `map` was given."""


class Consumer(NamedTuple):
    """The call that takes a site's items, such as `sum(items, start)`."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    """The arguments, without the items."""
    options: dict[str, Any]

    def is_among(self, *functions: object) -> bool:
        return any(self.function is function for function in functions)


@dataclass(slots=True)
class SiteCall:
    """One call of a site: all that the engine needs to compute it."""

    translation: Translation
    traits: Traits
    source: Any
    count: int
    outside: Outside
    consumer: Consumer | None = None

    @property
    def ledger(self) -> Ledger:
        return self.translation.ledgers[self.traits]


class Composed(tuple[Any, ...]):
    """A call such as `zip(a, b)`, whose iterator nobody else has.

    To be made quickly it is a tuple: the iterator, an operand that is at least as long, the call.
    """

    __slots__ = ()
    iterator: Any = property(operator.itemgetter(0))
    lead: Any = property(operator.itemgetter(1))
    function: Any = property(operator.itemgetter(2))
    args: Any = property(operator.itemgetter(3))
    options: Any = property(operator.itemgetter(4))

    @property
    def layout(self) -> struct.Struct | None:
        """The layout of the records, if it unpacks a buffer."""
        if type(self.iterator) is not _UNPACKING or type(self.function) is not type(len):
            return None
        owner = getattr(self.function, "__self__", None)
        return owner if isinstance(owner, struct.Struct) else struct.Struct(self.args[0])

    @property
    def start(self) -> Any:
        return self.args[1] if self.args[1:] else self.options.get("start", 0)


def compose(function: Any, /, *args: Any, **options: Any) -> Composed:
    plain, lead = args, args[-1] if args and function is not enumerate else args and args[0]
    for arg in args:
        if type(arg) is Composed:
            plain, lead = tuple([x.iterator if type(x) is Composed else x for x in args]), arg.lead
    try:
        return Composed((function(*plain, **options), lead, function, args, options))
    except BaseException as error:
        hide_frame(error)
        raise


def hide_frame(error: BaseException) -> None:
    """Leave the frame that caught an error out of its traceback, as if it had not been there."""
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next


def length_of(source: Any) -> int | None:
    """The length of a source that looks like numbers, if reading it runs no code of the user's."""
    if type(source) is Composed:
        return _composed_length(source)
    if type(source) not in SEQUENCES:
        return None
    try:
        length = len(source)
    except (OverflowError, TypeError, ValueError):
        return None
    is_listed = length and type(source) in (list, tuple)
    return None if is_listed and not issubclass(type(source[0]), _ITEMS) else length


def _composed_length(source: Composed) -> int | None:
    if layout := source.layout:
        buffer = source.args[-1]
        return memoryview(buffer).nbytes // layout.size if type(buffer) in SEQUENCES else None
    if source.function is zip:
        lengths = [length for arg in source.args if (length := length_of(arg)) is not None]
        strict = source.options.get("strict", False) is not False
        if len(lengths) < len(source.args) or (strict and len(set(lengths)) > 1):
            return None
        return min(lengths, default=None)
    counts = source.function is enumerate and source.args and type(source.start) is int
    return length_of(source.args[0]) if counts or source.function is reversed else None
