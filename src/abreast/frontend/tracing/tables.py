"""Python's containers of numbers as arrays, where that changes no number."""

from __future__ import annotations

import array
import contextlib
import itertools
import operator
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.frontend.tracing.named_tuples import is_plain_named_tuple
from abreast.frontend.tracing.numbers import WEAK_DTYPES
from abreast.frontend.tracing.values import INT64, PARTS, UINT64, DType, words_of

BUFFERS = (bytes, bytearray, memoryview, array.array)
_NATIVE_NUMBERS = set("?bBhHiIlLqQfd")
_NUMPY_NUMBERS = {dtype.type for dtype in PARTS}
_MAX_DEPTH = _MAX_COLUMNS = 8


class Table(NamedTuple):
    data: np.ndarray[Any, Any]
    weak: bool
    """Whether the container holds Python numbers."""
    containers: tuple[type, ...]
    """The container's type, that of its rows, and so on."""


class Mixture(NamedTuple):
    """Numbers of several types."""

    chosen: np.ndarray[Any, Any]
    """The position of each number's type. It is empty if there is only one."""
    options: tuple[Table, ...]
    """Each type's numbers, with zeros for the others."""


def as_table(container: Any) -> Table | None:
    """The table for a buffer, or for a rectangular list whose numbers share a type, or None."""
    containers = [type(container)]
    if containers[0] in BUFFERS:
        view = memoryview(container)
        plain = view.ndim == 1 and view.format in _NATIVE_NUMBERS
        return Table(np.asarray(view), True, (containers[0],)) if plain else None
    if containers[0] not in (list, tuple):
        return None
    items, shape = container, [len(container)]
    while (kinds := set(map(type, items))) in ({list}, {tuple}):
        if len(lengths := set(map(len, items))) > 1 or len(containers) == _MAX_DEPTH:
            return None
        containers, shape = [*containers, *kinds], [*shape, *lengths]
        items = [*itertools.chain.from_iterable(items)]
    kind, *others = kinds or [float]
    if others or (data := _column(items, kind)) is None:
        return None
    return Table(data.reshape(shape), kind in WEAK_DTYPES, tuple(containers))


def as_mixture(items: Sequence[Any]) -> Mixture | None:
    """The items by type, or None unless they are all numbers that devices hold."""
    kinds = sorted(set(map(type, items)), key=str)
    if not all(kind in WEAK_DTYPES or kind in _NUMPY_NUMBERS for kind in kinds):
        return None
    options = []
    for kind in kinds:
        own = [item if type(item) is kind else 0 for item in items] if kinds[1:] else items
        if (data := _column(own, kind)) is None:
            return None
        options.append(Table(data, kind in WEAK_DTYPES, (list,)))
    places = {kind: place for place, kind in enumerate(kinds)}
    chosen = bytes(map(places.__getitem__, map(type, items))) if kinds[1:] else b""
    return Mixture(np.frombuffer(chosen, np.uint8), tuple(options))


def _column(numbers: Sequence[Any], kind: type) -> np.ndarray[Any, Any] | None:
    if kind in _NUMPY_NUMBERS:
        return np.array(numbers, kind)
    if kind not in WEAK_DTYPES:
        return None
    for dtype in (INT64, UINT64) if kind is int else [WEAK_DTYPES[kind]]:
        with contextlib.suppress(OverflowError):
            return np.array(numbers, dtype)
    return None


def as_columns(rows: Any) -> tuple[list[Any], ...] | None:
    """A list for each place in some short, plain tuples, if they have one class and one length."""
    is_plain = rows and (type(rows[0]) is tuple or is_plain_named_tuple(type(rows[0])))
    if not (is_plain and 0 < len(rows[0]) <= _MAX_COLUMNS):
        return None
    if len(set(map(type, rows))) > 1 or len(set(map(len, rows))) > 1:
        return None
    return tuple([list(map(operator.itemgetter(i), rows)) for i in range(len(rows[0]))])


def words_in(element: Any, dtype: DType) -> list[Any]:
    """An element as the numbers that a kernel takes for it."""
    if dtype.names:
        words: list[Any] = np.array([element], dtype).view(words_of(dtype)[0].dtype).tolist()
        return words
    number = dtype.type(element).item()
    return [number.real, number.imag] if dtype.kind == "c" else [number]


def is_masked(value: object) -> bool:
    """Whether it is a masked array. Nothing is until `numpy.ma`, which is slow, has been loaded."""
    masked = sys.modules.get("numpy.ma")
    return masked is not None and isinstance(value, masked.MaskedArray)
