"""NumPy's ufuncs on real numbers that are not a single op. The operands have the loop's types."""

import numpy as np

from abreast.capture.intrinsics import primitive, select
from abreast.capture.prelude.generic import Generic
from abreast.ir import ops


def positive(x: Generic) -> Generic:
    return x


def absolute(x: Generic) -> Generic:
    return select(x < 0, -x, x) if isinstance(x, np.signedinteger) else x


def left_shift(x: Generic, count: Generic) -> Generic:
    return select(_within_width(count), primitive(ops.SHIFT_LEFT, x, count), 0)


def right_shift(x: Generic, count: Generic) -> Generic:
    beyond = x.dtype.type(-np.int8(x < 0))
    return select(_within_width(count), primitive(ops.SHIFT_RIGHT, x, count), beyond)


def _within_width(count: Generic) -> Generic:
    return (count >= 0) & (count < 8 * count.dtype.itemsize)


def power(base: Generic, exponent: Generic) -> Generic:
    """Of integers, by squaring."""
    if exponent < 0:
        raise ValueError("Integers to negative integer powers are not allowed.")
    result = base.dtype.type(1)
    while exponent:
        result = select(exponent & 1, result * base, result)
        base, exponent = base * base, exponent >> 1
    return result


def half_power(x: Generic) -> Generic:
    """x ** 0.5, which differs from the square root at -0.0 and -inf."""
    return select(x == -np.inf, np.inf, np.sqrt(x) + 0.0)


def isnan(x: Generic) -> Generic:
    return x != x


def isinf(x: Generic) -> Generic:
    return abs(x) == np.inf


def isfinite(x: Generic) -> Generic:
    return abs(x) < np.inf


def signbit(x: Generic) -> Generic:
    return x.view(np.int32 if x.dtype == np.float32 else np.int64) < 0


def minimum(a: Generic, b: Generic) -> Generic:
    return select((a < b) | (a != a), a, b)


def maximum(a: Generic, b: Generic) -> Generic:
    return select((a > b) | (a != a), a, b)
