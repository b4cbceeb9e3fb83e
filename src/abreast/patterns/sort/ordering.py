"""Numbers as unsigned words that sort as NumPy sorts the numbers, and those words' digits."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.frontend.tracing.intrinsics import Generic, select

_WORDS: dict[int, Generic] = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}
_COMPOSITE: Generic = tuple, np.void, np.ndarray


class Order(NamedTuple):
    """How items compare. An item is an element's numbers, and then any that travel with it."""

    width: int
    """How many numbers the element has."""
    descending: bool
    by_line: bool
    """Whether the number after the element says which line it is in. Lines are kept apart."""


class DigitPlace(NamedTuple):
    """Where a digit is among an item's words."""

    word: int
    shift: int


def places(keys: Sequence[np.dtype[Any]], lines: int, bits: int) -> list[DigitPlace]:
    """The places of all the digits that can differ, the least significant first."""
    widths = [(lines - 1).bit_length()] if lines > 1 else []
    for key in keys:
        widths += [2, 4 * key.itemsize, 4 * key.itemsize] if key.kind == "c" else [8 * key.itemsize]
    words = reversed(list(enumerate(widths)))
    return [DigitPlace(word, shift) for word, width in words for shift in range(0, width, bits)]


def numbers_in(key: Generic, element: Generic) -> Generic:
    """A key that has records, as the numbers in their fields."""
    return _flattened(key(element))


def _flattened(value: Generic) -> Generic:
    if not isinstance(value, _COMPOSITE):
        return (value,)
    numbers: Generic = ()
    for part in tuple(value):
        numbers = (*numbers, *_flattened(part))
    return numbers


def words_of(order: Order, key: Generic, item: Generic) -> Generic:
    """The words of an item's key, the most significant first."""
    words: Generic = (item[order.width],) if order.by_line else ()
    for number in key(item[: order.width]):
        words = (*words, *_words(number, order.descending))
    return words


def digit(words: Generic, place: DigitPlace, bits: int) -> Generic:
    chosen = np.uint32(0) | words[0]
    for position, word in enumerate(words[1:], 1):
        chosen = select(place.word == position, word, chosen)
    return shifted(chosen, place.shift) & (1 << bits) - 1


def own_row(place: DigitPlace, digit: Generic) -> Generic:
    return digit


def shifted(word: Generic, shift: int) -> Generic:
    """The 32 bits from `shift` up."""
    return np.uint32(word >> (type(word)(shift) & 8 * word.dtype.itemsize - 1))


def _words(x: Generic, descending: bool) -> Generic:
    if x.dtype.kind == "c":
        missing = 2 * np.uint8(np.isnan(x.real)) + np.uint8(np.isnan(x.imag))
        return missing, _float_word(x.real, descending), _float_word(x.imag, descending)
    if x.dtype.kind == "f":
        return (_float_word(x, descending),)
    word = _WORDS[x.dtype.itemsize](x)
    if x.dtype.kind == "i":
        word ^= _top_bit(word)
    return (~word if descending else word,)


def _float_word(x: Generic, descending: bool) -> Generic:
    """A float's word. Both zeros have the middle one, and NaN the last in either direction."""
    kind = _WORDS[x.dtype.itemsize]
    bits = x.view(kind)
    middle = _top_bit(bits)
    word = select(bits > middle, -bits, middle | bits)
    return select(x != x, ~kind(0), -word if descending else word)


def _top_bit(word: Generic) -> Generic:
    return type(word)(1) << 8 * word.dtype.itemsize - 1
