"""Searching sorted numbers, in NumPy's order where NaN comes last, and their quantiles.

A quantile's method takes `at(i)`, the i-th least of `count` numbers, and follows NumPy step for
step.
"""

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
    """Whether x is among some sorted elements, of which there must be at least one."""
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


def of_line(
    method: Generic, skips_nans: bool, ordered: Generic, length: int, line: Generic, q: Generic
) -> Generic:
    """The quantile of one of some sorted lines.

    A NaN in it is the answer, unless those are skipped.
    """
    start = line * length
    last = ordered[start + length - 1]
    count = length
    if skips_nans and last != last:
        count = max(int(rank(ordered, start, length, lambda x: x == x)), 1)
    result = method(lambda i: ordered[start + i], count, q)
    return result if skips_nans else select(last != last, last, result)


def linear(at: Generic, count: int, q: Generic) -> Generic:
    return _between(at, count, (count - 1) * q)


def midpoint(at: Generic, count: int, q: Generic) -> Generic:
    place = (count - 1) * q
    return _between(at, count, select(place == int(place), place, int(place) + 0.5))


def lower(at: Generic, count: int, q: Generic) -> Generic:
    return at(int((count - 1) * q))


def higher(at: Generic, count: int, q: Generic) -> Generic:
    return at(int(np.ceil((count - 1) * q)))


def nearest(at: Generic, count: int, q: Generic) -> Generic:
    return at(int(np.rint((count - 1) * q)))


def median(at: Generic, count: int, q: Generic) -> Generic:
    """The median as a mean, which rounds otherwise than the quantile of one half."""
    low, high = at((count - 1) // 2) * 1.0, at(count // 2) * 1.0
    return low if count % 2 else (low + high) / 2


def _between(at: Generic, count: int, place: Generic) -> Generic:
    below = int(place)
    low, high, weight = at(below), at(min(below + 1, count - 1)), place - below
    gap = high - low
    return high - gap * (1 - weight) if weight >= 0.5 else low + gap * weight
