"""Logarithms: log(x) = n log(2) + log(1 + f), with 1 + f between sqrt(1/2) and sqrt(2).

In float64, log(1 + f) = 2 atanh(s) with s = f / (2 + f), and the leading terms are double words.
That rounds all but correctly, as a C library does, which programs rely on when they take `floor`.
"""

from __future__ import annotations

import numpy as np

from abreast.frontend.prelude.summation import exact_product
from abreast.frontend.tracing.intrinsics import fma, select
from abreast.mathlib import double_word
from abreast.mathlib.coefficients import (
    ATANH,
    ATANH_BASE_2,
    ATANH_BASE_10,
    ATANH_BASE_E,
    ATANH_TAIL,
    LN_2,
    LOG,
    LOG2_E,
    LOG10_2,
    LOG10_E,
    SHORT_LN_2,
    SHORT_LOG10_2,
    TWO_OVER_LN_2,
    TWO_OVER_LN_10,
    TWO_THIRDS,
)
from abreast.mathlib.double_word import DoubleWord, ordered_fma
from abreast.mathlib.floats import (
    FORMATS,
    Float,
    clamp,
    is_positive_normal,
    polynomial,
    power_of_two,
    split,
    split_normal,
    split_quickly,
)

_LOG2_2 = 1.0, 2.0**-200
"""log2(2) as a double word, whose low word changes no finite result but passes an infinity on."""


def log(x: Float) -> Float:
    if x.dtype == np.float64:
        return _rounded_log(x, SHORT_LN_2, (2.0, 0.0), ATANH_BASE_E[x.dtype])
    n, f = _split_any(x)
    return fma(n, LN_2[x.dtype][0], _log_near_one(f))


def quick_log(x: Float) -> Float:
    """log(x) for a positive normal x, within 1.3 ulp.

    A seed's Gaussian draws are made from it, so its bits must never change.
    """
    n, f = split_normal(x)
    return fma(n, LN_2[x.dtype][0], _log_near_one(f))


def log2(x: Float) -> Float:
    if x.dtype == np.float64:
        return _rounded_log(x, _LOG2_2, TWO_OVER_LN_2[x.dtype], ATANH_BASE_2[x.dtype])
    n, f = _split_any(x)
    return fma(_log_near_one(f), LOG2_E, n)


def log10(x: Float) -> Float:
    """log10(x), in which only the last rounding is of any size, so powers of ten give integers."""
    if x.dtype == np.float64:
        return _rounded_log(x, SHORT_LOG10_2, TWO_OVER_LN_10[x.dtype], ATANH_BASE_10[x.dtype])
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


def extended_log(n: Float, f: Float) -> DoubleWord:
    """The logarithm of a float64 that has been `split`, with some 17 more bits than a float holds.

    2 atanh(s) = s (2 + z (2/3 + z (2/5 + z P(z)))) for z = s**2, by Horner's rule in double words.
    """
    s, excess = _atanh_argument(f)
    z, z_low = exact_product(s, s)
    tail, two_thirds = ATANH_TAIL[f.dtype], TWO_THIRDS[f.dtype]
    p, p_low = ordered_fma(z, polynomial(z, tail[1:]), tail[0])
    q, q_low = ordered_fma(z, p, two_thirds[0])
    q_low += fma(z, p_low, fma(z_low, p, two_thirds[1]))
    t, t_low = ordered_fma(z, q, np.float64(2))
    t_low = fma(z, q_low, fma(z_low, q, t_low))
    high, low = ordered_fma(s, t, n * SHORT_LN_2[0])
    # The slope of atanh is 1 / (1 - z), which is nearly (1 + z) (1 + z**2).
    excess = fma(excess, z, excess)
    return high, low + fma(s, t_low, fma(n, SHORT_LN_2[1], fma(excess, z * z, excess)))


def _rounded_log(x: Float, of_two: DoubleWord, slope: DoubleWord, tail: tuple[Float, ...]) -> Float:
    """A float64's logarithm in any base, within 0.02 ulp before its one rounding.

    It is n * of_two + s * slope + s**3 P(s**2), where P has the coefficients `tail`.
    """
    n, f, is_usual = split_quickly(x)
    # A special result travels in the n of the low word, where it meets no other infinity.
    n_or_special = n
    if not is_usual:
        n, f = split(x)
        n_or_special = select((x > 0) & (x < np.inf), n, _special_log(x) * of_two[1])
    s, excess = _atanh_argument(f)
    z = s * s
    high, low = ordered_fma(s, slope[0], n * of_two[0])
    low = fma(excess, fma(z, slope[0] / 2, slope[0] / 2), fma(n_or_special, of_two[1], low))
    # P's constant term is multiplied out, which spares the rounding of P.
    rest = fma(z, tail[0], fma(z * z, polynomial(z, tail[1:]), slope[1]))
    return high + fma(s, rest, low)


def _atanh_argument(f: Float) -> tuple[Float, Float]:
    """s = f / (2 + f), and twice what its rounding lost, for which 2 / (2 + f) is 1 - s."""
    s = f / (2 + f)
    remainder = fma(-s, f, fma(-2, s, f))
    return s, fma(-s, remainder, remainder)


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
