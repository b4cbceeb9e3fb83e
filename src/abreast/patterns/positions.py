"""Where an element of a generator expression stands in each of its `for` clauses.

A clause adds a row of elements for each *parent*, which is a position in the clauses before it.
`lists` has the parents' positions, an array for each clause, and `ends` has where each row ends.
"""

import numpy as np

from abreast.frontend.tracing.intrinsics import Generic

STRIDE = 64
"""The spacing of the landmarks: the elements whose parents are looked up first, for the others."""


def in_rectangle(*indices: int) -> Generic:
    return indices


def in_equal_rows(lists: Generic, parent: int, position: int) -> Generic:
    return *[each[parent] for each in lists], position


def in_ragged_rows(lists: Generic, ends: Generic, landmarks: Generic, element: int) -> Generic:
    near = element // STRIDE
    parent = _parent(ends, element, landmarks[near], landmarks[near + 1])
    return in_equal_rows(lists, parent, element - (ends[parent - 1] if parent > 0 else 0))


def landmark(ends: Generic, index: int) -> Generic:
    return _parent(ends, index * STRIDE, np.int64(0), np.int64(len(ends) - 1))


def _parent(ends: Generic, element: int, low: Generic, high: Generic) -> Generic:
    """The first row from `low` on that ends after the element, or else `high`."""
    while low < high:
        middle = (low + high) >> 1
        low, high = (low, middle) if ends[middle] > element else (middle + 1, high)
    return low
