"""The quantiles of sorted numbers, in NumPy's order where NaN comes last.

A method takes `at(i)`, the i-th least of `count` numbers, and follows NumPy step for step.
"""

import numpy as np

from abreast.frontend.tracing.intrinsics import Generic, select


def of_line(
    method: Generic, skips_nans: bool, ordered: Generic, length: int, line: Generic, q: Generic
) -> Generic:
    """The quantile of one of some sorted lines. A NaN is the answer, unless NaNs are skipped."""
    start = line * length
    last = ordered[start + length - 1]
    count = length
    if skips_nans and last != last:
        count = max(int(_count_numbers(ordered, start, length)), 1)
    result = method(lambda i: ordered[start + i], count, q)
    return result if skips_nans else select(last != last, last, result)


def _count_numbers(ordered: Generic, start: Generic, length: int) -> Generic:
    """Bisect for where a line's NaNs begin. All the lanes of a vector take as many steps."""
    first = np.int64(start)
    while length > 1:
        half = length >> 1
        first += select(np.isnan(ordered[first + half]), 0, half)
        length -= half
    return first - start + ~np.isnan(ordered[first])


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
