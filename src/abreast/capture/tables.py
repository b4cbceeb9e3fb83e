"""Python's containers of numbers as arrays, where that changes no number."""

from __future__ import annotations

import array
import operator
import sys
from typing import Any, NamedTuple

import numpy as np

from abreast.capture.named_tuples import is_plain_named_tuple
from abreast.capture.numbers import WEAK_DTYPES
from abreast.capture.values import PARTS, DType, words_of

BUFFERS = (bytes, bytearray, memoryview, array.array)
_NATIVE_NUMBERS = set("?bBhHiIlLqQfd")
_NUMPY_NUMBERS = {dtype.type for dtype in PARTS}
_MAX_DEPTH = _MAX_COLUMNS = 8


class Table(NamedTuple):
    data: np.ndarray[Any, Any]
    weak: bool
    """Whether the container holds Python numbers."""
    containers: tuple[type, ...]
    """Its type, that of its rows, and so on."""


def as_table(container: Any, promote: bool = True) -> Table | None:
    """None for anything but a buffer, or a rectangular list whose numbers share a type.

    With `promote`, a flat mixture such as [0, 0.5, 1] is floats, as where two branches meet.
    """
    containers = [type(container)]
    if containers[0] in BUFFERS:
        view = memoryview(container)
        plain = view.ndim == 1 and view.format in _NATIVE_NUMBERS
        return Table(np.asarray(view), True, (containers[0],)) if plain else None
    if containers[0] not in (list, tuple):
        return None
    rows: list[Any] = [container]
    while (kinds := {type(item) for row in rows for item in row}) in ({list}, {tuple}):
        rows, containers = [item for row in rows for item in row], [*containers, *kinds]
        if len(set(map(len, rows))) > 1 or len(containers) > _MAX_DEPTH:
            return None
    if len(kinds) == 1 and (kind := next(iter(kinds))) in _NUMPY_NUMBERS:
        return Table(np.array(container, kind), False, tuple(containers))
    mixed = promote and kinds == {int, float} and rows[0] is container
    if not kinds <= WEAK_DTYPES.keys() or (len(kinds) > 1 and not mixed):
        return None
    data = np.array(container)
    if kinds == {int} and data.dtype.kind == "f" and min(map(min, rows)) >= 0:
        data = np.array(container, np.uint64)
    exact = data.dtype.kind in "iu" if kinds == {int} else data.dtype.kind != "O"
    return Table(data, True, tuple(containers)) if exact else None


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
    """Asked without importing `numpy.ma`, which is slow: until it is loaded, nothing is masked."""
    masked = sys.modules.get("numpy.ma")
    return masked is not None and isinstance(value, masked.MaskedArray)
