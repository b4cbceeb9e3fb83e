"""The hyperbolic functions and their inverses, in forms that neither cancel nor overflow early."""

from __future__ import annotations

import numpy as np

from abreast.frontend.tracing.intrinsics import fma, select
from abreast.mathlib.coefficients import EXPM1, LN_2, LOG2_E
from abreast.mathlib.exponential import moderate_expm1, reduce
from abreast.mathlib.floats import FORMATS, Float, polynomial, power_of_two, round_product, scale
from abreast.mathlib.logarithm import log1p


def sinh(x: Float) -> Float:
    return np.copysign(_half_sum_of_exponentials(abs(x), -1), x)


def cosh(x: Float) -> Float:
    return _half_sum_of_exponentials(abs(x), 1)


def tanh(x: Float) -> Float:
    growth = moderate_expm1(2 * min(abs(x), x.dtype.type(20)))  # tanh(20) rounds to 1.
    return np.copysign(growth / (growth + 2), x)


def arcsinh(x: Float) -> Float:
    a = abs(x)
    return np.copysign(_inverse(a, fma(a, a / (1 + np.sqrt(fma(a, a, 1))), a)), x)


def arccosh(x: Float) -> Float:
    t = x - 1
    return select(x < 1, np.nan, _inverse(x, t + np.sqrt(fma(t, t, 2 * t))))


def arctanh(x: Float) -> Float:
    a = abs(x)
    return np.copysign(0.5 * log1p(2 * a / (1 - a)), x)


def _half_sum_of_exponentials(a: Float, sign: int) -> Float:
    """(exp(a) + sign * exp(-a)) / 2, for a >= 0.

    With a = n log(2) + r and w = sign / 4**n, that is
    2**(n - 1) ((1 + w) cosh(r) + (1 - w) sinh(r)), from the even and odd terms of one polynomial.
    """
    form = FORMATS[a.dtype]
    a = min(a, a.dtype.type(form.bias))  # The result has overflowed by then.
    n, _ = round_product(a, LOG2_E)
    r = reduce(a, n)
    w = sign * power_of_two(-2 * min(n, a.dtype.type(form.mantissa_bits)))
    square = r * r
    even = (1 + w) * polynomial(square, EXPM1[a.dtype][0::2])
    odd = (1 - w) * r * polynomial(square, EXPM1[a.dtype][1::2])
    return scale(fma(square, even + odd, fma(1 - w, r, 1 + w)), n - 1)


def _inverse(a: Float, excess: Float) -> Float:
    """log(1 + excess), or where the excess may have overflowed, its limit log(2 a)."""
    is_large = a > FORMATS[a.dtype].whole
    return log1p(select(is_large, a, excess)) + select(is_large, LN_2[a.dtype][0], 0)
