"""The methods of a 1-D row. They are NumPy's functions too, and as such take tuples and numbers."""

import builtins

import numpy as np

from abreast.frontend.prelude import operands, rounding, rows
from abreast.frontend.prelude.generic import Generic
from abreast.frontend.tracing.intrinsics import select


def sum(a: Generic, axis: Generic = None, dtype: Generic = None) -> Generic:
    row, kind = rows.as_row(a, axis)
    return rows.total(lambda i: kind(row[i]), len(row), _accumulator(kind, dtype))


def prod(a: Generic, axis: Generic = None, dtype: Generic = None) -> Generic:
    row, kind = rows.as_row(a, axis)
    product = _accumulator(kind, dtype)(1)
    for item in row:
        product *= type(product)(kind(item))
    return product


def _accumulator(kind: Generic, dtype: Generic) -> Generic:
    if dtype is not None:
        return np.dtype(dtype).type
    if isinstance(kind(0), np.inexact):
        return kind
    return np.uint64 if isinstance(kind(0), np.unsignedinteger) else np.int64


def mean(a: Generic, axis: Generic = None, dtype: Generic = None) -> Generic:
    row, kind = rows.as_row(a, axis)
    if dtype is None and not isinstance(kind(0), np.inexact):
        dtype = np.float64
    return _divided(sum(row, None, dtype), len(row))


def var(a: Generic, axis: Generic = None, *, ddof: Generic = 0) -> Generic:
    row, kind = rows.as_row(a, axis)
    centre = mean(row)

    def squared_deviation(i: Generic) -> Generic:
        deviation = kind(row[i]) - centre
        return (deviation * np.conjugate(deviation)).real

    squares = rows.total(squared_deviation, len(row), type(centre.real))
    return _divided(squares, builtins.max(len(row) - ddof, 0))


def std(a: Generic, axis: Generic = None, *, ddof: Generic = 0) -> Generic:
    return np.sqrt(var(a, axis, ddof=ddof))


def _divided(total: Generic, count: Generic) -> Generic:
    """NumPy's count is not a weak Python int, so it divides in double precision."""
    return type(total)(total / np.float64(count))


def dot(a: Generic, b: Generic) -> Generic:
    """NumPy leaves the order of a sum of floats to its BLAS. This adds as `sum` does."""
    if operands.is_number(a) or operands.is_number(b):
        return operands.typed(a) * operands.typed(b)
    (left, left_kind), (right, right_kind) = rows.as_row(a), rows.as_row(b)
    if len(left) != len(right):
        raise ValueError(f"shapes ({len(left)},) and ({len(right)},) not aligned")
    kind = type(left_kind(0) * right_kind(0))
    return rows.total(lambda i: left_kind(left[i]) * right_kind(right[i]), len(left), kind)


def _extreme(choose: Generic) -> Generic:
    def function(a: Generic, axis: Generic = None) -> Generic:
        row, kind = rows.as_row(a, axis)
        if not len(row):
            raise ValueError("zero-size array to a reduction operation which has no identity")
        best = kind(row[0])
        for item in row[1:]:
            best = choose(best, kind(item))
        return best

    return function


def _position_of_extreme(holds_against: Generic) -> Generic:
    """The first of the best, where a NaN is better than any number."""

    def function(a: Generic, axis: Generic = None) -> Generic:
        row, kind = rows.as_row(a, axis)
        if not len(row):
            raise ValueError("attempt to get argmin or argmax of an empty sequence")
        best = 0, kind(row[0])
        for position, item in enumerate(row):
            stays = holds_against(best[1], kind(item)) | np.isnan(best[1])
            best = select(stays, best, (position, kind(item)))
        return np.int64(best[0])

    return function


min, max = map(_extreme, (np.minimum, np.maximum))
argmin, argmax = map(_position_of_extreme, (np.less_equal, np.greater_equal))


def any(a: Generic, axis: Generic = None) -> Generic:
    return np.bool_(builtins.any(rows.as_row(a, axis)[0]))


def all(a: Generic, axis: Generic = None) -> Generic:
    return np.bool_(builtins.all(rows.as_row(a, axis)[0]))


def astype(a: Generic, dtype: Generic) -> Generic:
    return np.dtype(dtype).type(a)


def conjugate(a: Generic) -> Generic:
    return operands.elementwise(lambda x: x.conjugate(), a)


conj = conjugate


def round(a: Generic, decimals: Generic = 0) -> Generic:
    return operands.elementwise(lambda x: rounding.numpy_number(operands.typed(x), decimals), a)


def clip(a: Generic, min: Generic = None, max: Generic = None) -> Generic:
    return operands.elementwise(_clip, a, min, max)


def _clip(x: Generic, low: Generic, high: Generic) -> Generic:
    """A Python int that lies beyond an integer type does not clip it, and need not fit it."""
    x = operands.typed(x)
    if isinstance(x, np.integer):
        info = np.iinfo(x.dtype)
        if type(low) is int:
            low = builtins.max(low, info.min)
        if type(high) is int and info.bits < 64:
            high = builtins.min(high, info.max)
    if low is None:
        return x if high is None else np.minimum(x, high)
    if high is None:
        return np.maximum(x, low)
    kind = type(operands.promoted_zero(x, low, high))
    return np.minimum(kind(high), np.maximum(kind(low), kind(x)))
