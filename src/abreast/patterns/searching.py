"""Finding numbers among others that are in NumPy's order, where NaN comes last."""

import numpy as np

from abreast.frontend.prelude.generic import Generic
from abreast.frontend.tracing.intrinsics import select


def precedes(a: Generic, b: Generic) -> Generic:
    return (a < b) | ((b != b) & (a == a))


def rank(ordered: Generic, start: Generic, length: int, belongs_before: Generic) -> Generic:
    """How many elements of a run pass a test. All the lanes of a vector take as many steps."""
    if length == 0:
        return np.int64(0)
    first = np.int64(start)
    while length > 1:
        half = length >> 1
        first += select(belongs_before(ordered[first + half]), half, 0)
        length -= half
    return first - start + belongs_before(ordered[first])


def leftmost(ordered: Generic, x: Generic) -> Generic:
    return rank(ordered, 0, len(ordered), lambda element: precedes(element, x))


def rightmost(ordered: Generic, x: Generic) -> Generic:
    return rank(ordered, 0, len(ordered), lambda element: ~precedes(x, element))


def is_among(ordered: Generic, x: Generic) -> Generic:
    """There must be at least one element."""
    return ordered[rank(ordered, 0, len(ordered) - 1, lambda element: element < x)] == x


def interpolated(xs: Generic, ys: Generic, x: Generic, left: Generic, right: Generic) -> Generic:
    """`np.interp`, step for step, so that infinities come out the same."""
    x, last = np.float64(x), len(xs) - 1
    if x < xs[0]:
        return left
    if x > xs[last]:
        return right
    i = rank(xs, 1, last, lambda element: element <= x)
    if i == last or xs[i] == x:
        return ys[i]
    slope = (ys[i + 1] - ys[i]) / (xs[i + 1] - xs[i])
    y = slope * (x - xs[i]) + ys[i]
    if y == y or x != x:
        return y
    y = slope * (x - xs[i + 1]) + ys[i + 1]
    return ys[i] if y != y and ys[i] == ys[i + 1] else y
