"""Python's containers of numbers as arrays, where that changes no number."""

from __future__ import annotations

import array
import sys
from typing import Any, NamedTuple

import numpy as np

from abreast.capture.numbers import WEAK_DTYPES


class Table(NamedTuple):
    data: np.ndarray[Any, Any]
    weak: bool
    """Whether the container holds Python numbers."""


def as_table(container: object) -> Table | None:
    """None for anything but a buffer, or a rectangular list whose numbers share a type."""
    if isinstance(container, bytes | bytearray | memoryview | array.array):
        return Table(np.asarray(memoryview(container)), weak=True)
    if not isinstance(container, list | tuple):
        return None
    rows: list[Any] = [container]
    while (kinds := {type(item) for row in rows for item in row}) and kinds <= {list, tuple}:
        rows = [item for row in rows for item in row]
        if len(set(map(len, rows))) > 1:
            return None
    weak = kinds <= WEAK_DTYPES.keys()
    if len(kinds) == 1 and issubclass(next(iter(kinds)), np.number | np.bool_):
        return Table(np.array(container), weak=False)
    # A flat mixture such as [0, 0.5, 1] is promoted, as it would be where two branches meet.
    mixed = kinds == {int, float} and rows[0] is container
    if not weak or (len(kinds) > 1 and not mixed):
        return None
    data = np.array(container)
    if kinds == {int} and data.dtype.kind == "f" and min(map(min, rows)) >= 0:
        data = np.array(container, np.uint64)
    exact = data.dtype.kind in "iu" if kinds == {int} else data.dtype.kind != "O"
    return Table(data, weak=True) if exact else None


def is_masked(value: object) -> bool:
    """Asked without importing `numpy.ma`, which is slow: until it is loaded, nothing is masked."""
    masked = sys.modules.get("numpy.ma")
    return masked is not None and isinstance(value, masked.MaskedArray)
