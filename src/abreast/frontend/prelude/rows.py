"""What NumPy's reductions share: the type of a row's elements, and the order in which they add."""

import numpy as np

from abreast.frontend.prelude import compensated, operands
from abreast.frontend.prelude.generic import Generic
from abreast.frontend.tracing.intrinsics import assume, refuse


def as_row(a: Generic, axis: Generic = None) -> Generic:
    """The items of a row, list, range, tuple or number, and the type that NumPy gives them."""
    if axis is not None:
        refuse("a reduction takes no `axis` in device code", "Apply it to each row in a loop.")
    if operands.is_number(a):
        return (a,), _type_of(a)
    if isinstance(a, tuple):
        zeros = [_type_of(item)(0) for item in a]
        kind = type(operands.promoted_zero(*zeros)) if a else np.float64
        return tuple(map(kind, a)), kind
    if not isinstance(a, np.ndarray | list | range):
        refuse(
            "NumPy's reductions take a row, a tuple or a captured list in device code",
            "Use Python's own sum, min, max, any or all.",
        )
    return a, type(_sample(a))


def _sample(row: Generic) -> Generic:
    """A row that is computed on demand has no dtype to ask for. No code is left of this loop."""
    for item in row:
        return _type_of(item)(0)
    return np.False_


def _type_of(item: Generic) -> Generic:
    if not operands.is_number(item):
        refuse("only a 1-D row of numbers can be reduced in device code", "Loop over the rows.")
    return type(operands.typed(item))


def total(term: Generic, count: Generic, kind: Generic) -> Generic:
    """The sum of term(i) for i in range(count), in `kind`.

    NumPy halves a long row recursively, which takes a stack. Here its blocks are added with
    compensation instead, which is at least as accurate. One block gives NumPy's own bits.
    """

    def checked_term(i: Generic) -> Generic:
        assume((i >= 0) & (i < count))
        return kind(term(i))

    result = error = kind(0)
    if not isinstance(result, np.inexact):
        return _add_in_order(result, checked_term, 0, count)
    lanes = 4 if isinstance(result, np.complexfloating) else 8
    if count < lanes:
        return _add_in_order(result, checked_term, 0, count)
    for start in range(0, count, 16 * lanes):
        stop = start + min(count - start, 16 * lanes)
        block = _add_in_lanes(kind(0), checked_term, start, stop, lanes)
        result, lost = compensated.exact_sum(result, block)
        error += lost
    return compensated.corrected(result, error)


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
