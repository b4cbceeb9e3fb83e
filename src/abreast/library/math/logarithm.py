"""Logarithms: log(x) = n log(2) + log(1 + f), with 1 + f between sqrt(1/2) and sqrt(2)."""

from __future__ import annotations

import numpy as np

from abreast.capture.intrinsics import fma, select
from abreast.library.math import double_word
from abreast.library.math.coefficients import (
    ATANH,
    ATANH_TAIL,
    LN_2,
    LOG,
    LOG2_E,
    LOG10_2,
    LOG10_E,
    TWO_THIRDS,
)
from abreast.library.math.double_word import DoubleWord
from abreast.library.math.floats import (
    FORMATS,
    Float,
    clamp,
    is_positive_normal,
    power_of_two,
    split,
    split_normal,
)
from abreast.library.math.polynomial import polynomial


def log(x: Float) -> Float:
    n, f = _split_any(x)
    return fma(n, LN_2[x.dtype][0], _log_near_one(f))


def log2(x: Float) -> Float:
    n, f = _split_any(x)
    return fma(_log_near_one(f), LOG2_E, n)


def log10(x: Float) -> Float:
    """Only the last rounding is of any size, so that powers of ten give integers."""
    n, f = _split_any(x)
    high, low = LOG10_2[x.dtype]
    # The bounds keep an infinite n from meeting itself with the opposite sign.
    bounded = clamp(n, -FORMATS[x.dtype].huge, FORMATS[x.dtype].huge)
    return fma(n, high, fma(_log_near_one(f), LOG10_E, bounded * low))


def log1p(x: Float) -> Float:
    rounded = 1 + x
    n, f = split_normal(rounded)
    # Put back what the sum lost. By n = 64 that is nothing, and 2**-n could soon be subnormal.
    f = fma(x - (rounded - 1), power_of_two(-min(n, x.dtype.type(64))), f)
    result = np.copysign(fma(n, LN_2[x.dtype][0], _log_near_one(f)), x)
    return select(is_positive_normal(rounded), result, _special_log(rounded))


def precise_log(x: Float) -> DoubleWord:
    """log(x) for a positive finite x, with some 11 more bits than a float holds.

    log(1 + f) = 2 atanh(s) = 2 s + s**3 (2/3 + s**2 P(s**2)), where s = f / (2 + f). Only P needs
    no second word.
    """
    n, f = split(x)
    s = double_word.divide(f, double_word.ordered_sum(x.dtype.type(2), f))
    square = double_word.multiply(s, s)
    tail = double_word.times(square, polynomial(square[0], ATANH_TAIL[x.dtype]))
    factor = double_word.ordered_add(TWO_THIRDS[x.dtype], tail)
    cubic = double_word.multiply(double_word.multiply(square, s), factor)
    near_one = double_word.ordered_add((2 * s[0], 2 * s[1]), cubic)
    return double_word.ordered_add(double_word.times(LN_2[x.dtype], n), near_one)


def _log_near_one(f: Float) -> Float:
    """log(1 + f). A polynomial in f would need 20 terms for float64, which repays a division."""
    if f.dtype == np.float32:
        return fma(f * f, polynomial(f, LOG[f.dtype]), f)
    # As 2 s = f - s f, the rounding of s in 2 atanh(s) touches only the smaller terms.
    s = f / (2 + f)
    square = s * s
    return fma(s, fma(2 * square, polynomial(square, ATANH[f.dtype]), -f), f)


def _split_any(x: Float) -> tuple[Float, Float]:
    """`split`, with a special result carried in n, where it swamps the finite rest of the sum."""
    n, f = split_normal(x)
    if not is_positive_normal(x):
        n, f = split(x)
        n = select((x > 0) & (x < np.inf), n, _special_log(x))
    return n, f


def _special_log(x: Float) -> Float:
    """The logarithm of zero, infinity, NaN or a negative number."""
    return select(x == 0, -np.inf, select(x < 0, np.nan, x))
