"""NumPy's quantiles, step for step. A method takes `at(i)`, the i-th least of `count` numbers."""

import numpy as np

from abreast.frontend.prelude.generic import Generic
from abreast.frontend.tracing.intrinsics import select
from abreast.patterns.searching import rank


def of_line(
    method: Generic, skips_nans: bool, ordered: Generic, length: int, line: Generic, q: Generic
) -> Generic:
    """Of one of some sorted lines. A NaN in it is the answer, unless those are skipped."""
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
    """A mean, which rounds otherwise than the quantile of one half."""
    low, high = at((count - 1) // 2) * 1.0, at(count // 2) * 1.0
    return low if count % 2 else (low + high) / 2


def _between(at: Generic, count: int, place: Generic) -> Generic:
    below = int(place)
    low, high, weight = at(below), at(min(below + 1, count - 1)), place - below
    gap = high - low
    return high - gap * (1 - weight) if weight >= 0.5 else low + gap * weight
