"""What a site can run over: sequences, and fresh iterators that are made of sequences."""

from __future__ import annotations

import operator
import struct
from typing import Any

import numpy as np

from abreast.frontend.tracing.tables import BUFFERS

SEQUENCES = frozenset({range, list, tuple, np.ndarray, np.memmap, *BUFFERS})
CHANGED = "its sequence changes length while it runs"
_ITEMS = (int, float, complex, np.number, np.bool_, tuple, list, np.ndarray)
_UNPACKING = type(struct.iter_unpack("b", b""))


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
        """Of the records, if it unpacks a buffer."""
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
    """None unless it looks like numbers, and can be read without running any of the user's code."""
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
