"""The order in which one thread adds floats, written in the kernel language."""

import numpy as np

from abreast.frontend.prelude import summation
from abreast.frontend.tracing.intrinsics import Generic, assume, is_known


def total(term: Generic, count: Generic, kind: Generic) -> Generic:
    """The sum of term(i) for i in range(count), which are of the type `kind`.

    NumPy halves a long row recursively, which takes a stack. Here its blocks are added with
    compensation instead, which is at least as accurate. One block gives NumPy's own bits.
    """

    def checked_term(i: Generic) -> Generic:
        assume((i >= 0) & (i < count))
        return term(i)

    result = error = kind(0)
    lanes = 4 if isinstance(result, np.complexfloating) else 8
    if count < lanes:
        return _add_in_order(result, checked_term, 0, count)
    if is_known(count) and count <= 16 * lanes:
        return _add_in_lanes(result, checked_term, 0, count, lanes)
    for start in range(0, count, 16 * lanes):
        stop = start + min(count - start, 16 * lanes)
        block = _add_in_lanes(kind(0), checked_term, start, stop, lanes)
        result, lost = summation.exact_sum(result, block)
        error += lost
    return summation.corrected(result, error)


def total_of_totals(term: Generic, count: Generic, kind: Generic) -> Generic:
    """The sum along an outer axis, in order and compensated, so that `term` is traced once."""
    result = error = kind(0)
    for i in range(count):
        result, lost = summation.exact_sum(result, term(i))
        error += lost
    return summation.corrected(result, error)


def _add_in_order(result: Generic, term: Generic, start: Generic, stop: Generic) -> Generic:
    for i in range(start, stop):
        result += term(i)
    return result


def _add_in_lanes(
    zero: Generic, term: Generic, start: Generic, stop: Generic, lanes: Generic
) -> Generic:
    sums, rest = (zero,) * lanes, stop - (stop - start) % lanes
    for first in range(start, rest, lanes):
        sums = tuple(sums[lane] + term(first + lane) for lane in range(lanes))
    return _add_in_order(_add_in_pairs(sums), term, rest, stop)


def _add_in_pairs(terms: Generic) -> Generic:
    half = len(terms) // 2
    return _add_in_pairs(terms[:half]) + _add_in_pairs(terms[half:]) if half else terms[0]
